"""When a reminder fires: `Every`, `Cron`, and the times that `remind` accepts.

One firing of a repeating reminder is a *beat*. Beats are computed from the schedule and never from
when a handler ran, so they do not drift. This module has no state, so any thread may use it.
"""

from __future__ import annotations

import math
import zoneinfo
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo

import msgspec

from reactor._base.extras import needs_extra

MIN_PERIOD, MAX_PERIOD = 0.001, 100 * 365 * 86400  # seconds


@dataclass(frozen=True, init=False)
class Every:
    """A schedule with a fixed period. The first beat comes one period after `remind`."""

    __module__ = "reactor.store"

    seconds: float

    def __init__(self, seconds: float | timedelta) -> None:
        period = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if not isinstance(period, int | float) or not MIN_PERIOD <= period <= MAX_PERIOD:
            raise ValueError(
                f"Every takes from {MIN_PERIOD} seconds to 100 years, as a number or a timedelta;"
                f" got {seconds!r}"
            )
        object.__setattr__(self, "seconds", period)


@dataclass(frozen=True)
class Cron:
    """A schedule of the form "minute hour day month weekday", in an IANA time zone.

    At a change of summer time, a time of day that is skipped fires right after the gap, and one
    that occurs twice fires the first time.
    """

    __module__ = "reactor.store"

    expression: str
    zone: str = field(default="UTC", kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.expression, str) or len(self.expression.split()) != 5:
            raise ValueError(
                'a Cron has five fields, "minute hour day month weekday", as in "30 2 * * *";'
                f" got {self.expression!r}"
            )
        if not isinstance(self.zone, str):
            raise TypeError(f'zone must be a name, such as "Europe/Berlin"; got {self.zone!r}')
        self.next_after(datetime.now(UTC))

    def next_after(self, moment: datetime, /) -> datetime:
        """Return the first beat after an aware `datetime`, in the schedule's zone."""
        with needs_extra("store", "Cron"):
            from cronsim import CronSim, CronSimError

        after = _timestamp_of(moment)
        try:
            beats = CronSim(self.expression, moment.astimezone(_zone_named(self.zone)))
        except CronSimError as error:
            raise ValueError(f"{self.expression!r} is not a cron expression: {error}") from None
        for beat in beats:
            if beat.timestamp() > after:  # in a repeated hour, the first may lie an hour back
                return beat
        raise ValueError(f"the cron expression {self.expression!r} matches no date")


class Repetition(msgspec.Struct, omit_defaults=True, frozen=True):
    """A repeating reminder's schedule and its pending beat.

    It is stored, so the names of its fields must not change.
    """

    beat: float  # when the pending beat was first due; a retry does not move it
    every: float = 0  # the period of an `Every`
    start: float = 0  # the time from which those periods count
    cron: str = ""
    zone: str = ""

    def schedule(self) -> Every | Cron:
        return Cron(self.cron, zone=self.zone) if self.cron else Every(self.every)

    def has_schedule_of(self, other: Repetition) -> bool:
        return (self.every, self.cron, self.zone) == (other.every, other.cron, other.zone)

    def following(self, now: float) -> Repetition:
        """Return the repetition at its first beat after both this one and `now`."""
        after, schedule = max(self.beat, now), self.schedule()
        if isinstance(schedule, Cron):
            beat = schedule.next_after(datetime.fromtimestamp(after, UTC)).timestamp()
        else:
            # At least one, as `start` itself may be rounded up to a time after now.
            periods = max(math.floor((after - self.start) / self.every), 1)
            while (beat := round(self.start + periods * self.every, 6)) <= after:
                periods += 1
        return msgspec.structs.replace(self, beat=beat)


When = float | timedelta | datetime | Every | Cron


def first_due(when: When, now: float) -> tuple[float, Repetition | None]:
    """Return when a new reminder is due, and its repetition if it has one.

    Due times are whole microseconds, for the reason that `StoreClock.after` gives.
    """
    if isinstance(when, Every):
        repetition = Repetition(now, every=when.seconds, start=now).following(now)
        return repetition.beat, repetition
    if isinstance(when, Cron):
        repetition = Repetition(now, cron=when.expression, zone=when.zone).following(now)
        return repetition.beat, repetition
    if isinstance(when, datetime):
        return max(_timestamp_of(when), now), None
    seconds = when.total_seconds() if isinstance(when, timedelta) else when
    if not isinstance(seconds, int | float) or not math.isfinite(seconds):
        raise ValueError(
            "the delay must be a finite number of seconds; or pass a timedelta, an aware datetime,"
            f" Every(seconds) or Cron(expression); got {when!r}"
        )
    return round(now + max(seconds, 0), 6), None


def _timestamp_of(moment: datetime) -> float:
    if moment.utcoffset() is None:
        raise ValueError(
            f"{moment!r} has no time zone, so it would mean another moment on another machine."
            ' Write datetime(..., tzinfo=ZoneInfo("Europe/Berlin")) or datetime.now(UTC), or call'
            " .astimezone() on it if it is this machine's local time"
        )
    return moment.timestamp()


def _zone_named(name: str) -> tzinfo:
    if name == "UTC":  # which needs no database of time zones
        return UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f'no time zone is called {name!r}. Use a name such as "Europe/Berlin"; if this machine'
            " has no time zones at all, pip install tzdata"
        ) from None
