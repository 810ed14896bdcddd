"""The ways to wait for a reply: on its own thread, on another loop, and by blocking a thread.

A waiter on another thread subscribes through the inbox of the reply's thread. It enforces the
reply's timeout itself, as `ask_timeout` explains.

This module stays interpreted: `await` resumes an interpreted generator without raising
StopIteration, which makes it faster here than a compiled one. anyio also needs the outermost
coroutine of a Task to be interpreted.
"""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context, copy_context
from functools import partial, wraps
from inspect import CO_COROUTINE
from typing import TYPE_CHECKING, Any, Protocol

from reactor._core.scheduling.time_budget import PHASE_BUDGET

if TYPE_CHECKING:
    from reactor._core.messaging.message import Message, Recipient, ReplyCore
    from reactor._core.scheduling.scheduler import ActorThread
    from reactor._core.scheduling.wakeups import TaskWaiter

Waiting = Generator[object, None, object]


class HandlerOwner(Protocol):
    """The cell whose handler `run_and_report` runs, and to which it reports."""

    def on_task_returning(self, message: Message, value: object) -> None: ...

    def on_task_raising(self, message: Message, error: BaseException) -> None: ...


class OnThisThread(threading.local):
    """The handler that is running on this thread, if that is a blocking or a stolen one.

    `thread` is the home thread of a blocking actor, and is not set for a stolen handler.
    """

    thread: ActorThread | None = None
    message: Message | None = None


class OtherLoopBudget(threading.local):
    """Until when `share_other_loop` need not suspend on this thread."""

    end = 0.0


on_this_thread = OnThisThread()
# For each thread of a system, the loop that was running where `System.start` was called. It hosts
# none of that system's actors, so `result()` may block it, as a notebook's cell would.
blockable_loops: dict[ActorThread, asyncio.AbstractEventLoop] = {}
other_loop_budget = OtherLoopBudget()


def finished(value: object) -> Waiting:
    """Return the value to an `await` without suspending."""
    return value
    yield


def finished_later(reply: ReplyCore) -> Waiting:
    """Give the outcome of a reply that is over, after letting the host loop run once."""
    yield None  # one pass of the host loop
    return reply.outcome()


def share_other_loop() -> Waiting:
    """End an `await` on a loop that is not the reply's, and let that loop run now and then.

    Of the Tasks that find the budget spent, only the first to resume renews it.
    """
    end = other_loop_budget.end
    if time.monotonic() >= end:
        yield None
        if other_loop_budget.end == end:
            other_loop_budget.end = time.monotonic() + PHASE_BUDGET
    return None


def as_async_def(function: Callable[..., Any]) -> Callable[..., object]:
    """Return a form of a coroutine function whose call runs no code, and only makes a coroutine.

    A plain function with `inspect.markcoroutinefunction` is wrapped, so that its body runs in the
    handler's Task and context.
    """

    @wraps(function)
    async def call(*args: object, **keywords: object) -> object:
        return await function(*args, **keywords)

    code = getattr(function, "__code__", None)
    return function if code is not None and code.co_flags & CO_COROUTINE else call


async def run_and_report(runner: HandlerOwner, message: Message, call: Awaitable[object]) -> object:
    """Await a handler's call and report its end from within its Task.

    A done callback would come one pass of the loop later.
    """
    try:
        value = await call
    except BaseException as error:
        runner.on_task_raising(message, error)
        raise
    runner.on_task_returning(message, value)
    return value


def wait_on_own_thread(reply: ReplyCore, waiter: TaskWaiter) -> Waiting:
    """Suspend the Task on the reply's waiter. Being cancelled gives the reply up."""
    try:
        try:
            yield waiter
        except asyncio.CancelledError:
            reply.give_up(asyncio.CancelledError())
            raise
        return reply.outcome()
    except BaseException:
        del reply  # it holds the error, whose traceback holds this frame and the waiter's
        raise


def wait_from_other_thread(reply: ReplyCore) -> Waiting:
    """Wait on the caller's loop for a reply that belongs to another thread."""
    future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def wake(in_time: bool) -> None:
        if not future.done():
            future.set_result(in_time)

    timer = _wake_this_loop(reply, wake, is_awaited=True)
    try:
        in_time = yield from future
    except asyncio.CancelledError:
        give_up(reply, asyncio.CancelledError())
        raise
    finally:
        if timer is not None:
            timer.cancel()
    return _conclude(reply, in_time)


def future_from_other_thread(reply: ReplyCore) -> asyncio.Future[object]:
    """Return a future of the caller's loop that ends as the reply does, and can cancel it."""
    future: asyncio.Future[object] = asyncio.get_running_loop().create_future()

    def wake(in_time: bool) -> None:
        if not future.done():
            try:
                future.set_result(_conclude(reply, in_time))
            except asyncio.CancelledError:
                future.cancel()
            except BaseException as error:
                future.set_exception(error)

    def clean_up(_: object) -> None:
        if timer is not None:
            timer.cancel()
        if future.cancelled():
            reply.cancel()

    timer = _wake_this_loop(reply, wake, is_awaited=False)
    future.add_done_callback(clean_up)
    return future


def _wake_this_loop(
    reply: ReplyCore, wake: Callable[[bool], None], is_awaited: bool
) -> asyncio.TimerHandle | None:
    """Have the caller's loop call `wake(True)` when the reply is over, or False at its deadline.

    `is_awaited` says that the caller's Task awaits the reply directly, so that a deadlock counts.
    Returns the timer for the deadline, which the caller must cancel.
    """
    loop = asyncio.get_running_loop()
    own = reply.thread.calling_member()
    if own is None or own.loop is not loop:
        _subscribe(reply, partial(_call_on_loop, loop, wake, True), None)
    else:  # the waiter's inbox needs one wake-up for many replies, and none while it spins
        waiter = own.handler_tasks.running_message() if is_awaited else None
        _subscribe(reply, partial(own.inbox.post, wake, True), reply.note_group_waiter(own, waiter))
    time_left = reply.time_left()
    return None if time_left is None else loop.call_later(time_left, wake, False)


def _call_on_loop(
    loop: asyncio.AbstractEventLoop,
    function: Callable[[Any], object],
    argument: object,
    context: Context | None = None,
) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(function, argument, context=context)


def call_back_other_thread(
    reply: ReplyCore, callback: Callable[[Any], object], context: Context | None
) -> None:
    """Add a done callback from another thread. It runs on the caller's loop, if there is one."""
    context = copy_context() if context is None else context
    loop = asyncio._get_running_loop()
    if loop is not None:
        callback, context = partial(_call_on_loop, loop, callback, context=context), Context()
    thread = reply.thread
    if not thread.inbox.post(partial(reply.add_done_callback, context=context), callback):
        _wait_until_closed(thread)
        context.run(callback, reply)


def _wait_until_closed(thread: ActorThread) -> None:
    """Wait for a thread that has closed its inbox to finish every reply."""
    thread.refuse_if_forked()
    thread.inbox.emptied.wait()


def block(reply: ReplyCore, timeout: float | None) -> object:
    """Block for the outcome, until `timeout` or the reply's own deadline, whichever is sooner."""
    loop = asyncio._get_running_loop()
    if loop is not None and blockable_loops.get(reply.thread) is not loop:
        if reply.done():
            return reply.outcome()
        raise RuntimeError("result() would block this thread's event loop; use await")
    limits = [limit for limit in (timeout, reply.time_left()) if limit is not None]
    return _conclude(reply, block_until_done(reply, min(limits, default=None)))


def block_until_done(reply: ReplyCore, timeout: float | None = None) -> bool:
    """Block until the reply is over. Return False if `timeout` passes first."""
    done = threading.Lock()
    done.acquire()
    own = on_this_thread.thread
    if own is not None and own is not reply.thread and own.shares_group_with(reply.thread):
        own.inbox.post(partial(reply.note_group_waiter, own), on_this_thread.message)
    _subscribe(reply, done.release, None)
    if timeout is None:
        return done.acquire()
    return done.acquire(timeout=min(max(timeout, 0), threading.TIMEOUT_MAX))


def give_up(reply: ReplyCore, error: BaseException) -> None:
    """End the reply from any thread, so that its message is skipped if it is still queued."""
    if reply.thread.is_current():
        reply.give_up(error)
    else:
        reply.given_up = True
        reply.thread.inbox.post(reply.give_up, error)


def _subscribe(reply: ReplyCore, callback: Callable[[], object], sender: Recipient | None) -> None:
    """Have the reply's thread call back when the reply is over, and note the wait there."""
    thread = reply.thread
    waiter = on_this_thread.message if on_this_thread.thread is thread else None

    def resume() -> None:
        thread.handler_tasks.offloaded += 1

    def subscribe(reply: ReplyCore) -> None:
        if waiter is not None:  # a blocking handler, whose thread is idle until the reply is over
            thread.handler_tasks.offloaded -= 1
            reply.subscribe(resume)
        reply.sender = sender or reply.sender
        reply.subscribe(callback)
        reply.note_waiter(waiter)

    if not thread.inbox.post(subscribe, reply):
        _wait_until_closed(thread)
        callback()


def _conclude(reply: ReplyCore, in_time: bool) -> object:
    """Give the outcome, or time the reply out if the wait has ended before the reply."""
    if in_time or reply.done():  # the reply's thread may have been too busy to call back
        return reply.outcome()
    give_up(reply, reply.timeout_error())
    raise reply.timeout_error()
