"""`Work`, one call that was submitted to `system.tasks`."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import partial
from inspect import CO_COROUTINE, iscoroutinefunction
from threading import current_thread, main_thread
from types import CoroutineType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from reactor._core.scheduling.scheduler import ActorThread
from reactor._values.signatures import signature_of
from reactor.tasks._job import Job
from reactor.tasks._outcome import Outcome

if TYPE_CHECKING:
    from reactor.tasks._coroutines import CoroutineTasks

POOLS = ("default", "critical", "scheduled", "direct", "actors")

logger = logging.getLogger("reactor")


class Work:
    """A function with its arguments and context, and the job that receives its result.

    `place` is the name of its pool, or "loop" for a coroutine function.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[object, ...],
        pool: str,
        key: Hashable | None,
        job: Job[object] | None,
    ) -> None:
        if pool not in POOLS:
            raise ValueError(f"pool must be one of {POOLS}, got {pool!r}")
        if key is not None and callable(key) and lacks_key(function, args):
            raise TypeError(
                "key= is ambiguous, as the function has a parameter of that name too. To give it "
                "to the function, write functools.partial(function, key=...). To run work in "
                "order, use a key that is not callable"
            )
        self.function = function
        self.args = args
        self.place = "loop" if is_async(function) else pool
        self.key = key
        self.job = job  # None for `Tasks.run`, whose caller gets no result
        self.outcome: Outcome | None = None if job is None else job._outcome
        self.context = copy_context()
        self.task: asyncio.Task[None] | None = None  # a coroutine's, from its first step to its end

    def __str__(self) -> str:
        return self.name()

    def name(self) -> str:
        name: str | None = getattr(self.function, "__qualname__", None)
        return type(self.function).__name__ if name is None else name

    def perform(self) -> None:
        """Call a plain function on this thread, and finish the job with the outcome."""
        if not self.start():
            return
        try:
            value = self.context.run(self.function, *self.args)
            if type(value) is CoroutineType:
                value.close()
                raise TypeError(f"{self} returned a coroutine; pass the async function itself")
        except BaseException as error:
            self.finish(None, error)
            if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                raise
        else:
            self.finish(value, None)

    def start(self) -> bool:
        """Mark the job as running. Return False if it has been cancelled."""
        if self.outcome is None or self.job is None or self.outcome.start(self.job):
            return True
        self.outcome = None
        return False

    def finish(self, value: object, error: BaseException | None) -> None:
        if self.outcome is None or self.job is None:
            if error is not None:
                logger.error("the task %s failed", self, exc_info=error)
            return
        if error is not None and (
            isinstance(error, StopIteration) or not isinstance(error, Exception)
        ):
            # Raised in the task that awaits the job, these would end or cancel that task.
            cause, error = error, RuntimeError(f"{self} raised {type(error).__name__}")
            error.__cause__ = cause
        self.outcome.finish(self.job, value, error)

    def drop(self) -> None:
        """Cancel work that the system's shutdown has left no time for."""
        if not self.is_cancelled():
            logger.warning("the task %s was not run: the grace is over", self)
        self.cancel()

    def is_cancelled(self) -> bool:
        return (
            self.job is not None
            and self.outcome is not None
            and self.outcome.is_cancelled(self.job)
        )

    def run_as(self, task: asyncio.Task[None]) -> None:
        if self.job is not None and self.outcome is not None:
            self.outcome.bind_task(self.job, task)

    def enter_queue(self, tasks: CoroutineTasks, thread: ActorThread) -> None:
        """Let an `await` of the job start the coroutine, which will run on `thread`."""
        if self.outcome is not None:
            self.outcome.queued_in, self.outcome.thread = tasks, thread

    def leave_queue(self) -> None:
        if self.outcome is not None:
            self.outcome.queued_in = None

    def finish_coroutine(self, value: object, error: BaseException | None) -> None:
        """Finish the job of a coroutine, which stays pending while it runs."""
        self.start()  # only now, because a running `Future` cannot be cancelled
        self.finish(value, error)

    def cancel(self) -> None:
        if self.job is not None and self.job.cancel():
            self.start()  # this notifies `concurrent.futures.wait` of the cancellation


def lacks_key(function: Callable[..., object], args: tuple[object, ...]) -> bool:
    """Whether the function has a parameter `key` that no argument fills, as `sorted` has."""
    try:
        signature = signature_of(function)
        given = signature.bind_partial(*args).arguments
    except (TypeError, ValueError):  # compiled code may have no signature
        return function is min or function is max
    is_bound = isinstance(function, partial) and "key" in function.keywords
    return "key" in signature.parameters and "key" not in given and not is_bound


def is_async(function: object) -> bool:
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain) is FunctionType and not plain.__dict__:  # `markcoroutinefunction` sets a key
        return bool(plain.__code__.co_flags & CO_COROUTINE)  # a tenth of the general cost
    if not callable(function):
        raise TypeError(
            f"expected a function, got {type(function).__name__}; write the function and then its "
            "arguments, and do not call it"
        )
    return iscoroutinefunction(function)
