cimport cython

from reactor._core.scheduling cimport primitives
from reactor._core.actors.base_cell cimport BaseCell
from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._remote cimport inbound
from reactor._remote.peer cimport Peer
from reactor._remote.proxy cimport Forwarder, Proxy

cdef int STOP_PENDING
cdef double RECALL_AFTER
cdef Py_ssize_t MAX_AHEAD, COST_WINDOW


@cython.final
cdef class RemotePart:
    cdef readonly Proxy proxy
    cdef Handler handler
    cdef public Py_ssize_t size, counted, left
    cdef double since
    cdef bint is_ahead, is_recalled
    cdef public bint is_built


@cython.final
cdef class OpenBatch:
    cdef RemotePart part
    cdef Handler handler
    cdef double ends_at
    cdef long room


cdef class RemotePool(Forwarder):
    cdef readonly dict parts, costs
    cdef public bint blocking
    cdef Py_ssize_t recalls, listings
    cdef OpenBatch open_batch
    cdef object review_timer

    @cython.locals(part=RemotePart)
    cpdef add_part(self, Proxy proxy, Py_ssize_t size)
    @cython.locals(cost=double, room=Py_ssize_t)
    cdef Py_ssize_t room_in(self, RemotePart part, Handler handler) except -1
    @cython.locals(best=RemotePart, part=RemotePart, proxy=Proxy, is_better=bint, is_filling=bint)
    cdef RemotePart free_part(self, Handler handler)
    @cython.locals(batch=OpenBatch)
    cdef bint is_filling(self, RemotePart part, Handler handler) except -1
    @cython.locals(batch=OpenBatch)
    cdef count_in_batch(self, RemotePart part, Handler handler)
    @cython.locals(message=Message)
    cdef bint can_handle(self) except -1
    @cython.locals(message=Message, handler=Handler, part=RemotePart)
    cdef handle_next(self)
    @cython.locals(now=double, seconds=double, cost=double, left=Py_ssize_t, count=Py_ssize_t)
    cpdef credited(self, RemotePart part)
    cdef hold_if_stopping(self)
    cdef review_later(self)
    @cython.locals(part=RemotePart)
    cpdef review(self)
    cdef recall(self, RemotePart part)
    cpdef recalled(self, RemotePart part, ReplyCore answer)
    @cython.locals(message=Message, reply=ReplyCore)
    cdef requeue(self, Peer peer, number, Handler handler, payload)
    @cython.locals(part=RemotePart)
    cpdef drop_resources(self)


@cython.locals(message=Message)
cpdef _hand_back(Cell cell, Peer peer, dict numbers, ReplyCore answer)
