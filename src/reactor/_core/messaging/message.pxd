cimport cython

from reactor._core.messaging cimport ask_timeout
from reactor._core.scheduling cimport meter, primitives, wakeups
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.long_waits cimport WaitEntry
from reactor._core.scheduling.inbox cimport InboxItem
from reactor._core.scheduling.meter cimport Sampling
from reactor._core.scheduling.runnable cimport Runnable
from reactor._core.scheduling.scheduler cimport ActorThread
from reactor._core.scheduling.wakeups cimport TaskWaiter, Waiter, Wakeup

cdef int PENDING, SUCCEEDED, FAILED
cdef Sampling SAMPLING
cdef object ABSENT, finished, finished_later, wait_on_own_thread

cdef class Message
cdef class ReplyCore


cdef class Recipient(Runnable):
    cdef hand_off(self, ReplyCore reply)
    cdef collect_tell(self, Message message)
    cdef withdraw(self, ReplyCore reply)
    cdef list blockers(self, ReplyCore reply)
    cdef list some_blockers(self, ReplyCore reply)
    cdef bint needs_all(self, ReplyCore reply) except -1
    cdef check_for_deadlock(self, Message waiter)
    cdef on_pooled_task_end(self, driver, Message message, value, error)


cdef class Message(InboxItem):
    cdef Handler handler
    cdef object first, second
    cdef tuple rest
    cdef object context
    cdef Message next
    # A byte each, since a deep mailbox costs by its size.
    cdef unsigned char is_own, stashed, unstashed, deferred, is_hidden, has_waited
    cdef readonly unsigned char interrupted
    cdef int weight
    cdef double interrupted_at, sent_at, began_at
    cdef readonly Recipient runner
    cdef object task
    cdef double suspended_at
    cdef ReplyCore awaiting

    @cython.final
    cdef void prepare(self, Handler handler, first, second, tuple rest, context) noexcept
    cdef tuple arguments(self)
    cdef void forget_arguments(self) noexcept
    @cython.locals(recipient=Recipient)
    cdef arrive(self)
    cdef bint is_unwanted(self) except -1
    cdef bint may_be_shed(self) noexcept
    cdef returned(self, value)
    cdef bint raised(self, error) except -1
    cdef bint refused(self, error) except -1


@cython.final
cdef class ReplyCore(Message):
    cdef readonly ActorThread thread
    cdef public Recipient recipient
    cdef public Recipient sender
    cdef readonly double waited_at
    # A byte each, since every ask clears and frees a reply.
    cdef public unsigned char is_stop, is_optional, is_quiet, given_up
    cdef unsigned char is_ask, state
    cdef WaitEntry wait_entry
    cdef double deadline
    cdef object value, timer, unclaimed, steps, origin
    cdef readonly object stream
    cdef Waiter waiter
    cdef list more_waiters, callbacks

    cpdef succeed(self, value)
    cdef bint has_succeeded(self) noexcept
    cdef bint is_admitted_send(self) noexcept
    cdef set_timeout(self, double seconds)
    cdef start_timer(self)
    cdef finish(self, int state, value)
    @cython.locals(waiter=Waiter, more=list)
    cdef int notify_waiters(self) except -1
    cdef int add_waiter(self, Waiter waiter) except -1
    cdef int begin_wait(self, Message waiter) except -1
    cdef claim_error(self)
    cdef bint may_hand_off(self) noexcept
    cdef bint is_awaitable(self) except -1
    @cython.locals(wakeup=Wakeup)
    cdef int add_callback(self, callback, context) except -1
    cpdef note_waiter(self, Message waiter)
    cpdef note_group_waiter(self, ActorThread own, Message waiter)
    @cython.locals(waiter=Message, task_waiter=TaskWaiter, knows_waiter=bint, may_run_inline=bint)
    cdef wait(self)
    cpdef outcome(self)
    cpdef bint done(self) noexcept


cpdef tuple joined(first, second, tuple rest)
cpdef str describe_handler(Message message)
