"""Stores that were written by other versions of the code, and the command `reactor store`."""

import asyncio
import datetime
import decimal
import json
import os
import shutil
import sys
import uuid

import msgspec
import pytest

from reactor import cli
from reactor.store import BadRecord, DurableActor, StoreError, StoreInUse
from tests.store.formats import make
from tests.store.nodes import node
from tests.store.support import Account, Balance, SqliteDatabase, delivered, letters, until
from tests.support import ROOT, python

FIXTURE = ROOT / "tests/store/formats/format-1"


class Rich(msgspec.Struct):
    raw: bytes
    at: datetime.datetime
    price: decimal.Decimal
    best: float
    grid: dict[tuple[int, int], str]
    odd: dict[str, int]


AT = datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC)
RICH = Rich(b"\0\xff", AT, decimal.Decimal("1.10"), float("inf"), {(1, 2): "é"}, {"$bytes": 1})
KEYS = [b"b", "a\0", -300, 2**70, uuid.UUID(int=5), ("t", 1)]


@pytest.fixture
def sqlite(tmp_path):
    return SqliteDatabase(tmp_path / "lite.db")


@pytest.fixture
def command(capsys):
    async def run(*arguments, status=0):
        assert await asyncio.to_thread(cli.main, ["store", *map(str, arguments)]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


async def check_fixture(db):
    """Check that the database has what `formats/format-1` holds, and that it all still works."""
    async with db.system() as system:
        assert [(each.kind, each.args) for each in await letters(system)] == [
            ("tell", [2]),
            ("reminder", ["due"]),
            ("reminder", ["far"]),
            ("failed", [2**64 - 1]),
        ]
        accounts, table = system.entities(Account), system.store.table("rich", Rich)
        await until(lambda: accounts["a"].ask(Account.notes), ["due"])
        await until(lambda: accounts["b"].ask(Account.balance), 2)
        assert await accounts["a"].ask(Account.deposit, 1) == 4
        assert [item async for item in table.scan()] == [(key, RICH) for key in KEYS]


async def test_a_store_of_format_1_still_opens(sqlite):
    shutil.copy(FIXTURE.with_suffix(".db"), sqlite.path)
    await check_fixture(sqlite)


async def test_a_store_of_format_2_still_opens(sqlite):
    shutil.copy(make.FIXTURE, sqlite.path)
    async with sqlite.system() as system:
        await make.check(system)


async def test_a_dump_of_format_2_loads_into_either_back_end_and_dumps_the_same(db, command):
    dump = make.FIXTURE.with_suffix(".jsonl")
    await command("load", db.url, dump)
    assert await command("dump", db.url) == dump.read_text()
    async with db.system() as system:
        await make.check(system)


@pytest.mark.tooling
@pytest.mark.parametrize("kind", ["sqlite", "program", "node"])
async def test_the_migration_from_format_1_survives_a_kill_at_any_point(
    kind, sqlite, server, command
):
    db, dump = sqlite if kind == "sqlite" else server, FIXTURE.with_suffix(".jsonl")
    if kind == "sqlite":
        shutil.copy(FIXTURE.with_suffix(".db"), sqlite.path)
    else:  # the two formats have the same tables
        await command("load", db.url, dump)
        async with node(db.url, lease=0.01) if kind == "node" else db.system():
            pass
        await db.execute("UPDATE reactor_store SET format = 1")
    assert await command("dump", db.url) == dump.read_text()
    assert await db.execute("SELECT format FROM reactor_store") == [(1,)]  # a reader leaves it
    path = os.pathsep.join([str(ROOT), *sys.path])
    done = await asyncio.to_thread(
        python, "-m", "tests.store.killed_opening", kind, db.url, PYTHONPATH=path
    )
    assert (done.returncode, int(done.stdout) > 2) == (0, True), done.stderr
    assert await db.execute("SELECT format FROM reactor_store") == [(2,)]
    assert await command("dump", db.url) == dump.read_text()
    await check_fixture(db)


@pytest.mark.tooling
async def test_a_node_migrates_the_store_only_when_no_older_node_can_write(server):
    query = "SELECT format, generation FROM reactor_store"
    async with node(server.url):
        await server.execute("UPDATE reactor_store SET format = 1")
        with pytest.raises(StoreInUse, match=r"an older version of Reactor .* stop every node"):
            async with node(server.url):
                pass
        [before] = await server.execute(query)
    async with node(server.url), node(server.url):
        [after] = await server.execute(query)
    # A node that was only cut off finds a newer generation, and so cannot come back.
    assert (before[0], after[0], after[1] > before[1]) == (1, 2, True)


async def test_a_dump_of_format_1_loads_into_either_back_end_and_dumps_the_same(db, command):
    dump = FIXTURE.with_suffix(".jsonl")
    assert await command("load", db.url, dump) == "records loaded: 11\n"
    assert await command("dump", db.url) == dump.read_text()
    await check_fixture(db)


@pytest.mark.tooling
async def test_the_command_lists_beside_a_running_program_and_writes_only_alone(db, command):
    async def rows(*arguments):
        return [line.split() for line in (await command(*arguments)).splitlines()[1:]]

    await command("load", db.url, FIXTURE.with_suffix(".jsonl"))
    async with db.system():
        assert await rows("tables", db.url) == [
            *(["Account", kind, n] for kind, n in [("entity", "1"), ("failed", "1")]),
            *(["Account", kind, n] for kind, n in [("reminder", "2"), ("tell", "1")]),
            ["rich", "table", "6"],
        ]
        assert [row[:4] for row in await rows("reminders", db.url)] == [
            ["Account", "'a'", name, f"note('{name}')"] for name in ("due", "far")
        ]
        assert await rows("tells", db.url) == [["Account", "'b'", "deposit(2)", "0"]]
        assert "BadRecord:" in (await rows("failed", db.url))[0]
        assert len((await command("dump", db.url, "rich")).splitlines()) == 6
        assert "no table is called 'x'" in await command("dump", db.url, "x", status=1)
    assert await command("retry", db.url) == "letters to be tried again: 1\n"
    assert (await rows("failed", db.url), len(await rows("tells", db.url))) == ([], 2)


async def test_a_bad_dump_loads_nothing(sqlite, command, tmp_path):
    good = json.dumps({"kind": "table", "table": "t", "key": 1, "value": 2})
    assert "cannot open" in await command("tables", sqlite.url, status=1)
    assert not sqlite.path.exists()
    assert "a store's URL is" in await command("tables", "lite.db", status=1)
    for bad, cause in [
        ("{", "Expecting"),
        ("{}", "it has no 'kind'"),
        (good.replace("1", "1.5"), "key"),
        (good.replace("1", '{"$uuid": 1}'), "UUID"),
        (good.replace("value", "corrupt"), "corrupt must be"),
    ]:
        (path := tmp_path / "dump").write_text(f"{good}\r\n\n{bad}\n")
        error = await command("load", sqlite.url, path, status=1)
        assert ("line 3 of" in error, cause in error) == (True, True)
    assert await sqlite.rows("table:t") == []


async def test_a_newer_format_is_refused(db, command):
    async with db.system():
        pass
    await db.execute("UPDATE reactor_store SET format = 3")
    with pytest.raises(StoreError, match="has format 3, and this version of Reactor knows up to 2"):
        async with db.system():
            pass
    assert "has format 3" in await command("tables", db.url, status=1)


async def test_a_renamed_class_with_more_fields_and_then_the_old_one_again(db):
    class Richer(Balance):
        currency: str = "EUR"

    class Wallet(DurableActor[Richer], table="Account"):
        def convert(self):
            before, self.state.currency = self.state.currency, "CHF"
            return self.state.cents, before

    for expected in [(1, "EUR"), (2, "CHF")]:
        async with db.system() as system:
            await system.entities(Account)["a"].ask(Account.deposit, 1)
            await system.entities(Account)["a"].ask(Account.note, "twice in one life")
            await delivered(system)
        async with db.system() as system:
            assert await system.entities(Wallet)["a"].ask(Wallet.convert) == expected


class Item(msgspec.Struct):
    n: int


class Pair(msgspec.Struct, array_like=True):
    first: int


class Cart(msgspec.Struct):
    items: list[Item]
    by_name: dict[str, Item]
    pair: Pair


def edit_in_place(cart):
    cart.items[1].n = cart.by_name["k"].n = cart.pair.first = 9
    cart.items.append(Item(3))


@pytest.mark.parametrize(
    ("edit", "items"),
    [
        (edit_in_place, [(1, "a"), (9, "b"), (3,)]),
        (lambda cart: cart.items.reverse(), [(2, "b"), (1, "a")]),
        (lambda cart: cart.items.insert(0, Item(0)), [(0,), (1, "a"), (2, "b")]),
    ],
)
async def test_unknown_fields_are_kept_at_any_depth(sqlite, edit, items):
    async def change():
        edit(await system.store.table("t", Cart).get(0))

    newer = {"items": [{"n": 1, "x": "a"}, {"n": 2, "x": "b"}], "pair": [1, "x"], "x": "top"}
    async with sqlite.system() as system:
        await system.store.table("t", dict).put(0, newer | {"by_name": {"k": {"n": 1, "x": "c"}}})
        await system.store.call(change)
    [cart] = await sqlite.values("table:t")
    assert [tuple(item.values()) for item in cart["items"]] == items
    assert (cart["x"], cart["by_name"]["k"]["x"], cart["pair"][1:]) == ("top", "c", ["x"])


async def test_migrations_run_in_steps_and_old_code_refuses_their_result(db):
    class Money(msgspec.Struct):
        amount: str = "0"

    class Third(DurableActor[Money], table="Account", version=3):
        @staticmethod
        def migrate(data, version):
            if version == 1:
                return {"euros": data["cents"] / 100}
            return {"amount": f"{data['euros']:.2f}"}

        def add_zero(self):
            self.state.amount += "0"
            return self.state.amount

    async with db.system() as system:
        await system.entities(Account)["a"].ask(Account.deposit, 150)
        await system.store.table("t", int).put(0, 7)
        assert (
            await system.store.table("t", str, version=2, migrate=lambda n, _: str(n)).get(0) == "7"
        )
        with pytest.raises(BadRecord, match="there is no migrate to 2"):
            await system.store.table("t", int, version=2).get(0)
    for amount in ("1.500", "1.5000"):
        async with db.system() as system:
            assert await system.entities(Third)["a"].ask(Third.add_zero) == amount
    async with db.system() as system:
        with pytest.raises(BadRecord, match="has version 3, and this code knows up to 1"):
            await system.entities(Account)["a"].ask(Account.deposit, 1)
