"""Deciding whether a row has expired, by the time of its last change."""

from __future__ import annotations

import math
from datetime import timedelta

from reactor.store._clock import StoreClock

EXPIRE = "state:expire"  # the message that makes an entity erase its state if that has expired
ROUNDING = 1e-6  # seconds; a row has expired at the very moment that a virtual clock is moved to


def check_expire_after(seconds: object) -> float | None:
    """Return the option of a class as a number of seconds, or None for never."""
    if seconds is None:
        return None
    if isinstance(seconds, timedelta):
        seconds = seconds.total_seconds()
    if not isinstance(seconds, int | float) or isinstance(seconds, bool):
        raise TypeError(f"expire_after must be a number of seconds or None, got {seconds!r}")
    if not seconds > 0:
        raise ValueError(f"expire_after must be a positive number of seconds, got {seconds!r}")
    return None if seconds == math.inf else float(seconds)


def cutoff(clock: StoreClock, seconds: float) -> float:
    """Return the time by which a row that lives so long must have changed to have expired now."""
    return clock.time() - seconds + ROUNDING


class Lifetime:
    """How long the states of one class live. Any thread may use it."""

    def __init__(self, clock: StoreClock, seconds: float, is_shared: bool) -> None:
        self.clock = clock
        self.seconds = seconds
        self.is_shared = is_shared  # with other nodes, whose class may have no `expire_after`
        # The time that a row without one gets. Nothing has changed such a row since this moment,
        # at which this process began to serve the class or last took over shards.
        self.undated = clock.time()

    def is_over(self, changed_at: float | None) -> bool:
        """Whether the state of one of this process's entities has expired."""
        since = self.undated if changed_at is None else changed_at
        return since <= cutoff(self.clock, self.seconds)

    def hides(self, changed_at: float | None) -> bool:
        """Whether a state has expired, whichever node it belongs to."""
        return self.is_over(changed_at) and not (changed_at is None and self.is_shared)
