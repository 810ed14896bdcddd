"""`Message`, a call that waits for an actor, and `ReplyCore`, the future that tells of its end.

A tell is a plain `Message`. An ask or a send is a `ReplyCore`, which is the message and the reply
in one object. Other operations, such as a stop, use a `ReplyCore` that has no handler.

A reply starts PENDING, and `finish` moves it once to SUCCEEDED or FAILED. Later attempts to finish
it are ignored.

A reply belongs to its recipient's thread, and only that thread changes it. Other threads subscribe
through the inbox, and read the outcome after they have been called back. The one exception is
`given_up`: they set it directly, so that the message is skipped even if the actor reaches it before
the inbox is drained.

A reply is a coroutine to `create_task` and `ensure_future`, and a future to `asyncio.gather` alone;
see `_asyncio_future_blocking`.
"""

from __future__ import annotations

from asyncio import AbstractEventLoop, CancelledError, InvalidStateError, TimerHandle
from collections.abc import Callable, Generator
from contextvars import Context
from typing import TYPE_CHECKING, Any, NoReturn

from reactor._base.log import logger
from reactor._core.actors.handlers import ABSENT, Handler
from reactor._core.messaging import ask_timeout, waiting
from reactor._core.messaging.waiting import finished, finished_later, wait_on_own_thread
from reactor._core.scheduling import meter, primitives, wakeups
from reactor._core.scheduling.inbox import InboxItem
from reactor._core.scheduling.runnable import Runnable
from reactor._core.scheduling.scheduler import ActorThread
from reactor._core.scheduling.wakeups import TaskWaiter, Waiter, Wakeup, cancelled_error

if TYPE_CHECKING:
    from reactor._core.actors.cell import Cell
    from reactor._core.messaging.long_waits import WaitEntry
    from reactor._core.streams.receiver import ItemReceiver

PENDING, SUCCEEDED, FAILED = 0, 1, 2  # a new reply is blank, and so pending
SAMPLING = meter.process_sampling()


class Recipient(Runnable):
    """The part of an actor's cell that messages and replies use."""

    def hand_off(self, reply: ReplyCore) -> None:
        """Handle the queued messages up to this one now, if the actor is free to."""
        raise NotImplementedError

    def collect_tell(self, message: Message) -> None:
        """Take a tell that another thread has posted to the inbox."""
        raise NotImplementedError

    def withdraw(self, reply: ReplyCore) -> None:
        """Drop a message that is still waiting for room in the mailbox."""
        raise NotImplementedError

    def blockers(self, reply: ReplyCore) -> list[Message]:
        """Return the messages of the suspended handlers that keep the reply from ending."""
        raise NotImplementedError

    def some_blockers(self, reply: ReplyCore) -> list[Message]:
        """Return the blockers of just one way for the reply to end, such as one pool member."""
        return self.blockers(reply)

    def needs_all(self, reply: ReplyCore) -> bool:
        """Whether all the reply's blockers must end, and not just one of them."""
        raise NotImplementedError

    def check_for_deadlock(self, waiter: Message) -> None:
        """Fail the wait that this handler has just begun, if it closes a cycle."""
        raise NotImplementedError

    def on_pooled_task_end(
        self, driver: Any, message: Message, value: object, error: BaseException | None
    ) -> None:
        """Take the result or the exception of a handler that a `TaskDriver` has resumed."""
        raise NotImplementedError

    def delegates(self, reply: ReplyCore) -> list[tuple[ReplyCore, Cell]]:
        """Return the other cells, on any thread, that the reply depends on.

        Each is paired with the reply as that cell knows it, which may be a copy.
        """
        return []


class Message(InboxItem):
    """A call of a handler. This class is a tell; subclasses act on how the handler ends."""

    handler: Handler
    # The arguments. Most calls have at most two, and need no tuple. A missing one is `ABSENT`.
    first: object
    second: Any  # a proxy keeps an ask's number here once it has sent the arguments
    rest: tuple[object, ...]
    context: Context  # a copy of the sender's, in which the handler runs
    next: Message | None  # owned by the mailbox, or by the thread's chain of spare messages
    interrupted: bool  # a stop or a restart has cancelled its handler's Task
    interrupted_at: float
    is_own: bool  # its recipient sent it to itself, or set it as a timer
    stashed: bool  # its handler has called `stash`
    unstashed: bool  # and `unstash` has been called before that handler returned
    deferred: bool  # an `Answer` will end it, and still refers to it
    has_waited: bool  # the batch that it heads waits for no more items
    is_hidden: bool  # it and its context are hidden from the collector, deep in a mailbox
    weight: int  # for metrics: how many messages its wait stands for; 0 unless it was sampled
    sent_at: float
    began_at: float  # set only if its handler is metered, and has suspended
    # These four are set while its handler runs as a Task, or on another thread:
    runner: Recipient | None  # the actor; also set before that, while a tell is in an inbox
    task: Any  # the Task, or what takes its place for a blocking or a stolen handler
    suspended_at: float
    awaiting: ReplyCore | None  # the reply that the handler itself last waited for

    def prepare(
        self,
        handler: Handler,
        first: object,
        second: object,
        rest: tuple[object, ...],
        context: Context,
    ) -> None:
        """Set the fields. Compiled code could reach an `__init__` only through Python."""
        self.handler = handler
        self.first = first
        self.second = second
        self.rest = rest
        self.context = context
        self.is_own = False
        if SAMPLING.meters:
            self.weight = SAMPLING.weigh(handler)
            self.sent_at = handler.sampled_at

    def arguments(self) -> tuple[object, ...]:
        return joined(self.first, self.second, self.rest)

    def forget_arguments(self) -> None:
        """Drop what a handled tell refers to, before it is kept for reuse."""
        self.first = self.second = self.rest = None  # type: ignore[assignment]
        context = self.context
        if context is not None and not primitives.is_reusable(context):
            self.context = None  # type: ignore[assignment]

    def arrive(self) -> None:
        recipient: Recipient = self.runner  # type: ignore[assignment]
        self.runner = None
        recipient.collect_tell(self)

    def is_unwanted(self) -> bool:
        """Whether to skip the message. A reply past its deadline is timed out by this call."""
        return False

    def may_be_shed(self) -> bool:
        return True

    def left_mailbox(self) -> None:
        """Take the news that the reply whose `origin` this is has left the mailbox."""

    def returned(self, value: object) -> None:
        """Take the handler's result."""

    def raised(self, error: BaseException) -> bool:
        """Take the handler's exception. Return False to leave it to the actor, as a crash."""
        return False

    def refused(self, error: BaseException) -> bool:
        """Tell the sender that it will not be handled. Return False if there is no one to tell."""
        return False


class UnseenFailure:
    """Logs a failure if its reply is dropped before anyone has seen the exception."""

    def __init__(self, what: str, error: BaseException | None) -> None:
        self.what = what
        self.error = error

    def __del__(self) -> None:
        if self.error is not None:
            logger.error("%s failed and no one was waiting for it", self.what, exc_info=self.error)


class ReplyCore(Message):
    """The class of every `Reply`: an ask, a send, or any other operation of a thread."""

    thread: ActorThread
    recipient: Recipient | None  # the actor that must act for it to end; deadlock checks follow it
    is_ask: bool  # a send is over once its message has room, an ask once it has been handled
    is_stop: bool
    is_optional: bool  # where this wait would be in a deadlock, it ends without an error
    is_quiet: bool  # one of many, as in a map: its failure is not logged if no one receives it
    sender: Recipient | None  # for the log; known only if an async handler sent it
    wait_entry: WaitEntry | None  # its place in the thread's `long_waits`
    state: int
    value: Any  # the result, or the exception
    deadline: float  # on the thread's `clock`; 0 for none
    waited_at: float  # when a handler began to wait for it
    given_up: bool  # set ahead of `give_up`, by another thread or for a cancelled Task
    waiter: Waiter | None  # the first of those that wait on the owning thread
    more_waiters: list[Waiter] | None
    timer: TimerHandle | None  # enforces the deadline while there is such a waiter
    callbacks: list[Callable[[], object]] | None  # Reactor's own, which `finish` itself calls
    unclaimed: UnseenFailure | None  # set by `fail`, but not for a refusal or a timeout
    origin: Message | None  # another node's tell that had to wait for room, and travels as this
    stream: ItemReceiver | None  # where the items go, if it is the ask of a stream
    steps: Generator[object, None, object] | None  # set when a Task drives it as its coroutine

    def __init__(self, thread: ActorThread) -> None:
        self.thread = thread

    def describe(self) -> str:
        if self.is_stop:
            return f"the stop of {self.recipient}"
        if self.handler is None:
            return "an operation" if self.recipient is None else f"an ask on {self.recipient}"
        if self.recipient is None:
            return f"ask {self.handler.name}"
        return f"{'ask' if self.is_ask else 'send'} {self.handler.name} to {self.recipient}"

    def __repr__(self) -> str:
        return f"<Reply of {self.describe()}: {('pending', 'done', 'failed')[self.state]}>"

    # As a message

    def is_unwanted(self) -> bool:
        if self.state != PENDING:
            if self.origin is not None:
                self.origin.left_mailbox()
            return self.is_ask or self.state == FAILED
        if self.deadline != 0 and ask_timeout.has_passed(self.thread, self.deadline):
            self.time_out()
            return True
        return not self.is_awaitable()

    def is_awaitable(self) -> bool:
        """Whether it is pending, and no waiter has been cancelled or is about to give it up."""
        return self.state == PENDING and not self.given_up

    def returned(self, value: object) -> None:
        self.succeed(value)

    def raised(self, error: BaseException) -> bool:
        if self.is_ask and not self.fail(error) and not self.is_quiet:
            logger.error("%s failed after the asker had gone", self.describe(), exc_info=error)
        return self.is_ask

    def refused(self, error: BaseException) -> bool:
        if self.state == SUCCEEDED:
            return False
        self.finish(FAILED, error)  # not `fail`: it is already logged as a dead letter
        return True

    # Completion, on the owning thread

    def succeed(self, value: object) -> None:
        self.finish(SUCCEEDED, value)

    def fail(self, error: BaseException) -> bool:
        """Fail it, with a log record should no one look. Return False if it was already over."""
        if self.state != PENDING:
            return False
        self.unclaimed = UnseenFailure(self.describe(), None if self.is_quiet else error)
        self.finish(FAILED, error)
        return True

    def has_succeeded(self) -> bool:
        return self.state == SUCCEEDED

    def is_admitted_send(self) -> bool:
        """Whether it is a send that has had room. That has no value, so any thread may ask."""
        return self.state == SUCCEEDED and not self.is_ask and self.handler is not None

    def give_up(self, error: BaseException) -> None:
        """End a wait that has timed out, been cancelled or met a deadlock.

        A message that is waiting for room is withdrawn. One that is queued will be skipped.
        """
        if self.is_optional:
            self.succeed(None)
        if self.state == PENDING and self.recipient is not None and not self.is_stop:
            self.recipient.withdraw(self)
        self.finish(FAILED, error)

    def finish(self, state: int, value: object) -> None:
        if self.state != PENDING:
            return
        self.value = value
        self.state = state
        if self.wait_entry is not None:
            self.thread.long_waits.remove(self.wait_entry)
            self.wait_entry = None
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None
        if self.waiter is not None:
            self.notify_waiters()
        if self.callbacks is not None:
            callbacks, self.callbacks = self.callbacks, None
            for callback in callbacks:
                callback()

    def notify_waiters(self) -> None:
        waiter, more = self.waiter, self.more_waiters
        self.waiter = self.more_waiters = None
        waiter.notify(self)  # type: ignore[union-attr]
        if more is not None:
            for waiter in more:
                waiter.notify(self)

    def add_waiter(self, waiter: Waiter) -> None:
        """Notify the waiter when the reply is over, at once if it already is."""
        if self.state != PENDING:
            waiter.notify(self)
        elif self.waiter is None:
            self.waiter = waiter
        elif self.more_waiters is None:
            self.more_waiters = [waiter]
        else:
            self.more_waiters.append(waiter)

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Call back when the reply is over, at once if it already is."""
        if self.state != PENDING:
            callback()
        elif self.callbacks is None:
            self.callbacks = [callback]
        else:
            self.callbacks.append(callback)

    def begin_wait(self, waiter: Message | None) -> None:
        """Do `note_waiter` for a caller on the owning thread, and start the timer for it."""
        self.note_waiter(waiter)
        if self.state == PENDING:
            self.start_timer()

    def note_waiter(self, waiter: Message | None) -> None:
        """Note that someone is about to wait, for the log of long waits and the deadlock check.

        `waiter` is the message whose handler waits, or None for any other caller.
        """
        if self.state != PENDING or self.recipient is None:
            return
        if self.wait_entry is None:
            self.wait_entry = self.thread.long_waits.add(self)
        if waiter is not None and waiter.runner is not None:
            self.sender = waiter.runner
            waiter.awaiting = self
            self.waited_at = self.waited_at or primitives.now()
            self.recipient.check_for_deadlock(waiter)

    def note_group_waiter(self, own: ActorThread, waiter: Message | None) -> Recipient | None:
        """Note a waiter on `own`, another thread of the group. Return the waiter's actor.

        Call this on `own`, which will look for a deadlock across threads if the wait lasts.
        """
        if waiter is None or waiter.runner is None or own.group is None:
            return None
        waiter.awaiting = self
        self.waited_at = primitives.now()
        own.group.waiting_handlers.add(waiter)
        return waiter.runner

    def describe_wait(self) -> str:
        """Say who waits on whom, for the log."""
        blockers = [] if self.recipient is None else self.recipient.blockers(self)
        causes = [f"; {describe_handler(blocker)} has not returned" for blocker in blockers[:3]]
        return f"{self.sender or 'a caller'} waits for {self.describe()}{''.join(causes)}"

    def outcome(self) -> Any:
        """Return the result, or raise the exception, of a reply that is over."""
        if self.state == SUCCEEDED:
            return self.value
        try:
            raise self.claim_error()
        finally:
            self = None  # type: ignore[assignment]  # or the traceback would make a cycle

    def claim_error(self) -> BaseException:
        """Return the exception of a reply that has failed, which then need not be logged."""
        if self.unclaimed is not None:
            self.unclaimed.error = None
        error: BaseException = self.value
        return error

    # The timeout; `ask_timeout` describes the whole of it

    def set_timeout(self, seconds: float) -> None:
        self.deadline = ask_timeout.deadline_after(self.thread, seconds)

    def start_timer(self) -> None:
        """Start the loop timer that enforces the deadline, if there is one."""
        if self.deadline != 0 and self.timer is None:
            self.timer = ask_timeout.start_timer(self.thread, self.deadline, self.time_out)

    def time_left(self) -> float | None:
        """Return the seconds until the deadline, or None if there is none. From any thread."""
        return None if self.deadline == 0 else ask_timeout.time_left(self.thread, self.deadline)

    def time_out(self) -> None:
        self.give_up(self.timeout_error())

    def timeout_error(self) -> TimeoutError:
        return TimeoutError(f"{self.describe()} timed out")

    # For callers

    def done(self) -> bool:
        return self.state != PENDING

    def result(self, timeout: float | None = None) -> object:
        if self.state != PENDING and self.thread.is_current():
            return self.outcome()
        return None if self.is_admitted_send() else waiting.block(self, timeout)

    @property
    def get(self) -> NoReturn:
        """Other frameworks' results have this method, so the error says what to write."""
        raise AttributeError("a Reply has no get(); await it, or in a thread call result(timeout)")

    def exception(self) -> BaseException | None:
        if self.state == PENDING:
            raise InvalidStateError(f"{self.describe()} is not over")
        if self.state == SUCCEEDED:
            return None
        if self.cancelled():
            raise self.value
        return self.claim_error()

    def cancel(self, msg: object = None) -> bool:
        if self.state != PENDING:
            return False
        waiting.give_up(self, cancelled_error(msg))
        return True

    def cancelled(self) -> bool:
        return self.state == FAILED and isinstance(self.value, CancelledError)

    def add_done_callback(
        self, callback: Callable[[Any], object], /, *, context: Context | None = None
    ) -> None:
        if not self.thread.is_current():
            waiting.call_back_other_thread(self, callback, context)
        elif context is None:
            self.add_callback(callback, primitives.copy_context_unless_empty())
        else:
            self.add_callback(callback, context)

    def add_callback(self, callback: Callable[[Any], object], context: Context | None) -> None:
        wakeup: Wakeup = Wakeup.__new__(Wakeup)
        wakeup.thread, wakeup.callback, wakeup.context = self.thread, callback, context
        self.add_waiter(wakeup)
        self.begin_wait(None)

    def __await__(self) -> Generator[object, None, Any]:
        return self.wait()

    def wait(self) -> Generator[object, None, Any]:
        """Return the generator for an `await`, after trying to finish an ask by a hand-off.

        Once the time budget is spent, even a reply that is over lets the host loop run first, so
        that a loop of awaits starves nothing.
        """
        thread = self.thread
        if not thread.is_current():
            if self.is_admitted_send():
                return waiting.share_other_loop()
            return waiting.wait_from_other_thread(self)
        may_run_inline = thread.may_run_inline()
        waiter: Message | None = None
        knows_waiter = False
        if may_run_inline and self.may_hand_off():
            if self.handler is not None and self.handler.is_async:
                # Record the wait before the hand-off, so that the ask that closes a cycle of
                # waits is the one to fail.
                waiter, knows_waiter = thread.handler_tasks.running_message(), True
                if waiter is not None:
                    waiter.awaiting = self
                    self.waited_at = thread.budget.time
            recipient = self.recipient  # which the handler may replace
            recipient.hand_off(self)  # type: ignore[union-attr]
        if self.state == PENDING:
            self.begin_wait(waiter if knows_waiter else thread.handler_tasks.running_message())
        if self.state == PENDING:
            task_waiter: TaskWaiter = TaskWaiter.__new__(TaskWaiter)
            task_waiter.thread, task_waiter.reply = thread, self
            task_waiter._asyncio_future_blocking = True
            self.add_waiter(task_waiter)
            return wait_on_own_thread(self, task_waiter)
        if may_run_inline:
            return finished(self.outcome())
        return finished_later(self)

    def may_hand_off(self) -> bool:
        return self.is_ask and self.state == PENDING and self.recipient is not None

    # The rest of what `asyncio.gather` asks of a future

    @property
    def _asyncio_future_blocking(self) -> bool | None:
        """Tell `asyncio.isfuture` that this is a future, but only when `gather` asks.

        That saves a Task for each reply. Others must get one from `ensure_future`, because
        `asyncio.wait` refuses anything that is a coroutine too. A reply that is over also gets one
        once the time budget is spent, or a loop of gathers would never let the host loop run.
        """
        if not self.thread.is_current() or not wakeups.is_asked_by_gather():
            return None
        return False if self.state == PENDING or self.thread.may_run_inline() else None

    def get_loop(self) -> AbstractEventLoop:
        return self.thread.loop

    @property
    def _cancel_message(self) -> object:
        return self.value.args[0] if self.cancelled() and self.value.args else None

    def _make_cancelled_error(self) -> CancelledError:
        return cancelled_error(self._cancel_message)

    # The rest of the coroutine protocol, which `create_task` asks for

    def send(self, value: None) -> object:
        if self.steps is None:
            self.steps = self.__await__()
        return self.steps.send(value)

    def throw(self, error: BaseException, *details: None) -> object:
        if self.steps is not None:
            return self.steps.throw(error, *details)
        self.close()
        raise error

    def close(self) -> None:
        waiting.give_up(self, CancelledError())


primitives.start_blank(Message)
primitives.start_blank(ReplyCore)
primitives.reuse_memory(ReplyCore)


def joined(first: object, second: object, rest: tuple[object, ...]) -> tuple[object, ...]:
    """Return a message's arguments as one tuple."""
    if first is ABSENT:
        return rest
    return ((first,) if second is ABSENT else (first, second)) + rest


def describe_handler(message: Message) -> str:
    return f"{message.handler.name} of {message.runner}"
