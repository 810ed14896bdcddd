"""Random annotations, values that suit them, and a fingerprint for comparing values exactly."""

import collections
import dataclasses
import enum
import itertools
import math
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy
import numpy.typing
import pydantic

Colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})
Odd = enum.Enum("Odd", {"NONE": None, "PAIR": (1, 2), "ONE": 1})
Rights = enum.Flag("Rights", ["READ", "WRITE"])
Level = enum.IntEnum("Level", {"LOW": 0, "HIGH": 2})
Region = enum.StrEnum("Region", {"EU": "eu", "US": "us"})


class Name(str):
    pass


class Seat(NamedTuple):
    row: int
    region: Region


class Items(list):
    pass


@dataclasses.dataclass(frozen=True)
class Stranger:
    n: int = 0


BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2026, 10, 25, 12, 0, 0, 5)
MOMENTS = [
    *(NOON, NOON.replace(fold=1), NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=BERLIN)),
    datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN, fold=1),
    NOON.replace(tzinfo=timezone(timedelta(hours=-5), "EST")),
    datetime.min.replace(tzinfo=UTC),
]
PLAIN_LEAVES = {
    type(None): [None],
    bool: [True, False],
    int: [0, 1, -7, 2**63, 2**64, -(2**63) - 1, 10**40, Level.HIGH],
    float: [0.5, -0.0, 0.0, math.inf, 1e300],
    str: ["", "red", "é\0", "\udcff", "$pyclass", "2026-01-02", Region.EU, Name("n")],
    bytes: [b"", b"\xc1red"],
    complex: [1 + 2j],
    Decimal: [Decimal("1.10"), Decimal("-0"), Decimal("1E+30")],
    Fraction: [Fraction(1, 3)],
    UUID: [UUID(int=5)],
    datetime: MOMENTS,
    date: [date(2026, 1, 2), date.max],
    time: [time(1, 2), time(1, 2, fold=1), time(1, tzinfo=UTC), time(1, tzinfo=BERLIN)],
    timedelta: [timedelta(0), timedelta(-1, 2, 3), timedelta.max],
    Path: [Path("/etc"), Path("a")],
    range: [range(1, 9, 2)],
    numpy.float32: [numpy.float32(0.1)],
    numpy.generic: [numpy.True_, numpy.int8(-1), numpy.float64(2.5), numpy.datetime64("2026-01")],
    pydantic.SecretStr: [pydantic.SecretStr("red"), pydantic.SecretStr("\udcff")],
    pydantic.AnyUrl: [pydantic.AnyUrl("a://b"), pydantic.HttpUrl("http://example.org")],
}
LEAVES = PLAIN_LEAVES | {
    Colour: list(Colour),
    Odd: list(Odd),
    Rights: [Rights(0), Rights.READ | Rights.WRITE],
    Level: list(Level),
    Name: [Name("n")],
    Region: list(Region),
    Seat: [Seat(1, Region.US)],
    Literal["a", 1, Colour.RED]: ["a", 1, Colour.RED],
    Annotated[int, msgspec.Meta(ge=0)]: [0, 2**70],
}
GRID = numpy.arange(6.0).reshape(2, 3)
UNHASHABLE_LEAVES = {
    bytearray: [bytearray(b"ab")],
    float: [math.nan],
    Decimal: [Decimal("NaN")],
    numpy.ndarray: [GRID.astype(">i2"), numpy.array("red"), numpy.zeros(2, "i1,(2,)f4")],
    numpy.typing.NDArray[numpy.float64]: [GRID, GRID.T, GRID[:, ::-2], GRID[:0], GRID + math.nan],
}
# Each suits some annotations, and msgspec would quietly turn it into something else under others.
MISFITS = [
    *(True, 1, 2**60 + 1, 1.0, "red", "1.5", str(UUID(int=1)), b"red", bytearray(b"a"), None, NOON),
    *(
        (),
        (1,),
        [],
        [1],
        {1},
        frozenset(),
        {},
        {"a": 1},
        {"f0": 1},
        Items(),
        Stranger(),
        Colour.RED,
    ),
    *(collections.defaultdict(int), collections.Counter("a"), collections.deque(), object()),
    *(GRID.astype("f4"), numpy.array([None]), numpy.float32(1), pydantic.RootModel[int](1)),
]
KEYS = [
    *("eu", 2, b"b", UUID(int=1), ("a", 1), True, 3.0, Decimal(4), Level.LOW, Region.US, Name("n")),
    *(Seat(7, Region.EU), (Seat(8, Region.US), (False, "x"))),
]
_numbers = itertools.count()


class Kind(NamedTuple):
    annotation: Any
    make: Callable[[], Any]


class Generator:
    """Makes random annotations and values. While `spoils` is set, a part may not suit its type."""

    def __init__(self, chance):
        self.chance = chance
        self.spoils = False

    def kind(self, depth, hashable=False):
        makers = [self.leaf, self.anything]
        if depth:
            makers += [self.collection, self.row, self.union, self.union, self.record, self.record]
            makers += [self.model]
            makers += [] if hashable else [self.mapping, self.typed_dict]
        annotation, make = self.chance.choice(makers)(depth - 1, hashable)

        def make_or_spoil():
            is_spoiled = self.spoils and not hashable and self.chance.random() < 0.25
            return self.chance.choice(MISFITS) if is_spoiled else make()

        return Kind(annotation, make_or_spoil)

    def some(self, kind):
        return [kind.make() for _ in range(self.chance.randrange(3))]

    def leaf(self, depth, hashable, leaves=LEAVES):
        annotation, values = self.chance.choice(list(leaves.items()))
        if not hashable and self.chance.random() < 0.2:
            annotation, values = self.chance.choice(list(UNHASHABLE_LEAVES.items()))
        return annotation, lambda: self.chance.choice(values)

    def anything(self, depth, hashable):
        def make(depth=2, hashable=hashable):
            containers = [tuple, frozenset] + ([] if hashable else [list, set, dict])
            cls = self.chance.choice([None, None, *containers]) if depth else None
            if cls is None:
                return self.leaf(0, hashable, PLAIN_LEAVES)[1]()
            items = [make(depth - 1, hashable or cls not in (tuple, list)) for _ in range(2)]
            return {each: make(depth - 1) for each in items} if cls is dict else cls(items)

        return Any, make

    def collection(self, depth, hashable):
        choices = [(tuple, [tuple]), (frozenset, [frozenset])]
        if not hashable:
            choices += [(list, [list]), (set, [set]), (Set, [set, frozenset])]
            choices += [(Sequence, [list, tuple]), (Iterable, [list, tuple])]
            choices += [(collections.deque, [collections.deque, lambda q: collections.deque(q, 5)])]
        origin, classes = self.chance.choice(choices)
        item = self.kind(depth, hashable or origin in (set, frozenset, Set))
        annotation = tuple[item.annotation, ...] if origin is tuple else origin[item.annotation]
        return annotation, lambda: self.chance.choice(classes)(self.some(item))

    def mapping(self, depth, hashable):
        key, value = self.kind(depth, True), self.kind(depth)
        origin = self.chance.choice([dict, Mapping, collections.OrderedDict])
        classes = [collections.OrderedDict] + [dict] * 3 * (origin is not collections.OrderedDict)

        def make():
            return self.chance.choice(classes)({each: value.make() for each in self.some(key)})

        return origin[key.annotation, value.annotation], make

    def row(self, depth, hashable):
        one, other = self.kind(depth, hashable), self.kind(depth, hashable)
        if self.chance.random() < 0.5:
            return tuple[one.annotation, other.annotation], lambda: (one.make(), other.make())
        cls = NamedTuple(f"Row{next(_numbers)}", [("a", one.annotation), ("b", other.annotation)])  # noqa: UP014
        return cls, lambda: cls(one.make(), other.make())

    def typed_dict(self, depth, hashable):
        kinds = {name: self.kind(depth) for name in ("b", "a")}
        fields = {name: each.annotation for name, each in kinds.items()}
        cls = TypedDict(f"Keys{next(_numbers)}", fields, total=False)
        return cls, lambda: {name: kinds[name].make() for name in self.chance.sample("ab", 2)[:-1]}

    def union(self, depth, hashable):
        members = [self.kind(depth, hashable) for _ in range(self.chance.randint(2, 3))]
        members = [each for each in members if each.annotation is not Any] or members
        annotation = typing.Union[tuple(each.annotation for each in members)]  # noqa: UP007
        return annotation, lambda: self.chance.choice(members).make()

    def record(self, depth, hashable):
        define = self.chance.choice([self.struct, self.dataclass, self.attrs_class])
        kinds = [self.kind(depth, hashable) for _ in range(self.chance.randint(1, 3))]
        hidden = "_" if self.chance.random() < 0.3 else ""
        fields = {f"{hidden}f{at}": each for at, each in enumerate(kinds)}
        cls = define(f"Record{next(_numbers)}", fields, hashable)

        def make():
            """Make an instance as if its fields had been assigned after its hook ran."""
            values = {name: each.make() for name, each in fields.items()}
            made = cls(**values) if issubclass(cls, msgspec.Struct) else object.__new__(cls)
            for name, value in values.items():
                _setter_of(cls)(made, name, value)
            return made

        return cls, make

    def model(self, depth, hashable):
        """Return a Pydantic model whose validator would spoil a value that passed through it."""
        kinds = {f"f{at}": self.kind(depth, hashable) for at in range(self.chance.randint(1, 3))}
        private = {} if hashable or self.flip(0.5) else {"_p": self.kind(depth)}
        extra = self.chance.choice(["ignore", "forbid"] + ["allow"] * (not hashable))
        hints = {name: each.annotation for name, each in (kinds | private).items()}
        body = {name: pydantic.Field(alias=name.upper(), exclude=self.flip()) for name in kinds}
        # With a plain validator, Pydantic accepts any annotation.
        spoil = pydantic.GetPydanticSchema(
            lambda *_: {"type": "function-plain", "function": {"type": "no-info", "function": repr}}
        )
        body["__annotations__"] = hints | {name: Annotated[hints[name], spoil] for name in kinds}
        body |= {"model_config": {"extra": extra, "frozen": hashable}, "__module__": __name__}
        cls = type(f"Model{next(_numbers)}", (pydantic.BaseModel,), body)
        _, anything = self.anything(0, False)

        def make():
            values = {name.upper(): each.make() for name, each in kinds.items()}
            if extra == "allow":
                values |= {name: anything() for name in self.chance.sample(["x", "_p", "$y"], 1)}
            made = cls.model_construct({name for name in kinds if self.flip(0.7)}, **values)
            for name, each in private.items():
                setattr(made, name, each.make())
            return made

        return cls, make

    def flip(self, odds=0.3):
        return self.chance.random() < odds

    def resetting_hook(self, name, fields):
        """Sometimes return a class body with a hook that overwrites a field whenever it runs."""
        field = next(iter(fields))
        hook = {name: lambda made: _setter_of(type(made))(made, field, "made by the hook")}
        return hook if self.flip() else {}

    def struct(self, name, fields, hashable):
        return msgspec.defstruct(
            name,
            [(name, each.annotation) for name, each in fields.items()],
            namespace=self.resetting_hook("__post_init__", fields),
            frozen=hashable,
            tag=self.flip(0.5) or None,
            array_like=self.flip(),
            omit_defaults=self.flip(),
            rename="upper" if self.flip() else None,
        )

    def dataclass(self, name, fields, hashable):
        return dataclasses.make_dataclass(
            name,
            [(k, v.annotation, dataclasses.field(init=not self.flip())) for k, v in fields.items()],
            namespace=self.resetting_hook("__post_init__", fields),
            frozen=hashable,
            slots=self.flip(),
        )

    def attrs_class(self, name, fields, hashable):
        body = self.resetting_hook("__attrs_post_init__", fields)
        body |= {name: attrs.field(converter=repr if self.flip() else None) for name in fields}
        body["__annotations__"] = {name: each.annotation for name, each in fields.items()}
        return attrs.define(type(name, (), body), frozen=hashable, slots=self.flip(0.5))


def _setter_of(cls):
    return msgspec.structs.force_setattr if issubclass(cls, msgspec.Struct) else object.__setattr__


def fingerprint(value):
    """Return a text that two values share if they are equal and of the same types throughout."""
    cls = type(value)
    if isinstance(value, msgspec.Struct):
        parts = msgspec.structs.astuple(value)
    elif isinstance(value, pydantic.BaseModel):
        fields = [vars(value).get(name, ...) for name in cls.model_fields]
        hidden = sorted((value.__pydantic_private__ or {}).items())
        parts = [*fields, value.model_fields_set, value.model_extra, hidden]
    elif isinstance(value, numpy.ndarray):
        parts = [repr(value.dtype), value.shape, repr(value.tolist()), bool(value.flags.fnc)]
    elif hasattr(value, "get_secret_value"):
        parts = [value.get_secret_value()]
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, each.name) for each in dataclasses.fields(value)]
    elif attrs.has(cls):
        parts = attrs.astuple(value, recurse=False)
    elif isinstance(value, dict):
        parts = [*value.items(), repr(getattr(value, "default_factory", None))]
    elif isinstance(value, set | frozenset):
        parts = sorted(map(fingerprint, value))
    elif isinstance(value, list | tuple | collections.deque):
        parts = [*value, getattr(value, "maxlen", None)]
    else:
        return f"{cls.__name__}:{value!a}"
    return f"{cls.__name__}({', '.join(map(fingerprint, parts))})"
