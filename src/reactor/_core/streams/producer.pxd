cimport cython

from reactor._core.scheduling cimport primitives
from reactor._core.streams cimport primitives as generators
from reactor._core.actors.actor_cell cimport ActorCell, GroupCell
from reactor._core.messaging.mailbox cimport Mailbox
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._core.scheduling.meter cimport MethodMeter
from reactor._core.scheduling.scheduler cimport ActorThread
from reactor._core.streams.receiver cimport ItemReceiver
from reactor._core.streams.turns cimport TurnQueue

cdef int PRODUCING, AWAITS_ROOM, AWAITS_TURN, RESUMING, CLOSING, RUNNING
cdef Py_ssize_t WINDOW, ITEM_BYTES
cdef double SLICE
cdef object END

cdef class StreamProducer


@cython.final
cdef class OpenStreams:
    cdef ActorCell cell
    cdef readonly dict producers
    cdef object urgent
    cdef dict queues

    @cython.locals(producer=StreamProducer)
    cpdef end_all(self)
    cdef TurnQueue queue_at(self, priority)
    @cython.locals(producer=StreamProducer)
    cpdef bint give_turn(self) except -1


@cython.final
cdef class StreamProducer:
    cdef readonly ActorCell cell
    cdef readonly ReplyCore ask
    cdef ActorThread thread
    cdef ItemReceiver receiver
    cdef OpenStreams streams
    cdef Mailbox shared_mailbox
    cdef MethodMeter meter
    cdef ReplyCore turn
    cdef list batch
    cdef object sent_weights, resumed, unsized_type
    cdef Py_ssize_t batch_weight, room
    cdef double slice_end
    cdef int state
    cdef bint is_exclusive, is_flush_due, is_urgent

    cpdef bint is_over(self) except -1
    cpdef bint is_left_behind(self) except -1
    cpdef bint put(self, item) except -1
    @cython.locals(start=double, seconds=double)
    cpdef bint fill(self, items) except -1
    @cython.locals(awaited=list)
    cpdef fill_async(self, items)
    @cython.locals(room=Py_ssize_t)
    cpdef bint fill_on_worker(self, items) except -1
    @cython.locals(weight=Py_ssize_t)
    cdef int add(self, payload) except -1
    @cython.locals(size=Py_ssize_t)
    cdef Py_ssize_t weight_of(self, payload) except -1
    cdef bint should_give_way(self) except -1
    cdef flush_soon(self)
    cdef flush(self)
    @cython.locals(cell=ActorCell, ask=ReplyCore)
    cpdef let_go(self)
    @cython.locals(cell=ActorCell, ask=ReplyCore, turn=ReplyCore, is_free=bint)
    cdef request_turn(self)
    @cython.locals(priority=long, mailbox=Mailbox, following=Message)
    cdef long turn_priority(self) except? -1
    cpdef hurry(self)
    cdef take_turn(self)
    cdef fail(self, error)


@cython.locals(streams=OpenStreams)
cdef OpenStreams admit_stream(ActorCell cell)
