cimport cython

from reactor._core cimport spawning, special
from reactor._core.cell cimport Cell
from reactor._core.message cimport Message, ReplyCore
from reactor._core.spawning cimport SpawnOptions


cdef class PoolCell(Cell):
    cdef object resting

    @cython.locals(member=Cell)
    cdef handle_next(self)
    cdef Message take_shared(self)
    @cython.locals(shared=Message, own=Message)
    cdef Message work_for(self, Cell child)
    @cython.locals(member=Cell, blockers=list)
    cdef list blockers(self, ReplyCore reply)


@cython.locals(member=Cell)
cpdef add_members(Cell pool, tuple args, size, SpawnOptions options)
