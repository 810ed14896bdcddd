cimport cython

from reactor._core.scheduling cimport primitives
from reactor._core.actors cimport spawning
from reactor._core.actors.actor_cell cimport ActorCell
from reactor._core.actors.base_cell cimport BaseCell
from reactor._core.actors.cell cimport Cell
from reactor._core.groups.entity_group cimport EntityGroup
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor.cluster._sharding.draining cimport ShardDrain
from reactor._remote.inbound cimport RemoteTell
from reactor._remote.proxy cimport give_back_queued
from reactor._remote.refs cimport ref_to

cdef int RUNNING, STARTING
cdef object MOVED, monotonic


cdef class SkippedMessage(Message):
    pass


cdef class Shard


@cython.final
cdef class ClosedTerm(Cell):
    cdef readonly Shard shard
    cdef object term


cdef class Shard(EntityGroup):
    cdef public object lease, request_admission, on_empty
    cdef public Cell own_route
    cdef public bint is_durable
    cdef readonly object state, term
    cdef readonly ClosedTerm closed_term
    cdef readonly set in_move
    cdef readonly dict moved
    cdef bint needs_admission
    cdef readonly dict unadmitted, first_terms
    cdef ShardDrain current_drain

    cpdef ActorCell awake_since(self, term, key)
    cdef Message message_for(self, ActorCell child)
    cpdef admit_entity(self, ActorCell cell)
    @cython.locals(cell=ActorCell)
    cpdef reject_unadmitted(self, error)
    @cython.locals(cell=ActorCell)
    cpdef enter(self, state)
    cdef report_if_empty(self)
    cpdef bint move_if_free(self, ActorCell cell) except -1
    cpdef bint finish_move(self, ActorCell cell) except -1
    @cython.locals(message=Message)
    cpdef send_back_queued(self, ActorCell cell, end_reason)


@cython.locals(reply=ReplyCore)
cdef bint send_back(Message message) except -1
