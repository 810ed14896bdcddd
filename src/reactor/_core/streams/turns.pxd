cimport cython

from reactor._core.actors.actor_cell cimport ActorCell
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.system_messages cimport SystemMessage


@cython.final
cdef class TurnQueue:
    cdef ActorCell cell
    cdef dict queues, next_round
    cdef object priority, round

    cdef add(self, claim)
    cdef begin_round(self)
    @cython.locals(notice=SystemMessage)
    cdef SystemMessage new_notice(self)
