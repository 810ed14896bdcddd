"""What one instance of an actor owns through `start_task` and `enter`, and how that ends.

An `OwnedWork` is made at the instance's first such call, and dropped when the instance has retired.
`lifecycle` takes it through these phases:

| Phase | A new task | A new manager | A failure is |
|---|---|---|---|
| `OPEN` | runs | is entered | a crash |
| `RETIRING` | runs | is entered | logged |
| `CANCELLING`, until the tasks have ended | is cancelled before it begins | is entered | logged |
| `RETIRING` again, as for `on_stop` | runs | is entered | logged |
| `LEAVING`, for good | is cancelled before it begins | is refused | logged |

Under an open outbox both calls are provisional. A task waits until the outbox confirms it. A
manager is entered at once, since its value is needed, and is left if the outbox undoes that.

Only the actor's thread may use an `OwnedWork`. Any thread may call `start_task`.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import copy_context
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from reactor._base.bounds import UNWIND_TIMEOUT
from reactor._base.errors import ActorStopped, ChannelClosed
from reactor._base.log import logger
from reactor._core.actors import own_asks, restart_loops, spawning, supervision
from reactor._core.actors.owned_tasks import (
    BackgroundTask,
    ManagerTask,
    OwnedTask,
    is_only,
    not_async_error,
)
from reactor._core.messaging import outboxes
from reactor._core.scheduling import calls, metering

if TYPE_CHECKING:
    from reactor._core.actors.actor_cell import ActorCell
    from reactor._core.actors.cell import Cell
    from reactor._core.messaging.message import ReplyCore

R = TypeVar("R")

MAX_TASKS = 65_536  # of one actor at a time
MAX_MANAGERS = 4096  # of one instance


class OwnershipPhase(IntEnum):
    OPEN = 0
    RETIRING = 1
    CANCELLING = 2
    LEAVING = 3


class ClosedOutbox(outboxes.Outbox):
    """Takes nothing. It tells the store that a task is no part of any transaction."""

    def is_open(self) -> bool:
        return False


NO_TRANSACTION = ClosedOutbox()


class OwnedWork:
    """The tasks and the context managers of one instance."""

    __slots__ = (
        "actor_name",
        "built",
        "cell",
        "context",
        "last_undone",
        "managers",
        "phase",
        "tasks",
        "token",
    )

    def __init__(self, cell: ActorCell) -> None:
        self.cell = cell
        self.actor_name = str(cell)
        self.token = object()  # stands for this in context variables; see `own_asks`
        # Each task runs in a copy of this.
        self.context = outboxes.context_with(NO_TRANSACTION, cell.host.context.copy())
        restart_loops.mark_hook(cell, self.context)
        own_asks.mark_task(self, self.context)
        self.phase = OwnershipPhase.OPEN
        self.tasks: dict[BackgroundTask[Any], None] = {}
        self.managers: dict[ManagerTask, None] = {}  # in the order in which they were entered
        self.built: asyncio.Event | None = None  # for tasks that a deferred `__init__` has started
        self.last_undone: ManagerTask | None = None

    def is_at(self, cell: Cell, key: object) -> bool:
        """Whether this is the address of the owner."""
        if cell.find(key) is self.cell:
            return True
        return spawning.ref_to(cell, key) == spawning.ref_of(self.cell)

    # Tasks

    def add_task(
        self, name: str, call: Coroutine[Any, Any, R] | Callable[[], Awaitable[R]]
    ) -> BackgroundTask[R]:
        cell = self.cell
        task = BackgroundTask(self, name, call)
        self.tasks[task] = None
        task.add_done_callback(self.on_end, context=cell.thread.context)
        metering.count(cell.thread, "tasks", cell.kind.cls)
        if self.phase >= OwnershipPhase.CANCELLING:
            task.end()
            return task
        if cell.instance is None:
            task.gates.append(self.until_built)
        task.outbox = outbox = outboxes.open_outbox()
        if outbox is not None:
            confirmed = asyncio.Event()
            task.gates.append(confirmed.wait)
            outbox.track(task.cancel, partial(calls.run_on, cell.thread, confirmed.set))
        return task

    async def until_built(self) -> None:
        if self.cell.instance is None:  # `__init__` is on another thread, or has raised
            self.built = self.built or asyncio.Event()
            await self.built.wait()

    def on_built(self) -> None:
        """Let the tasks that `__init__` has started begin, now that it has returned."""
        if self.built is not None:
            self.built.set()
            self.built = None

    # Context managers

    async def enter(self, manager: object) -> Any:
        outbox = outboxes.open_outbox()
        # As for a child's hooks, what the manager sends is held, and is dropped after an undo.
        own_outbox = NO_TRANSACTION if outbox is None else outbox.for_child()
        task = ManagerTask(self, manager, outboxes.context_with(own_outbox, copy_context()))
        self.managers[task] = None
        task.add_done_callback(self.on_end, context=self.cell.thread.context)
        try:
            variables = await task.entered
        except asyncio.CancelledError as error:
            task.leave(error)
            raise
        if task in self.managers:
            self.managers[task] = self.managers.pop(task)
        if outbox is not None:
            undo = partial(self.undo_enter, task)
            outbox.track(partial(calls.call_on, self.cell.thread, undo, calls.succeed), None)
        for variable, value in variables:
            variable.set(value)
        return task.value

    def undo_enter(self, task: ManagerTask, undone: ReplyCore) -> None:
        """Leave a manager after those that were undone before it, which are newer."""
        newer, self.last_undone = self.last_undone, task
        cause = asyncio.CancelledError("the transaction has been rolled back")
        context = self.cell.thread.context
        task.add_done_callback(lambda _: undone.succeed(None), context=context)
        if newer is None or newer.done():
            task.leave(cause)
        else:
            newer.add_done_callback(lambda _: task.leave(cause), context=context)

    # The end of one task

    def on_end(self, task: OwnedTask[Any]) -> None:
        self.forget(task)
        error, cell = task.finish(), self.cell
        if error is None:
            return
        is_ending = self.phase > OwnershipPhase.OPEN or cell.stopping
        if (is_ending or cell.thread.drain is not None) and is_only(error, _comes_of_a_stop):
            return
        if not (is_ending or (isinstance(task, ManagerTask) and task.may_leave.is_set())):
            supervision.crash(cell, task.label, error)
        elif cell.thread.crash_log.allows(cell.kind.cls, task.label, error):
            logger.error("%s failed", task.get_name(), exc_info=error)

    def forget(self, task: OwnedTask[Any]) -> None:
        task.hide()
        if isinstance(task, BackgroundTask):
            self.tasks.pop(task, None)
        elif isinstance(task, ManagerTask):
            self.managers.pop(task, None)
        if task is self.last_undone:
            self.last_undone = None
        if not self.cell.has_stopped and not self.tasks:
            self.cell.wake()  # steps may wait for this, and an entity's idle time begins now

    # Retiring the instance. The generators are lifecycle steps.

    def begin_retiring(self) -> None:
        self.phase = max(self.phase, OwnershipPhase.RETIRING)

    def cancel_tasks(self) -> None:
        self.phase = max(self.phase, OwnershipPhase.CANCELLING)
        for task in reversed(self.tasks):
            task.end()

    def ending_tasks(self) -> Iterator[None]:
        self.cancel_tasks()
        with own_asks.awaiting_cleanup(self):
            while self.tasks:
                yield
        if self.phase is OwnershipPhase.CANCELLING:
            self.phase = OwnershipPhase.RETIRING

    def leaving_managers(self, cause: BaseException | None) -> Iterator[None]:
        """Leave the managers one by one, newest first. `cause` is the actor's crash, if any."""
        self.phase = OwnershipPhase.LEAVING
        yield from self.ending_tasks()
        with own_asks.awaiting_cleanup(self):
            while self.managers:
                next(reversed(self.managers)).leave(cause)
                yield

    def enforce(self) -> None:
        """Use force, as the grace is over. Each task first has `UNWIND_TIMEOUT` seconds to end.

        It is then cancelled once more, and at the next call left behind.
        """
        self.cancel_tasks()
        now = self.cell.thread.clock()
        owned: list[OwnedTask[Any]] = [*self.tasks, *self.managers]
        overdue = [task for task in owned if now - task.told_at >= 0.9 * UNWIND_TIMEOUT]
        for label, is_forced in dict.fromkeys((task.label, task.is_forced) for task in overdue):
            if is_forced:
                logger.error("%s of %s ignores cancellation and is left behind", label, self.cell)
            else:
                logger.warning("%s of %s outlasts the grace and is cancelled", label, self.cell)
        for task in overdue:
            if task.is_forced:
                self.forget(task)
            else:
                task.is_forced = True
                task.cancel()


def _comes_of_a_stop(error: BaseException) -> bool:
    """Whether a task may meet this error just because its actor, or the system, is stopping."""
    return isinstance(error, ActorStopped | ChannelClosed)


def _work_of(cell: ActorCell, instance: object) -> OwnedWork:
    """Return the instance's `OwnedWork`. Raises `ActorStopped` if the instance has retired."""
    if cell.instance is not instance and not (cell.instance is None and cell.busy):  # in `__init__`
        raise cell.stopped_error()
    work = cell.owned
    if work is None:
        work = cell.owned = OwnedWork(cell)
    return work


def start_task(
    cell: ActorCell,
    instance: object,
    function: Callable[..., Awaitable[R]],
    args: tuple[object, ...],
    keywords: Mapping[str, object],
) -> asyncio.Task[R]:
    """Do what `Actor.start_task` says. On another thread, block until the actor's has done so."""
    if not cell.thread.is_current():
        start = partial(start_task, cell, instance, function, args, keywords)
        return calls.wait_for_call(cell.thread, start)
    inner = function.func if isinstance(function, partial) else function
    name: str = getattr(inner, "__name__", None) or type(inner).__name__
    code = getattr(inner, "__code__", None)
    # A function that is only marked as async is not one: calling it would run its body.
    is_async_def = code is not None and code.co_flags & inspect.CO_COROUTINE
    if not is_async_def:
        _check_function(function, name)
    work = _work_of(cell, instance)
    if len(work.tasks) >= MAX_TASKS:
        raise RuntimeError(f"{cell} has {MAX_TASKS} tasks, which is the most that it may have")
    if not is_async_def:
        return work.add_task(name, partial(function, *args, **keywords))
    try:  # This runs none of the function's code, and refuses wrong arguments now.
        coroutine: Any = function(*args, **keywords)
    except TypeError as error:
        if getattr(type(instance), name, None) is function:
            error.add_note(f"start_task takes a bound method: pass it as self.{name}")
        raise
    return work.add_task(name, coroutine)


def _check_function(function: object, name: str) -> None:
    """Raise `TypeError` if this cannot be a task's function."""
    if inspect.iscoroutine(function):
        function.close()
        raise TypeError(
            f"start_task takes a function and its arguments: write start_task({name}, ...),"
            f" not start_task({name}(...))"
        )
    if not callable(function):
        hint = "; pass the function that made it, and then that function's arguments"
        raise TypeError(
            f"start_task takes an async function, got {function!r}"
            f"{hint if inspect.isawaitable(function) else ''}"
        )
    if inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is a generator; start a function that iterates over it")
    if inspect.isgeneratorfunction(function):
        raise not_async_error(name)


def enter(cell: ActorCell, instance: object, manager: object) -> Coroutine[Any, Any, Any]:
    """Check a call of `Actor.enter`, and return the coroutine that makes it."""
    if not isinstance(manager, AbstractAsyncContextManager | AbstractContextManager):
        hint = "; call it first" if callable(manager) else ""
        if inspect.isawaitable(manager):
            hint = "; await it first, and enter its result"
        raise TypeError(f"enter takes a context manager, got {manager!r}{hint}")
    if not cell.thread.is_current():
        raise RuntimeError(
            f"enter must be awaited on the loop of {cell}. A blocking or a stealable actor keeps a"
            " contextlib.ExitStack instead, and closes it in on_stop"
        )
    entering = _enter(cell, instance, manager)
    # Python's warning has this name, should the coroutine never be awaited.
    entering.__qualname__ = "Actor.enter"  # type: ignore[attr-defined]
    return entering


async def _enter(cell: ActorCell, instance: object, manager: object) -> Any:
    work = _work_of(cell, instance)
    if work.phase is OwnershipPhase.LEAVING:
        raise cell.stopped_error()
    if len(work.managers) >= MAX_MANAGERS:
        raise RuntimeError(
            f"{cell} is within {MAX_MANAGERS} context managers, which is the most that it may be;"
            " use `async with` for one that a single message needs"
        )
    return await work.enter(manager)


def is_owned(cell: ActorCell, value: object) -> bool:
    if isinstance(value, BackgroundTask):
        return True
    if cell.owned is None or value is None or isinstance(value, int):  # anything may hold those
        return False
    return any(value is each.value or value is each.manager for each in cell.owned.managers)
