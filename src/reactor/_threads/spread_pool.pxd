cimport cython

from reactor._core.actors.actor_cell cimport ActorCell
from reactor._core.actors.base_cell cimport BaseCell
from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._core.groups.pool cimport PoolCell
from reactor._threads.stealing cimport is_stale

cdef int STOP_PENDING
cdef class SpreadPool


@cython.final
cdef class SharedQueue:
    cdef readonly SpreadPool owner
    cdef readonly object lock
    cdef object messages
    cdef dict waiting, relays
    cdef Py_ssize_t size
    cdef bint refill_requested

    @cython.locals(last=Message)
    cdef bint has_room_for(self, Message message) except -1
    @cython.locals(before=Message, part=BaseCell, index=Py_ssize_t)
    cdef put(self, Message message)
    @cython.locals(left=Py_ssize_t, refill=bint, message=Message)
    cdef Message take(self, BaseCell part, Handler only)
    @cython.locals(other=BaseCell)
    cdef stop_waiting(self, BaseCell part)


cdef class SpreadPool(PoolCell):
    cdef public SharedQueue shared_queue

    @cython.locals(first=Message, following=Message, _=long)
    cdef handle_next(self)
    @cython.locals(reply=ReplyCore)
    cdef share(self, Message message)


cdef class PoolPart(PoolCell):
    cdef public SharedQueue shared_queue

    @cython.locals(first=Message)
    cdef fetch_rest_of_batch(self)
    @cython.locals(member=ActorCell)
    cdef bint has_free_member(self) except -1
    @cython.locals(first=Message)
    cdef fetch(self)
    @cython.locals(message=Message)
    cdef bint take_from_shared_queue(self, Handler only) except -1
    @cython.locals(origin=ReplyCore, relay=ReplyCore)
    cdef Message local_copy(self, Message message)


@cython.locals(handler=Handler)
cdef long waiting_limit(Message message) except -1
cpdef _finish_as(ReplyCore origin, ReplyCore relay)
