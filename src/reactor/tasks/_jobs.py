"""One piece of work, and the future through which its caller hears of it."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future
from types import CoroutineType
from typing import Any, TypeVar

R = TypeVar("R")

logger = logging.getLogger("reactor")


class Job(Future[R]):
    """A `concurrent.futures.Future` that can also be awaited, on any loop."""

    def __await__(self) -> Generator[Any, None, R]:
        return asyncio.wrap_future(self).__await__()

    def result(self, timeout: float | None = None) -> R:
        if asyncio._get_running_loop() is not None and not self.done():
            raise RuntimeError("result() would block this thread's event loop; use await")
        return super().result(timeout)


class Work:
    __slots__ = ("args", "context", "function", "job", "key", "place")

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        place: str,
        key: Hashable | None,
        job: Job[Any] | None,
    ) -> None:
        self.function = function
        self.args = args
        self.place = place  # a pool, "direct", or "loop" for a coroutine function
        self.key = key
        self.job = job  # None if no one waits for it
        self.context = contextvars.copy_context()

    def __str__(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__name__)

    def perform(self) -> None:
        job = self.job
        if job is not None and not job.set_running_or_notify_cancel():
            return
        try:
            value = self.context.run(self.function, *self.args)
            if type(value) is CoroutineType:
                value.close()
                raise TypeError(f"{self} returned a coroutine; pass the async function itself")
        except BaseException as error:
            self.fail(error)
            if self.place == "direct" and not isinstance(error, Exception):
                raise
        else:
            if job is not None:
                job.set_result(value)

    def fail(self, error: BaseException) -> None:
        if self.job is None:
            logger.error("the task %s failed", self, exc_info=error)
            return
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            # These would mean something else to whoever awaits the job.
            cause, error = error, RuntimeError(f"{self} raised {type(error).__name__}")
            error.__cause__ = cause
        self.job.set_exception(error)

    def drop(self) -> None:
        if self.job is not None and self.job.cancel():
            self.job.set_running_or_notify_cancel()
