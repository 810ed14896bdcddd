"""NumPy's arrays and scalars come back bit for bit, or are refused by an error that says why."""

import dataclasses
import json
import subprocess
import sys
import tracemalloc
from typing import Any

import msgspec
import numpy
import pydantic
import pytest
from numpy.typing import ArrayLike, NDArray

from reactor import cli
from reactor.store import BadRecord, DurableActor
from tests.store.support import SqliteDatabase
from tests.values.generated import fingerprint

CUBE = numpy.arange(24.0).reshape(2, 3, 4)
PERSON = numpy.dtype([(("Name", "name"), "U3"), ("pin", "S4"), ("at", ">f4", (2,))], align=True)
PEOPLE = numpy.array([("ann", b"4711", (1, numpy.nan))], PERSON)
ARRAYS = [
    *(CUBE, CUBE.T, CUBE[:, ::-2, 1:], CUBE.transpose(1, 0, 2), CUBE[0, 0, ::2], CUBE[:0]),
    *(CUBE.astype(each) for each in (">i2", "?", "f2", "g", "c8", "q", "U4", "S4", "m8[25ms]")),
    numpy.array(1.5),
    numpy.array([numpy.nan, -0.0, numpy.inf]),
    numpy.array(["2026-01-02", "NaT"], ">M8[ns]"),
    numpy.frombuffer(b"read-only", "V3"),
    numpy.broadcast_to(numpy.arange(2), (3, 2)),
    PEOPLE,
    PEOPLE[["at", "name"]],
    numpy.zeros((2, 3), [("who", PERSON, (2,)), ("n", "u1")], "F"),
]
SCALARS = [
    *(cls(1) for cls in (numpy.bool_, numpy.uint64, numpy.longlong, numpy.half, numpy.complex64)),
    *(numpy.float32("nan"), numpy.float64("nan"), numpy.longdouble("0.1"), numpy.complex128(1j)),
    *(numpy.str_(""), numpy.bytes_(b"a"), numpy.void(b"ab"), PEOPLE[0]),
    *(numpy.datetime64("2026-01-02"), numpy.timedelta64(5, "ns"), numpy.datetime64("NaT", "s")),
]


@pytest.fixture
def lite(tmp_path):
    return SqliteDatabase(tmp_path / "lite.db")


@dataclasses.dataclass
class Scaled:
    values: NDArray[numpy.floating]

    def __post_init__(self):
        self.values *= 2
        self.squares = numpy.zeros(self.values.shape)


class Embedding(pydantic.BaseModel, arbitrary_types_allowed=True):
    vector: NDArray[numpy.float32 | numpy.float64]


async def test_arrays_and_scalars_come_back(lite):
    cases = [
        (list[numpy.ndarray], ARRAYS),
        (Any, ARRAYS + SCALARS),
        (tuple[*map(type, SCALARS)], tuple(SCALARS)),
        (dict[numpy.float32, ArrayLike], {numpy.float32(1): CUBE, numpy.float32(2): [1]}),
        (list[NDArray[numpy.int64] | list[int] | None], [CUBE.astype("q"), [1], None]),
        (NDArray[Any], PEOPLE),
        (Scaled, Scaled(CUBE.copy())),
        (Embedding, Embedding(vector=CUBE)),
    ]
    async with lite.system() as system:
        for number, (annotation, value) in enumerate(cases):
            await system.store.table(f"t{number}", annotation).put(0, value)
    async with lite.system() as system:
        for number, (annotation, value) in enumerate(cases):
            read = await system.store.table(f"t{number}", annotation).get(0)
            assert fingerprint(read) == fingerprint(value)
        for array in await system.store.table("t0", Any).get(0):
            assert array.flags.writeable
            assert array.flags.owndata
            assert array.flags.aligned


async def test_a_view_of_some_fields_stores_none_of_the_others(lite):
    async with lite.system() as system:
        await system.store.table("t", Any).put(0, PEOPLE[["name", "at"]])
    assert "4711" not in repr(await lite.rows("table:t"))


class Subclass(numpy.ndarray):
    pass


async def test_an_array_that_would_change_is_refused(lite):
    overlapping = {"names": ["a", "b"], "formats": ["u2", "u1"], "offsets": [0, 0]}
    cases = [
        (Any, numpy.array([{}]), "holds Python objects"),
        (numpy.ndarray, numpy.zeros(1, [("a", "O")]), "holds Python objects"),
        (Any, numpy.array(["a"], "T"), "holds Python objects"),
        (numpy.ndarray, CUBE.view(Subclass), "a Subclass is a subclass of ndarray"),
        (Any, numpy.ma.array([1], mask=[True]), "a MaskedArray is a subclass of ndarray"),
        (Any, numpy.zeros(1, numpy.dtype("f8", metadata={"unit": "m"})), "metadata"),
        (Any, numpy.zeros(1, overlapping), "fields overlap"),
        (numpy.ndarray, numpy.zeros((2**40, 0)), "too long or too wide"),
        (NDArray[numpy.float32], CUBE, r"Expected `NDArray\[float32\]`, got an array of float64"),
        (numpy.ndarray, [1.0], "Expected `ndarray`, got `list`"),
        (list[float], CUBE, "Expected `list`, got `ndarray`"),
    ]
    async with lite.system() as system:
        for number, (annotation, value, cause) in enumerate(cases):
            cls = msgspec.defstruct("Box", [("item", annotation)])
            with pytest.raises(BadRecord, match=f"the field 'item' of Box: .*{cause}"):
                await system.store.table(f"t{number}", cls).put(0, cls(value))
        for annotation in Any, numpy.ndarray:
            with pytest.raises(BadRecord, match="too many bytes"):
                await system.store.table("huge", annotation).put(0, numpy.broadcast_to(0, 2**50))


def nested(depth):
    return "<f8" if not depth else [8, False, [["a", None, 0, nested(depth - 1)]]]


MALFORMED = [
    ["<f8", [2**40], "C"],
    ["<f8", [2**62, 2**62, 4], "C"],
    ["<f8", [-1], "C"],
    ["<f8", [True], "C"],
    ["<f8", [1] * 65, "C"],
    ["<f8", [1], "K"],
    *([dtype, [1], "C"] for dtype in ("|O8", "O", "T", "i4,i4", "(999999999,)f8", "<M8[s/0]")),
    *([dtype, [1], "C"] for dtype in ("<m8[0s]", "|V999999999", ["<f4", [2]], nested(20), None)),
    ["|V0", [2**60], "C"],
    [[8, False, [["a", None, 0, "|O8"]]], [1], "C"],
    [[8, False, [["a", None, 4096, "<f8"]]], [1], "C"],
    [[8, False, [["a", None, -8, "<f8"]]], [1], "C"],
    [[8, False, [["a", None, 0, ["<f8", [2**30, 2**30, 0]]]]], [1], "C"],
]


async def test_a_malformed_array_is_refused_before_memory_is_taken(lite, tmp_path):
    tag, data = {"$ext": [40, {"$bytes": ""}]}, {"$bytes": "AAAAAAAAAAA="}
    lines = [
        {"kind": "table", "table": "t", "key": key, "exact": True, "value": [tag, *parts, data]}
        for key, parts in enumerate([["<f8", [1], "C"], *MALFORMED])
    ]
    (tmp_path / "dump").write_text("\n".join(map(json.dumps, lines)))
    assert not cli.main(["store", "load", lite.url, str(tmp_path / "dump")])
    async with lite.system() as system:
        table = system.store.table("t", Any)
        assert (await table.get(0)).tolist() == [0.0]
        tracemalloc.start()
        try:
            for key in range(1, len(lines)):
                with pytest.raises(BadRecord):
                    await table.get(key)
            assert tracemalloc.get_traced_memory()[1] < 2**24
        finally:
            tracemalloc.stop()


class Weights(msgspec.Struct):
    values: NDArray[numpy.float64] = msgspec.field(default_factory=lambda: numpy.zeros(3))
    other: Any = None


class Learner(DurableActor[Weights]):
    def add(self, step: float, fails: bool = False) -> list[float]:
        self.state.values[0] += step
        if fails:
            raise KeyError
        return self.state.values.tolist()

    async def add_around_a_failure(self) -> None:
        async def fail():
            self.add(100, fails=True)

        view = self.state.values[1:]
        view[0] = 5
        with pytest.raises(KeyError):
            await self.system.store.call(fail)
        view[1] = 6


async def test_a_change_in_place_is_stored_or_undone(lite):
    async with lite.system() as system:
        learner = system.entities(Learner)[0]
        await learner.ask(Learner.add, 0)
        assert await lite.rows("entity:Learner") == []
        await learner.ask(Learner.add, 1)
        with pytest.raises(KeyError):
            await learner.ask(Learner.add, 10, True)
        await learner.ask(Learner.add_around_a_failure)
    rows = await lite.rows("entity:Learner")
    async with lite.system() as system:
        assert await system.entities(Learner)[0].ask(Learner.add, 0) == [1, 5, 6]
    assert await lite.rows("entity:Learner") == rows


WITHOUT_LIBRARIES = """
import sys
from typing import Any

import reactor
import reactor.cluster
from reactor.store import BadRecord

async def main(system):
    await system.store.table("plain", Any).put(0, {"a": (1, reactor.__name__)})
    try:
        await system.store.table("t", Any).get(0)
    except BadRecord as error:
        print(str(error).partition("as it is: ")[2])
    migrate = lambda data, version: [str(data[0]), str(data[1])]
    print(await system.store.table("t", list[str], version=2, migrate=migrate).get(0))

reactor.run(main, store=sys.argv[1])
print([name for name in sys.modules if name.startswith(("numpy", "pydantic"))])
"""


async def test_neither_library_is_imported_for_a_stored_value(lite):
    async with lite.system() as system:
        await system.store.table("t", Any).put(0, [CUBE, pydantic.SecretStr("s")])
    command = [sys.executable, "-c", WITHOUT_LIBRARIES, lite.url]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "it has a NumPy value, and this program has not imported numpy",
        "['<a NumPy value>', '<a URL, secret or address>']",
        "[]",
    ]


async def test_a_dump_loads_again(lite, tmp_path, capsys):
    kind, value = tuple[Embedding, Any], (Embedding(vector=CUBE), ARRAYS + SCALARS)
    async with lite.system() as system:
        await system.store.table("t", kind).put(0, value)
    assert not cli.main(["store", "dump", lite.url])
    (tmp_path / "dump").write_text(capsys.readouterr().out)
    other = SqliteDatabase(tmp_path / "other.db")
    assert not cli.main(["store", "load", other.url, str(tmp_path / "dump")])
    async with other.system() as system:
        assert fingerprint(await system.store.table("t", kind).get(0)) == fingerprint(value)
