"""`ref.once(token)`."""

import asyncio
import dataclasses
import os
import signal
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial
from pathlib import Path

import msgspec
import numpy
import pydantic
import pytest

from reactor import Deadlock, System, batch_handler, handler
from reactor.store import DurableActor, StoreError, TokenReused
from reactor.testing import Clock, EntityProbe
from tests.cluster.support import cluster_of, key_on, keys_on
from tests.store.support import Conflicts, SqliteDatabase, delivered, failures, letters, until
from tests.store.virtual import DAY, in_virtual_time

IN_MEMORY = "sqlite:///:memory:"


@dataclasses.dataclass
class Receipt:
    number: int
    memo: str


class Payments(msgspec.Struct):
    count: int = 0


class Till(DurableActor[Payments]):
    is_open = True

    def pay(self, cents: int, memo: str = "") -> Receipt:
        self.state.count += 1
        if cents < 0:
            raise ValueError("negative")
        return Receipt(self.state.count, memo)

    def take(self, *args, **keywords) -> int:
        self.state.count += 1
        return self.state.count

    def count(self) -> int:
        return self.state.count

    def close(self) -> int:
        count = self.state.count
        self.clear_state()
        return count

    def unstorable(self):
        self.state.count += 1
        return object()

    def forward(self, token: str) -> None:
        self.system.entities(Till)["other"].once(token).tell(Till.pay, 1, memo="forwarded")

    async def pay_contended(self) -> int:
        await self.conflicts.meet()
        return self.pay(1).number

    def pay_when_open(self) -> int:
        return self.pay(1).number if self.is_open else self.stash()

    def set(self, name, value):
        setattr(self, name, value)
        self.unstash()

    @handler(priority=1)
    def urgent(self) -> int:
        return self.state.count

    @batch_handler
    def pay_each(self, amounts: list[int]) -> None:
        pass

    def pay_and_die(self, path: str, deaths: int, after_commit: bool) -> int:
        def die():
            if len(Path(path).read_text()) < deaths:
                with open(path, "a") as file:
                    file.write("x")
                os.kill(os.getpid(), signal.SIGKILL)

        self.system.store.after_commit(die) if after_commit else die()
        return self.pay(1).number

    async def ask_next(self, keys: list[str]) -> None:
        if keys:
            await self.system.entities(Till)[keys[0]].once(len(keys)).ask(Till.ask_next, keys[1:])


@pytest.mark.parametrize("periodic", [False, True])
async def test_a_repeat_gets_the_result_without_running_the_handler(db, periodic):
    for tokens in (range(300), range(0, 300, 30)):  # more than a new filter holds
        async with db.system(periodic=periodic) as system:
            till = system.entities(Till)["t"]
            order = [*tokens, *tokens[-3:], *tokens[:3]]
            asks = [till.once(n).ask(Till.pay, n, memo=str(n)) for n in order]
            assert await asyncio.gather(*asks) == [Receipt(n + 1, str(n)) for n in order]
            assert await till.ask(Till.count) == 300
            assert await system.entities(Till)["u"].once(5).ask(Till.pay, 7) == Receipt(1, "")


class Form(pydantic.BaseModel, extra="allow"):
    tags: set[int] = set()


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
EQUAL = [
    ({1, 9, 17}, {17, 9, 1}),
    ({"a": 1, "b": [{8, 0}]}, {"b": [{0, 8}], "a": 1}),
    (1, 1.0),
    (3, numpy.int64(3)),
    (numpy.array([0, 2]), numpy.arange(4)[::2]),
    (Form(a=1, b=2), Form(tags=set(), b=2, a=1)),
    (Decimal("1.50"), Decimal("1.5")),
    (2**80, Decimal(2**80)),
    (NOON, NOON.astimezone(timezone(timedelta(hours=2)))),
    (Receipt(1, "é"), Receipt(1, "é")),
    (float("nan"), float("nan")),
]
UNEQUAL = [
    None,
    0,
    "0",
    b"0",
    "",
    [],
    {},
    set(),
    [[]],
    ["set"],
    [1, 2],
    [2, 1],
    0.1,
    Decimal("0.1"),
]
UNEQUAL += [Form(), Form(a=1, b=3), numpy.array([0, 3])]
UNEQUAL += [NOON.replace(tzinfo=None), NOON.date(), {"number": 1, "memo": "é"}, {"a": 1}]


async def test_a_token_belongs_to_one_call():
    async with System(store=IN_MEMORY) as system:
        till = system.entities(Till)["t"]
        for token, (first, second) in enumerate(EQUAL):
            once = till.once(token)
            assert await once.ask(Till.take, first) == await once.ask(Till.take, second)
        values = UNEQUAL + [first for first, _ in EQUAL]
        for token, value in enumerate(values, 100):
            await till.once(token).ask(Till.take, value)
            others = [till.once(token).ask(Till.take, each) for each in values if each is not value]
            assert set(await failures(*others)) == {TokenReused}
        once = till.once("keywords")
        assert await once.ask(Till.take, a=1, b=2) == await once.ask(Till.take, b=2, a=1)
        once = till.once("spelling")
        receipt = await once.ask(Till.pay, 5)
        assert await once.ask(Till.pay, memo="", cents=5) == receipt
        assert await once.ask(partial(Till.pay, cents=5), timeout=60) == receipt
        with pytest.raises(TokenReused):
            await once.ask(Till.take, cents=5)
        assert await till.ask(Till.count) == receipt.number


async def test_a_call_that_fails_keeps_nothing(db, logs):
    async with db.system() as system:
        till = system.entities(Till)["t"]
        with pytest.raises(ValueError, match="negative"):
            await till.once("a").ask(Till.pay, -1)
        with pytest.raises(TypeError, match="cannot be kept"):
            await till.once("a").ask(Till.unstorable)
        await db.refuse_writes()
        asks = [till.once("a").ask(Till.pay, 1) for _ in range(2)]
        assert await failures(*asks) == [StoreError, StoreError]
        await db.accept_writes()
        assert await till.once("a").ask(Till.pay, 2) == Receipt(1, "")
    assert logs.take("no space left")


async def test_mistakes_are_refused_at_the_call():
    async with System(store=IN_MEMORY) as system:
        till = system.entities(Till)["t"]
        for token in (None, 1.5, "", b"", "x" * 2000):
            with pytest.raises((TypeError, ValueError), match="token"):
                till.once(token)
        with pytest.raises(TypeError, match="argument 'memo'"):
            till.once(1).ask(Till.pay, 1, memo=till)
        with pytest.raises(TypeError, match=r"Till\.pay has no .* keyword 'note'"):
            till.once(1).ask(Till.pay, 1, note="")
        with pytest.raises(TypeError, match="batch handler"):
            till.once(1).ask(Till.pay_each, 1)


async def test_once_works_with_letters_redos_the_stash_priorities_and_clearing(db, monkeypatch):
    async with db.system() as system:
        tills = system.entities(Till)
        till = tills["t"]
        await asyncio.gather(*(till.ask(Till.forward, token) for token in "aab"))
        await delivered(system, Till)
        assert await tills["other"].ask(Till.count) == 2
        monkeypatch.setattr(Till, "conflicts", Conflicts(system), raising=False)
        assert [await till.once("redo").ask(Till.pay_contended) for _ in range(2)] == [1, 1]
        await till.ask(Till.set, "is_open", False)
        stashed = [till.once("stash").ask(Till.pay_when_open) for _ in range(2)]
        await till.ask(Till.set, "is_open", True)
        assert await asyncio.gather(*stashed) == [2, 2]
        till.tell(Till.pay, 1)
        assert await till.once("first").ask(Till.urgent) == 2
        assert [await till.once("close").ask(Till.close) for _ in range(2)] == [3, 3]


async def test_a_durable_tell_that_reuses_a_token_holds_up_no_later_one(tmp_path, logs):
    async with SqliteDatabase(tmp_path / "test.db").system(backoff=DAY) as system:
        tills = system.entities(Till)
        await tills["other"].once("a").ask(Till.take)
        for token in "ab":
            await tills["t"].ask(Till.forward, token)
        await until(lambda: tills["other"].ask(Till.count), 2)
        assert [(each.kind, each.attempts) for each in await letters(system, Till)] == [
            ("failed", 1)
        ]
    assert logs.take("set aside")


@pytest.mark.parametrize("periodic", [False, True])
@in_virtual_time
async def test_a_result_is_kept_for_a_day(db, periodic):
    async def kept():
        await system.store.checkpoint()
        return len(await db.rows("once:Till"))

    async with db.system(periodic=periodic) as system:
        clock, till = Clock(system), system.entities(Till)["t"]
        await till.once("a").ask(Till.take)
        await clock.advance(DAY - 1)
        await till.once("b").ask(Till.take)
        assert (await till.once("a").ask(Till.take), await kept()) == (1, 2)
        await clock.advance(1)
        assert await kept() == 1
        assert await till.once("a").ask(Till.take) == 3
        await clock.advance(DAY)
        assert await kept() == 0
        assert len(system.entities(Till)) == 0


async def test_an_ask_is_sent_again_when_its_worker_dies(tmp_path, logs):
    (path := tmp_path / "deaths").touch()
    async with SqliteDatabase(tmp_path / "test.db").system(processes=1) as system:
        till = system.entities(Till)["t"]
        assert await till.once("before").ask(Till.pay_and_die, str(path), 1, False) == 1
        assert await till.once("after").ask(Till.pay_and_die, str(path), 2, True) == 2
        assert (path.read_text(), await till.ask(Till.count)) == ("xx", 2)
    assert logs.take("killed by signal 9")


async def test_an_ask_is_sent_again_when_a_leaving_node_cancels_its_handler(etcd, server, logs):
    has_begun = asyncio.Event()

    class Slow(Till):
        async def pay_slowly(self) -> int:
            self.state.count += 1
            if not has_begun.is_set():
                has_begun.set()
                await asyncio.Event().wait()
            return self.state.count

    async with cluster_of(etcd, 2, Slow, store=server.url, grace=0.05) as nodes:
        here, there = nodes
        reply = here.entities(Slow)[key_on(there, Slow)].once("a").ask(Slow.pay_slowly)
        await has_begun.wait()
        await nodes.stop(there)
        assert await reply == 1
    assert logs.take("the handler was cancelled")


async def test_a_deadlock_through_once_is_found_across_nodes(etcd, server):
    def key_on_thread(node, thread):
        keys = keys_on(node, Till)
        return next(key for key in keys if node.cluster.shard_of(key) % 2 == thread)

    async with cluster_of(etcd, 2, Till, store=server.url, threads=2) as nodes:
        for thread in range(2):
            a, b = (key_on_thread(node, thread) for node in nodes)
            with pytest.raises(Deadlock, match=r"ask_next.* -> ask_next.* -> ask_next"):
                await nodes[0].entities(Till)[a].ask(Till.ask_next, [b, a])


async def test_a_probe_records_a_call_through_once_as_the_call_itself():
    async with System(store=IN_MEMORY) as system:
        system.entities(Till)  # which gives the class its variants
    async with System(store=IN_MEMORY) as system:
        probe = EntityProbe(system, Till)
        for _ in range(2):
            await system.entities(Till)["t"].once("a").ask(Till.pay, 1)
        await probe.expect(Till.pay, 1)
        await probe.expect_nothing()
