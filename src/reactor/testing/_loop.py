"""An asyncio event loop that reports when it is idle, and can run on virtual time."""

from __future__ import annotations

import asyncio
import math
import selectors
import time
from collections.abc import Callable
from concurrent.futures import Executor
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from reactor import System
from reactor.tasks import Job
from reactor.testing._anyio_threads import AnyioThreads

R = TypeVar("R")

THREAD_POLL = 0.005


class _Selector(selectors.DefaultSelector):
    """A selector that calls back when the loop has nothing to run and is about to block.

    The loop passes a timeout of 0 exactly when it has something to run.
    """

    on_pass: Callable[[], None]
    would_block: Callable[[float | None], float | None]

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self.on_pass()
        events = super().select(0)
        if events or timeout == 0:
            return events
        return super().select(self.would_block(timeout))


class IdleAwareLoop(asyncio.SelectorEventLoop):
    """An event loop for tests, which knows when it is idle.

    The loop is idle when no callback, actor or socket is ready, and no work is running on a thread.
    With `virtual`, time stands still until the loop is idle, and then jumps to the next timer.
    `date` is the date and time at which the loop begins, for a store. By default it is the present.
    """

    def __init__(self, virtual: bool = False, date: datetime | None = None) -> None:
        self.virtual = False
        self.systems: set[System] = set()  # the loop is not idle while their threads are busy
        self.busy_checks: set[Callable[[], bool]] = set()  # nor while one of these returns True
        self._now = 0.0
        self._origin = time.monotonic()
        self._idle_waiters: list[asyncio.Future[None]] = []
        self._in_executor: set[object] = set()
        self._anyio_threads = AnyioThreads()
        self._idle_deadlines: dict[asyncio.Future[None], float] = {}  # in real time
        selector = _Selector()
        selector.on_pass = self._cancel_overdue_waiters
        selector.would_block = self._would_block
        super().__init__(selector)
        try:
            self._date = None if date is None else _timestamp_of(date)
        except ValueError:
            self.close()
            raise
        # What `wall_time` adds: to virtual time, and otherwise to the real wall clock.
        self._wall_offset = 0.0 if self._date is None else self._date - time.time()
        if virtual:
            self._freeze(0.0)

    def time(self) -> float:
        """The time on this loop, virtual or real."""
        return self._now if self.virtual else time.monotonic() - self._origin

    def wall_time(self) -> float:
        """The seconds since 1970 on this loop. A store's reminders, retries and expiry go by it."""
        if self.virtual:
            return round(self._wall_offset + self._now, 6)
        return self._wall_offset + time.time()

    def use_virtual_time(self) -> None:
        """Switch to virtual time.

        It starts at the next whole millisecond, because timers are rounded to milliseconds.
        """
        self._freeze(math.ceil(self.time() * 1000) / 1000)

    def _freeze(self, now: float) -> None:
        wall = math.ceil(self.wall_time() * 1000) / 1000 if self._date is None else self._date
        self._now, self._wall_offset, self._date = now, wall - now, None
        self.virtual = True

    def resume_real_time(self) -> None:
        """Carry on from the present virtual time at the real pace."""
        self._origin = time.monotonic() - self.time()
        self._wall_offset = self.wall_time() - time.time()
        self.virtual = False

    def run_in_executor(
        self, executor: Executor | None, func: Callable[..., R], *args: object
    ) -> asyncio.Future[R]:
        """Run `func` on a thread, as on any loop. The loop is not idle until the call ends."""
        future = super().run_in_executor(executor, func, *args)
        self._in_executor.add(future)
        future.add_done_callback(self._in_executor.discard)
        return future

    def idle(self, timeout: float | None = None) -> asyncio.Future[None]:
        """Return a future that is done when the loop is next idle.

        The future is cancelled after `timeout` real seconds.
        """
        future: asyncio.Future[None] = self.create_future()
        self._idle_waiters.append(future)
        if timeout is not None:
            self._idle_deadlines[future] = time.monotonic() + timeout
            future.add_done_callback(self._idle_deadlines.pop)
        return future

    def _cancel_overdue_waiters(self) -> None:
        # A timer thread will not do: a loop that is never idle can withhold the GIL for minutes.
        for future, end in self._idle_deadlines.items():
            if time.monotonic() >= end:
                future.cancel()

    def _would_block(self, timeout: float | None) -> float | None:
        """Return how long to block for, after waking idle waiters or moving virtual time."""
        if self._has_busy_threads():
            return THREAD_POLL if self.virtual or timeout is None else min(timeout, THREAD_POLL)
        if self._ready:  # type: ignore[attr-defined]
            return 0  # a thread has handed in its result since the loop looked
        if self._idle_waiters:
            waiters, self._idle_waiters = self._idle_waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
            return 0
        if self.virtual and timeout is not None:
            # Virtual time is in whole microseconds, so that the errors of floats do not add up. The
            # loop runs the timers that are within its resolution, which must cover the rounding.
            self._now = round(self._now + timeout, 6)
            self._clock_resolution = max(9e-7, 2 * math.ulp(self._now))
            return 0
        return timeout

    def _has_busy_threads(self) -> bool:
        if self._in_executor or any(system.busy_threads for system in self.systems):
            return True
        return any(is_busy() for is_busy in self.busy_checks) or self._anyio_threads.are_busy(self)

    async def shutdown_default_executor(self, *args: Any, **options: Any) -> None:
        """Shut the executor down as on any loop, after returning to real time."""
        self.resume_real_time()  # virtual time would jump to the timeout of the wait for a thread
        await super().shutdown_default_executor(*args, **options)


def run_until_idle(system: System, timeout: float = 10) -> Job[None]:
    """Return a job that is done once the system has nothing left to do but wait.

    Await the job, or call `result()` in a plain test. Virtual time does not move. After `timeout`
    real seconds the job raises `TimeoutError`.
    """
    loop = system.loop
    if not isinstance(loop, IdleAwareLoop):
        raise TypeError("run_until_idle needs a system on a reactor.testing.IdleAwareLoop")
    if system.threads > 1:
        raise TypeError("run_until_idle needs a system of one thread")
    job: Job[None] = Job()
    job.set_running_or_notify_cancel()

    def finish(idle: asyncio.Future[None]) -> None:
        if not idle.cancelled():
            job.set_result(None)
        else:
            job.set_exception(TimeoutError(f"the system is still busy after {timeout:g} s"))

    def begin() -> None:
        loop.systems.add(system)
        loop.idle(timeout).add_done_callback(finish)

    loop.call_soon_threadsafe(begin)
    return job


class Clock:
    """The virtual time of a system: its timers, timeouts and `asyncio.sleep` all follow it.

    So do the reminders, retries and expiry of its store.
    """

    def __init__(self, system: System) -> None:
        loop = system.loop
        if not (isinstance(loop, IdleAwareLoop) and loop.virtual):
            raise TypeError(
                "a Clock needs a system on a reactor.testing.IdleAwareLoop(virtual=True)"
            )
        if system.threads > 1:
            raise TypeError("a Clock needs a system of one thread")
        if (system.processes or system.cluster is not None) and _has_store(system):
            raise TypeError(
                "a Clock cannot drive a store that worker processes or other nodes share;"
                " test without processes= and cluster="
            )
        loop.systems.add(system)
        self._loop = loop
        self._start = loop.time()

    def now(self) -> float:
        """Seconds since the clock was made."""
        return round(self._loop.time() - self._start, 6)

    def date(self) -> datetime:
        """The virtual date and time, in UTC."""
        return datetime.fromtimestamp(self._loop.wall_time(), UTC)

    async def advance(self, seconds: float | timedelta | datetime) -> None:
        """Let time pass, run all that falls due, and wait until the loop is idle.

        With an aware `datetime`, time passes until then.
        """
        await asyncio.sleep(seconds_until(self._loop, seconds))
        await self._loop.idle()


def seconds_until(loop: IdleAwareLoop, when: float | timedelta | datetime) -> float:
    """Return a span of time, or the time until a date, in seconds."""
    if isinstance(when, timedelta):
        return when.total_seconds()
    if not isinstance(when, datetime):
        return when
    seconds = _timestamp_of(when) - loop.wall_time()
    if seconds < 0:
        raise ValueError(
            f"{when} has passed; to begin earlier, give date= to the marker reactor_store"
        )
    return seconds


def _timestamp_of(date: datetime) -> float:
    if not isinstance(date, datetime) or date.utcoffset() is None:
        raise ValueError(f"expected a datetime with a time zone, such as tzinfo=UTC; got {date!r}")
    return date.timestamp()


def _has_store(system: System) -> bool:
    try:
        return system.store is not None
    except RuntimeError:
        return False
