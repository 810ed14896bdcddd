cimport cython

from reactor._core.actors cimport batch_waits, spawning
from reactor._core.messaging cimport system_messages
from reactor._core.scheduling cimport primitives
from reactor._core.actors.actor_cell cimport ActorCell, GroupCell
from reactor._core.actors.base_cell cimport BaseCell
from reactor._core.actors.cell cimport Cell
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._core.messaging.refcore cimport RefCore
from reactor._core.actors.spawning cimport SpawnOptions

cdef int RUNNING, STOP_PENDING


cdef class PoolCell(GroupCell):
    cdef object idle_children
    cdef SpawnOptions options
    cdef dict extras
    cdef Py_ssize_t extras_wanted

    @cython.locals(member=ActorCell)
    cpdef set_extras(self, Py_ssize_t count)
    cdef bint retires_if_surplus(self, ActorCell member) except -1
    @cython.locals(member=ActorCell)
    cdef ActorCell new_member(self)
    @cython.locals(member=ActorCell)
    cdef handle_next(self)
    @cython.final
    cdef bint is_filling(self) except -1
    cdef Message take_shared(self)
    @cython.locals(shared=Message, own=Message)
    cdef Message message_for(self, ActorCell child)
    @cython.locals(member=BaseCell, blockers=list)
    cdef list blockers_up_to(self, Py_ssize_t most, ReplyCore reply)


@cython.locals(ref=RefCore)
cpdef new_pool_ref(cls, Cell cell, size)
cpdef _list_in_turn(PoolCell pool, priority, ReplyCore listing)
cpdef add_members(PoolCell pool, tuple args, size, SpawnOptions options)
