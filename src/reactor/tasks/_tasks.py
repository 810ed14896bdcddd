"""`system.tasks`."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from types import FunctionType
from typing import Any, Literal, TypeVar, TypeVarTuple, Unpack, get_args, overload

from reactor.tasks._dispatch import Dispatcher
from reactor.tasks._jobs import Job, Work
from reactor.tasks._schedule import Schedule

R = TypeVar("R")
Ts = TypeVarTuple("Ts")
Pool = Literal["default", "critical", "scheduled", "direct"]
POOLS = get_args(Pool)


class Tasks:
    """Any thread may use it. Work runs in a copy of its caller's context.

    A plain function runs on a thread of `pool`, or with "direct" in the caller. A coroutine
    function runs as a task on the system's loop. Work of one `key` runs one at a time, in order.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._dispatcher = Dispatcher(loop)
        self._schedules: set[Schedule] = set()
        self._scheduling = True

    @property
    def busy_threads(self) -> int:
        """How much work is running on the pools or queued for them."""
        return self._dispatcher.on_threads

    @overload
    def call(
        self,
        function: Callable[[Unpack[Ts]], Coroutine[Any, Any, R]],
        /,
        *args: Unpack[Ts],
        pool: Pool = "default",
        key: Hashable | None = None,
    ) -> Job[R]: ...

    @overload
    def call(
        self,
        function: Callable[[Unpack[Ts]], R],
        /,
        *args: Unpack[Ts],
        pool: Pool = "default",
        key: Hashable | None = None,
    ) -> Job[R]: ...

    def call(  # type: ignore[misc]
        self, function: Any, /, *args: Any, pool: Pool = "default", key: Hashable | None = None
    ) -> Job[Any]:
        """Start it. The job gives its result or its exception."""
        job: Job[Any] = Job()
        self._dispatcher.submit(Work(function, args, _place(function, pool), key, job))
        return job

    def run(
        self,
        function: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        pool: Pool = "default",
        key: Hashable | None = None,
    ) -> None:
        """Start it and forget it. An exception is logged."""
        self._dispatcher.submit(Work(function, args, _place(function, pool), key, None))

    def schedule(
        self,
        delay: float,
        function: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        every: float | None = None,
        pool: Pool = "scheduled",
        key: Hashable | None = None,
    ) -> Schedule:
        """Run it after `delay` seconds, and then `every` so many. An exception is logged."""
        if not 0 <= delay < 1e9:
            raise ValueError(f"the delay must be a number of seconds, got {delay!r}")
        if every is not None and not 0.001 <= every < math.inf:
            raise ValueError(f"every must be at least 0.001 seconds, got {every!r}")
        if not self._scheduling:
            raise RuntimeError("the System is shutting down or has stopped")
        hash(key)
        name = str(Work(function, args, _place(function, pool), key, None))
        submit: Any = partial(self.call, function, *args, pool=pool, key=key)
        return Schedule(self._loop, self._schedules, submit, name, delay, every)

    def _stop_scheduling(self) -> None:
        self._scheduling = False
        for schedule in self._schedules.copy():
            schedule._end()


def _place(function: Any, pool: str) -> str:
    if pool not in POOLS:
        raise ValueError(f"pool must be one of {POOLS}, got {pool!r}")
    if type(function) is FunctionType:  # the usual case, at a tenth of the cost of the general one
        is_async = bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    elif callable(function):
        is_async = inspect.iscoroutinefunction(function)
    else:
        raise TypeError(f"expected a function, got {type(function).__name__}")
    return "loop" if is_async else pool
