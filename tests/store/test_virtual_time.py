"""The store on the test kit's loop: virtual time, and waiting until it is idle."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from reactor.store import DurableActor
from reactor.testing import Clock, run_until_idle
from tests.store.support import Account, letters
from tests.store.virtual import DAY, START, in_virtual_time


class Flaky(DurableActor[list[str]]):
    def __init__(self, tries):
        self.tries = tries

    def begin(self) -> None:
        self.ref.tell(Flaky.fail)

    def fail(self) -> None:
        self.tries.append((self.system.store.now() - START).total_seconds())
        raise ValueError


@pytest.mark.parametrize("periodic", [False, True])
@in_virtual_time
async def test_a_reminder_fires_exactly_when_it_is_due(db, periodic):
    async with db.system(periodic=periodic) as system:
        clock, account = Clock(system), system.entities(Account)["a"]
        for seconds in (3 * DAY, 0.1, 7.3, 10, 400 * DAY):
            await account.ask(Account.note_later, "r", seconds, str(seconds))
            await clock.advance(seconds - 0.002)
            assert str(seconds) not in await account.ask(Account.notes)
            await clock.advance(0.002)
            assert await letters(system) == []
            assert str(seconds) in await account.ask(Account.notes)
        assert system.store.now() == clock.date() == START + timedelta(403, 17.4)


@in_virtual_time
async def test_time_stands_still_during_commits_and_reads(db):
    async with db.system() as system:
        clock, accounts = Clock(system), system.entities(Account)
        async with asyncio.timeout(0.001):
            for key in range(50):
                await accounts[key].ask(Account.pay, "bank", 1)
        await run_until_idle(system)
        assert await db.values("entity:Account") != []
        assert await db.rows("tell:Account") == []
        assert await accounts["bank"].ask(Account.balance) == 50
        assert clock.now() == 0


@in_virtual_time
async def test_retries_follow_the_clock(db, logs):
    async with db.system(backoff=100, attempts=5) as system:
        clock, tries = Clock(system), []
        await system.entities(Flaky, tries)["f"].ask(Flaky.begin)
        await clock.advance(DAY)
        assert tries == [0, 100, 300, 600, 900]
    assert logs.take("is set aside")


@in_virtual_time
async def test_idle_waits_for_letters_that_did_not_fit_in_memory(db, monkeypatch):
    monkeypatch.setattr("reactor.store._letters.scheduler.QUEUE_CAPACITY", 8)
    async with db.system() as system:
        clock, accounts = Clock(system), system.entities(Account)
        later = [accounts[key].ask(Account.note_later, "r", DAY, "rung") for key in range(100)]
        await asyncio.gather(*later)
        await clock.advance(DAY)
        assert await db.rows("reminder:Account") == []


@in_virtual_time
async def test_a_clock_refuses_what_it_cannot_do(db):
    async with db.system() as system:
        advance = Clock(system).advance
        with pytest.raises(ValueError, match="with a time zone"):
            await advance(datetime(2100, 1, 1))
        with pytest.raises(ValueError, match="has passed"):
            await advance(datetime(2000, 1, 1, tzinfo=UTC))
