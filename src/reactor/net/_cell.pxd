cimport cython

from reactor._core.cell cimport Cell
from reactor._core.scheduler cimport RunQueue
from reactor.net._channel cimport Channel
from reactor.net._connection cimport Connection
from reactor.net._session cimport Hooks, Session


@cython.final
cdef class ChannelsCell(Cell):
    cdef Hooks hooks
    cdef RunQueue ready
    cdef dict incoming, outgoing
    cdef list arrivals
    cdef public object on_gone
    cdef bint serving, releasing, channels_first

    @cython.locals(session=Session)
    cpdef adopt(self, Connection connection, codec, context, bint accepted)
