"""Having an ActorThread do something for a caller on any thread."""

from __future__ import annotations

import contextvars
from asyncio import CancelledError, Task
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from reactor._core import waiting
from reactor._core.message import ReplyCore
from reactor._core.scheduler import ActorThread

R = TypeVar("R")
Action = Callable[[ReplyCore], object]


def system_stopped() -> RuntimeError:
    return RuntimeError("the System is not running")


def check_seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise ValueError(f"{name} must be a number of seconds, not negative; got {value!r}")
    return min(value, 1e9)  # as good as never, and within what a loop's timers hold


def succeed(reply: ReplyCore) -> None:
    reply.succeed(None)


def _fail_as_stopped(reply: ReplyCore) -> None:
    reply.fail(system_stopped())


def call_on(thread: ActorThread, action: Action, if_closed: Action = _fail_as_stopped) -> Any:
    """Run `action(reply)` on the thread, at once if this is it. The action finishes the reply."""
    reply = ReplyCore(thread)
    if thread.is_current():
        action(reply)
        return reply
    context = contextvars.copy_context()
    if not thread.inbox.post(lambda reply: context.run(action, reply), reply):
        thread.refuse_if_forked()
        if_closed(reply)
    return reply


def wait_for_call(thread: ActorThread, function: Callable[[], R]) -> R:
    """Call a quick function on the thread, and block until it has returned."""
    if thread.is_current():
        return function()

    def action(reply: ReplyCore) -> None:
        try:
            reply.succeed(function())
        except BaseException as error:
            reply.fail(error)

    reply = call_on(thread, action)
    waiting.block_until_done(reply)
    result: R = reply.outcome()
    return result


def run_task(thread: ActorThread, start: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """Run a coroutine on the thread. Giving up on the reply cancels it, and so does shutdown."""

    def action(reply: ReplyCore) -> None:
        if thread.inbox.closed:
            _fail_as_stopped(reply)
            return

        def on_done(task: Task[Any]) -> None:
            del thread.operations[task]
            try:
                reply.succeed(task.result())
            except CancelledError:
                _fail_as_stopped(reply)
            except Exception as error:
                reply.fail(error)

        task = thread.start_task(start(), contextvars.copy_context())
        thread.operations[task] = partial(_fail_as_stopped, reply)
        if task.done():
            on_done(task)
        else:
            task.add_done_callback(on_done)
            reply.subscribe(task.cancel)

    return call_on(thread, action)
