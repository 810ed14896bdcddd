cimport cython

from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.message cimport Message, ReplyCore


@cython.final
cdef class QueueMarker(Message):
    cdef object on_reached


@cython.locals(handler=Handler)
cpdef Handler marker_handler(long priority)
@cython.locals(marker=QueueMarker)
cpdef QueueMarker new_marker(long priority, on_reached)
cpdef after_queued(Cell cell, long priority, then)
cpdef _go_round(Cell cell, long priority, ReplyCore last, then)
cdef _push(Cell cell, long priority, on_reached)
