"""A stored value comes back equal and of the same type, or an error names the refused field."""

import collections
import dataclasses
import datetime
import enum
import json
import threading
from collections.abc import Sequence
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy
import pydantic
import pytest

from reactor import cli
from reactor.store import BadRecord, DurableActor
from tests.store.support import SqliteDatabase, delivered, letters
from tests.values.generated import Colour, Seat, Stranger, fingerprint

T = TypeVar("T")
MEETING = datetime.datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)


@pytest.fixture
def lite(tmp_path):
    return SqliteDatabase(tmp_path / "lite.db")


async def stored(db, annotation, value):
    """Store the value, and return what a second run of the program reads."""
    async with db.system() as system:
        await system.store.table("t", annotation).put(0, value)
    async with db.system() as system:
        return await system.store.table("t", annotation).get(0)


@attrs.define
class Card:
    _pin: int = 0
    cents: int = attrs.field(default=0, converter=lambda euros: euros * 100)


@dataclasses.dataclass
class Tally:
    hits: int = dataclasses.field(init=False)
    log: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.hits, self.lock = 0, threading.Lock()
        self.log.append("made")


class Wallet(msgspec.Struct):
    card: Card = msgspec.field(default_factory=Card)
    tally: Tally = msgspec.field(default_factory=Tally)
    balance: float = 0
    at: datetime.datetime | None = None
    note: Any = None


class Owner(DurableActor[Wallet]):
    def call(self, function):
        return function(self)

    def keep(self, wallet: Wallet) -> None:
        self.state = wallet


@pytest.mark.parametrize(
    ("before", "after", "part", "name"),
    [
        (0, 7, "card", "_pin"),
        (0, 7, "tally", "hits"),
        ("1.5", Decimal("1.5"), "", "note"),
        ([1], (1,), "", "note"),
        (MEETING.astimezone(datetime.UTC), MEETING, "", "at"),
    ],
)
async def test_a_change_that_msgspec_would_not_show_is_stored(lite, before, after, part, name):
    def holder(owner):
        return getattr(owner.state, part) if part else owner.state

    async with lite.system() as system:
        for value in before, after:
            await system.entities(Owner)[1].ask(
                Owner.call, lambda it, value=value: setattr(holder(it), name, value)
            )
    async with lite.system() as system:
        ask = system.entities(Owner)[1].ask
        assert repr(await ask(Owner.call, lambda it: getattr(holder(it), name))) == repr(after)
        assert await ask(Owner.call, lambda it: it.state.tally.log) == ["made"]
        rows = await lite.rows("entity:Owner")
        await ask(Owner.call, lambda it: None)
    assert await lite.rows("entity:Owner") == rows  # reading writes nothing


async def test_a_letter_keeps_its_values_over_a_restart_and_shows_them(lite):
    wallet = Wallet(Card(7, 2), note={"price": Decimal("1.50")}, at=MEETING)
    async with lite.system() as system:
        await system.entities(Owner)[1].ask(
            Owner.call, lambda it: it.remind("r", 99, Owner.keep, wallet)
        )
        [letter] = await letters(system, Owner)
        assert (letter.args[0]["note"], letter.args[0]["card"]["_pin"]) == (wallet.note, 7)
    await lite.execute("UPDATE reactor_records SET due = 1 WHERE due > 0")
    async with lite.system() as system:
        owner = system.entities(Owner)[1]
        await delivered(system, Owner)
        state = await owner.ask(Owner.call, lambda it: it.state)
    assert repr((state.card, state.note, state.at)) == repr((Card(7, 2), wallet.note, MEETING))


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class Tickets(Box[UUID]):
    limit: int = None
    scale: dataclasses.InitVar[int] = 1


@attrs.frozen(cache_hash=True)
class Hashed:
    n: int


class Node(msgspec.Struct):
    next: "Node | None" = None


def chain(length):
    node = None
    for _ in range(length):
        node = Node(node)
    return node


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, HTTPStatus.OK),
        (tuple[int, str], Seat(1, "eu")),
        (list[Decimal], [sum([]), Decimal("1.0")]),
        (dict[str, int], collections.Counter("aab")),
        (dict[str, list[Stranger]], collections.defaultdict(list, a=[Stranger()])),
        (collections.defaultdict[str, int], collections.defaultdict(int, a=1)),
        (Any, collections.defaultdict(None, {(1,): 2})),
        (Tickets, Tickets(UUID(int=1))),
        (set[Hashed], {Hashed(1)}),
        (Sequence[Card], (Card(1),)),
        (list[Stranger | Card | Colour | str], [Card(1), Stranger(), "red", Colour.RED]),
        (tuple[int, int] | Annotated[int, msgspec.Meta(ge=0)], 2**70),
        (dict, {"$pyclass": "Card", "$value": (1,)}),
        (Node, chain(150)),
        (list[int], [numpy.int64(3)]),
    ],
    ids=lambda each: type(each).__name__,
)
async def test_a_value_that_a_type_checker_accepts_comes_back(lite, annotation, value):
    assert fingerprint(await stored(lite, annotation, value)) == fingerprint(value)


async def test_an_int_for_a_float_is_a_float(lite):
    assert repr(await stored(lite, list[float], [0, 2**70])) == repr([0.0, 2.0**70])


class Model(pydantic.BaseModel):
    n: int = 0


class Shelf(msgspec.Struct, Generic[T]):
    boxes: dict[str, list[Box[T]]]


def with_attribute(value):
    value.extra = 1
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (list[int], (1,), r"the tuple \(1,\) would come back as the list"),
        (set[int], frozenset(), "the frozenset .* would come back as the set"),
        (bytes, bytearray(), "the bytearray .* would come back as the bytes"),
        (int, True, "Expected `int`, got `bool`"),
        (float, 2**60 + 1, "would come back as the float"),
        (UUID, str(UUID(int=1)), "would come back as the UUID"),
        (Colour, "red", "would come back as the Colour"),
        (datetime.date, MEETING, "Expected `date`, got `datetime`"),
        (dict, collections.defaultdict(lambda: 1), "defaultdict cannot be encoded"),
        (Any, Stranger(), "would come back as the dict"),
        (Box[int], with_attribute(Box(1)), "its attribute 'extra' is no field"),
        (Annotated[dict, msgspec.Meta(max_length=1)], {1: (), 2: ()}, "length <= 1"),
        (Any, Model(), "would come back as the dict"),
        (Model, {"n": 1}, "Expected `Model`, got `dict`"),
        (numpy.ndarray, numpy.array([None]), "holds Python objects"),
        (float, numpy.float32(1), "Expected `float`"),
    ],
    ids=lambda each: type(each).__name__,
)
async def test_a_refusal_names_the_field(lite, annotation, value, cause):
    place = r" - at `\$.boxes\['top'\]\[0\].item`"
    with pytest.raises(BadRecord, match=f"the field 'item' of Box: .*{cause}.*{place}"):
        await stored(lite, Shelf[annotation], Shelf({"top": [Box(value)]}))
    assert await lite.rows("table:t") == []


async def test_a_cyclic_or_exponentially_large_value_is_refused(lite):
    ring, wide = [], [bytes(1000)]
    ring.append(ring)
    for _ in range(80):
        wide = [wide, wide]
    for value, cause in (ring, "contains itself"), (wide, "the limit is"):
        with pytest.raises(BadRecord, match=cause):
            await stored(lite, list, value)


async def test_a_savepoint_restores_a_private_field_in_place(lite):
    async def undone():
        card = await table.get(0)
        with pytest.raises(KeyError), system.store.savepoint():
            card._pin = 8
            raise KeyError
        card._pin += 10

    async with lite.system() as system:
        table = system.store.table("t", Card)
        await table.put(0, Card(7))
        await system.store.call(undone)
        assert await table.get(0) == Card(17)


class Newer(msgspec.Struct):
    ident: UUID
    at: datetime.datetime
    cards: tuple[Card | Stranger, ...]
    extra: Any = None


class Older(msgspec.Struct):
    ident: UUID
    at: datetime.datetime


NEWER = Newer(UUID(int=1), MEETING, (Card(7, 2),), {"a": (Path("a"), 2**70), "$pyclass": 1})


@pytest.mark.parametrize("at", [MEETING.replace(hour=9), datetime.datetime(2026, 1, 2)])
async def test_older_code_keeps_the_exact_values_of_fields_that_it_does_not_know(lite, at):
    async def move():
        (await system.store.table("t", Older).get(0)).at = at

    async with lite.system() as system:
        table = system.store.table("t", Newer)
        await table.put(0, NEWER)
        await system.store.call(move)
        assert repr(await table.get(0)) == repr(msgspec.structs.replace(NEWER, at=at))


async def test_exact_values_are_dumped_loaded_and_migrated(lite, tmp_path, capsys):
    def migrate(data, version):
        assert (data["ident"], data["at"]) == (str(NEWER.ident), MEETING)
        return data | {"cards": [{**each, "cents": 5} for each in data["cards"]]}

    copy, key = SqliteDatabase(tmp_path / "copy.db"), Seat(1, "eu")
    async with lite.system() as system:
        await system.store.table("t", Newer).put(key, NEWER)
    cli.main(["store", "dump", lite.url])
    dump = capsys.readouterr().out
    assert json.loads(dump)["value"]["cards"] == [{"$pyclass": "Card", "_pin": 7, "cents": 200}]
    (tmp_path / "dump").write_text(dump)
    cli.main(["store", "load", copy.url, str(tmp_path / "dump")])
    async with copy.system() as system:
        table = system.store.table("t", Newer, version=2, migrate=migrate)
        [(found, record)] = [each async for each in table.scan()]
    assert repr((found, record.at, record.extra)) == repr((key, MEETING, NEWER.extra))
    assert (record.cards[0]._pin, record.cards[0].cents) == (7, 5)


async def test_what_migrate_adds_keeps_its_type(lite):
    def migrate(data, version):
        return data | {"at": MEETING, "cards": [], "extra": Decimal(1)}

    async with lite.system() as system:
        await system.store.table("t", dict).put(0, {"ident": str(UUID(int=1))})
        record = await system.store.table("t", Newer, version=2, migrate=migrate).get(0)
    assert repr(record) == repr(Newer(UUID(int=1), MEETING, (), Decimal(1)))


class Stage(enum.StrEnum):
    NEW = "new"


class Span(NamedTuple):
    start: int
    stop: int


@dataclasses.dataclass
class Legacy:
    at: datetime.datetime
    idents: Sequence[UUID]
    stage: str
    span: tuple[int, int]
    name: str

    def __post_init__(self):
        self.name, self.loads = self.name.lower(), next(LOADS)


LOADS = iter(range(10**6))


async def test_what_an_earlier_version_stored_reads_as_it_did_even_if_it_is_refused_now(lite):
    record = Legacy(MEETING, (UUID(int=1),), Stage.NEW, Span(1, 2), "")
    record.name = "ANN"
    data = msgspec.msgpack.encode(record)
    async with lite.system() as system:
        await system.store.table("t", int).put(0, 0)
    await lite.overwrite("table:t", data)
    async with lite.system() as system:
        read = await system.store.table("t", Legacy).get(0)
        assert fingerprint(read) == fingerprint(msgspec.msgpack.decode(data, type=Legacy))
    assert [row[1] for row in await lite.rows("table:t")] == [data]
