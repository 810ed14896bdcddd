cimport cython

from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.message cimport Message
from reactor._core.scheduling.scheduler cimport ActorThread

cdef int RUNNING


@cython.final
cdef class BatchWait:
    cdef Cell cell
    cdef Message first, last
    cdef long count
    cdef object timer

    @cython.locals(cell=Cell, handler=Handler, following=Message)
    cdef bint can_grow(self) except -1
    @cython.locals(thread=ActorThread)
    cdef start(self)
    cdef end(self)


@cython.locals(first=Message, wait=BatchWait)
cdef bint is_filling(Cell cell) except -1
