"""The Cell: all that outlives an actor's instance, and the running of its handlers."""

from __future__ import annotations

import sys
from asyncio import CancelledError, Task
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from reactor._core import lifecycle, primitives
from reactor._core.handlers import ActorType, Handler
from reactor._core.log import logger
from reactor._core.mailbox import Mailbox
from reactor._core.message import Message, Recipient, ReplyCore
from reactor._core.scheduler import ActorThread, RunQueue
from reactor._core.waiting import run_and_report
from reactor._errors import ActorStopped, MailboxFull

if TYPE_CHECKING:
    from reactor._core.lifecycle import Host, Life

MAX_HAND_OFF_DEPTH = 16
SPARE_MESSAGES = 1024
UNSET = object()
EAGER_TASKS = sys.version_info >= (3, 12)  # a lazy Task may be cancelled before it can report

task_done, task_result = Task.done, Task.result  # spares a lookup for each async call


class Cell(Recipient):
    """Belongs to `thread`. Other threads may read the fields that `__init__` alone sets.

    `busy` is true while a handler is on the stack or an exclusive one is suspended. `steps`
    is the start, restart or stop in progress; the mailbox is left alone until it ends.
    """

    def __init__(
        self,
        thread: ActorThread,
        host: Host,
        parent: Cell | None,
        kind: ActorType,
        args: tuple[Any, ...],
        name: str | None,
        capacity: int,
    ) -> None:
        self.thread = thread
        self.host = host
        self.parent = parent
        self.kind = kind
        self.name = name
        self.serial = self.thread.spawned
        self.thread.spawned += 1
        self.mailbox = Mailbox(capacity)
        self.queue: RunQueue = self.thread.state_actors
        self.args = args
        self.instance: Any = None
        self.ref: Any = None
        self.last_method: object = UNSET
        self.children: dict[object, Cell] | None = None  # by name, or else by themselves
        self.tasks: dict[Task[Any], Message] | None = None  # suspended handlers
        self.steps: Iterator[None] | None = None
        self.life: Life | None = None
        self.queued = self.busy = self.step_due = self.stopping = False

    def path(self) -> str:
        if self.parent is None:
            return ""
        return f"{self.parent.path()}/{self.name or f'#{self.serial}'}"

    def __repr__(self) -> str:
        return f"{self.kind.cls.__name__} {self.path()!r}"

    def build(self) -> None:
        cls: Any = self.kind.cls
        instance = cls.__new__(cls)
        primitives.set_attribute(instance, "_reactor_cell", self)
        self.busy = True
        try:
            primitives.call_method(cls.__init__, instance, self.args)
        finally:
            self.busy = False
        self.instance = instance

    # Taking messages

    def resolve(self, method: object) -> Handler:
        if not self.thread.is_current():
            return self.kind.resolve(method)
        if method is not self.last_method:
            self.last_handler = self.kind.resolve(method)
            self.last_method = method
        return self.last_handler

    def tell(self, method: object, args: tuple[Any, ...]) -> None:
        handler = self.resolve(method)
        thread = self.thread
        is_current = thread.is_current()
        if is_current and thread.spare_count:
            message: Message = thread.spare_message
            thread.spare_message = message.next
            thread.spare_count -= 1
        else:
            message = Message.__new__(Message)
        message.prepare(handler, args, primitives.copy_context())
        if not is_current:
            self.tell_from_afar(message)
            return
        thread.catch_up()
        if self.stopping:
            self.refuse(message)
        elif self.mailbox.is_full():
            raise self.full_error()
        else:
            self.mailbox.push(message)
            self.wake_for_message()

    def tell_from_afar(self, message: Message) -> None:
        inbox = self.thread.inbox
        with inbox.lock:
            if self.mailbox.is_full() and not self.stopping and not inbox.closed:
                raise self.full_error()
            if inbox.post_locked(self.collect, message):
                self.mailbox.posted += 1
                return
        self.thread.refuse_if_forked()
        self.refuse(message)

    def collect(self, message: Message) -> None:
        """Take a tell from the inbox. Its sender found room, so it is not checked again."""
        if self.stopping:
            self.refuse(message)
        elif self.mailbox.line is None:
            self.mailbox.push(message)
            self.wake_for_message()
        else:  # it must not pass an earlier ask of the same sender
            self.mailbox.offer(as_send(self, message))
        self.mailbox.collected += 1

    def offer(self, reply: ReplyCore) -> None:
        if self.thread.is_current():
            self.thread.catch_up()
            self.accept(reply)
        elif not self.thread.inbox.post(self.accept, reply):
            self.thread.refuse_if_forked()
            self.refuse(reply)

    def accept(self, reply: ReplyCore) -> None:
        if self.stopping:
            self.refuse(reply)
        else:
            self.mailbox.offer(reply)
            self.wake_for_message()

    def withdraw(self, reply: ReplyCore) -> None:
        self.mailbox.withdraw(reply)

    def refuse(self, message: Message) -> None:
        self.thread.dead_letters.record(self, message.handler.name, "the actor has stopped")
        message.refused(self.stopped_error())

    def refuse_queued(self) -> None:
        for message in self.mailbox.take_all():
            if not message.is_unwanted():
                self.refuse(message)

    def full_error(self) -> MailboxFull:
        return MailboxFull(
            f"the mailbox of {self} holds {self.mailbox.capacity} messages; send() waits for room"
        )

    def stopped_error(self) -> ActorStopped:
        error = ActorStopped(f"{self} has stopped")
        error.__cause__ = None if self.life is None else self.life.failure
        return error

    # Being scheduled

    def wake_for_message(self) -> None:
        if not self.queued and not self.busy:
            self.thread.schedule(self.queue, self)

    def wake(self) -> None:
        """Something has changed that the lifecycle may be waiting for."""
        self.step_due = True
        self.settle()

    def has_work(self) -> bool:
        return self.step_due or (self.steps is None and self.mailbox.head is not None)

    def settle(self) -> None:
        if self.stopping and self.steps is None and self.mailbox.head is None:
            lifecycle.drained(self)
        if not self.busy and self.has_work():
            self.thread.schedule(self.queue, self)

    def run(self) -> None:
        while not self.busy:
            if self.step_due:
                self.step_due = False
                lifecycle.advance(self)
            elif self.steps is None and self.mailbox.head is not None:
                self.deliver(self.mailbox.pop())
            else:
                break
            if self.thread.slice_spent():
                break
        self.settle()

    def hand_off(self, reply: ReplyCore) -> None:
        thread = self.thread
        if thread.depth >= MAX_HAND_OFF_DEPTH:
            return
        thread.depth += 1
        try:
            while not self.busy and self.steps is None and self.mailbox.head is not None:
                self.deliver(self.mailbox.pop())
                if reply.done() or thread.slice_spent():
                    break
        finally:
            thread.depth -= 1
            self.settle()

    # Running handlers

    def deliver(self, message: Message) -> None:
        if message.is_unwanted():
            return
        handler = message.handler
        # Calls that overlap always report: another could change the result before a callback.
        reports = handler.suspends or not handler.exclusive
        self.busy = True
        try:
            is_async = handler.is_async
            if not is_async:
                value = primitives.call_method_in(
                    message.context, handler.function, self.instance, message.args
                )
                # A plain method may return what an async one would: a decorator's, for one.
                if primitives.is_coroutine(value) or type(value) is ReplyCore:
                    value = run_and_report(self, _itself, value, ())
                    is_async = reports = True
            elif reports:
                value = run_and_report(self, handler.function, self.instance, message.args)
            else:
                value = primitives.call_method(handler.function, self.instance, message.args)
            if is_async:
                task = self.thread.start_task(value, message.context)
                if not task_done(task):
                    self.suspend(task, message, reports and EAGER_TASKS)
                    return
                handler.suspends = False
                value = task_result(task)
        except BaseException as error:
            self.busy = False
            if isinstance(error, (KeyboardInterrupt, SystemExit)):
                self.thread.loop.call_soon(_raise, error)  # it leaves the loop, as in asyncio
            self.handler_failed(message, error)
        else:
            self.busy = False
            if type(message) is Message:
                self.recycle(message)
            else:
                message.returned(value)

    def recycle(self, message: Message) -> None:
        """Nothing else refers to a tell that has been handled, so the next one can reuse it."""
        thread = self.thread
        if thread.spare_count < SPARE_MESSAGES:
            message.args = message.context = None  # type: ignore[assignment]
            message.next = thread.spare_message
            thread.spare_message = message
            thread.spare_count += 1

    def call_hook(self, handler: Handler) -> ReplyCore:
        reply = ReplyCore(self.thread)
        reply.prepare(handler, (), self.host.context.copy())
        reply.is_ask = True
        self.deliver(reply)
        return reply

    def suspend(self, task: Task[Any], message: Message, reports: bool) -> None:
        if self.tasks is None:
            self.tasks = {}
        self.tasks[task] = message
        if not reports:
            task.add_done_callback(self.on_task_done, context=self.thread.context)
        self.busy = message.handler.exclusive
        message.handler.suspends = True

    def release(self, task: Task[Any]) -> Message | None:
        message = None if self.tasks is None else self.tasks.pop(task, None)
        if message is not None:
            if message.handler.exclusive:
                self.busy = False
            if not self.tasks:
                self.tasks = None
            if self.steps is not None:
                self.step_due = True
        return message

    def on_task_returning(self, task: Task[Any], value: object) -> None:
        message = self.release(task)
        if message is not None:  # else it has not suspended this time
            message.returned(value)
            self.settle()

    def on_task_done(self, task: Task[Any]) -> None:
        message = self.release(task)
        if message is None:
            return
        try:
            value = task.result()
        except BaseException as error:
            self.handler_failed(message, error)
        else:
            message.returned(value)
        self.settle()

    def handler_failed(self, message: Message, error: BaseException) -> None:
        name = message.handler.name
        if message.interrupted and isinstance(error, CancelledError):
            self.cut_short(message)
            return
        leaving = isinstance(error, (KeyboardInterrupt, SystemExit))
        if leaving or isinstance(error, (CancelledError, StopIteration, GeneratorExit)):
            # Raised as they are, these would mean something else to the asker.
            cause, error = error, RuntimeError(f"{name} of {self} raised {type(error).__name__}")
            error.__cause__ = cause
        if message.raised(error) or leaving:
            return
        if isinstance(error, MailboxFull):
            logger.error("%s of %s met a full mailbox", name, self, exc_info=error)
        else:
            lifecycle.crash(self, name, error)

    def cut_short(self, message: Message) -> None:
        self.thread.dead_letters.record(self, message.handler.name, "the handler was cancelled")
        message.refused(self.stopped_error())

    def interrupt(self, task: Task[Any]) -> None:
        """Cancel a suspended handler, or give up on one that has been cancelled before."""
        message = None if self.tasks is None else self.tasks.get(task)
        if message is None or not task.cancel():
            return
        if not message.interrupted:
            message.interrupted = True
            return
        logger.error("%s of %s ignores cancellation and is left behind", message.handler.name, self)
        if message.handler.exclusive:
            self.instance = None  # no hook may run beside it
        self.release(task)
        self.cut_short(message)
        self.wake()

    # For cells that own more than a mailbox. The lifecycle calls these.

    def started(self) -> None:
        """An instance has been built and `on_start` has ended."""

    def holds_resources(self) -> bool:
        return False

    def release_resources(self, error: BaseException | None) -> None:
        """Begin to let go, and `wake` when done. With an error, do not wait for peers."""

    def drop_resources(self) -> None:
        """Let go at once, and call no more hooks."""


def as_send(cell: Cell, message: Message) -> ReplyCore:
    reply = ReplyCore(cell.thread)
    reply.prepare(message.handler, message.args, message.context)
    return reply


def _raise(error: BaseException) -> None:
    raise error


def _itself(value: object) -> object:
    return value
