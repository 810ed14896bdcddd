"""Running an actor's async `on_start` and async `on_stop` in one Task and one context.

A scope such as an anyio task group must be left in the Task that entered it, and a context
variable must be reset in the context that set it. So when both hooks are async, the Task of
`on_start` does not end with the hook:

| State | The Task | Next |
|---|---|---|
| `IN_ON_START` | runs `on_start` | `PARKED` |
| `PARKED` | waits | `IN_ON_STOP` by `resume`, or `RELEASED` by `release` |
| `IN_ON_STOP` | runs `on_stop`, and ends with its outcome | |
| `RELEASED` | ends | |

A scope always refers to the Task that entered it. If nothing does after `on_start`, the Task is
released, so an idle actor pays for one only where it is needed. The context is kept in any case.

Only the actor's thread may use a `HookTask`.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
from contextvars import Context
from enum import Enum, auto
from typing import TYPE_CHECKING

from reactor._core.actors import supervision
from reactor._core.actors.owned_tasks import changed_variables
from reactor._core.actors.states import PASSIVATING
from reactor._core.actors.supervision_state import supervision_of

if TYPE_CHECKING:
    from reactor._core.actors.actor_cell import ActorCell
    from reactor._core.actors.handlers import ActorType, Handler
    from reactor._core.messaging.message import Message

# To a parked Task: `HookTask.task`, the callback of the future that it awaits, and the argument of
# `sys.getrefcount`. From Python 3.14 that future also records its awaiter, for the call graph.
OWN_REFERENCES = 3 if sys.version_info < (3, 14) else 4


class HookTaskState(Enum):
    IN_ON_START = auto()
    PARKED = auto()
    IN_ON_STOP = auto()
    RELEASED = auto()


def is_needed_by(kind: ActorType) -> bool:
    return _is_async(kind.on_stop) and _is_async(kind.on_start)


def _is_async(hook: Handler | None) -> bool:
    """Judge by the user's own method, whatever a decorator or an extension has made of it."""
    if hook is None:
        return False
    return inspect.iscoroutinefunction(hook.method) or inspect.iscoroutinefunction(
        inspect.unwrap(hook.method)
    )


class HookTask:
    """The Task and the context of one instance's hooks. `ActorCell.call_in_hook_task` uses it."""

    __slots__ = ("cell", "context", "error", "parking", "state", "task")

    context: Context

    def __init__(self, cell: ActorCell) -> None:
        self.cell = cell
        self.state = HookTaskState.IN_ON_START
        self.task: asyncio.Task[object] | None = None  # from its first suspension until `release`
        self.parking: asyncio.Future[None] | None = None
        self.error: BaseException | None = None  # of an `on_start` that has not suspended

    async def run(self, on_start: Message) -> object:
        """The Task's coroutine. The cell takes the end of `on_stop` from the Task's own end."""
        cell = self.cell
        error = None
        try:
            await self.call(cell.kind.on_start)
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            self.state, self.task = HookTaskState.RELEASED, None
            raise
        except BaseException as raised:
            error = raised
        self.report(on_start, error)
        del on_start, error
        while self.state is HookTaskState.PARKED:
            self.parking = cell.thread.loop.create_future()
            try:
                await self.parking
            except asyncio.CancelledError:
                self.on_cancelled()
        if self.state is HookTaskState.IN_ON_STOP:
            await self.call(cell.kind.on_stop)
        return None

    async def call(self, hook: Handler | None) -> None:
        assert hook is not None
        value = hook.function(self.cell.instance)
        if inspect.isawaitable(value):
            await value

    def report(self, on_start: Message, error: BaseException | None) -> None:
        """Park, and tell the cell how `on_start` has ended, or leave that for `take_outcome`."""
        if self.state is HookTaskState.RELEASED:  # a stop has left `on_start` behind
            return
        self.state = HookTaskState.PARKED
        if self.task is None:
            self.error = error
        elif on_start.runner is not None:
            if on_start.interrupted:
                self.task.uncancel()
            self.cell.on_hook_end(on_start, error)

    def take_outcome(self) -> bool:
        """After the Task's first step: whether `on_start` has ended. Raises what it has raised."""
        error, self.error = self.error, None
        if error is not None:
            raise error
        return self.state is not HookTaskState.IN_ON_START

    def on_cancelled(self) -> None:
        """Crash, because a scope that `on_start` entered has been cancelled.

        Only `on_stop` can leave the scope, and anyio repeats the cancellation until then. So the
        crash is one of `on_start`, which is followed by a restart even under "resume".
        """
        cell = self.cell
        is_ending = cell.stopping or supervision_of(cell).cause() is not None
        is_ending = is_ending or cell.lifecycle_state == PASSIVATING
        if self.state is HookTaskState.PARKED and not is_ending:
            error = RuntimeError(
                "a scope that on_start entered has been cancelled, as a task group is when one of"
                " its tasks fails. Leaving the scope in on_stop raises that task's exception"
            )
            supervision.crash(cell, "on_start", error)

    def release_if_unused(self) -> None:
        """Release the Task unless something that `on_start` has made still refers to it."""
        if self.task is not None and sys.getrefcount(self.task) <= OWN_REFERENCES:
            self.release()

    def context_for_on_stop(self, fresh: Context) -> Context:
        """Return the context of `on_start`, with what the system has set in `fresh` for a hook."""
        for variable, value in changed_variables(self.cell.host.context, fresh):
            self.context.run(variable.set, value)
        return self.context

    def resume(self) -> asyncio.Task[object] | None:
        """Have the Task run `on_stop`, and return it. Return None if it is not parked."""
        if self.state is not HookTaskState.PARKED:
            return None
        self.unpark(HookTaskState.IN_ON_STOP)
        return self.task

    def release(self) -> None:
        self.unpark(HookTaskState.RELEASED)
        self.task = None

    def unpark(self, state: HookTaskState) -> None:
        self.state = state
        parking, self.parking = self.parking, None
        if parking is not None and not parking.done():
            parking.set_result(None)
