"""Pydantic models come back as they were, or are refused by an error that names the field."""

import asyncio
import datetime
import enum
import functools
import ipaddress
import re
import threading
import time
import zoneinfo
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID, uuid4

import msgspec
import numpy
import pydantic
import pydantic_core
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, PrivateAttr, RootModel

from reactor import Actor, handler
from reactor.store import BadRecord, DurableActor, Retry
from tests.cluster.support import cluster_of, keys_on
from tests.store.support import Conflicts, SqliteDatabase, delivered
from tests.values.generated import Colour, fingerprint

T = TypeVar("T")
U = TypeVar("U")


@pytest.fixture
def lite(tmp_path):
    return SqliteDatabase(tmp_path / "lite.db")


class Aliased(BaseModel, alias_generator=str.upper):
    plain: int
    one: int = Field(alias="two")
    two: int = Field(alias="one")
    path: int = Field(validation_alias=AliasPath("deep", 0), serialization_alias="out")
    choice: int = Field(0, validation_alias=AliasChoices("a", "b"))


class Item(BaseModel, frozen=True):
    name: str = "tea"
    cents: int = 0


class Private(BaseModel):
    n: int = 0
    _seen: set[UUID] = PrivateAttr(default_factory=set)
    _best: "Item | None" = None
    _never: int
    _loose = ()

    def model_post_init(self, context):
        self.n += 1


class Open(BaseModel, extra="allow"):
    n: int = Field(0, alias="N")
    _own: int = 0


class OpenToItems(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Item]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Twin(BaseModel):
    name: str = "tea"
    cents: int = 0


class Pets(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    other: Item | Twin | dict[str, int] | int | str | None = None


class Pair(BaseModel, Generic[T, U]):
    left: T
    right: list[U] = []
    more: "list[Pair[T, U]]" = []
    _spare: T | None = None


class Box(BaseModel, Generic[T]):
    _spare: T | None = None


class ItemBox(Box[Item]):
    pass


class Tree(BaseModel):
    branches: list["Branch"] = []


class Branch(BaseModel):
    tree: Tree | None = None


class Names(RootModel[list[str]]):
    _note: str = ""


class Lossy(BaseModel):
    """Each field would change, or fail, if it were dumped and validated again."""

    doubled: Annotated[int, Field(lt=10), pydantic.AfterValidator(lambda n: n * 2)]
    words: Annotated[list[str], pydantic.BeforeValidator(str.split)]
    password: str = Field(max_length=3)
    rounded: Annotated[float, pydantic.PlainSerializer(round)]
    hidden: str = Field(exclude=True)
    old: int = Field(0, deprecated=True)
    parsed: pydantic.Json[list[int]]
    decoded: pydantic.Base64Str

    @pydantic.field_validator("password")
    @classmethod
    def hashed(cls, text):
        return f"hash of {text}"

    @pydantic.computed_field
    def total(self) -> int:
        return self.doubled + 1

    @functools.cached_property
    def lock(self):
        return threading.Lock()


class Special(BaseModel):
    token: pydantic.SecretStr
    key: pydantic.SecretBytes
    salary: pydantic.Secret[Decimal]
    home: pydantic.HttpUrl
    link: pydantic.AnyUrl
    bare: Annotated[pydantic.AnyUrl, pydantic.UrlConstraints(preserve_empty_path=True)]
    database: pydantic.PostgresDsn
    when: pydantic.AwareDatetime
    born: pydantic.PastDate
    host: pydantic.IPvAnyAddress
    network: pydantic.IPvAnyNetwork
    size: pydantic.ByteSize
    data: pydantic.JsonValue
    unchecked: pydantic.HttpUrl = "https://example.org"
    quota: pydantic.ByteSize = 1024
    tags: list[str] = ()
    limit: int = None


Link = Annotated[pydantic.HttpUrl, pydantic.AfterValidator(str)]


class Unchecked(BaseModel):
    """Pydantic gives each of the first fields a value that is not of its annotation."""

    id: str = Field(default_factory=uuid4)
    made: int = Field(default_factory=time.time)
    tags: set[str] = Field(default_factory=list)
    home: Link = "https://example.org"
    links: list[Link] = []
    zone: zoneinfo.ZoneInfo
    pattern: re.Pattern[str] = re.compile("a+", re.IGNORECASE)


class Size(enum.StrEnum):
    SMALL = "s"


class Valued(BaseModel, use_enum_values=True):
    colours: list[Colour]
    size: Size = Size.SMALL
    only: Literal[Colour.RED] = Colour.RED


class Limited(BaseModel):
    cents: int = Field(0, ge=0)
    name: str = Field("", min_length=1, pattern=r"^\p{Lu}")
    price: Decimal | None = Field(None, ge=0.1)
    counts: list[pydantic.PositiveInt] = Field(default_factory=list, min_length=1)


@pydantic.dataclasses.dataclass
class Parcel:
    item: Item
    tags: list[str] = Field(default_factory=list, alias="labels")


class Shelf(msgspec.Struct):
    items: dict[Item, frozenset[Item]]


class Room(BaseModel, arbitrary_types_allowed=True):
    shelf: Shelf
    parcel: Parcel


def changed(model, **attributes):
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


def without_extra(model, name):
    delattr(model, name)
    return model


def lossy():
    made = Lossy(
        doubled=9,
        words="a b",
        password="abc",
        rounded=1.5,
        hidden="h",
        parsed="[1]",
        decoded="YQ==",
    )
    assert made.lock
    return made


SPECIAL = Special(
    token="s3cret",
    key=b"\0",
    salary=Decimal("1.50"),
    home="https://münchen.example/a b?c#d",
    link=pydantic.HttpUrl("http://example.org"),
    bare="https://example.org",
    database="postgres://u:p@one:1,two:2/db",
    when=datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC),
    born="2000-01-02",
    host="::1",
    network="10.0.0.0/8",
    size="1KiB",
    data={"a": [1, 2.0, None, {"$pyunset": "a"}]},
)
KEPT = [
    (Aliased, Aliased(PLAIN=1, one=2, two=3, deep=[4], b=5)),
    (Item, Item(cents=0)),
    (Item, Item.model_construct({"name"}, cents=2**70)),
    (Private, changed(Private(), _seen={UUID(int=1)}, _best=Item(), _loose=(1, {2}))),
    (Open, Open(N=1, n=2, _own=3, _id=4, **{"$pyclass": (5,), "a b%": None, "$value": 6})),
    (Open, Open.model_construct(**{"not given": 1})),
    (Open, without_extra(Open(gone=1), "gone")),
    (OpenToItems, OpenToItems(first={"cents": 3})),
    (list[Pets], [Pets(pets=[Dog(), Cat()], other=each) for each in (Twin(), Item(), {}, "1", 1)]),
    (Pair[Item, int], changed(Pair[Item, int](left={}, more=[{"left": {}}]), _spare=Item())),
    (Pair[Item, int], Pair(left=Item())),
    (Pair, Pair[int, str](left=1)),
    (ItemBox, changed(ItemBox(), _spare=Item())),
    (list[Pair[int, int] | Pair[int, str]], [Pair[int, str](left=1), Pair(left=1, right=["a"])]),
    (Tree, Tree(branches=[{"tree": {"branches": [{}]}}])),
    (Names, changed(Names(["a"]), _note="b")),
    (RootModel[dict[str, Item]] | Names, RootModel[dict[str, Item]]({"a": {}})),
    (Lossy, lossy()),
    (Special, SPECIAL),
    (Unchecked, Unchecked(zone="Europe/Berlin", home="http://a.org", links=["http://b.org"])),
    (Unchecked, Unchecked(zone="UTC", id=str(UUID(int=1)), made=1, tags=["a"], pattern="b")),
    (Any, [SPECIAL.token, SPECIAL.home, ipaddress.ip_interface("10.0.0.1/8")]),
    (list[Valued], [Valued(colours=["red"]), Valued(colours=[], size="s", only=Colour.RED)]),
    (list[Limited], [Limited(), Limited(name="Ä", price="0.1", counts=[1])]),
    (Room, Room(shelf=Shelf({Item(): frozenset([Item(cents=1)])}), parcel=Parcel(Item()))),
]


async def test_a_model_comes_back_with_all_that_it_holds(lite):
    async with lite.system() as system:
        for number, (annotation, value) in enumerate(KEPT):
            await system.store.table(f"t{number}", annotation).put(0, value)
    async with lite.system() as system:
        for number, (annotation, value) in enumerate(KEPT):
            read = await system.store.table(f"t{number}", annotation).get(0)
            assert fingerprint(read) == fingerprint(value)
            assert read == value


class Dearer(Item):
    tax: int = 0


class Slotted(BaseModel):
    __slots__ = ("_extra",)


class Locked(BaseModel):
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


REFUSED = [
    (Twin, changed(Twin(), cents="3"), "'cents' of Twin: Expected `int`, got `str`"),
    (Twin, changed(Twin(), _undeclared=1), "attribute '_undeclared' is no field"),
    (Twin, Twin().model_copy(update={"typo": 1}), "attribute 'typo' is no field"),
    (Slotted, changed(Slotted(), _extra=1), "attribute '_extra' is no field"),
    (Pets, Pets.model_construct(), "missing required field `pets`"),
    (Pets, Pets(pets=[], other=Dearer()), "'other' of Pets"),
    (Parcel, Parcel(Dearer()), "'item' of Parcel: the Dearer .* would come back as the Item"),
    (
        Open,
        Open(item=Item()),
        "'item' of Open: .* dict of its fields; annotate it as `Item`",
    ),
    (list[Item], [Dearer()], r"annotate it as `Item \| Dearer`"),
    (BaseModel, Item(), "needs its own class in the annotation"),
    (Locked, Locked(), "'_lock' of Locked: values of type lock cannot be encoded"),
    (Limited, changed(Limited(), cents=-1), "'cents' of Limited: -1 does not meet .* ge=0"),
    (Limited, changed(Limited(), name="a"), "'name' of Limited: .* pattern="),
    (Limited, changed(Limited(), counts=[1, 0]), r"gt=0 - at `\$.counts\[1\]`"),
    (Special, SPECIAL.model_copy(update={"token": "x"}), "'token' of Special"),
    (Special, SPECIAL.model_copy(update={"home": "ftp://a/"}), "'home' of Special"),
]


async def test_a_model_that_would_change_is_refused(lite):
    async with lite.system() as system:
        for number, (annotation, value, cause) in enumerate(REFUSED):
            table = system.store.table(f"t{number}", annotation)
            with pytest.raises(BadRecord, match=cause):
                await table.put(0, value)
            assert await table.get(0) is None


async def test_the_zone_of_a_parsed_time_becomes_its_offset(lite):
    model = pydantic.create_model("Event", when=(datetime.datetime, ...))
    async with lite.system() as system:
        table, event = system.store.table("t", model), model(when="2026-01-02T03:04:05+02:00")
        await table.put(0, event)
        assert (await table.get(0)).model_dump_json() == event.model_dump_json()


class Form(BaseModel):
    cents: int = Field(gt=0)
    name: str
    code: str
    item: Item

    @pydantic.field_validator("name", "code")
    @classmethod
    def check(cls, text):
        if text == "custom":
            raise pydantic_core.PydanticCustomError("taken", "{what} is taken", {"what": text})
        raise ValueError("not that one")


def validation_error(item=(1, 2)):
    with pytest.raises(pydantic.ValidationError) as caught:
        Form(cents=0, name="x", code="custom", item=item)
    return caught.value


def entity_of(state, table="users", **options):
    class User(DurableActor[state], table=table, **options):
        def call(self, function):
            return function(self.state)

        async def attempt(self, function):
            return await function(self)

    return User


async def call(db, cls, function=lambda state: state.model_copy(deep=True)):
    """Call a function with the entity's state, in a new run of the program."""
    async with db.system() as system:
        return await system.entities(cls)[0].ask(cls.call, function)


class Old(BaseModel):
    name: str = ""
    items: list[Twin] = []


class NewTwin(Twin):
    tags: list[str] = []


class New(BaseModel):
    name: str = ""
    items: list[NewTwin] = []
    id: UUID = Field(default_factory=uuid4)
    title: str = Field(default_factory=lambda fields: fields["name"].title())
    wait: datetime.timedelta = Field("PT1M", validate_default=True)
    pet: Cat | Dog = Cat()
    _length: int
    _visits: list[int] = []

    def model_post_init(self, context):
        self._length = len(self.name)
        self.items.append(NewTwin(name="made by the hook"))


async def test_a_model_gains_fields_and_older_code_keeps_them(lite):
    def fill(state):
        state.name, state.items = "ann", [Twin(), Twin(cents=1)]

    def use_new_fields(state):
        state.items[1].tags.append("x")
        state._visits.append(1)
        state.pet = Dog()
        return state

    await call(lite, entity_of(Old), fill)
    new = await call(lite, entity_of(New))
    assert (new.title, new.wait.seconds, new._length, new._visits) == ("Ann", 60, 3, [])
    assert new.items == [NewTwin(), NewTwin(cents=1)]
    assert new.model_fields_set == {"name", "items"}
    assert (await call(lite, entity_of(New))).id == new.id
    new = await call(lite, entity_of(New), use_new_fields)
    await call(lite, entity_of(Old), lambda state: state.items.reverse())
    new.items.reverse()
    assert fingerprint(await call(lite, entity_of(New))) == fingerprint(new)

    class Allowing(Old, extra="allow"):
        pass

    class Forbidding(Old, extra="forbid"):
        pass

    await call(lite, entity_of(Allowing), lambda state: state.items.reverse())
    new.items.reverse()
    assert fingerprint(await call(lite, entity_of(New))) == fingerprint(new)
    with pytest.raises(BadRecord, match="'id' of Forbidding: `Forbidding` forbids extra fields"):
        await call(lite, entity_of(Forbidding))


async def test_a_struct_may_become_a_model_and_a_struct_again(lite):
    fields = [("id", UUID, UUID(int=0)), ("home", str, ""), ("n", int, 0)]
    struct = msgspec.defstruct("State", fields)

    class Model(BaseModel):
        id: UUID
        home: pydantic.HttpUrl
        n: int = 0

    await call(lite, entity_of(struct), lambda state: setattr(state, "home", "http://a.example/"))
    read = await call(lite, entity_of(Model), lambda state: changed(state, n=1))
    assert read == Model(id=UUID(int=0), home="http://a.example/", n=1)
    read = await call(lite, entity_of(struct), lambda state: state)
    assert read == struct(UUID(int=0), "http://a.example/", 1)


async def test_a_pydantic_dataclass_gains_a_field(lite):
    earlier = pydantic.dataclasses.dataclass(type("Row", (), {"__annotations__": {"n": int}}))

    @pydantic.dataclasses.dataclass
    class Row:
        n: int
        limit: int = Field(5, gt=0)
        tags: list[str] = Field(default_factory=list)

    async with lite.system() as system:
        await system.store.table("t", earlier).put(0, earlier(1))
    async with lite.system() as system:
        assert await system.store.table("t", Row).get(0) == Row(1)


async def test_migrate_gets_a_models_fields_by_name(lite):
    class Renamed(BaseModel):
        names: list[str]
        items: list[Twin] = []

    def migrate(data, version):
        assert data == {"name": "a b", "items": [{"name": "tea", "cents": 0}]}
        data["names"] = data.pop("name").split()
        data["items"][0]["cents"] = 7
        return data

    await call(lite, entity_of(Old), lambda state: changed(state, name="a b", items=[Twin()]))
    cls = entity_of(Renamed, version=2)
    cls.migrate = staticmethod(migrate)
    wanted = Renamed(names=["a", "b"], items=[Twin(cents=7)])
    assert fingerprint(await call(lite, cls)) == fingerprint(wanted)


async def test_an_initial_state_is_stored_only_if_it_varies(lite):
    class Dated(BaseModel):
        day: datetime.date | None = None

        @pydantic.model_validator(mode="after")
        def stamp(self):
            self.day = datetime.date.today()
            return self

    for state, rows in (Old, 0), (Private, 0), (New, 1), (Dated, 1):
        await call(lite, entity_of(state, state.__name__))
        assert len(await lite.rows(f"entity:{state.__name__}")) == rows


class Everything(BaseModel, extra="allow"):
    n: int = 0
    items: list[Twin] = [Twin()]
    names: Names = Names([])
    _seen: list[int] = []


def change_everything(state):
    state.n, state.more, state.names._note = 1, 2, "changed"
    state.items[0].cents += 1
    state._seen.append(1)


async def test_a_change_to_any_part_is_stored_or_undone(lite):
    cls = entity_of(Everything)

    def fail(state):
        change_everything(state)
        raise KeyError

    async def with_savepoint(entity):
        item = entity.state.items[0]

        async def inner():
            fail(entity.state)

        with pytest.raises(KeyError):
            await entity.system.store.call(inner)
        assert item is entity.state.items[0]
        return fingerprint(entity.state)

    async with lite.system() as system:
        ref = system.entities(cls)[0]
        with pytest.raises(KeyError):
            await ref.ask(cls.call, fail)
        assert await ref.ask(cls.call, fingerprint) == fingerprint(Everything())
        assert await ref.ask(cls.attempt, with_savepoint) == fingerprint(Everything())
    wanted = Everything()
    for change in [
        lambda state: setattr(state, "n", 0),  # which changes only the set of fields given
        lambda state: state._seen.append(1),
        change_everything,
    ]:
        change(wanted)
        await call(lite, cls, change)
        assert await call(lite, cls, fingerprint) == fingerprint(wanted)


async def test_a_redo_gets_the_models_and_arrays_of_the_first_try(lite):
    async def consume(model, vector):
        change_everything(model)
        vector += 1
        await conflicts.meet()
        return fingerprint(model), vector.tolist()

    wanted = Everything(home=SPECIAL.home)
    change_everything(wanted)
    async with lite.system() as system:
        conflicts = Conflicts(system, 2)
        outcome = await system.store.call(consume, Everything(home=SPECIAL.home), numpy.zeros(1))
    assert outcome == (fingerprint(wanted), [1])


class Importer(DurableActor[list[str]]):
    def begin(self) -> None:
        self.ref.tell(Importer.take, Item(cents=1))

    @handler(retry=Retry(attempts=1))
    def take(self, item: Item) -> None:
        raise validation_error()

    def on_letter_failed(self, letter, error):
        self.state += type(error).__name__, str(error), repr(letter.args)
        return True

    def notes(self) -> list[str]:
        return self.state


async def test_a_failed_letter_keeps_its_validation_error(lite):
    async with lite.system() as system:
        importer = system.entities(Importer)[0]
        await importer.ask(Importer.begin)
        await delivered(system, Importer)
        name, text, args = await importer.ask(Importer.notes)
    assert (name, text) == ("ValidationError", str(validation_error()))
    assert "'tea'" in args
    assert "$py" not in args


async def test_nodes_of_two_versions_exchange_a_model(etcd):
    def version(model):
        def echo(self, value):
            return value

        echo.__annotations__ = {"value": model, "return": model}
        return type("Echo", (Actor,), {"echo": echo})

    old, new = version(Twin), version(NewTwin)
    async with cluster_of(etcd, 2) as nodes:
        senders = nodes[0].entities(old), nodes[1].entities(new)
        await asyncio.gather(*(node.cluster.settled(2) for node in nodes))
        on_old, on_new = next(keys_on(nodes[0], old)), next(keys_on(nodes[1], new))
        echoed = await senders[0][on_new].ask(old.echo, Twin(cents=1))
        assert fingerprint(echoed) == fingerprint(Twin(cents=1))
        echoed = await senders[1][on_old].ask(new.echo, NewTwin(cents=1, tags=["lost"]))
        assert fingerprint(echoed) == fingerprint(NewTwin(cents=1))


class Visit(BaseModel, frozen=True):
    page: pydantic.HttpUrl
    seconds: int = Field(0, ge=0)


class History(BaseModel, extra="allow", arbitrary_types_allowed=True, validate_assignment=True):
    n: int = 0
    visits: list[Visit] = []
    by_item: dict[Item, Private] = {}
    names: Names = Names([])
    vectors: list[numpy.ndarray] = []
    few: list[int] = Field([], max_length=2000)
    old: list[int] = Field([], deprecated=True)
    _seen: list[int] = []


def fill_history(state):
    state.visits += [Visit(page=f"http://example.org/{n}") for n in range(300)]
    state.by_item.update({Item(cents=n): Private() for n in range(200)})
    state.names.root.extend(f"name {n}" for n in range(1000))
    state.vectors.extend(numpy.zeros(4) for _ in range(200))
    for items in state.few, vars(state)["old"], state._seen:
        items.extend(range(2000))


@pytest.mark.filterwarnings("error")
async def test_each_change_to_a_large_model_is_stored(lite):
    cls, wanted = entity_of(History), History()
    changes = [
        fill_history,
        lambda state: state.visits.append(Visit(page="http://example.org/", seconds=0)),
        lambda state: setattr(state.by_item[Item(cents=7)], "n", 1),
        lambda state: state.by_item[Item(cents=8)]._seen.add(UUID(int=1)),
        lambda state: setattr(state.by_item[Item(cents=9)], "_never", 1),
        lambda state: state.vectors[5].fill(1),
        lambda state: setattr(state, "more", 1),
        lambda state: state.names.root.pop(3),
        lambda state: state._seen.pop(),
        lambda state: setattr(state, "names", state.names),
    ]
    async with lite.system() as system:
        ref = system.entities(cls)[0]
        for change in changes:
            change(wanted)
            await ref.ask(cls.call, change)
            ((_, stored),) = [each async for each in system.store.scan(cls)]
            assert fingerprint(stored) == fingerprint(wanted)
        for change, cause in [
            (lambda state: state.few.append(1), "max_length=2000"),
            (lambda state: state.visits.append(Visit.model_construct(page=1)), "'page' of Visit"),
        ]:
            with pytest.raises(BadRecord, match=cause):
                await ref.ask(cls.call, change)
    assert await call(lite, cls, fingerprint) == fingerprint(wanted)
