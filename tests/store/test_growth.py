"""States with large lists, dicts and sets, which are stored in blocks."""

import asyncio
import contextlib
import contextvars
import copy
import dataclasses
import datetime
import json
import random
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Annotated, Any, NamedTuple, TypedDict

import msgspec
import pydantic
import pytest

from reactor import cli
from reactor.store import BadRecord, DurableActor, StoreError
from tests.store import nodes
from tests.store.support import SqliteDatabase, failures, until

PADDING = "." * 60  # so that a few items make a large container


class Line(msgspec.Struct, frozen=True):
    number: int
    text: str = PADDING


class Job(msgspec.Struct):
    number: int
    tags: list[str] = []
    text: str = PADDING


@dataclasses.dataclass
class Folder:
    lines: list[Line] = dataclasses.field(default_factory=list)
    jobs: dict[int, Job] = dataclasses.field(default_factory=dict)


class Desk(msgspec.Struct):
    counter: int = 0
    lines: list[Line] = []
    jobs: list[Job] = []
    texts: dict[str, str] = {}
    seen: set[str] = set()
    rooms: dict[str, list[Line]] = {}
    folder: Folder | None = None
    other: Any = None


class Holder:
    """The methods of the entities under test, which run the test's own functions on their state."""

    def call(self, function, *args):
        return function(self.state, *args)

    def on_actor(self, function, *args):
        return function(self, *args)

    async def run(self, function, *args):
        return await function(self, *args)


class Office(Holder, DurableActor[Desk]):
    pass


def entity_class(state_type, initial):
    class Kept(Holder, DurableActor[state_type], table="Office"):
        def initial_state(self):
            return initial() if callable(initial) else copy.deepcopy(initial)

    return Kept


def lines(count, start=0):
    return [Line(number) for number in range(start, start + count)]


def jobs(count, start=0):
    return [Job(number, ["new"]) for number in range(start, start + count)]


def whole(state):
    return state


def assign(state, name, value):
    setattr(state, name, value)


def append(state, name, item):
    getattr(state, name).append(item)


@pytest.fixture
def sqlite(tmp_path):
    return SqliteDatabase(tmp_path / "lite.db")


async def blocks(db):
    query = "SELECT key, data FROM reactor_records WHERE name = 'block:Office'"
    return {bytes(key): bytes(data) for key, data in await db.execute(query)}


async def check_no_stale_block(db):
    """Check that the stored blocks are exactly those that the one entity's row leads to."""
    previous = dict(msgspec.msgpack.decode(data)[:2] for data in (await blocks(db)).values())
    for _, data in await db.rows("entity:Office"):
        if data.startswith(b"\x92\xc7\x00\x40"):
            for number in msgspec.msgpack.decode(data)[1][1::2]:
                while number:
                    number = previous.pop(number)
    assert previous == {}


async def bytes_written(db, asked):
    """Return the size of the entity's row, and of the blocks that the ask adds or changes."""
    before = await blocks(db)
    await asked()
    changed = [data for key, data in (await blocks(db)).items() if before.get(key) != data]
    return sum(map(len, changed)) + len((await db.rows("entity:Office"))[0][1])


def rename_first(state):
    state.texts["renamed"] = state.texts.pop(next(iter(state.texts)))


def move_window(state):
    state.lines = [*state.lines[1:], Line(-1)]


SMALL_CHANGES = [
    lambda state: assign(state, "counter", 1),
    lambda state: state.lines.append(Line(-1)),
    lambda state: state.lines.pop(0),
    lambda state: state.lines.insert(500, Line(-2)),
    lambda state: state.lines.insert(0, state.lines.pop()),
    move_window,
    lambda state: state.jobs[300].tags.append("done"),
    lambda state: state.jobs.remove(state.jobs[7]),
    lambda state: state.texts.update({"400": "changed"}),
    lambda state: state.texts.pop("600"),
    rename_first,
    lambda state: state.seen.add("new"),
    lambda state: state.seen.remove(f"5{PADDING}"),
    lambda state: state.rooms["b"].append(Line(-3)),
    lambda state: state.rooms.update(a=state.rooms.pop("a")),
    lambda state: state.rooms.pop("a") and None,
    lambda state: assign(state.folder.jobs[9], "text", "changed"),
    lambda state: state.other["log"].append("more"),
]


def full_desk(count=1000):
    return Desk(
        lines=lines(count),
        jobs=jobs(count),
        texts={str(number): PADDING for number in range(count)},
        seen={f"{number}{PADDING}" for number in range(count)},
        rooms={"a": lines(count), "b": lines(count, 5), "c": []},
        folder=Folder(lines(3), dict(enumerate(jobs(count)))),
        other={"log": [PADDING] * count},
    )


def replace_state(actor, state):
    actor.state = state


async def test_a_small_change_writes_little_also_after_a_restart(db):
    model = full_desk()
    async with db.system() as system:
        await system.entities(Office)["a"].ask(Office.on_actor, replace_state, full_desk())
    for changes in (SMALL_CHANGES[:12], SMALL_CHANGES[12:]):
        async with db.system() as system:
            office = system.entities(Office)["a"]
            for change in changes:
                change(model)
                asked = lambda: office.ask(Office.call, change)  # noqa: B023, E731
                assert await bytes_written(db, asked) < 12_000  # of 600,000
            assert repr((await office.ask(Office.call, whole)).texts) == repr(model.texts)
    async with db.system() as system:
        office = system.entities(Office)["a"]
        before = await db.rows("entity:Office")
        assert await office.ask(Office.call, whole) == model
        assert await office.ask(Office.call, lambda state: type(state.lines)) is list
        assert await db.rows("entity:Office") == before
        await check_no_stale_block(db)
        await office.ask(Office.on_actor, replace_state, Desk(lines=lines(2)))
    assert await blocks(db) == {}


class Note(pydantic.BaseModel, frozen=True):
    number: int
    text: str = PADDING


class Draft(pydantic.BaseModel):
    number: int
    text: str = PADDING


class Notebook(pydantic.BaseModel):
    title: str = ""
    items: list[Note | Draft] = []


@dataclasses.dataclass(frozen=True)
class Entry:
    number: int
    text: str = PADDING


@dataclasses.dataclass(frozen=True)
class Ledger:
    items: tuple[Entry, ...]


class Sparse(msgspec.Struct, omit_defaults=True, rename="upper"):
    items: list[Line] = []
    counter: int = 0


class Compact(msgspec.Struct, array_like=True, tag=True):
    counter: int
    items: list[Line]


class Typed(TypedDict):
    items: list[Line]


def texts(count):
    return [f"{number}{PADDING}" for number in range(count)]


def grown_ledger(state):
    return Ledger((*state.items, Entry(-1)))


def in_place(change):
    return lambda state: (change(state), state)[1]


BERLIN = datetime.datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
N = 400
KINDS = {
    "list": (list[str], texts(N), in_place(lambda state: state.append("x"))),
    "floats": (list[float], [0.5] * 4000, in_place(lambda state: state.append(1.0))),
    "deque": (deque[Line], deque(lines(N), N), in_place(lambda state: state.append(Line(-1)))),
    "jobs": (deque[Job], deque(jobs(N)), in_place(lambda state: state[9].tags.append("x"))),
    "ordered": (
        OrderedDict[str, int],
        OrderedDict.fromkeys(texts(N), 1),
        in_place(lambda state: state.move_to_end(next(iter(state)))),
    ),
    "counter": (Counter[str], Counter(texts(N)), in_place(lambda state: state.update(["x"]))),
    "default": (
        defaultdict[str, list[int]],
        defaultdict(list, {text: [1] for text in texts(N)}),
        in_place(lambda state: state["x"].append(1)),
    ),
    "pairs": (
        dict[Any, Any],
        dict.fromkeys(texts(N)),
        in_place(lambda state: state.update({(1, len(state)): BERLIN})),
    ),
    "keys": (
        dict[Line, tuple[int, list[int]]],
        {line: (1, []) for line in lines(N)},
        in_place(lambda state: state[Line(5)][1].append(1)),
    ),
    "tuple": (Ledger, Ledger(tuple(map(Entry, range(N)))), grown_ledger),
    "sparse": (Sparse, Sparse(lines(N)), in_place(lambda s: assign(s, "counter", s.counter + 1))),
    "compact": (Compact, Compact(0, lines(N)), in_place(lambda state: state.items.pop(9))),
    "typed": (Typed, {"items": lines(N)}, in_place(lambda state: state["items"].pop(9))),
    "models": (
        Notebook,
        Notebook(items=[Note(number=number) for number in range(N)]),
        in_place(lambda state: state.items.append(Note(number=-1))),
    ),
    "drafts": (
        Notebook,
        Notebook(items=[Draft(number=number) for number in range(N)]),
        in_place(lambda state: assign(state.items[9], "number", state.items[9].number + 1)),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
async def test_each_kind_of_container_and_of_state(sqlite, kind):
    state_type, model, change = KINDS[kind]
    cls = entity_class(state_type, model)
    model = copy.deepcopy(model)

    def apply(actor, then_fail=False):
        actor.state = change(actor.state)
        if then_fail:
            raise LookupError

    async with sqlite.system() as system:
        await system.entities(cls)["a"].ask(cls.on_actor, apply)
    model = change(model)
    for _ in range(2):
        async with sqlite.system() as system:
            entity = system.entities(cls)["a"]
            assert await failures(entity.ask(cls.on_actor, apply, True)) == [LookupError]
            asked = lambda: entity.ask(cls.on_actor, apply)  # noqa: B023, E731
            assert await bytes_written(sqlite, asked) < 8000
            model, before = change(model), await sqlite.rows("entity:Office")
            assert repr(await entity.ask(cls.call, whole)) == repr(model)
            assert await sqlite.rows("entity:Office") == before
    await check_no_stale_block(sqlite)


async def test_no_other_code_keeps_a_part_of_a_large_state(sqlite):
    async with sqlite.system() as system:
        office, model = system.entities(Office)["a"], full_desk(100)
        given = full_desk(100)
        await office.ask(Office.on_actor, replace_state, given)
        given.lines.clear()
        job = Job(-1)
        await office.ask(Office.call, lambda state: state.jobs.extend([job, job]))
        model.jobs += [Job(-1), Job(-1, ["only this"])]
        job.tags.append("not stored")
        await office.ask(Office.call, lambda state: state.jobs[-1].tags.append("only this"))
        for pick, spoil in [
            (lambda state: state.lines, list.clear),
            (lambda state: state.texts, dict.clear),
            (lambda state: state.seen, set.clear),
            (lambda state: state.jobs[5], lambda job: assign(job, "number", 0)),
            (lambda state: state.jobs[6].tags, list.clear),
            (lambda state: state.jobs[:9], lambda some: some[8].tags.clear()),
            (lambda state: state.folder.jobs.values(), lambda all: next(iter(all)).tags.clear()),
            (lambda state: state.rooms, lambda rooms: rooms["a"].clear()),
            (whole, lambda state: state.folder.jobs[3].tags.clear()),
        ]:
            spoil(await office.ask(Office.call, pick))
            await office.ask(Office.call, assign, "counter", 0)
        reply = await office.ask(Office.call, lambda state: (state.lines, state.jobs[0]))
        assert await office.ask(Office.call, lambda state: state == model)
        await office.ask(Office.call, lambda state: (state.lines.pop(), state.jobs[0].tags.pop()))
        assert reply == (model.lines, model.jobs[0])


async def check_after_restarts(db, state_type, initial, *lives):
    """Apply each list of changes in a system of its own, and compare the state with a model."""
    cls, model = entity_class(state_type, initial), initial()
    for changes in (*lives, []):
        async with db.system() as system:
            entity = system.entities(cls)["a"]
            assert await entity.ask(cls.call, whole) == model
            for change in changes:
                change(model)
                await entity.ask(cls.call, change)


async def test_a_set_that_is_filled_again_with_equal_members_loses_the_right_one(sqlite):
    def fill_again(members):
        members.clear()
        members.update(range(1000, 3001))

    changes = [lambda members: members.add(1000), fill_again, lambda members: members.remove(2000)]
    await check_after_restarts(sqlite, set[int], lambda: set(range(1001, 3001)), changes)


class Open(pydantic.BaseModel, frozen=True, extra="allow"):
    text: str = PADDING


async def test_a_change_to_the_extra_fields_of_a_frozen_model_is_stored(sqlite):
    changes = [list.pop, lambda items: items[3].model_extra.update(seen=True)]
    await check_after_restarts(sqlite, list[Open], lambda: [Open() for _ in range(100)], changes)


@dataclasses.dataclass
class Secretive:
    items: list[str]
    token: str = "not for a pickle"

    def __getstate__(self):
        return {"items": self.items, "token": ""}


@dataclasses.dataclass(frozen=True, slots=True)
class Unique:
    items: list[str]

    def __copy__(self):
        return self


class Copying:
    def __get__(self, instance, owner):
        return () if instance is None else instance.copied

    def __set__(self, instance, items):
        instance.copied = list(items)


@dataclasses.dataclass
class Described:
    items: list[str] = Copying()


@pytest.mark.parametrize("cls", [Secretive, Unique, Described])
async def test_a_class_with_its_own_way_to_copy_or_to_keep_its_fields(sqlite, cls):
    changes = [lambda state: state.items.append("x")] * 3
    await check_after_restarts(sqlite, cls, lambda: cls(texts(100)), changes)


class Limited(msgspec.Struct):
    items: Annotated[list[str], msgspec.Meta(max_length=N)]


class Summed(msgspec.Struct):
    items: list[str]
    count: int

    def __post_init__(self):
        if self.count != len(self.items):
            raise ValueError("the count is wrong")


async def test_values_are_checked_as_in_a_small_state(sqlite):
    async with sqlite.system() as system:
        office = system.entities(Office)["a"]
        await office.ask(Office.on_actor, replace_state, full_desk(100))
        with pytest.raises(BadRecord, match=r"at `\$\.lines\[100\]\.number`"):
            await office.ask(Office.call, append, "lines", Line("one"))
        with pytest.raises(BadRecord, match=r"at `\$\.jobs\[70\]\.tags\[1\]`"):
            await office.ask(Office.call, lambda state: state.jobs[70].tags.append(1))
        with pytest.raises(BadRecord, match="nested more than 256 deep"):
            await office.ask(Office.call, lambda state: state.other["log"].append(state.other))
        with pytest.raises(BadRecord, match="and the limit is 67108864"):
            await office.ask(Office.call, append, "lines", Line(0, "x" * (2**26 - 20_000)))
        assert await office.ask(Office.call, whole) == full_desk(100)
        asked = lambda: office.ask(Office.call, append, "lines", Line(1))  # noqa: E731
        assert await bytes_written(sqlite, asked) < 8000
    for key, initial in enumerate([Limited(texts(N)), Summed(texts(N), N)]):
        cls = entity_class(type(initial), initial)
        async with sqlite.system() as system:
            with pytest.raises(BadRecord):
                await system.entities(cls)[key].ask(cls.call, append, "items", "one more")
    cls = entity_class(dict[float, float], {number + 0.5: 0.5 for number in range(1000)})
    async with sqlite.system() as system:
        entity = system.entities(cls)["floats"]
        await entity.ask(cls.call, dict.update, {1: 2})
        assert await entity.ask(cls.call, lambda state: repr([*state.items()][-1])) == "(1.0, 2.0)"


class NewerLine(Line, frozen=True):
    author: str = ""


class NewerDesk(msgspec.Struct):
    lines: list[NewerLine] = []
    rooms: dict[str, list[NewerLine]] = {}
    owner: str = ""


def blank_a_line(state):
    state.lines[5] = msgspec.structs.replace(state.lines[5], text="")


async def test_unknown_fields_stay_with_their_items(sqlite):
    model = NewerDesk(
        [NewerLine(number, author=f"a{number}") for number in range(N)],
        {"small": [NewerLine(-1, author="first")]},
        "me",
    )
    newer = entity_class(NewerDesk, NewerDesk())
    async with sqlite.system() as system:
        await system.entities(newer)["a"].ask(newer.on_actor, replace_state, copy.deepcopy(model))
    async with sqlite.system() as system:
        office = system.entities(Office)["a"]
        for change in [
            lambda state: state.lines.append(state.rooms["small"].pop()),
            lambda state: state.rooms["small"].append(state.lines.pop(100)),
            lambda state: state.lines.insert(0, state.lines.pop(200)),
            lambda state: state.lines.pop(1),
            blank_a_line,
        ]:
            change(model)
            asked = lambda: office.ask(Office.call, change)  # noqa: B023, E731
            assert await bytes_written(sqlite, asked) < 12_000
        with pytest.raises(BadRecord, match="may be the same"):
            await office.ask(Office.call, lambda s: (s.lines.pop(0), s.lines.append(Line(-5))))
        before = await sqlite.rows("entity:Office")
        await office.ask(Office.call, whole)
        assert await sqlite.rows("entity:Office") == before
    async with sqlite.system() as system:
        assert await system.entities(newer)["a"].ask(newer.call, whole) == model


async def test_unknown_fields_stay_in_a_dict_that_has_had_a_key_of_another_form(sqlite):
    model = {number: NewerLine(number, author="kept") for number in range(N)}
    newer, older = entity_class(dict[Any, NewerLine], model), entity_class(dict[Any, Line], {})
    async with sqlite.system() as system:
        entity = system.entities(newer)["a"]
        await entity.ask(newer.call, dict.update, {(1, 2): NewerLine(0)})
        await entity.ask(newer.call, dict.pop, (1, 2))
    async with sqlite.system() as system:
        await system.entities(older)["a"].ask(older.call, dict.pop, 0)
    del model[0]
    async with sqlite.system() as system:
        assert await system.entities(newer)["a"].ask(newer.call, whole) == model


@pytest.mark.parametrize("count", [2, N])
async def test_a_key_that_loads_in_another_order_is_no_unknown_field(sqlite, count):
    # The members of each collide in the set's table, so that their order changes at each load.
    keys = [
        frozenset([8 * number + 7, 8 * number + 15, 8 * number + 23]) for number in range(count)
    ]
    await check_after_restarts(
        sqlite,
        dict[frozenset[int], str],
        dict,
        [lambda state: state.update(dict.fromkeys(keys, "first"))],
        [lambda state: state.update(dict.fromkeys(keys, "second"))],
        [lambda state: state.pop(keys[1])],
    )


@pytest.mark.parametrize("count", [3, N])
async def test_a_key_that_has_gained_or_lost_a_field_keeps_its_one_value(sqlite, count):
    older = entity_class(dict[Line, Line], {line: line for line in lines(count)})
    newer = entity_class(dict[NewerLine, NewerLine], {})
    model = {NewerLine(number): NewerLine(number) for number in range(count)}
    signed = NewerLine(-1, author="me")
    for cls, change, argument in [
        (older, dict.pop, Line(0)),
        (newer, dict.update, {NewerLine(1): NewerLine(100), signed: signed}),
        (older, dict.update, {Line(-1): Line(-100)}),
        (older, dict.pop, Line(2)),
    ]:
        async with sqlite.system() as system:
            await system.entities(cls)["a"].ask(cls.call, change, argument)
    del model[NewerLine(0)], model[NewerLine(2)]
    model |= {NewerLine(1): NewerLine(100), signed: NewerLine(-100, author="me")}
    async with sqlite.system() as system:
        assert await system.entities(newer)["a"].ask(newer.call, whole) == model


async def test_migrate_dump_and_load_see_whole_states(db, capsys, tmp_path):
    class Second(Holder, DurableActor[dict[str, list[str]]], table="Office", version=2):
        @staticmethod
        def migrate(data, version):
            return {"texts": [f"{line['number']}{line['text']}" for line in data["lines"]]}

    async def command(*arguments):
        assert await asyncio.to_thread(cli.main, ["store", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    async with db.system() as system:
        await system.entities(Office)["a"].ask(Office.on_actor, replace_state, full_desk(N))
    dump = await command("dump", db.url)
    assert json.loads(dump)["value"]["lines"] == msgspec.to_builtins(lines(N))
    assert "block" not in await command("tables", db.url)
    for expected in (texts(N), [*texts(N), "last"]):
        async with db.system() as system:
            second = system.entities(Second)["a"]
            assert await second.ask(Second.call, whole) == {"texts": expected}
            await second.ask(Second.call, lambda state: state["texts"].append("last"))
        await check_no_stale_block(db)
    await db.execute("DELETE FROM reactor_records WHERE key = " + db.blob(min(await blocks(db))))
    async with db.system() as system:
        with pytest.raises(BadRecord, match=r"its block \d+ is missing"):
            await system.entities(Second)["a"].ask(Second.call, whole)
    assert "corrupt" in json.loads(await command("dump", db.url))
    (tmp_path / "dump").write_text(dump)
    await command("load", db.url, tmp_path / "dump")
    assert await blocks(db) == {}
    async with db.system() as system:
        office = system.entities(Office)["a"]
        assert await office.ask(Office.call, whole) == full_desk(N)
        await office.ask(Office.call, assign, "counter", 1)
        assert len((await db.rows("entity:Office"))[0][1]) < 1000


async def test_large_states_count_against_the_limit_in_memory(sqlite):
    async with sqlite.system(cache_bytes=50_000) as system:
        offices = system.entities(Office)
        for key in "ab":
            await offices[key].ask(Office.call, assign, "lines", lines(N))
        await sqlite.execute("DELETE FROM reactor_records")  # to see which is read again
        assert await offices["b"].ask(Office.call, lambda state: len(state.lines)) == N
        assert await offices["a"].ask(Office.call, lambda state: len(state.lines)) == 0


class Seat(NamedTuple):
    row: int
    letter: str


def clear_then_fail(actor):
    actor.clear_state()
    raise LookupError


def clear_then_fill(actor):
    actor.clear_state()
    actor.state.jobs = jobs(N)


@pytest.mark.parametrize("mode", ["synced", "periodic"])
async def test_scans_see_whole_states_and_clearing_deletes_their_blocks(db, mode):
    async def scanned():
        return [(type(key), state) async for key, state in system.store.scan(Office)]

    async with opened(db, mode) as system:
        office = system.entities(Office)[Seat(1, "A")]
        await office.ask(Office.on_actor, replace_state, full_desk(N))
        assert await scanned() == [(Seat, full_desk(N))]
    async with opened(db, mode) as system:
        office = system.entities(Office)[Seat(1, "A")]
        assert await failures(office.ask(Office.on_actor, clear_then_fail)) == [LookupError]
        assert await office.ask(Office.call, whole) == full_desk(N)
        await office.ask(Office.on_actor, clear_then_fill)
        await office.ask(Office.call, append, "jobs", Job(N, ["new"]))
        assert await scanned() == [(Seat, Desk(jobs=jobs(N + 1)))]
        await system.store.checkpoint()
        await check_no_stale_block(db)
        await office.ask(Office.call, append, "jobs", Job(0))
        await office.ask(Office.on_actor, Office.clear_state)
        assert await scanned() == []
    assert await db.execute("SELECT name FROM reactor_records") == []


async def test_a_scan_beside_commits_sees_each_state_at_one_moment(db):
    def rotate(state):
        state.counter += 1
        state.lines = [*state.lines[1:], Line(state.counter + N - 1)]

    async def keep_changing():
        while not is_done:
            await office.ask(Office.call, rotate)

    async with db.system() as system:
        office, is_done = system.entities(Office)["a"], False
        await office.ask(Office.call, assign, "lines", lines(N))
        changing = asyncio.create_task(keep_changing())
        for _ in range(10):
            [(_, state)] = [each async for each in system.store.scan(Office)]
            assert state.lines == lines(N, state.counter)
        is_done = True
        await changing


async def test_an_expired_state_leaves_no_block(db):
    class Fleeting(Holder, DurableActor[Desk], table="Office", expire_after=0.01):
        pass

    async with db.system() as system:
        await system.entities(Office)["a"].ask(Office.call, assign, "lines", lines(N))
    assert await blocks(db)
    async with db.system() as system:
        system.entities(Fleeting)
        await until(lambda: db.rows("entity:Office"), [])
    assert await blocks(db) == {}


# A seeded comparison with a plain model


def edit_list(rng, items, make):
    at, count = rng.randint(0, len(items)), rng.choice([1, 1, 1, 3, 40, 150])
    match rng.randrange(10):
        case 0 | 1:
            items += make(count, rng.randrange(1000))
        case 2:
            items[at:at] = make(count, rng.randrange(1000))
        case 3:
            del items[at : at + count]
        case 4:
            items[:] = items[count:] + make(count)
        case 5:
            items[at : at + count] = make(rng.randint(0, count), 7)
        case 6:
            items[:] = [item for item in items if rng.random() < 0.9]
        case 7:
            items[:] = items[at:] + items[:at]
        case 8:
            items[at : at + count] = items[at : at + count][::-1]
        case 9 if rng.random() < 0.3:
            del items[rng.randrange(4) :]


def edit_dict(rng, mapping, key_of, make):
    keys = [key_of(rng.randrange(300)) for _ in range(rng.choice([1, 1, 2, 30, 150]))]
    action = rng.randrange(5)
    for key in keys:
        if action < 3:
            mapping[key] = make(rng.randrange(9))
        elif key in mapping:
            value = mapping.pop(key)
            if action == 3:
                mapping[key] = value


def edit(state, seed):
    """Make some changes that depend only on the seed and on the state's value."""
    rng = random.Random(seed)
    for _ in range(rng.randint(1, 3)):
        match rng.randrange(13):
            case 0:
                state.counter += 1
            case 1 | 2:
                edit_list(rng, state.lines, lines)
            case 3:
                edit_list(rng, state.jobs, jobs)
            case 4:
                for job in rng.sample(state.jobs, min(len(state.jobs), 3)):
                    job.tags.append("seen") if rng.random() < 0.5 else assign(job, "number", 5)
            case 5:
                edit_dict(rng, state.texts, str, lambda number: PADDING * number)
            case 6:
                state.seen ^= set(rng.sample(texts(200), rng.choice([1, 2, 90])))
            case 7 | 8:
                edit_list(rng, state.rooms.setdefault(rng.choice("abc"), []), lines)
            case 9 if state.rooms:
                moved = state.rooms.pop(rng.choice(list(state.rooms)))
                if rng.random() < 0.7:
                    state.rooms[rng.choice("abc")] = moved
            case 10:
                state.folder = state.folder or Folder()
                edit_dict(rng, state.folder.jobs, int, Job)
            case 11 if state.folder:
                state.lines, state.folder.lines = state.folder.lines, state.lines[1:]
                state.folder = state.folder if rng.random() < 0.7 else None
            case 12:  # a tuple under `Any` takes the exact form
                state.other = rng.choice([None, None, None, (1, 2), texts(100)])


def edit_then_fail(state, seed):
    edit(state, seed)
    raise LookupError


def edit_then_spoil(state, seed):
    edit(state, seed)
    state.lines.append("no line")


def edit_around_a_savepoint(actor, seed):
    with contextlib.suppress(LookupError), actor.system.store.savepoint():
        edit_then_fail(actor.state, seed + 1)
    edit(actor.state, seed)


async def edit_with_a_redo(actor, seed):
    table = actor.system.store.table("contended", int)
    edit(actor.state, seed)
    if await table.get(seed) is None:
        await asyncio.create_task(table.put(seed, 1), context=contextvars.Context())


def comparable(state):
    """Return what tells two states apart, which includes the order of their dicts."""
    return msgspec.msgpack.encode(msgspec.structs.replace(state, seen=sorted(state.seen)))


@contextlib.asynccontextmanager
async def opened(db, mode):
    if mode == "node":
        async with nodes.node(db.url) as system:
            await nodes.take(system, nodes.ALL, 1, cls=Office)
            yield system
    else:
        settings = {"periodic": {"periodic": True, "cache_bytes": 1}, "worker": {"processes": 1}}
        async with db.system(**settings.get(mode, {})) as system:
            yield system


async def compare_with_a_model(db, modes, seed, steps=30):
    """Run a system in each mode in turn, on the same store."""
    rng, model = random.Random(seed), Desk()
    for mode in modes:
        async with opened(db, mode) as system:
            offices = system.entities(Office)
            office = offices["a"]
            for _ in range(steps):
                seed, choice = rng.getrandbits(32), rng.randrange(20)
                if choice == 0:
                    assert await failures(office.ask(Office.call, edit_then_fail, seed)) == [
                        LookupError
                    ]
                elif choice == 1:
                    assert await failures(office.ask(Office.call, edit_then_spoil, seed)) == [
                        BadRecord
                    ]
                elif choice == 2 and mode in ("synced", "node"):
                    await db.refuse_writes()
                    with pytest.raises(StoreError):
                        await office.ask(Office.on_actor, edit_and_count, seed)
                    await db.accept_writes()
                elif choice == 2 and mode == "periodic":  # unload "a" before its checkpoint
                    await offices["b"].ask(Office.call, assign, "other", PADDING * 20 + str(seed))
                elif choice == 3:
                    await office.ask(Office.on_actor, edit_around_a_savepoint, seed)
                    edit(model, seed)
                elif choice == 4:
                    await office.ask(Office.run, edit_with_a_redo, seed)
                    edit(model, seed)
                elif choice < 7:
                    assert comparable(await office.ask(Office.call, whole)) == comparable(model)
                else:  # several commits in one batch
                    seeds = range(seed, seed + rng.choice([1, 1, 4]))
                    await asyncio.gather(*[office.ask(Office.call, edit, each) for each in seeds])
                    for each in seeds:
                        edit(model, each)
            assert await office.ask(Office.call, comparable) == comparable(model)
        await check_no_stale_block(db)
    async with opened(db, "node" if mode == "node" else "synced") as system:
        assert await system.entities(Office)["a"].ask(Office.call, comparable) == comparable(model)


def edit_and_count(actor, seed):
    edit(actor.state, seed)
    actor.state.counter += 1


@pytest.mark.parametrize("mode", ["synced", "periodic"])
async def test_random_changes_match_a_model(db, mode, logs):
    logs.take("no space left")
    await compare_with_a_model(db, [mode] * 3, f"{type(db).__name__} {mode}")


async def test_random_changes_match_a_model_in_a_worker(sqlite):
    await compare_with_a_model(sqlite, ["periodic", "worker"], 1)


async def test_random_changes_match_a_model_on_a_node(server, logs):
    logs.take("no space left")
    await compare_with_a_model(server, ["node"] * 2, 2)
