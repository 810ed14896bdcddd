"""The pytest plugin's tools for durable entities, used from a project of its own."""

import re

from tests.support import python

USERS_TESTS = """
from __future__ import annotations
from datetime import UTC, datetime, timedelta
import msgspec, pytest
from reactor import Actor
from reactor.store import DurableActor, Every
from reactor.testing import Clock, EntityProbe, Probe, run_until_idle

DAY, START = 86400, datetime(2001, 2, 3, tzinfo=UTC)
pytestmark = pytest.mark.reactor_store(date=START, backoff=60)

class Money(msgspec.Struct):
    cents: int

class Bank(DurableActor[Money], table="banks", expire_after=60):
    def __init__(self, url):
        raise AssertionError("a probe must not run this")
    def on_start(self):
        raise AssertionError("nor this")
    def initial_state(self):
        raise AssertionError("nor this")
    async def pay(self, money: Money, *, memo: str = "") -> str:
        raise AssertionError("nor this")

class Rates(Actor):
    def rate(self) -> int:
        raise AssertionError("nor this")

class Rent(DurableActor[list[str]]):
    def begin(self) -> None:
        self.remind("rent", Every(30 * DAY), Rent._pay)
    def _pay(self) -> None:
        self.state.append(f"{self.system.store.now():%F}")
        self.system.entities(Bank, "url")[self.key].tell(Bank.pay, Money(5), memo="rent")
    def paid(self) -> list[str]:
        return self.state

@pytest.mark.parametrize("again", [1, 2])
async def test_pass_a_fresh_store_and_restarts(system, clock, restart, again):
    assert await system.entities(Rent)["ann"].ask(Rent.paid) == []
    await system.entities(Rent)["ann"].ask(Rent.begin)
    system = await restart(down=timedelta(days=70))
    assert (clock.now(), clock.date()) == (70 * DAY, START + timedelta(70))
    bank, rent = EntityProbe(system, Bank), system.entities(Rent)["ann"]
    await run_until_idle(system)
    await bank["bob"].expect_nothing(0)
    await bank["ann"].expect(Bank.pay, Money(5), memo="rent", timeout=0.001)
    await clock.advance(20 * DAY)
    assert (await bank.receive()).key == "ann"
    assert await rent.ask(Rent.paid) == ["2001-04-14", "2001-05-04"]
    assert [each async for each in system.store.letters(Bank)] == []

async def test_pass_an_answer_that_raises_is_retried(system, clock):
    def refuse(money, memo):
        raise OSError
    bank = EntityProbe(system, Bank)
    bank.answer(Bank.pay, lambda money, memo="": "paid")
    bank["ann"].answer(Bank.pay, refuse)
    assert await system.entities(Bank)["bob"].ask(Bank.pay, Money(1)) == "paid"
    await system.entities(Rent)["ann"].ask(Rent.begin)
    for seconds in (30 * DAY, 30 * DAY + 60):
        await bank["ann"].receive(timeout=31 * DAY)
        assert clock.now() == seconds

async def test_pass_once_reaches_a_probe_of_a_class_that_has_been_used(system, clock, restart):
    system.entities(Bank, "url")
    system = await restart()
    bank = EntityProbe(system, Bank)
    for _ in range(2):
        await system.entities(Bank)["ann"].once("t").ask(Bank.pay, Money(1))
    await bank.expect(Bank.pay, Money(1))
    await bank.expect_nothing(3 * DAY)

def test_pass_plain(system, restart):
    system.entities(Rent)["ann"].ask(Rent.begin).result()
    system = restart().result()
    rates = EntityProbe(system, Rates)
    rates.answer(Rates.rate, lambda: 7)
    assert system.entities(Rates)["EUR"].ask(Rates.rate).result() == 7
    rates["EUR"].expect(Rates.rate).result()
    assert system.store.now().year == 2001
    with pytest.raises(TypeError, match="use EntityProbe"):
        Probe(system, Bank)

async def test_fail_down_in_real_time(restart):
    await restart(down=DAY)

async def test_fail_a_late_probe(system):
    system.entities(Rent)
    EntityProbe(system, Rent)

@pytest.mark.reactor(processes=1)
async def test_pass_workers_are_refused(system):
    with pytest.raises(TypeError, match="without processes="):
        EntityProbe(system, Bank)
    system.loop.use_virtual_time()
    try:
        with pytest.raises(TypeError, match="without processes="):
            Clock(system)
    finally:
        system.loop.resume_real_time()
"""


def test_a_users_suite(db, tmp_path):
    (path := tmp_path / "test_theirs.py").write_text(USERS_TESTS)
    options = ["-rA", "--tb=short", "-W", "error", "--rootdir", tmp_path, "-c", "/dev/null"]
    if db.url.startswith("postgresql"):
        options += ["--reactor-postgres", db.url.partition("&")[0]]
    output = python("-m", "pytest", *options, path, COLUMNS="300").stdout
    results = re.findall(r"^(PASSED|FAILED|ERROR) \S*::test_(pass|fail)", output, re.MULTILINE)
    assert sorted(results) == [("FAILED", "fail")] * 2 + [("PASSED", "pass")] * 6, output
    assert "add the fixture `clock`" in output
    assert "the entities of Rent exist already" in output
