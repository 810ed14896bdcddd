cimport cython

from reactor._core cimport primitives
from reactor._core.scheduler cimport ActorThread
from reactor._remote.inbound cimport Inbound
from reactor._remote.link cimport Link

cdef Py_ssize_t HEADER_SIZE, READ_SIZE, READS_PER_TURN
cdef double BRISK
cdef object pack_header, unpack_header, dumps, loads


cdef class Wire(Link):
    cdef readonly object sock, descriptor, backlog
    cdef object on_end, keep_buffer
    cdef Inbound inbound
    cdef list outgoing_buffers, incoming_buffers, arrived
    cdef bytes stub
    cdef object segment
    cdef bint segment_is_buffer, ended
    cdef Py_ssize_t filled, dispatched

    @cython.locals(sent=Py_ssize_t)
    cdef write(self, data)
    cdef Py_ssize_t offer(self, data) except -1
    @cython.locals(_=Py_ssize_t)
    cpdef receive(self)
    @cython.locals(count=Py_ssize_t, data=bytes)
    cdef bint read(self) except -1
    @cython.locals(
        start=Py_ssize_t, end=Py_ssize_t, word=Py_ssize_t, size=Py_ssize_t, is_buffer=bint
    )
    cdef split(self, bytes data)
    cdef take_segment(self, segment, bint is_buffer)
    cpdef dispatch(self)
