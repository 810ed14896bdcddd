"""`clear_state` and `expire_after`."""

import asyncio
import contextlib
import types
import uuid

import msgspec
import pytest

from reactor.cli._store import subcommands
from reactor.store import BadRecord, DurableActor, ResultDeleted
from reactor.testing import Clock, run_until_idle
from tests.cluster.support import cluster_of, key_on
from tests.store.nodes import ALL, BOTH, opened, take
from tests.store.support import Conflicts, SqliteDatabase, letters, until
from tests.store.virtual import DAY, in_virtual_time

HOUR = 3600
SECRET = "passport-123"


class Profile(msgspec.Struct):
    name: str = ""
    notes: list[str] = []


class OldProfile(Profile):
    passport: str = ""


class OldUser(DurableActor[OldProfile], table="User"):
    def register(self, passport: str) -> None:
        self.state.passport = passport


class User(DurableActor[Profile]):
    def __init__(self, starts=None):
        self.starts = [] if starts is None else starts

    def on_start(self):
        self.starts.append(self.key)

    def rename(self, name: str) -> str:
        self.state.name = name
        return name

    def name(self) -> str:
        return self.state.name

    def note(self, text: str) -> None:
        self.state.notes.append(text)

    def notes(self) -> list[str]:
        return self.state.notes

    def plan(self, name: str, seconds: float, text: str) -> None:
        self.remind(name, seconds, User.note, text)

    def fail(self, text: str) -> None:
        raise ValueError(text)

    def leave(self) -> None:
        self.clear_state()

    def call(self, function):
        return function(self)

    async def run(self, function):
        return await function(self)


def expiring(seconds):
    return types.new_class("Session", (User,), {"table": "User", "expire_after": seconds})


class Session(User, expire_after=HOUR):
    pass


class Brief(User, expire_after=0.05):
    pass


class Staying(User, expire_after=0.2):
    def on_start(self):
        self.after(DAY, User.name)  # a timer keeps it on its node when its shard moves


async def all_rows(db):
    """Return the table and the data of each row, apart from the store's own bookmarks."""
    rows = await db.execute("SELECT name, data FROM reactor_records ORDER BY name, key")
    return [tuple(row) for row in rows if not row[0].startswith("bookmark:")]


async def keys_of(system, cls):
    return [key async for key, _ in system.store.scan(cls)]


@pytest.mark.parametrize("periodic", [False, True])
async def test_nothing_of_a_cleared_state_is_left(db, periodic, logs):
    async with db.system() as system:
        await system.entities(OldUser)["u"].ask(OldUser.register, SECRET)
    async with db.system(periodic=periodic, attempts=1) as system:
        user, other = system.entities(User)["u"], system.entities(User)["u\0"]
        await other.ask(User.plan, "r", DAY, "the neighbour's")
        await user.ask(User.call, lambda user: user.remind("bad", 0, User.fail, SECRET))
        await user.ask(User.call, lambda user: user.state.notes.extend([SECRET] * 5000))
        await user.ask(User.call, lambda u: [u.plan(str(n), DAY, SECRET) for n in range(300)])
        assert await user.once("t").ask(User.rename, SECRET) == SECRET
        await until(lambda: count_of(system, "failed"), 1)
        await user.ask(User.leave)
        await system.store.checkpoint()
        rows = await all_rows(db)
        assert [table for table, _ in rows] == ["once:User", "reminder:User"]
        assert not any(SECRET.encode() in data for _, data in rows)
        with pytest.raises(ResultDeleted):
            await user.once("t").ask(User.rename, SECRET)
        user.once("t").tell(User.rename, SECRET)
        assert await user.ask(User.name) == ""
        assert await keys_of(system, User) == []
    assert logs.take("is set aside")


async def count_of(system, kind):
    return sum(each.kind == kind for each in await letters(system, User))


@BOTH
async def test_changes_after_clearing_make_a_fresh_record(server, kind):
    def start_again(user):
        user.plan("before", DAY, "")
        user.clear_state()
        assert user.state == Profile()
        user.rename("new")
        user.plan("stored", 2 * DAY, "again")

    async with server.system() as system:
        await system.entities(OldUser)["u"].ask(OldUser.register, SECRET)
    async with opened(kind, server.url) as system:
        if kind == "node":
            await take(system, ALL, 1, cls=User)
        user = system.entities(User)["u"]
        await user.ask(User.plan, "stored", DAY, SECRET)
        await user.ask(User.call, start_again)
        assert await server.values("entity:User") == [{"name": "new", "notes": []}]
        assert [(each.name, each.args) for each in await letters(system, User)] == [
            ("stored", ["again"])
        ]
        calls = [(User.leave,), (User.note, "a"), (User.leave,), (User.leave,), (User.note, "b")]
        await asyncio.gather(*(user.ask(*each) for each in calls * 5))
        assert await server.values("entity:User") == [{"name": "", "notes": ["b"]}]


async def test_clearing_is_undone_with_its_transaction_or_savepoint(db):
    def clear_and_raise(user):
        user.clear_state()
        raise KeyError

    def clear_in_savepoint(user):
        user.plan("second", DAY, "")
        with contextlib.suppress(KeyError), user.system.store.savepoint():
            clear_and_raise(user)
        user.note("kept")

    def clear_and_spoil(user):
        user.clear_state()
        user.state.name = 1

    async def clear_and_conflict(user):
        assert user.state.name == "ann"
        user.clear_state()
        await conflicts.meet()

    async with db.system() as system:
        user, conflicts = system.entities(User)["u"], Conflicts(system)
        await user.ask(User.rename, "ann")
        await user.ask(User.plan, "first", DAY, "")
        with pytest.raises(KeyError):
            await user.ask(User.call, clear_and_raise)
        with pytest.raises(BadRecord):
            await user.ask(User.call, clear_and_spoil)
        await user.ask(User.call, clear_in_savepoint)
        assert await db.values("entity:User") == [{"name": "ann", "notes": ["kept"]}]
        assert await count_of(system, "reminder") == 2
        await user.ask(User.run, clear_and_conflict)
        assert conflicts.tries == 2
        assert [table for table, _ in await all_rows(db)] == ["table:conflicts"]


class Ticket(DurableActor[list[str]]):
    def initial_state(self):
        return [uuid.uuid4().hex]

    def on_stop(self):
        pass

    def renew(self) -> str:
        self.clear_state()
        return self.state[0]

    def read(self) -> str:
        return self.state[0]

    def leave(self) -> None:
        self.clear_state()


async def test_an_initial_state_that_varies_is_stored_again_only_if_it_is_used(db):
    async with db.system() as system:
        ticket = system.entities(Ticket)["t"]
        assert await ticket.ask(Ticket.read) != (renewed := await ticket.ask(Ticket.renew))
        assert await ticket.ask(Ticket.read) == renewed
        await ticket.ask(Ticket.leave)
    assert await all_rows(db) == []


async def test_a_reminder_can_clear_the_state(db):
    async with db.system() as system:
        user = system.entities(User)["u"]
        await user.ask(User.rename, "ann")
        await user.ask(User.call, lambda user: user.remind("end", 0, User.leave))
        await until(lambda: all_rows(db), [])


@pytest.mark.parametrize("periodic", [False, True])
@in_virtual_time
async def test_a_state_expires_after_its_last_change(db, periodic):
    async with db.system(periodic=periodic) as system:
        clock, starts = Clock(system), []
        sessions = system.entities(Session, starts, idle=DAY)
        for key in ("asleep", "awake", "changed"):
            await sessions[key].ask(User.rename, key)
            await sessions[key].ask(User.plan, "late", 2 * HOUR, "rang")
        await sessions["asleep"].stop()
        await clock.advance(HOUR - 1)
        assert await sessions["awake"].ask(User.name) == "awake"  # a read is no change
        await sessions["changed"].ask(User.note, "still here")
        assert await keys_of(system, Session) == ["asleep", "awake", "changed"]
        await clock.advance(1)
        assert await keys_of(system, Session) == ["changed"]
        await system.store.checkpoint()
        assert [table for table, _ in await all_rows(db)] == ["entity:Session", "reminder:Session"]
        assert await sessions["awake"].ask(User.name) == ""
        await clock.advance(2 * HOUR)
        await system.store.checkpoint()
        assert await all_rows(db) == []
        assert starts.count("asleep") == 1


@in_virtual_time
async def test_a_handler_that_outlasts_the_lifetime_still_commits(db):
    async def dawdle(user):
        await asyncio.sleep(2 * HOUR)
        user.note("late")

    async with db.system() as system:
        session = system.entities(Session)["s"]
        await session.ask(User.rename, "ann")
        await session.ask(User.run, dawdle)
        assert await db.values("entity:Session") == [{"name": "ann", "notes": ["late"]}]


@in_virtual_time
async def test_expiry_follows_the_option_across_restarts(db):
    async def fill(cls, keys):
        async with db.system() as system:
            await asyncio.gather(*(system.entities(cls)[k].ask(User.rename, "x") for k in keys))
            await system.entities(cls)[keys[0]].ask(User.plan, "r", 3 * HOUR, "rang")
            await run_until_idle(system)

    async def count_after(cls, *waits):
        async with db.system() as system:
            system.entities(cls)
            counts = []
            for seconds in waits:
                await Clock(system).advance(seconds)
                counts.append(len(await db.rows("entity:User")))
            return counts

    await fill(User, range(600))
    await asyncio.sleep(HOUR)
    assert await count_after(expiring(HOUR), HOUR - 1) == [600]  # counted from this start
    assert await count_after(expiring(2 * HOUR), HOUR, 1) == [600, 0]
    await fill(expiring(DAY), [1, 2])
    await asyncio.sleep(4 * HOUR)  # the reminder and the shorter lifetime pass while it is down
    async with db.system() as system:
        cls = expiring(HOUR)
        assert await keys_of(system, cls) == []
        assert await system.entities(cls)[2].ask(User.name) == ""
        await run_until_idle(system)
        assert await all_rows(db) == []
    await fill(User, [3])  # the option is dropped, and then comes back
    assert await count_after(expiring(HOUR), HOUR - 1, 1) == [1, 0]


@pytest.mark.parametrize("kind", ["workers", "node"])
async def test_states_expire_in_workers_and_on_a_node(server, kind):
    async with server.system() as system:
        await system.entities(types.new_class("Brief", (User,)))["old"].ask(User.rename, "x")
    async with server.system(processes=1) if kind == "workers" else opened(kind, server.url) as s:
        if kind == "node":
            await take(s, ALL, 1, cls=Brief)
        for key in range(8):
            await s.entities(Brief)[key].ask(User.rename, "x")
            if key % 2:
                await s.entities(Brief)[key].stop()
        await until(lambda: all_rows(server), [])
        assert await s.entities(Brief)[0].ask(User.name) == ""


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "1h", True])
def test_a_bad_lifetime_is_refused(seconds):
    with pytest.raises((TypeError, ValueError), match="expire_after"):
        expiring(seconds)


async def test_a_stream_can_clear_the_state(db):
    class Exporter(User):
        def export(self):
            yield self.state.name
            self.clear_state()
            yield self.state.name

    async with db.system() as system:
        user = system.entities(Exporter)["u"]
        await user.ask(User.rename, "ann")
        assert [name async for name in user.stream(Exporter.export)] == ["ann", ""]
        assert await all_rows(db) == []


async def test_a_dump_keeps_the_times_of_states_and_the_kept_results(db, tmp_path, capsys):
    async with db.system() as system:
        await system.entities(Session)["s"].once("t").ask(User.rename, "ann")
    await asyncio.to_thread(subcommands.run, "dump", db.url, [])
    (dump := tmp_path / "dump.jsonl").write_text(capsys.readouterr().out)
    other = SqliteDatabase(tmp_path / "other.db")
    await asyncio.to_thread(subcommands.run, "load", other.url, [str(dump)])
    query = "SELECT key, data, due FROM reactor_records WHERE due IS NOT NULL ORDER BY name"
    assert len(rows := await other.execute(query)) == 2
    assert rows == [tuple(row) for row in await db.execute(query)]


@in_virtual_time
async def test_a_loaded_row_without_a_time_expires_too(db, tmp_path, capsys):
    line = '{"kind": "entity", "table": "Session", "key": "s", "value": {}}'
    (dump := tmp_path / "dump.jsonl").write_text(line)
    for _ in range(2):
        await asyncio.to_thread(subcommands.run, "load", db.url, [str(dump)])
        async with db.system() as system:
            system.entities(Session)
            await Clock(system).advance(HOUR)
            assert await all_rows(db) == []


async def test_a_cluster_clears_lists_and_expires_on_every_node(etcd, server):
    async with server.system() as system:  # rows from before the cluster, and before the option
        older = system.entities(types.new_class("Brief", (User,)))
        await asyncio.gather(*(older[key].ask(User.rename, "x") for key in range(100, 120)))
    async with cluster_of(etcd, 2, User, Brief, store=server.url) as (first, second):
        for key in range(12):
            await first.entities(Brief)[key].ask(User.rename, "x")
            await first.entities(User)[key].ask(User.plan, "r", DAY, "")
            await first.entities(User)[key].ask(User.rename, "x")
        assert await keys_of(second, User) == [*range(12)]
        await asyncio.gather(*(second.entities(User)[key].ask(User.leave) for key in range(12)))
        await until(lambda: all_rows(server), [])


async def test_a_new_owner_leaves_the_expiry_of_an_awake_entity_to_its_node(etcd, server):
    gate, began = asyncio.Event(), asyncio.Semaphore(0)

    class Slow(Staying):
        async def rename_later(self) -> None:
            began.release()
            await gate.wait()
            self.state.name = "later"

    async with cluster_of(etcd, 1, Slow, store=server.url) as nodes:
        replies = []
        for entity in [nodes[0].entities(Slow)[key] for key in range(12)]:
            entity.tell(User.rename, "x")
            replies.append(entity.ask(Slow.rename_later))
            await began.acquire()
        [second] = await nodes.start()
        # Once a younger row has gone, the new owner has looked at the older ones.
        await second.entities(Slow)[key_on(second, Slow)].ask(User.rename, "youngest")
        while any(b"youngest" in data for _, data in await all_rows(server)):
            await asyncio.sleep(0.02)
        gate.set()
        await asyncio.gather(*replies)
        await until(lambda: all_rows(server), [])
