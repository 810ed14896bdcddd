"""`Tasks`, the class of `system.tasks`."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Literal, TypeVar, TypeVarTuple, Unpack, overload

from reactor._base import waking
from reactor._base.bounds import NEVER, UNWIND_TIMEOUT
from reactor._core.scheduling.scheduler import ActorThread
from reactor.extension import open_outbox
from reactor.tasks._dispatch import Dispatcher
from reactor.tasks._job import Job
from reactor.tasks._schedule import Schedule
from reactor.tasks._work import Work, logger

R = TypeVar("R")
Ts = TypeVarTuple("Ts")
PoolName = Literal["default", "critical", "scheduled", "direct", "actors"]


class Tasks:
    """Runs functions and coroutines that belong to no actor. Any thread may use it.

    A plain function runs on a thread of `pool`. With "direct" it runs in the caller, and with
    "actors" on whichever of the actors' threads has time. A coroutine function runs as a task on
    the system's loop. Work runs in a copy of its caller's context. Work with the same `key` runs
    one at a time, in order.
    """

    def __init__(
        self,
        thread: ActorThread,
        run_on_actor_thread: Callable[[Callable[[], object]], bool],
        on_thread_start: Callable[[], object],
    ) -> None:
        self._loop = thread.loop
        self._run_on_actor_thread = run_on_actor_thread  # returns False if no thread will run it
        self._dispatcher = Dispatcher(thread, self._start_on_actor_thread, on_thread_start)
        self._schedules: set[Schedule] = set()
        self._scheduling = True

    @property
    def busy_threads(self) -> int:
        """How many threads of the pools are at work."""
        return self._dispatcher.busy_threads()

    @overload
    def call(
        self,
        function: Callable[[Unpack[Ts]], Coroutine[Any, Any, R]],
        /,
        *args: Unpack[Ts],
        pool: PoolName = "default",
        key: Hashable | None = None,
    ) -> Job[R]: ...

    @overload
    def call(
        self,
        function: Callable[[Unpack[Ts]], R],
        /,
        *args: Unpack[Ts],
        pool: PoolName = "default",
        key: Hashable | None = None,
    ) -> Job[R]: ...

    def call(  # type: ignore[misc]
        self,
        function: Callable[..., object],
        /,
        *args: object,
        pool: PoolName = "default",
        key: Hashable | None = None,
    ) -> Job[object]:
        """Start `function(*args)`, and return a job that gives its result or its exception."""
        job: Job[object] = Job()
        self._dispatcher.submit(Work(function, args, pool, key, job))
        return job

    def run(
        self,
        function: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        pool: PoolName = "default",
        key: Hashable | None = None,
    ) -> None:
        """Start `function(*args)` with no way to wait for it. An exception is logged."""
        work = Work(function, args, pool, key, None)
        if open_outbox() is None:
            self._dispatcher.submit(work)
        else:
            open_outbox().hold(partial(self.run, function, *args, pool=pool, key=key))

    def schedule(
        self,
        delay: float,
        function: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        every: float | None = None,
        pool: PoolName = "scheduled",
        key: Hashable | None = None,
    ) -> Schedule:
        """Run `function(*args)` after `delay` seconds, and again every `every` seconds.

        An exception is logged.
        """
        if not 0 <= delay < NEVER:
            raise ValueError(f"the delay must be a number of seconds, got {delay!r}")
        if every is not None and not 0.001 <= every < math.inf:
            raise ValueError(f"every must be at least 0.001 seconds, got {every!r}")
        if not self._scheduling:
            raise RuntimeError("the System is shutting down or has stopped")
        hash(key)  # an unhashable key raises now, in the caller, and not in the timer
        name = str(Work(function, args, pool, key, None))

        def submit() -> Job[object]:
            return self.call(function, *args, pool=pool, key=key)

        return Schedule(self._loop, self._schedules, submit, name, delay, every)

    def _is_own_thread(self) -> bool:
        return any(pool.threads.has_current_thread() for pool in self._dispatcher.pools.values())

    def _stop_scheduling(self) -> None:
        self._scheduling = False
        for schedule in self._schedules.copy():
            schedule._end()

    def _start_on_actor_thread(self, work: Work) -> None:
        if not self._run_on_actor_thread(partial(self._perform, work)):
            waking.call_soon(self._loop, self._perform, work)

    def _perform(self, work: Work) -> None:
        try:
            if self._dispatcher.closed:
                work.drop()
            else:
                work.perform()
        finally:
            self._dispatcher.done(work)

    async def _close(self, grace: float) -> None:
        """Wait for all submitted work. After `grace` seconds, drop or cancel what remains."""
        try:
            await self._drain(grace)
        finally:
            for work in self._dispatcher.close():
                work.drop()
            self._dispatcher.coroutines.close()
            drained = await self._drain(UNWIND_TIMEOUT)
            if not drained:
                logger.error("%d task(s) outlast the system", self._dispatcher.unfinished)
            self._dispatcher.end_threads(drained)

    async def _drain(self, seconds: float) -> bool:
        """Wait up to `seconds` for all work to finish, and return whether it has."""
        if not self._dispatcher.unfinished and not self.busy_threads:
            return True
        drained = self._loop.create_future()
        self._dispatcher.when_drained(
            partial(self._loop.call_soon_threadsafe, drained.set_result, None)
        )
        try:
            await asyncio.wait([drained], timeout=seconds)
        finally:
            self._dispatcher.when_drained(None)
        return drained.done()
