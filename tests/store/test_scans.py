"""`store.scan`, and prefixes."""

import asyncio
import contextlib
import enum
import itertools
from typing import NamedTuple

import msgspec
import pytest

from reactor.store import DurableActor, StoreError
from tests.store.support import Account, Balance, failures


class Seat(NamedTuple):
    row: str
    number: int


class Plan(enum.StrEnum):
    FREE = "free"


class Euros(msgspec.Struct):
    euros: float


class NewAccount(DurableActor[Euros], table="Account", version=2):
    @staticmethod
    def migrate(data, version):
        return {"euros": data["cents"] / 100}


async def listed(scan):
    return [each async for each in scan]


@pytest.mark.parametrize("periodic", [False, True])
async def test_a_scan_gives_states_in_key_order_and_wakes_no_entity(db, periodic):
    async with db.system(periodic=periodic) as system:
        accounts = system.entities(Account)
        await asyncio.gather(*(accounts[n].ask(Account.deposit, n) for n in range(600, 0, -1)))
        await accounts[0].ask(Account.balance)  # which has no record
        assert await listed(system.store.scan(Account)) == [(n, Balance(n)) for n in range(1, 601)]
    async with db.system() as system:
        scan = system.store.scan
        assert await listed(scan(NewAccount, start=50, stop=52)) == [
            (50, Euros(0.5)),
            (51, Euros(0.51)),
        ]
        assert [key for key, _ in await listed(scan(NewAccount, limit=300))] == [*range(1, 301)]
        assert await listed(scan(NewAccount, limit=0)) == []
        assert len(system.entities(NewAccount)) == 0


async def test_keys_come_back_with_their_types(db):
    keys = [Plan.FREE, True, Seat("a", 1), ("b", 2)]
    async with db.system() as system:
        for key in keys:
            await system.entities(Account)[key].ask(Account.deposit, 1)
        found = [key for key, _ in await listed(system.store.scan(Account))]
        assert [(key, type(key)) for key in found] == [(key, type(key)) for key in keys]


async def test_a_prefix_selects_exactly_the_keys_that_begin_with_it(db):
    def words(letters):
        return [each for n in range(3) for each in itertools.product(letters, repeat=n)]

    texts = ["".join(each) for each in words("\0aé")]
    keys = [*map(bytes, words([0, 1, 255])), *texts, *words(["a", "a\0", 1])]
    async with db.system() as system:
        table, accounts = system.store.table("t", int), system.entities(Account)
        await asyncio.gather(*(table.put(key, 1) for key in keys))
        await asyncio.gather(*(accounts[key].ask(Account.deposit, 1) for key in keys))
        for prefix in keys:
            wanted = {k for k in keys if type(k) is type(prefix) and k[: len(prefix)] == prefix}
            assert {key for key, _ in await listed(table.scan(prefix=prefix))} == wanted
            assert {key for key, _ in await listed(system.store.scan(Account, prefix))} == wanted
        narrowed = await listed(table.scan("aa", "z", prefix="a"))
        assert [key for key, _ in narrowed] == ["aa", "aé"]
        with pytest.raises(TypeError, match=r"pass \(1,\)"):
            system.store.scan(Account, prefix=1)
        with pytest.raises(TypeError, match="DurableActor"):
            system.store.scan(Balance)


async def test_a_scan_never_shows_a_commit_that_fails(db, logs):
    async with db.system() as system:
        account = system.entities(Account)["a"]
        await account.ask(Account.deposit, 1)
        async with db.stalled(then_refuse=True):
            handled = asyncio.Event()
            change = account.ask(Account.call, lambda a: (a.deposit(1), handled.set()))
            await handled.wait()
            scan = asyncio.create_task(listed(system.store.scan(Account)))
        assert await failures(change) == [StoreError]
        with contextlib.suppress(StoreError):  # if it has read the change before that failed
            assert await scan == [("a", Balance(1))]
    assert logs.take("no space left")
