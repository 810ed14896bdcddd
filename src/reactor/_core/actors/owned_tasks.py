"""The Tasks that an actor owns: one for each `start_task`, and one for each `enter`.

`owned_work` makes them, and decides when they end and what a failure leads to. They belong to the
actor's thread, apart from `cancel`.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import Context, ContextVar, copy_context
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from reactor._core.actors import own_asks
from reactor._core.actors.handlers import PLAIN, extension_of
from reactor._core.messaging import outboxes
from reactor._core.scheduling import forking

if TYPE_CHECKING:
    from reactor._core.actors.owned_work import OwnedWork
    from reactor._core.messaging.outboxes import Outbox

R = TypeVar("R")

Variables = list[tuple[ContextVar[Any], object]]


class OwnedTask(asyncio.Task[R]):
    """A Task that ends no later than its actor's instance."""

    __slots__ = ("activity", "began", "cell", "context", "label", "work")

    told_at = math.inf  # when it was told to end, on the thread's clock
    is_forced = False  # it has been cancelled because the grace is over
    activity: str  # what a snapshot shows it doing
    began: float  # when it began that

    def __init__(
        self,
        work: OwnedWork,
        label: str,
        activity: str,
        body: Coroutine[Any, Any, R],
        context: Context,
    ) -> None:
        self.work = work
        self.cell = cell = work.cell
        self.label = label  # for the log, as in "crashed in task poll"
        self.context = context
        name = f"{label} of {work.actor_name}"
        asyncio.Task.__init__(self, body, loop=cell.thread.loop, name=name, context=context)
        self.show(activity)

    def cancel(self, msg: object = None) -> bool:
        """Cancel the task, from any thread, as a blocking actor's handler runs on another."""
        thread = self.cell.thread
        if not (self.done() or thread.is_current()) and thread.inbox.post(super().cancel, msg):
            return True
        return super().cancel(msg)

    def show(self, activity: str) -> None:
        """List the task in snapshots, from now until `hide`."""
        self.activity, self.began = activity, time.monotonic()
        self.cell.host.owned_tasks[self] = None

    def hide(self) -> None:
        self.cell.host.owned_tasks.pop(self, None)

    def note_told(self) -> bool:
        """Record that the task is told to end. Return False if it has been told before."""
        if self.told_at < math.inf:
            return False
        self.told_at = self.cell.thread.clock()
        own_asks.mark_cleanup(self.work, self.context)
        return True

    def finish(self) -> BaseException | None:
        """Tidy up after the task has ended, and return the exception that is yet to be reported."""
        error = None if self.cancelled() else self.exception()
        return None if error is None or isinstance(error, KeyboardInterrupt | SystemExit) else error


class BackgroundTask(OwnedTask[R]):
    """The Task of `Actor.start_task`. Its function begins once each of `gates` has returned."""

    __slots__ = ("call", "gates", "outbox")

    def __init__(
        self,
        work: OwnedWork,
        name: str,
        call: Coroutine[Any, Any, R] | Callable[[], Awaitable[R]],
    ) -> None:
        self.call: Coroutine[Any, Any, R] | Callable[[], Awaitable[R]] | None = call
        self.gates: list[Callable[[], Awaitable[object]]] = []
        self.outbox: Outbox | None = None  # which has yet to confirm the start
        tracer = work.cell.thread.tracer
        span = tracer.span_of_task(work.cell, name, copy_context()) if tracer is not None else None
        OwnedTask.__init__(self, work, f"task {name}", name, self._run(span), work.context.copy())

    async def _run(self, span: AbstractContextManager[None] | None) -> R:
        while self.gates:
            await self.gates.pop()()
        call, self.call, self.outbox = self.call, None, None
        error = None
        try:
            actor = self.cell.instance
            extension = extension_of(type(actor))
            if span is None and extension is PLAIN and type(call) is CoroutineType:
                result: R = await call
                return result
            with span or contextlib.nullcontext():
                awaitable = call() if callable(call) else call
                if not inspect.isawaitable(awaitable):
                    raise not_async_error(self.activity)
                result = await extension.wrap_task(actor, awaitable)
                return result
        except BaseException as raised:
            error = raised
            raise
        finally:
            if self.cell.thread.forked:
                forking.leave_child(error)
            del error, self  # the traceback has this frame, and a cycle would keep the instance

    def __await__(self) -> Generator[Any, None, R]:
        if self.outbox is not None and self.outbox is outboxes.open_outbox():
            raise RuntimeError(
                f"{self.get_name()} begins when this transaction has committed, so awaiting it here"
                " would never end; await the function itself"
            )
        return super().__await__()

    def end(self) -> None:
        if self.note_told():
            self.cancel()

    def finish(self) -> BaseException | None:
        if type(self.call) is CoroutineType:  # it never began
            self.call.close()
        self.call = self.outbox = None
        return OwnedTask.finish(self)


class ManagerTask(OwnedTask[None]):
    """Enters one context manager, waits for `leave`, and leaves it.

    The task is the whole `async with` block. So a task group whose child fails cancels this task
    alone, and the manager is left there and then, with that failure as the task's own.
    """

    def __init__(self, work: OwnedWork, manager: object, context: Context) -> None:
        self.manager = manager
        self.value: object = None  # what the manager gave, once `is_entered`
        self.is_entered = False
        loop = work.cell.thread.loop
        # The context variables that entering has set, or the exception that it has raised.
        self.entered: asyncio.Future[Variables] = loop.create_future()
        self.may_leave = asyncio.Event()
        self.cause: BaseException | None = None  # the exception to leave the manager with
        name = type(manager).__name__
        super().__init__(work, f"context manager {name}", f"enter({name})", self._hold(), context)

    async def _hold(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            before = copy_context()
            if isinstance(self.manager, AbstractAsyncContextManager):
                self.value = await stack.enter_async_context(self.manager)
            else:
                assert isinstance(self.manager, AbstractContextManager)
                self.value = stack.enter_context(self.manager)
            self.is_entered = True
            self.hide()
            if not self.entered.done():
                self.entered.set_result(changed_variables(before, copy_context()))
            try:
                await self.may_leave.wait()
            finally:
                self.show(f"leave({type(self.manager).__name__})")
            if self.cause is not None:  # not raised, which would add to its traceback
                await stack.__aexit__(type(self.cause), self.cause, self.cause.__traceback__)

    def leave(self, cause: BaseException | None) -> None:
        """Leave the manager as if its block had raised `cause`, or give up entering it."""
        if self.note_told():
            self.cause = cause
            self.may_leave.set()
            if not self.is_entered:
                self.cancel()

    def finish(self) -> BaseException | None:
        error = super().finish()
        if not self.entered.done():
            self.entered.set_exception(error or self.cell.stopped_error())
            return None
        return None if error is None or is_only(error, lambda each: each is self.cause) else error


def changed_variables(before: Context, after: Context) -> Variables:
    """Return the variables that are new in `after`, or have another value there."""
    return [
        (variable, value)
        for variable, value in after.items()
        if variable not in before or before[variable] is not value
    ]


def is_only(error: BaseException, matches: Callable[[BaseException], bool]) -> bool:
    """Whether the exception matches, or is a group all of whose members do."""
    if matches(error):
        return True
    is_group = isinstance(error, BaseExceptionGroup)
    return is_group and all(is_only(each, matches) for each in error.exceptions)  # type: ignore[attr-defined]


def not_async_error(name: str) -> TypeError:
    return TypeError(
        f"start_task needs an async function, and {name} is not one; to run a plain function on a"
        f" thread, write start_task(asyncio.to_thread, {name}, ...)"
    )
