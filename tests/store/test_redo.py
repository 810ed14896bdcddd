"""A redo starts from the attributes that the first try had, or fails and names the attribute."""

import array
import asyncio
import collections
import copy
import dataclasses
import hashlib
import io
import itertools
import random
import socket
import threading
import tracemalloc
import typing

import msgspec
import pytest

from reactor import System
from reactor.store import Conflict
from tests.store.support import Account, Conflicts, delivered


@pytest.fixture
def system():
    return System(store="sqlite:///:memory:")


@dataclasses.dataclass
class Basket:
    items: list


@dataclasses.dataclass(frozen=True, slots=True)
class Label:
    text: str


class Shelf(msgspec.Struct, gc=False):
    items: list


class Crate(msgspec.Struct):
    items: list
    hidden: typing.Any = None


class Slotted:
    __slots__ = ("count", "late")

    def __init__(self):
        self.count = 0

    def step(self):
        self.count += 1
        had_late, self.late = hasattr(self, "late"), True
        return self.count, had_late


class Node:
    def __init__(self, parent=None):
        self.parent, self.children, self.lock = parent, [], threading.Lock()
        if parent is not None:
            parent.children.append(self)


def counter():
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    return step


def grow(items, item=1):
    items.append(item)
    return len(items)


def numpy_zeros():
    return pytest.importorskip("numpy").zeros(3)


# How to make an attribute, and a change to it whose result shows all earlier changes.
ATTRIBUTES = {
    "flat": (list, grow),
    "nested": (lambda: {"a": []}, lambda it: grow(it["a"])),
    "large": (lambda: [0] * 2000, grow),
    "in a tuple": (lambda: (1, []), lambda it: grow(it[1])),
    "dataclass": (lambda: Basket([]), lambda it: grow(it.items)),
    "Struct": (lambda: Shelf([]), lambda it: grow(it.items)),
    "slots": (Slotted, Slotted.step),
    "cycle": (lambda: Node(Node()), lambda it: len(Node(it.parent).parent.children)),
    "keys": (lambda: {Label("a"): []}, lambda it: grow(it[Label("a")])),
    "Counter": (collections.Counter, lambda it: it.update("a") or it["a"]),
    "defaultdict": (lambda: collections.defaultdict(list), lambda it: grow(it["a"])),
    "UserList": (collections.UserList, grow),
    "deque": (lambda: collections.deque([1, 2], 2), lambda it: it.append(sum(it)) or list(it)),
    "bytearray": (bytearray, grow),
    "array": (lambda: array.array("i"), grow),
    "NumPy": (numpy_zeros, lambda it: it.__iadd__(1).sum()),
    "Random": (lambda: random.Random(1), lambda it: it.random()),
    "count": (lambda: itertools.count(5, 2), next),
    "count in a tuple": (lambda: (itertools.count(),), lambda it: next(it[0])),
    "iterator": (lambda: iter([1, 2]), lambda it: next(it, None)),
    "range iterator": (lambda: iter(range(9)), next),
    "StringIO": (io.StringIO, lambda it: it.write("a") and it.getvalue()),
    "hash": (hashlib.sha256, lambda it: it.update(b"a") or it.hexdigest()),
}
CALLABLES = {
    "closure": (counter, lambda it: it()),
    "bound method": (lambda: Slotted().step, lambda it: it()),
}


@pytest.mark.parametrize("is_handed_out", [False, True])
async def test_a_redo_finds_each_kind_of_attribute_as_it_was(system, is_handed_out):
    class Holder(Account):
        def __init__(self, make):
            self.it = make()

        async def change(self, change, conflicts):
            if is_handed_out:
                handed.append(self.it)
            result = change(self.it)
            await conflicts.meet()
            return result

    found, expected, handed = {}, {}, []
    for name, (make, change) in (ATTRIBUTES | ({} if is_handed_out else CALLABLES)).items():
        holder = system.entities(type("Holder", (Holder,), {}, table=name), make)["a"]
        twin = make()
        expected[name] = [change(twin) for _ in range(3)]
        found[name] = []
        for _ in range(3):
            found[name].append(await holder.ask(Holder.change, change, Conflicts(system, 2)))
            handed.clear()
    assert found == expected


@pytest.mark.parametrize("verb", ["ask", "letter"])
async def test_a_plain_method_that_returns_a_coroutine_changes_attributes_once(system, verb):
    class Plain(Account):
        __slots__ = ("calls",)

        def __init__(self):
            self.calls, self.seen = 0, {"all": [0] * 2000}

        def work(self, is_slow: bool):
            self.calls += 1
            self.seen["all"].append(1)
            return conflicts.meet() if is_slow else None

        def counts(self):
            return self.calls, len(self.seen["all"]) - 2000

    plain, conflicts = system.entities(Plain)["a"], Conflicts(system, 2)
    for is_slow in (False, False, True):
        if verb == "ask":
            await plain.ask(Plain.work, is_slow)
        else:
            await system.store.call(lambda slow: plain.tell(Plain.work, slow), is_slow)
            await delivered(system, Plain)
    assert (await plain.ask(Plain.counts), conflicts.tries) == ((3, 3), 3)


async def test_other_code_keeps_what_a_try_has_handed_to_it(system):
    class Giver(Account):
        def __init__(self):
            self.box = self.alias = {"items": ["first"]}

        async def give(self):
            self.box["items"].append("try")
            if not given:
                given.append(self.box["items"])
                given[0].append("recipient")
            await conflicts.meet()
            return self.box is self.alias, self.box

    given, conflicts = [], Conflicts(system, 2)
    assert await system.entities(Giver)["a"].ask(Giver.give) == (True, {"items": ["first", "try"]})
    assert given == [["first", "try", "recipient"]]


async def test_the_outside_world_keeps_its_objects_and_their_changes(system):
    class Client:
        def __init__(self):
            self.socket, self.sent = left, []

    class Worldly(Account):
        def __init__(self, given):
            self.parts = {"given": given, "event": asyncio.Event(), "client": Client()}

        async def work(self):
            seen.append([id(each) for each in self.parts.values()] + [self.parts["event"].is_set()])
            self.parts["given"].items.append("try")
            self.parts["event"].set()
            self.parts["client"].sent.append("try")
            await conflicts.meet()
            return len(self.parts["client"].sent)

    (left, right), given = socket.socketpair(), Basket([[] for _ in range(1000)])
    with left, right:
        for call in (1, 2):
            seen, conflicts = [], Conflicts(system)
            assert await system.entities(Worldly, given)["a"].ask(Worldly.work) == 2 * call
            assert seen[1] == [*seen[0][:3], True]
    assert given.items[1000:] == ["try"] * 4


async def test_an_object_that_is_no_longer_shared_is_restored(system):
    class Keeper(Account):
        def keep(self, node):
            self.node = node

        async def work(self):
            Node(self.node)
            await conflicts.meet()
            return len(self.node.children)

    keeper, node, conflicts = system.entities(Keeper)["a"], Node(), Conflicts(system, 0)
    for _ in range(300):
        Node(node)
    await keeper.ask(Keeper.keep, node)
    assert await keeper.ask(Keeper.work) == 301
    node, conflicts = None, Conflicts(system)
    assert await keeper.ask(Keeper.work) == 302


async def test_garbage_does_not_make_a_list_look_shared(system):
    class Littering(Account):
        def __init__(self):
            self.items, cycle = [], []
            cycle += cycle, self.items, cycle.append

        async def work(self):
            self.items.append(1)
            await conflicts.meet()
            return self.items

    conflicts = Conflicts(system, 2)
    assert await system.entities(Littering)["a"].ask(Littering.work) == [1]


async def test_a_kept_error_does_not_make_an_inner_list_look_shared(system):
    class Failing(Account):
        def __init__(self):
            self.nested = {"a": []}

        async def work(self, fails):
            items = self.nested["a"]
            if fails:
                raise KeyError
            items.append(1)
            await conflicts.meet()
            return len(items)

    failing, conflicts = system.entities(Failing)["a"], Conflicts(system, 2)
    with pytest.raises(KeyError) as kept:
        await failing.ask(Failing.work, True)
    assert await failing.ask(Failing.work, False) == 1
    assert kept.tb is not None


async def test_a_pending_commit_does_not_make_a_list_look_shared(db):
    class Timed(Account):
        def __init__(self):
            self.timers, self.log = [], [1]

        def start(self):
            self.deposit(1)
            self.timers.append(self.after(3600, Timed.balance))

        async def work(self):
            self.log.append(1)
            self.timers.append(self.after(3600, Timed.balance))
            began.set()
            await conflicts.meet()
            return len(self.timers), len(self.log)

    async with db.system() as system:
        timed, conflicts, began = system.entities(Timed)["a"], Conflicts(system), asyncio.Event()
        await timed.ask(Timed.balance)
        async with db.stalled():
            for _ in range(3):
                timed.tell(Timed.start)
            reply = timed.ask(Timed.work)
            await began.wait()
        assert await reply == (4, 2)


class Numbered(Account):
    """Its numbers cannot be taken back."""

    def __init__(self, kind):
        self.numbers = (
            (n for n in range(99)) if kind == "generator" else itertools.islice(range(99), 99)
        )

    async def add(self):
        table, number = self.system.store.table("t", int), next(self.numbers)
        total = await table.get("total", 0)
        await asyncio.sleep(0)
        await table.put("total", total + 1)
        return number

    async def add_and_ask(self):
        next(self.numbers)
        await self.system.store.table("t", int).get("total")
        await self.system.entities(type(self))["other"].ask(Numbered.add)

    async def leave_alone(self, conflicts):
        await conflicts.meet()


@pytest.mark.parametrize("kind", ["generator", "islice"])
async def test_what_cannot_be_restored_avoids_conflicts_or_is_named(system, kind):
    entities = system.entities(type("Numbered", (Numbered,), {}), kind)
    await entities["a"].ask(Numbered.leave_alone, Conflicts(system, 2))
    for turn in range(2):
        replies = [entities[key].ask(Numbered.add) for key in range(5)]
        assert await asyncio.gather(*replies) == [turn] * 5
    assert await system.store.table("t", int).get("total") == 10
    with pytest.raises(Conflict, match=rf"self\.numbers holds a {kind} that cannot be made"):
        await entities["a"].ask(Numbered.add_and_ask)


@pytest.mark.parametrize("size", [3, 2000])
async def test_a_first_use_of_a_table_that_nothing_foretold(system, size):
    class Hidden(Account):
        def __init__(self):
            self.items = [0] * size

        async def work(self, steps):
            self.items.append(1)
            for name in steps:
                await STEPS[name]()
            return len(self.items) - size

    async def change():  # the ask gives up the right of way
        await table.get("k")
        await system.entities(Account)["other"].ask(Account.run, put)

    async def put(self):
        await table.put("k", await table.get("k", 0) + 1)

    STEPS, table = {"change": change}, system.store.table("t", int)
    hidden = system.entities(Hidden)["a"]
    assert await hidden.ask(Hidden.work, ()) == 1
    if size == 3:
        assert await hidden.ask(Hidden.work, ("change",)) == 2
    else:
        with pytest.raises(Conflict, match=r"self\.items had not been saved"):
            await hidden.ask(Hidden.work, ("change",))
    before = await hidden.ask(Hidden.work, ())
    assert await hidden.ask(Hidden.work, ("change",)) == before + 1


async def test_a_method_that_uses_no_table_copies_no_large_attribute(system):
    class Large(Account):
        def __init__(self):
            self.items = {"a": [0] * 200_000}

        async def touch(self):
            self.items["a"][0] += 1
            return tracemalloc.get_traced_memory()[1]

    large = system.entities(Large)["a"]
    await large.ask(Large.touch)
    tracemalloc.start()
    try:
        assert await large.ask(Large.touch) < 800_000
    finally:
        tracemalloc.stop()


class Box:
    pass


def generate(rng):
    """Return a list that leads to a graph with aliases and cycles."""
    made = [[]]
    for _ in range(rng.randrange(1, 14)):
        inner = rng.choice(made)
        new = rng.choice(
            [
                *([], {}, set(), collections.deque(), collections.OrderedDict(), bytearray()),
                *(Box(), Basket(inner), Slotted(), (inner, []), array.array("b")),
                random.Random(1),
            ]
        )
        made.append(new)
        for _ in range(rng.randrange(1, 3)):
            put(rng, rng.choice(made), rng.choice(made))
    return rng.sample(made, len(made))


def put(rng, target, item):
    key = rng.choice("abc")
    match target:
        case list() | collections.deque():
            target.append(item)
        case dict():
            target[key] = item
        case set():
            target.add(Label(key))
        case bytearray() | array.array():
            target.append(1)
        case Box() | Basket():
            setattr(target, key, item)
        case Slotted():
            target.late = item
        case random.Random():
            target.random()


def outline(root):
    """Return the graph's objects, and a value that is equal for graphs of the same shape."""
    objects, numbers, shape = [root], {id(root): 0}, []
    for each in objects:
        match each:
            case dict():
                held = list(each.items())
            case list() | tuple() | collections.deque():
                held = list(enumerate(each))
            case Box() | Basket():
                held = list(vars(each).items())
            case Slotted():
                held = [("late", each.late)] if hasattr(each, "late") else []
            case _:
                shape.append(each.getstate() if type(each) is random.Random else copy.copy(each))
                continue
        for _, inner in held:
            if numbers.setdefault(id(inner), len(objects)) == len(objects):
                objects.append(inner)
        shape.append((type(each), [(key, numbers[id(inner)]) for key, inner in held]))
    return objects, shape


async def test_generated_graphs_are_restored_and_their_recipients_left_alone(system):
    class Graph(Account):
        def __init__(self):
            self.root = generate(random.Random(self.key))

        async def scramble(self, conflicts):
            rng, (objects, shape) = (
                random.Random(f"{self.key} {conflicts.tries}"),
                outline(self.root),
            )
            starts.append(shape)
            if given and conflicts.tries == 1:
                assert outline(given[0])[1] == given[1]
            for _ in range(rng.randrange(8)):
                target = rng.choice(objects)
                if rng.random() < 0.3 and hasattr(target, "clear"):
                    target.clear()
                else:
                    put(rng, target, rng.choice([*objects, []]))
            if conflicts.tries == 0 and rng.random() < 0.6:
                given.append(rng.choice(objects))
                given.append(outline(given[0])[1])
            await conflicts.meet()

    for seed in range(150):
        starts, given = [], []
        conflicts = Conflicts(system, 1 + seed % 2)
        await system.entities(Graph)[seed].ask(Graph.scramble, conflicts)
        assert starts == [outline(generate(random.Random(seed)))[1]] * (2 + seed % 2), seed


async def test_an_undone_change_to_an_array_leaves_a_record_its_inner_lists(system):
    async def procedure():
        record = await table.get(0)
        inner = record.items
        record.hidden = hidden = array.array("i", [1])
        with pytest.raises(KeyError), system.store.savepoint():
            hidden.append(2)
            raise KeyError
        assert record.hidden is hidden
        inner.append(hidden.tolist())
        record.hidden = None

    table = system.store.table("t", Crate)
    await table.put(0, Crate([]))
    await system.store.call(procedure)
    assert await table.get(0) == Crate([[1]])


async def test_plain_values_are_restored_where_no_attribute_is_a_container(system):
    class Flat(Account):
        def __init__(self):
            self.count, self.dropped, self.event = 0, "here", asyncio.Event()

        async def work(self):
            seen.append((self.count, self.dropped, hasattr(self, "added")))
            self.count, self.added = self.count + 1, []
            del self.dropped
            await conflicts.meet()

    seen, conflicts = [], Conflicts(system, 2)
    await system.entities(Flat)["a"].ask(Flat.work)
    assert seen == [(0, "here", False)] * 3
