"""`ActorCell`, all of an actor that outlives its instance, and the calling of its handlers.

`deliver` calls a handler in one of three ways:

- A plain handler runs there and then.
- An async handler gets a Task, whose first step is taken at once. If it suspends, its end comes to
  `on_pooled_task_end`, or for a plain Task to `on_task_returning` or `on_task_done`.
- The handler of a blocking or a stealable actor runs on another thread. A `HandlerTask` takes the
  place of the Task, so the handler counts as suspended, and its end comes to `on_task_done`.

An async `on_start` and an async `on_stop` share one Task; see `hook_task`.

Every handler ends with `release`, and then `handler_returned` or `handler_failed`. Invariants:

- At most one exclusive handler is active. It is `current`, and the cell is `busy` meanwhile.
- A handler that is not exclusive is `current` only until it first suspends. It is then in
  `overlapping`, and others may begin.
- A stream's handler is `current` in its turns, and in `overlapping` between them; see `streams`.
- Each suspended handler is in its thread's `suspended`, under its Task.

Only the cell's own thread may use it, apart from `is_calling_on_other_thread`, `leave_if_forked`
and `report_if_slow`.
"""

from __future__ import annotations

from asyncio import CancelledError, Task
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, Protocol

from reactor._base.bounds import UNWIND_TIMEOUT
from reactor._base.errors import MailboxFull
from reactor._base.log import logger
from reactor._core.actors import (
    batch_results,
    batch_waits,
    lifecycle,
    restart_loops,
    supervision,
    task_driver,
)
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.extras import ActorExtras
from reactor._core.actors.handlers import ABSENT, ActorType, Handler
from reactor._core.actors.states import DRAINING, NEW, RUNNING, STOP_PENDING
from reactor._core.actors.task_driver import TaskDriver
from reactor._core.messaging import cancelling, outboxes
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.messaging.system_messages import MessageBatch, SystemMessage
from reactor._core.messaging.waiting import on_this_thread, run_and_report
from reactor._core.scheduling import forking, metering, primitives, time_budget
from reactor._core.scheduling.scheduler import ActorThread

if TYPE_CHECKING:
    from reactor._core.actors.blocking_thread import BlockingThread
    from reactor._core.actors.hook_task import HookTask
    from reactor._core.actors.owned_work import OwnedWork
    from reactor._core.actors.supervision import Restart
    from reactor._core.scheduling.timers import Timer

    class HandlerTask(Protocol):
        """A suspended handler's Task, or what takes its place for a call on another thread."""

        def cancel(self) -> bool: ...

        def result(self) -> object: ...


MAX_REENTERED = 65536  # suspended `reentrant` handlers of one actor
SPARE_MESSAGES = 4096  # handled tells that a thread keeps for reuse
SLOW_HANDLER = time_budget.SLOW_HANDLER
SUSPENDED = object()  # what `call` returns for a handler that has not ended
EXIT_ERRORS = (KeyboardInterrupt, SystemExit)

task_done, task_result = Task.done, Task.result  # spares a lookup for each async call


class GroupCell(Cell):
    """A pool or an entity group: a cell with no instance, whose child actors do its work.

    A child that `reports_to_parent` calls these two methods, which a subclass overrides.
    """

    def message_for(self, child: ActorCell) -> Message | None:
        """Return a message for the child to handle in place of its own next one, or None."""
        return None

    def on_child_idle(self, child: ActorCell) -> None:
        """The child has nothing that it can do now. It may be in any state."""


class ActorCell(Cell):
    """An actor's cell. Make one with `spawning.new_actor`, and start it with `spawning.launch`.

    Besides what `BaseCell` and `Cell` list, a subclass may override:

    - `started`, to act once an instance is ready for messages;
    - `has_work`, `run` and `has_clients`, if it has channels to serve besides its mailbox;
    - `offload`, to have a handler called on another thread;
    - `interrupt`, to spare a handler from cancellation.
    """

    instance: object  # None before the start, between two instances, and after the stop
    extras: ActorExtras | None  # made by `own_extras`
    current: Message | None  # the message whose handler keeps the cell `busy`
    overlapping: dict[Message, None] | None  # the suspended handlers that are not exclusive
    reentered: int  # how many of those are `reentrant`
    offloads_next: bool  # the handler that is about to be called goes to `offload`
    is_entity: bool
    reports_to_parent: bool  # the parent is a `GroupCell` that wants a say in what it handles
    shared_is_next: bool  # a pool member's last message was its own, so the pool's goes next
    handled: int  # for snapshots: how many handlers it has begun
    worked: float  # and their seconds, up to a first suspension and without hand-offs

    def __init__(
        self,
        thread: ActorThread,
        parent: BaseCell | None,
        kind: ActorType,
        args: tuple[object, ...],
        name: object,
        capacity: int,
    ) -> None:
        self.set_up_actor(thread, parent, kind, args, name, capacity)

    def set_up_actor(
        self,
        thread: ActorThread,
        parent: BaseCell | None,
        kind: ActorType,
        args: tuple[object, ...],
        name: object,
        capacity: int,
    ) -> None:
        """The body of `__init__`. Compiled code calls it directly, which saves a Python call."""
        self.set_up(thread, parent, kind, name)
        self.set_up_mailbox(args, capacity)
        self.lifecycle_state = NEW
        self.thread.registry.actors += 1

    def __repr__(self) -> str:
        if self.is_entity and self.parent is not None and self.parent.cluster_name() is not None:
            return self.path()
        return f"{self.kind.cls.__name__} {self.path()!r}"

    def as_actor(self) -> ActorCell:
        return self

    # The fields that most actors never use

    def own_extras(self) -> ActorExtras:
        if self.extras is None:
            self.extras = ActorExtras.__new__(ActorExtras)
        return self.extras

    @property
    def policy(self) -> Restart | None:
        return None if self.extras is None else self.extras.policy

    @property
    def worker(self) -> BlockingThread | None:
        return None if self.extras is None else self.extras.worker

    @property
    def timers(self) -> dict[Timer, None] | None:
        return None if self.extras is None else self.extras.timers

    @property
    def stash(self) -> list[Message] | None:
        return None if self.extras is None else self.extras.stash

    @property
    def owned(self) -> OwnedWork | None:
        return None if self.extras is None else self.extras.owned

    @owned.setter
    def owned(self, work: OwnedWork | None) -> None:
        self.own_extras().owned = work

    @property
    def hook_task(self) -> HookTask | None:
        return None if self.extras is None else self.extras.hook_task

    @hook_task.setter
    def hook_task(self, hooks: HookTask | None) -> None:
        self.own_extras().hook_task = hooks

    # For the lifecycle

    def construct(self) -> object:
        """Build an instance. It is given its cell first, so `__init__` may use all of `Actor`."""
        cls: type[object] = self.kind.cls
        instance = primitives.new_instance(cls, ())
        primitives.set_attribute(instance, "_reactor_cell", self)
        primitives.call_method(cls.__init__, instance, ABSENT, ABSENT, self.args, ABSENT)
        return instance

    def call_hook(self, handler: Handler, args: tuple[object, ...]) -> ReplyCore:
        """Call a lifecycle hook now, in a copy of the system's context, and return its reply."""
        reply = ReplyCore(self.thread)
        context = self.host.context.copy()
        if self.supervision_state is not None and self.supervision_state.outbox is not None:
            outboxes.context_with(self.supervision_state.outbox, context)
        if self.thread.registry.restarts:
            restart_loops.mark_hook(self, context)
        reply.prepare(handler, ABSENT, ABSENT, args, context)
        reply.is_ask = True
        self.deliver(reply)
        return reply

    def started(self) -> None:
        """Called when an instance has been built and its `on_start` has returned."""

    def has_clients(self) -> bool:
        """Whether it has accepted channels, whose requests a stop lets it finish."""
        return False

    def child_failed(self, child: BaseCell) -> None:
        supervision.crash(self, "its child", child.stopped_error())

    def restart_targets(self) -> list[BaseCell]:
        return [self]

    def restart(self, error: BaseException, delay: float) -> None:
        lifecycle.restart(self, error, delay)

    def can_end_at_once(self) -> bool:
        if self.overlapping or (self.kind.on_stop is not None and self.instance is not None):
            return False
        if self.extras is not None and (self.extras.owned or self.extras.hook_task):
            return False
        return Cell.can_end_at_once(self)

    def release_references(self) -> None:
        self.instance = None
        if self.extras is not None:
            self.extras.worker = None
        self.thread.registry.actors -= 1
        Cell.release_references(self)

    # Messages that only an actor has

    def is_calling(self) -> bool:
        running = self.current
        if running is None:
            if self.overlapping is None:
                return self.busy  # busy with no message: it is in `__init__`
            running = self.thread.handler_tasks.running_message()
            if running is None or running.runner is not self:
                return False
        return primitives.is_current_context(running.context)

    def is_calling_on_other_thread(self) -> bool:
        if self.worker is None and self.queue is not self.thread.stealable_actors:
            return False
        return self.current is not None and self.current is on_this_thread.message

    def notify(
        self,
        handler: Handler,
        args: tuple[object, ...],
        context: Context,
        claim: Callable[[], bool],
        on_end: Callable[[], object] | None,
    ) -> None:
        """Queue a timer's tick or a call of `on_terminated`, even if the mailbox is full.

        In its turn it is dropped unless `claim` returns True. `on_end` follows its handler.
        """
        if self.lifecycle_state < STOP_PENDING:
            notice = SystemMessage.__new__(SystemMessage)
            notice.prepare(handler, ABSENT, ABSENT, args, context)
            notice.claim, notice.on_end = claim, on_end
            notice.is_own = not handler.is_hook  # a timer's tick, and not `on_terminated`
            if self.thread.drain is not None and handler.is_hook:
                self.thread.drain.admits(self, notice)  # only to mark it: no notice is refused
            self.mailbox.push(notice)
            self.wake_for_message()

    def unstash(self) -> None:
        for message in self.overlapping or ():
            message.unstashed = message.stashed  # it joins the stash only when its handler returns
        if self.extras is not None and self.extras.stash is not None:
            stash, self.extras.stash = self.extras.stash, None
            for message in stash[::-1]:
                self.mailbox.push_front(message)
            self.wake_for_message()

    def refuse_queued(self) -> None:
        self.unstash()
        Cell.refuse_queued(self)

    # Choosing the next message

    def is_free(self) -> bool:
        """Whether the actor is running, and could begin a new message ahead of no other."""
        if self.busy or self.lifecycle_state != RUNNING or self.mailbox.size:
            return False
        return self.reentered < MAX_REENTERED

    def can_handle(self) -> bool:
        return (
            self.mailbox.size > 0
            and (self.lifecycle_state == RUNNING or self.lifecycle_state == DRAINING)
            and self.reentered < MAX_REENTERED
            and not (self.kind.waits_for_batches and batch_waits.is_filling(self))
        )

    # These two test the mailbox first. That spares an actor with one message three indirect calls.

    def has_work(self) -> bool:
        return self.step_due or (self.mailbox.size > 0 and self.can_handle())

    def run(self) -> None:
        while self.work_once() and (self.mailbox.size or self.step_due):
            if self.thread.budget.time >= self.thread.budget.deadline:
                break
        if self.extra_slices:
            self.run_extra_slices()
        self.reschedule()

    def handle_next(self) -> None:
        shared = None
        if self.reports_to_parent:
            group: GroupCell = self.parent  # type: ignore[assignment]
            shared = group.message_for(self)
        self.deliver(self.take_next() if shared is None else shared)

    def on_idle(self) -> None:
        if self.reports_to_parent:
            group: GroupCell = self.parent  # type: ignore[assignment]
            group.on_child_idle(self)

    # Beginning a handler

    def deliver(self, message: Message) -> None:
        """Call the message's handler, deal with its outcome unless it suspends, and time it."""
        if type(message) is not Message and message.is_unwanted():
            return
        budget = self.thread.budget
        handler = message.handler
        if self.thread.drain is not None:
            self.thread.drain.begin(self, message)
        start, worked = budget.time, budget.worked
        self.handled += 1
        self.busy = True
        self.current = message
        try:
            value = self.call(handler, message)
        except BaseException as error:
            self.leave_if_forked(error)
            self.release(message)
            if isinstance(error, EXIT_ERRORS):
                self.thread.loop.call_soon(raise_error, error)  # it ends the loop, as in asyncio
            self.handler_failed(message, error)
        else:
            self.leave_if_forked(None)
            if value is not SUSPENDED:
                self.release(message)
                self.handler_returned(message, value)
        budget.time = primitives.now()
        worked += budget.time - start
        self.worked += worked - budget.worked  # hand-offs have added their share to the thread's
        budget.worked = worked
        if budget.time - start > budget.report_above:
            if self.thread.meter is not None:
                metering.time_call(self.thread.meter, handler, message, start, budget.time)
            if budget.time - start > SLOW_HANDLER:
                self.report_slow(handler, start)

    def call(self, handler: Handler, message: Message) -> object:
        """Return the handler's result, or `SUSPENDED` if that will come later."""
        if self.extras is not None and self.extras.worker is not None and not handler.is_stream:
            job = self.extras.worker.submit(
                message, message.context, handler.function, self.instance, message.arguments()
            )
            message.runner = self
            return self.suspend(message, job, True)
        if self.extras is not None and self.extras.hook_task is not None:
            value = self.call_in_hook_task(self.extras.hook_task, message)
            if value is not ABSENT:
                return value
        if self.offloads_next and not handler.is_stream:
            message.runner = self
            return self.suspend(message, self.offload(message), True)
        if not handler.is_async:
            value = primitives.call_method_in(
                message.context,
                handler.function,
                self.instance,
                message.first,
                message.second,
                message.rest,
                ABSENT,
            )
            # A plain method may return something to await, as a decorator of an async one does.
            if not primitives.is_coroutine(value) and type(value) is not ReplyCore:
                return value
            return self.start_task(message, value, True)
        driver = task_driver.take_driver(self.thread, message)
        if driver is not None:
            return self.start_pooled_task(driver, message)
        value = primitives.call_method(
            handler.function, self.instance, message.first, message.second, message.rest, ABSENT
        )
        # A handler that is likely to suspend reports its end from within its Task, which is sooner
        # than a done callback. One that overlaps always does so, since another handler could
        # change its result before a callback ran.
        return self.start_task(message, value, handler.suspends or not handler.exclusive)

    def offload(self, message: Message) -> HandlerTask:
        """Have some thread call the handler. Called only while `offloads_next` is set."""
        raise NotImplementedError

    def call_in_hook_task(self, hooks: HookTask, message: Message) -> object:
        """As `call`, for `on_start` and `on_stop`. Return `ABSENT` if the call is left to that."""
        if message.handler is self.kind.on_start:
            hooks.context = message.context
            self.start_task(message, hooks.run(message), False)
            hooks.task = message.task
            return None if hooks.take_outcome() else SUSPENDED
        if message.handler is not self.kind.on_stop:
            return ABSENT
        message.context = hooks.context_for_on_stop(message.context)
        task = hooks.resume()
        if task is None:
            return ABSENT
        message.runner = self
        return self.suspend(message, task, True)

    def await_returned(self, message: Message, awaitable: object) -> None:
        """Await, on the actor's own thread, what an offloaded handler has returned."""
        del self.thread.handler_tasks.suspended[message.task]
        message.task = None
        try:
            value = self.start_task(message, awaitable, True)
        except BaseException as error:
            self.release(message)
            self.handler_failed(message, error)
        else:
            if value is SUSPENDED:
                return
            self.release(message)
            self.handler_returned(message, value)
        self.handler_ended()

    def start_task(self, message: Message, call: Any, reports: bool) -> object:
        """Take the call's first step in a new Task. Return its result, or `SUSPENDED`.

        With `reports`, the Task runs `run_and_report`, and needs no done callback.
        """
        coroutine = run_and_report(self, message, call) if reports else call
        tasks = self.thread.handler_tasks
        outer, outer_coroutine = tasks.starting, tasks.starting_as
        tasks.starting, tasks.starting_as = message, coroutine
        message.runner = self
        try:
            task = self.thread.start_task(coroutine, message.context)
        finally:
            tasks.starting, tasks.starting_as = outer, outer_coroutine
        done = task_done(task)
        message.handler.suspends = not done
        if done:
            return task_result(task)
        if not reports:
            task.add_done_callback(self.on_task_done, context=self.thread.context)
        return self.suspend(message, task, message.handler.exclusive)

    def start_pooled_task(self, driver: TaskDriver, message: Message) -> object:
        """Call an async handler in the driver's Task. Return its result, or `SUSPENDED`."""
        tasks = self.thread.handler_tasks
        outer, outer_task = tasks.starting, tasks.starting_as
        tasks.starting, tasks.starting_as = message, driver.task
        message.runner = self
        try:
            value = driver.start(message, self.instance)
        except BaseException as error:
            tasks.starting, tasks.starting_as = outer, outer_task
            driver.finish(None, error)
            raise
        tasks.starting, tasks.starting_as = outer, outer_task
        if value is driver.yielded:
            return self.suspend(message, driver.task, message.handler.exclusive)
        driver.finish(value, None)
        return value

    def suspend(self, message: Message, task: HandlerTask, exclusive: bool) -> object:
        """Record the handler as suspended, and return `SUSPENDED`."""
        message.task = task
        message.suspended_at = self.thread.budget.time
        self.thread.handler_tasks.suspended[task] = message
        if message.handler.cancellable:
            cancelling.watch_askers(message)
        if not exclusive:
            self.add_overlapping(message)
        return SUSPENDED

    def add_overlapping(self, message: Message) -> None:
        """Let other handlers begin beside the `current` one."""
        if self.overlapping is None:
            self.overlapping = {}
            self.has_overlapping = True
        self.overlapping[message] = None
        self.reentered += message.handler.reentrant
        self.busy = False
        self.current = None

    def remove_overlapping(self, message: Message) -> None:
        del self.overlapping[message]  # type: ignore[union-attr]
        self.reentered -= message.handler.reentrant
        if not self.overlapping:
            self.overlapping = None
            self.has_overlapping = False

    def make_current(self, message: Message) -> None:
        """Undo `add_overlapping`, for a stream whose turn has come. The cell must not be busy."""
        self.remove_overlapping(message)
        self.busy = True
        self.current = message

    def report_slow(self, handler: Handler, start: float) -> None:
        # Time that was already logged for a hand-off within this handler does not count again.
        seconds = self.thread.budget.time - max(start, self.thread.budget.slow_reported_until)
        if self.report_if_slow(handler, seconds):
            self.thread.budget.read_time()
            self.thread.budget.slow_reported_until = self.thread.budget.time

    def report_if_slow(self, handler: Handler, seconds: float) -> bool:
        if seconds > SLOW_HANDLER:
            logger.warning("%s of %s held the loop for %d ms", handler.name, self, seconds * 1000)
        return seconds > SLOW_HANDLER

    # Ending a handler

    def release(self, message: Message) -> None:
        """Remove the message from every record of active handlers."""
        if message is self.current:
            self.busy = False
            self.current = None
        elif self.overlapping is not None:
            self.remove_overlapping(message)
        if message.runner is not None:
            if message.task is not None:
                del self.thread.handler_tasks.suspended[message.task]
            if message.began_at:
                metering.time_end(self.thread.meter, message)
            if message.awaiting is not None and self.thread.group is not None:
                self.thread.group.waiting_handlers.discard(message)
            message.runner = message.task = message.awaiting = None

    def leave_if_forked(self, error: BaseException | None) -> None:
        """End a child process that the handler has forked, or it would run the parent's actors."""
        if self.thread.forked:
            forking.leave_child(error)

    def on_pooled_task_end(
        self, driver: TaskDriver, message: Message, value: object, error: BaseException | None
    ) -> None:
        ended: TaskDriver = driver
        self.leave_if_forked(error)
        self.release(message)
        ended.finish(value, error)
        if error is None:
            self.handler_returned(message, value)
            self.continue_after(None)
        else:
            self.handler_failed(message, error)
            self.handler_ended()

    def on_task_returning(self, message: Message, value: object) -> None:
        """Called by `run_and_report`, within the Task, when the handler has returned."""
        self.leave_if_forked(None)
        if message.task is not None:  # else it has not suspended, or was left behind
            context = message.context
            self.release(message)
            self.handler_returned(message, value)
            self.continue_after(context)

    def on_task_raising(self, message: Message, error: BaseException) -> None:
        """Called by `run_and_report` when the handler has raised. `on_task_done` does the rest."""
        self.leave_if_forked(error)
        if message.task is not None:
            message.task.add_done_callback(self.on_task_done, context=self.thread.context)

    def on_hook_end(self, message: Message, error: BaseException | None) -> None:
        """Called by a `HookTask`, whose Task goes on, when an `on_start` that suspended ends."""
        self.leave_if_forked(error)
        self.release(message)
        if error is None:
            self.handler_returned(message, None)
        else:
            self.handler_failed(message, error)
        self.handler_ended()

    def on_task_done(self, task: HandlerTask) -> None:
        message: Message | None = self.thread.handler_tasks.suspended.get(task)
        if message is None:  # it was left behind
            return
        self.release(message)
        try:
            value = task.result()
        except BaseException as error:
            if isinstance(error, EXIT_ERRORS) and not isinstance(task, Task):
                self.thread.loop.call_soon(raise_error, error)  # a Task would have done so itself
            self.handler_failed(message, error)
        else:
            self.handler_returned(message, value)
        self.handler_ended()

    def handler_ended(self) -> None:
        """Go on after a suspended handler has ended, or has been left behind."""
        if self.steps is not None:
            self.step_due = True
        self.reschedule()

    def continue_after(self, context: Context | None) -> None:
        """As `handler_ended`, but begin the next message at once if possible, to save a pass.

        `context` is that of the handler which has returned, if the caller is still within it.
        """
        # A subclass or a pool may choose another message than the first in the mailbox.
        chooses_alone = type(self) is ActorCell and (self.is_entity or not self.reports_to_parent)
        if chooses_alone and not self.busy and self.can_handle():
            following: Message = self.mailbox.peek()  # type: ignore[assignment]
            # A context cannot be entered twice. An unstashed message or a timer's may have it.
            if following.context is not context and self.thread.may_run_inline():
                self.handle_next()
        self.handler_ended()

    def handler_returned(self, message: Message, value: object) -> None:
        thread = self.thread
        if message.stashed:
            message.stashed = False
            stash = self.own_extras().stash = self.stash or []
            stash.append(message)
            if message.unstashed:
                message.unstashed = False
                self.unstash()
        elif type(message) is Message:
            # Nothing else refers to a tell that has been handled, so the next can reuse it.
            if thread.spare_count < SPARE_MESSAGES and not (
                message.interrupted or message.deferred
            ):
                message.forget_arguments()
                message.next = thread.spare_message
                thread.spare_message = message
                thread.spare_count += 1
        elif not message.deferred:
            self.conclude(message, value)

    def conclude(self, message: Message, value: object) -> None:
        """Give the result to whoever waits for it. A batch's result of the wrong shape fails."""
        if type(message) is MessageBatch:
            batch = message
            try:
                results = batch_results.results_in(batch, value)
            except Exception as mismatch:
                self.handler_failed(batch, mismatch)
            else:
                batch_results.share_out(self, batch, results)
        else:
            message.returned(value)

    def handler_failed(self, message: Message, error: BaseException) -> None:
        """Give the exception to the asker. With no asker it is a crash, unless `MailboxFull`."""
        name = message.handler.name
        if isinstance(error, CancelledError) and cancelling.is_abandoned(message):
            metering.count(self.thread, "cancelled", self.kind.cls)
            return
        if message.interrupted and isinstance(error, CancelledError):
            self.reject(message, "the handler was cancelled", self.stopped_error())
            return
        metering.count_error(self.thread.meter, message.handler)
        is_exit = isinstance(error, EXIT_ERRORS)
        if is_exit or isinstance(error, (CancelledError, StopIteration, GeneratorExit)):
            # Raised as they are, these would mean something else to the asker.
            cause, error = error, RuntimeError(f"{name} of {self} raised {type(error).__name__}")
            error.__cause__ = cause
        if message.raised(error) or is_exit:
            return
        if type(message) is MessageBatch:
            batch = message
            for item in batch.lost_items():
                reason = f"its batch raised {type(error).__name__}"
                self.thread.dead_letters.record(self, name, item, reason)
        if not isinstance(error, MailboxFull):
            supervision.crash(self, name, error, None if message.is_own else message.context)
        elif self.thread.crash_log.allows(type(self.instance), name, error):
            logger.error("%s of %s met a full mailbox", name, self, exc_info=error)

    # Handlers that have not ended

    def active_handlers(self) -> list[Message]:
        messages = list(self.overlapping or ())
        if self.current is not None and self.current.runner is not None:
            messages.append(self.current)
        return messages

    def blockers(self, reply: ReplyCore) -> list[Message]:
        if reply.runner is not None:
            return [reply]
        if self.needs_all(reply):
            return self.active_handlers_below()
        current = self.current
        if current is None or current.runner is None or not current.handler.exclusive:
            return []
        return [current]

    def interrupt(self, message: Message) -> None:
        """Cancel a suspended handler, or leave it behind if it has had its time to unwind."""
        now = self.thread.clock()
        if message.interrupted and now - message.interrupted_at < 0.9 * UNWIND_TIMEOUT:
            return
        if message.task is None or not message.task.cancel():
            return
        if not message.interrupted:
            message.interrupted, message.interrupted_at = True, now
            return
        logger.error("%s of %s ignores cancellation and is left behind", message.handler.name, self)
        if message is self.current:
            self.instance = None  # no hook may run beside the handler
            if self.worker is not None:
                self.own_extras().worker = self.worker.replacement()
        self.release(message)
        self.reject(message, "the handler was left behind", self.stopped_error())
        self.handler_ended()


primitives.start_blank(ActorCell)


def raise_error(error: BaseException) -> None:
    raise error
