"""`gather`, which waits for many replies at once with no Task and no callback for each.

Awaiting a gather hands off each of its asks in turn, as awaiting that ask would. That needs every
awaitable to be a reply of the caller's thread. Any other gather is left to `asyncio.gather`.
"""

from __future__ import annotations

import asyncio
import inspect
from asyncio import Future
from collections.abc import Awaitable, Callable, Generator, Iterable
from contextvars import Context, copy_context
from typing import Any, TypeVar, cast

from reactor._core.messaging import waiting
from reactor._core.messaging.countdown import Countdown, own_thread_of
from reactor._core.messaging.message import ReplyCore

F = TypeVar("F")


class Gathering(Future[list[object]]):
    """The future of a gather of replies. Cancelling it cancels them."""

    __slots__ = ("countdown",)

    countdown: Countdown

    def __await__(self) -> Generator[Any, None, list[object]]:
        if not self.countdown.hand_off() and self.done():
            return self._result_later()
        return Future.__await__(self)

    def _result_later(self) -> Generator[None, None, list[object]]:
        yield None  # one pass of the host loop, which a loop of gathers would otherwise starve
        return self.result()

    def add_done_callback(
        self, callback: Callable[[Any], object], /, *, context: Context | None = None
    ) -> None:
        self.countdown.begin_wait()
        context = copy_context() if context is None else context
        Future.add_done_callback(self, callback, context=context)

    def cancel(self, msg: object = None) -> bool:
        return self.countdown.cancel(msg)


def _typed_as(model: F) -> Callable[[Callable[..., object]], F]:
    """Give a function the overloads that type checkers have for `model`."""
    return lambda function: cast(F, function)


@_typed_as(asyncio.gather)
def gather(*awaitables: Awaitable[object], return_exceptions: bool = False) -> Future[Any]:
    """Wait for all the awaitables, as `asyncio.gather` does, but start no Task for a `Reply`.

    The result is the list of their results, in order. The first exception is raised at once, and
    the others go on. With `return_exceptions`, an exception takes its result's place in the list.
    Cancelling the wait cancels every awaitable that is not over.
    """
    thread = own_thread_of(awaitables)
    if thread is None:
        return asyncio.gather(*map(_without_task, awaitables), return_exceptions=return_exceptions)
    future = Gathering(loop=thread.loop)
    future.countdown = Countdown(thread, awaitables, future, return_exceptions)
    return future


def _without_task(awaitable: Awaitable[object]) -> Awaitable[object]:
    """Return a future for another thread's reply, which `asyncio.gather` would give a Task."""
    if type(awaitable) is ReplyCore and not awaitable.thread.is_current():
        return waiting.future_from_other_thread(awaitable)
    if isinstance(awaitable, Iterable) and not inspect.isawaitable(awaitable):
        raise TypeError("gather takes each awaitable as an argument; write gather(*replies)")
    return awaitable
