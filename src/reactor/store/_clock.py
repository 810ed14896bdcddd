"""The store's one source of time for all that is stored: due times, retries and expiry.

It is the wall clock, unless the system runs on a loop of the test kit, whose time may be virtual.
Leases and the limits on waiting for the database never use it, because the database's time is real.

`attach` and `detach` run on the system's first loop. Any thread may read the time.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Protocol, runtime_checkable


@runtime_checkable
class SimulatedLoop(Protocol):
    """What the store uses of `reactor.testing.IdleAwareLoop`."""

    virtual: bool
    busy_checks: set[Callable[[], bool]]

    def time(self) -> float: ...

    def wall_time(self) -> float: ...


class StoreClock:
    """`time()` is seconds since 1970. `monotonic()` measures waits on the system's first loop."""

    def __init__(self) -> None:
        self.time: Callable[[], float] = time.time
        self.monotonic: Callable[[], float] = time.monotonic
        self.loop: SimulatedLoop | None = None

    def attach(self, loop: asyncio.AbstractEventLoop, is_busy: Callable[[], bool]) -> None:
        """Follow the loop's time if it is a test's, and keep it from idling while `is_busy()`."""
        if isinstance(loop, SimulatedLoop):
            self.loop, self.time, self.monotonic = loop, loop.wall_time, loop.time
            loop.busy_checks.add(is_busy)

    def detach(self, is_busy: Callable[[], bool]) -> None:
        if self.loop is not None:
            self.loop.busy_checks.discard(is_busy)

    def is_virtual(self) -> bool:
        return self.loop is not None and self.loop.virtual

    def after(self, seconds: float) -> float:
        """Return the due time that lies so many seconds ahead.

        It is a whole microsecond, as virtual time is. Unrounded, it could lie just past the moment
        that a test reaches by advancing those same seconds.
        """
        return round(self.time() + seconds, 6)
