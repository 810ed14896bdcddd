cimport cython

from reactor._core.messaging cimport outboxes, system_messages
from reactor._core.scheduling cimport metering, primitives
from reactor._core.actors.base_cell cimport BaseCell
from reactor._core.actors.handlers cimport ActorType, Handler
from reactor._core.messaging.mailbox cimport Mailbox
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._core.messaging.outboxes cimport OutboxUse
from reactor._core.messaging.system_messages cimport MessageBatch
from reactor._core.scheduling.scheduler cimport ActorThread

cdef int RUNNING, STOP_PENDING, DRAINING, MAX_HAND_OFF_DEPTH
cdef double MAX_EXTRA_TIME
cdef object ABSENT
cdef dict AWAITING_CLEANUP
cdef OutboxUse OUTBOX_USE


cdef class Cell(BaseCell):
    cdef readonly Mailbox mailbox
    cdef Handler last_handler
    cdef tuple args

    @cython.final
    cdef int set_up_mailbox(self, tuple args, Py_ssize_t capacity) except -1
    cpdef Cell find(self, key)
    cpdef Cell route(self, key)
    cdef bint packs_arguments(self) noexcept
    @cython.final
    @cython.locals(handler=Handler)
    cdef Handler resolve(self, method, bint is_current)
    @cython.final
    @cython.locals(message=Message, is_current=bint, target=Cell)
    cdef tell(self, key, method, first, second, tuple rest)
    cdef bint is_calling(self) except -1
    cdef bint is_calling_on_other_thread(self) except -1
    @cython.locals(target=Cell, full=bint)
    cdef post_tell(self, key, Message message)
    @cython.final
    cdef bint post_counted(self, key, Message message, Mailbox mailbox) except -1
    @cython.locals(message=Message, counted_in=Mailbox)
    cpdef collect(self, tuple posted)
    @cython.final
    @cython.locals(reply=ReplyCore, is_shed=bint)
    cdef take_posted(self, Message message)
    @cython.final
    @cython.locals(reply=ReplyCore, sending=Message, is_current=bint, is_posted=bint, target=Cell)
    cdef ReplyCore request(
        self, key, method, first, second, tuple rest, timeout, bint is_ask
    )
    @cython.final
    @cython.locals(target=Cell, own=ActorThread)
    cdef bint post_send(self, key, ReplyCore reply) except -1
    @cython.locals(thread=ActorThread, load=Py_ssize_t, capacity=Py_ssize_t)
    cdef bint is_sure_to_admit(self, key, Cell target, long priority) except -1
    @cython.final
    cdef accept(self, ReplyCore reply)
    @cython.final
    cdef int wake_for_message(self) except -1
    @cython.locals(victim=Message)
    cdef bint shed_for(self, Message message) except -1
    cdef shed(self, Message message)
    cdef shed_under_pressure(self, Message message)
    cdef refuse_as_full(self)
    cdef refuse(self, Message message)
    @cython.locals(message=Message)
    cpdef refuse_queued(self)
    cpdef refuse_if_wanted(self, Message message)
    @cython.locals(batch=MessageBatch)
    cdef reject(self, Message message, reason, error)
    @cython.final
    @cython.locals(message=Message)
    cdef Message take_next(self)
    @cython.locals(end=double, _=int)
    cdef run_extra_slices(self)


@cython.locals(tell=Message)
cdef Message as_tell(ReplyCore send)
cpdef _hand_off(Cell cell, ReplyCore reply)
