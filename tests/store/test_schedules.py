"""Reminders at dates and on schedules, in virtual time."""

import asyncio
import random
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from reactor import handler
from reactor.store import Cron, DurableActor, Every, Retry
from reactor.testing import Clock
from tests.store.support import Account, letters
from tests.store.virtual import DAY, HOUR, START, in_virtual_time

BERLIN = ZoneInfo("Europe/Berlin")


class Alarm(DurableActor[list[float]]):
    """Its state has the seconds since `START` at which it rang."""

    def set(self, when, method="ring", *args) -> None:
        self.remind("alarm", when, getattr(Alarm, method), *args)

    def ring(self) -> None:
        self.state.append((self.system.store.now() - START).total_seconds())

    async def ring_slowly(self, seconds: float) -> None:
        self.ring()
        await asyncio.sleep(seconds)

    def ring_and_change(self) -> None:
        self.ring()
        if len(self.state) == 2:
            self.remind("alarm", Every(100), Alarm.ring_and_change)
        elif len(self.state) == 4:
            self.forget("alarm")

    @handler(retry=Retry(attempts=3, backoff=2))
    def ring_unless(self, bad_beat: float, tries: int) -> None:
        if self.letter.beat == START + timedelta(seconds=bad_beat) and self.letter.attempt <= tries:
            self.forget("alarm")  # which the failure undoes
            raise ValueError
        self.ring()

    @handler(retry=Retry(backoff=0))
    def ring_at_third_try(self) -> None:
        if self.letter.attempt < 3:
            raise ValueError
        self.ring()

    def rings(self) -> list[float]:
        return self.state


async def rings(db, seconds, *setting):
    async with db.system() as system:
        alarm = system.entities(Alarm)["a"]
        await alarm.ask(Alarm.set, *setting)
        await Clock(system).advance(seconds)
        return await alarm.ask(Alarm.rings)


@in_virtual_time
async def test_each_kind_of_time_fires_once(db):
    async with db.system() as system:
        alarms = system.entities(Alarm)
        times = [90, timedelta(days=2), datetime(2030, 1, 1, 3, tzinfo=BERLIN), -5]
        times += [timedelta(-1), datetime(1999, 1, 1, tzinfo=UTC), datetime.min.replace(tzinfo=UTC)]
        for key, when in enumerate(times):
            await alarms[key].ask(Alarm.set, when)
        await Clock(system).advance(3 * DAY)
        found = [await alarms[key].ask(Alarm.rings) for key in range(len(times))]
        assert found == [[90], [2 * DAY], [2 * HOUR], [0], [0], [0], [0]]
        assert await letters(system, Alarm) == []
        with pytest.raises(ValueError, match=r"no time zone.*tzinfo=ZoneInfo"):
            await alarms[0].ask(Alarm.set, datetime(2031, 1, 1))
        with pytest.raises(ValueError, match=r"Every\(seconds\) or Cron"):
            await alarms[0].ask(Alarm.set, "30 2 * * *")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ((Every(7.1), "ring_slowly", 3), [7.1, 14.2, 21.3, 28.4, 35.5]),
        ((Every(10), "ring_slowly", 14), [10, 24, 38]),  # each late beat fires once
        ((Every(10), "ring_unless", 20, 2), [10, 26, 30, 40]),
        ((Every(20), "ring_at_third_try"), [20, 40]),
    ],
)
@in_virtual_time
async def test_beats_do_not_drift(db, setting, expected):
    assert await rings(db, 40, *setting) == expected


async def test_the_first_beat_is_a_period_away_whatever_the_real_clock_reads(db):
    async with db.system() as system:
        accounts, soon = [system.entities(Account)[key] for key in range(30)], time.time() + HOUR
        await asyncio.gather(
            *[each.ask(Account.note_later, "n", Every(DAY), "") for each in accounts]
        )
        assert [letter.due > soon for letter in await letters(system)] == [True] * 30
        assert [await each.ask(Account.notes) for each in accounts] == [[]] * 30


@in_virtual_time
async def test_a_schedule_outlives_a_beat_that_uses_up_its_attempts(db, logs):
    assert await rings(db, 40, Every(10), "ring_unless", 20, 3) == [10, 30, 40]
    async with db.system() as system:
        pending, failed = await letters(system, Alarm)
        assert (pending.schedule, pending.attempts, pending.error) == (Every(10), 0, None)
        assert (failed.kind, failed.attempts) == ("failed", 3)
        assert failed.beat == START + timedelta(seconds=20)
        assert pending.id != failed.id
        await system.entities(Alarm)["a"].ask(Alarm.set, DAY)
        assert await system.store.retry(failed)  # as one tell, and no second schedule
        await Clock(system).advance(100)
        assert [each.kind for each in await letters(system, Alarm)] == ["reminder", "failed"]
    assert len(logs.take("is set aside")) == 2


@in_virtual_time
async def test_a_beat_can_replace_and_cancel_its_own_reminder(db):
    assert await rings(db, DAY, Every(10), "ring_and_change") == [10, 20, 120, 220]
    assert await db.rows("reminder:Alarm") == []


@pytest.mark.parametrize("schedule", [Every(timedelta(hours=1)), Cron("0 * * * *")], ids=str)
@in_virtual_time
async def test_beats_missed_while_down_fire_once(db, schedule):
    assert await rings(db, HOUR, schedule) == [HOUR]
    await asyncio.sleep(5.5 * HOUR)
    async with db.system() as system:
        alarm = system.entities(Alarm)["a"]
        await Clock(system).advance(HOUR)
        assert await alarm.ask(Alarm.rings) == [HOUR, 6.5 * HOUR, 7 * HOUR]


@in_virtual_time
async def test_a_nightly_job_runs_once_at_each_change_of_summer_time(db):
    async with db.system() as system:
        clock, alarms, found = Clock(system), system.entities(Alarm), []
        for eve in (datetime(2030, 3, 30, tzinfo=BERLIN), datetime(2030, 10, 26, tzinfo=BERLIN)):
            await clock.advance(eve)
            alarm = alarms[eve.month]
            await alarm.ask(Alarm.set, Cron("30 2 * * *", zone="Europe/Berlin"))
            await clock.advance(3 * DAY)
            for seconds in await alarm.ask(Alarm.rings):
                found.append(f"{(START + timedelta(0, seconds)).astimezone(BERLIN):%d %H:%M %Z}")
            await alarm.ask(Alarm.set, 0)
        assert found[:3] == ["30 02:30 CET", "31 03:00 CEST", "01 02:30 CEST"]
        assert found[3:] == ["26 02:30 CEST", "27 02:30 CEST", "28 02:30 CET"]


def test_a_cron_goes_forward_from_any_moment_around_a_change():
    chance = random.Random(1)
    nightly = Cron("30 2 * * *", zone="Europe/Berlin")
    hourly = Cron("30 * * * *", zone="Europe/Berlin")
    for change in (datetime(2030, 3, 31, 1, tzinfo=UTC), datetime(2030, 10, 27, 1, tzinfo=UTC)):
        for _ in range(200):
            moment = change + timedelta(seconds=chance.uniform(-2 * HOUR, 2 * HOUR))
            assert 0 < nightly.next_after(moment).timestamp() - moment.timestamp() <= 25 * HOUR
            assert 0 < hourly.next_after(moment).timestamp() - moment.timestamp() <= HOUR


class Nightly(DurableActor[list[str]]):
    def __init__(self, label):
        self.label = label

    def on_start(self):
        self.remind("cron", Cron("0 0 * * *"), Nightly._run, f"cron {self.label}")
        self.remind("every", Every(DAY + 1), Nightly._run, f"every {self.label}")

    def _run(self, label: str) -> None:
        self.state.append(label)

    def runs(self) -> list[str]:
        return self.state


class AsyncNightly(Nightly):
    async def on_start(self):
        super().on_start()


@pytest.mark.parametrize("cls", [Nightly, AsyncNightly])
@in_virtual_time
async def test_a_schedule_that_on_start_sets_again_keeps_its_beat(db, cls):
    for label in ("old", "new"):
        async with db.system() as system:
            clock, nightly = Clock(system), system.entities(cls, label)["n"]
            for _ in range(4):  # it is passivated in between
                await nightly.ask(Nightly.runs)
                await clock.advance(6.5 * HOUR)
            runs = await nightly.ask(Nightly.runs)
    assert runs == ["cron old", "every old", "cron new", "every new"]


@in_virtual_time
async def test_a_schedule_outlives_a_missing_time_zone(db, monkeypatch, logs):
    async with db.system(attempts=1) as system:
        clock, alarm = Clock(system), system.entities(Alarm)["a"]
        await alarm.ask(Alarm.set, Cron("0 12 * * *", zone="Europe/Berlin"))
        with monkeypatch.context() as patch:
            patch.setattr("zoneinfo.ZoneInfo", lambda name: ZoneInfo("Nowhere"))
            await clock.advance(11.5 * HOUR)
        await clock.advance(DAY)
        assert await alarm.ask(Alarm.rings) == [12 * HOUR, 35 * HOUR]
    assert logs.take("no time zone is called 'Europe/Berlin'")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Every(0), "from 0.001 seconds"),
        (lambda: Every(float("nan")), "from 0.001 seconds"),
        (lambda: Every("1h"), "a number or a timedelta"),
        (lambda: Cron("* * * * * *"), "five fields"),
        (lambda: Cron("61 * * * *"), "Bad minute"),
        (lambda: Cron("0 0 30 2 *"), "Bad day-of-month"),
        (lambda: Cron("0 0 */20 * MON#2"), "matches no date"),
        (lambda: Cron("* * * * *", zone="Berlin"), "no time zone is called 'Berlin'"),
        (lambda: Cron("* * * * *", zone=BERLIN), "zone must be a name"),
        (lambda: Retry(attempts=0), "attempts must be"),
        (lambda: Retry(backoff=-1), "backoff must be"),
        (lambda: Retry(on=[ValueError]), "on must be a class"),
    ],
)
def test_a_bad_schedule_or_policy_says_what_to_write(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
