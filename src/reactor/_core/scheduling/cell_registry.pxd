cimport cython

from reactor._core.scheduling cimport primitives
from reactor._core.scheduling.runnable cimport Runnable


@cython.final
cdef class CellRegistry:
    cdef readonly list cells
    cdef list cursors
    cdef Py_ssize_t next_serial, serial_step
    cdef readonly Py_ssize_t actors, restarts
    cdef readonly dict pools, batch_waits

    @cython.locals(serial=Py_ssize_t)
    cdef Py_ssize_t take_serial(self) noexcept
    cdef add(self, Runnable cell)
    @cython.locals(gap=Py_ssize_t)
    cpdef remove(self, Runnable cell)
    @cython.locals(moved=Runnable)
    cdef Py_ssize_t fill(self, Py_ssize_t gap, Py_ssize_t source) except -1
