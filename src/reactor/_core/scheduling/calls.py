"""Ways for a caller on any thread to have an `ActorThread` run something.

- `run_on` does not wait and gives no result.
- `call_on`, `call_to_stop` and `run_task` return a reply. It is a `ReplyCore` and so also a public
  `Reply`, but no one annotation says both.
- `wait_for_call` and `begin_call` block the caller until the result is there.

Two threads of one group may block on each other at the same moment. So that this is no deadlock, a
thread that blocks runs the calls that other threads of its group are blocked on. They reach it
through `ActorThread.group_calls`.
"""

from __future__ import annotations

import contextvars
import operator
from asyncio import CancelledError, Task
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from reactor._base.bounds import NEVER
from reactor._core.messaging import outboxes, waiting
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling.scheduler import ActorThread

R = TypeVar("R")
Action = Callable[[ReplyCore], object]  # it must finish the reply, at once or later


def system_stopped() -> RuntimeError:
    return RuntimeError("the System is not running")


def check_seconds(name: str, value: float) -> float:
    """Return a user's number of seconds, capped at `NEVER`, or raise `ValueError`."""
    if not isinstance(value, int | float) or not value >= 0:
        hint = "; pass its total_seconds()" if hasattr(value, "total_seconds") else ""
        raise ValueError(f"{name} must be a number of seconds, not negative; got {value!r}{hint}")
    return min(value, NEVER)


def succeed(reply: ReplyCore) -> None:
    reply.succeed(None)


def finished_reply(thread: ActorThread) -> Any:
    """Return a `Reply` that has already succeeded with None."""
    reply = ReplyCore(thread)
    reply.succeed(None)
    return reply


def _fail_as_stopped(reply: ReplyCore) -> None:
    reply.fail(system_stopped())


def call_on(thread: ActorThread, action: Action, if_closed: Action = _fail_as_stopped) -> Any:
    """Run `action(reply)` on the thread, in the caller's context, and return the reply.

    On that thread itself the action runs at once. If the thread has closed, `if_closed(reply)` runs
    in its place, on the caller's thread.
    """
    reply = ReplyCore(thread)
    if thread.is_current():
        action(reply)
        return reply
    context = contextvars.copy_context()
    if not thread.inbox.post(lambda reply: context.run(action, reply), reply):
        thread.refuse_if_forked()
        if_closed(reply)
    return reply


def call_to_stop(thread: ActorThread, action: Action) -> Any:
    """Do as `call_on` does, for an action that stops an actor. A closed thread has none to stop.

    Until the action has run, sends from other threads wait to hear whether they are refused.
    """
    if thread.is_current():
        return call_on(thread, action)

    def stop(reply: ReplyCore) -> None:
        try:
            action(reply)
        finally:
            thread.inbox.expect_stops(-1)

    thread.inbox.expect_stops(1)
    return call_on(thread, stop, succeed)


def wait_for_call(thread: ActorThread, function: Callable[[], R]) -> R:
    """Call a quick function on the thread, and block until it has returned."""
    if thread.is_current():
        return function()
    return begin_call(thread, function)()


def begin_call(thread: ActorThread, function: Callable[[], R]) -> Callable[[], R]:
    """Have another thread call the function, and return a function that waits for the result.

    Call that on the thread which called `begin_call`.
    """

    def action(reply: ReplyCore) -> None:
        try:
            reply.succeed(function())
        except BaseException as error:
            reply.fail(error)

    own = thread.calling_member()
    if own is not None:
        return _begin_group_call(own, thread, action)
    reply: ReplyCore = call_on(thread, action)

    def wait() -> R:
        waiting.block_until_done(reply)
        result: R = reply.outcome()
        return result

    return wait


def _begin_group_call(own: ActorThread, thread: ActorThread, action: Action) -> Callable[[], Any]:
    """Post the action to another thread of the group, and return a function that waits for it.

    The action goes both into that thread's inbox and into its `group_calls`. It runs from
    whichever the thread reads first.
    """
    reply = ReplyCore(thread)
    context = contextvars.copy_context()
    to_do, done = [action], []

    def run_once() -> None:
        if to_do:
            action = to_do.pop()
            thread.drain_inbox()
            context.run(action, reply)
            done.append(True)
            own.group_calls.put(None)

    def run_from_inbox(_: object) -> None:
        run_once()
        # A thread that never blocks must empty its `group_calls` too, or that would grow for ever.
        while not thread.group_calls.empty():
            _take_group_call(thread)

    def wait() -> object:
        while not done:
            _take_group_call(own)
        return reply.outcome()

    thread.group_calls.put(run_once)
    if not thread.inbox.post(run_from_inbox, None):
        thread.refuse_if_forked()
        thread.inbox.emptied.wait()
        if to_do:
            raise system_stopped()
    return wait


def _take_group_call(thread: ActorThread) -> None:
    call = thread.group_calls.get()
    if call is not None:  # None only wakes the thread, because a call of its own has been run
        call()


def run_on(thread: ActorThread, function: Callable[[], object]) -> bool:
    """Call the function on the thread, at once if this is it. Return False if it has closed."""
    if thread.is_current():
        function()
        return True
    return thread.inbox.post(operator.call, function)


def run_task(thread: ActorThread, start: Callable[[], Coroutine[object, None, R]]) -> Any:
    """Run the coroutine that `start` returns as a Task on the thread, and return its reply.

    Giving up on the reply cancels the Task, and so does shutdown.
    """

    def action(reply: ReplyCore) -> None:
        if thread.inbox.closed:
            _fail_as_stopped(reply)
            return

        def on_done(task: Task[R]) -> None:
            del thread.operations[task]
            try:
                reply.succeed(task.result())
            except CancelledError:
                _fail_as_stopped(reply)
            except Exception as error:
                reply.fail(error)

        # The outbox is taken out, as a server or a connection would keep this context for good.
        task = thread.start_task(start(), outboxes.context_with(None, contextvars.copy_context()))
        thread.operations[task] = partial(_fail_as_stopped, reply)
        if task.done():
            on_done(task)
        else:
            task.add_done_callback(on_done)
            reply.subscribe(task.cancel)

    return call_on(thread, action)
