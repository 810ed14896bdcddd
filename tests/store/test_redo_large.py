"""A large attribute is saved only as far as a try uses it, and a redo still finds it as it was."""

import collections
import contextlib
import copy
import random
import tracemalloc

import pytest

from reactor import System
from reactor._processes import by_value
from reactor._processes.definitions import Definitions
from tests.store.support import Account, Conflicts

SIZE = 200


@pytest.fixture
def system():
    return System(store="sqlite:///:memory:")


def fill(target):
    target.items = [[n] if n % 2 else n for n in range(SIZE)]
    target.index = {n: [n] for n in range(SIZE)}
    target.twin = {n: target.index[n] for n in range(0, SIZE, 2)}
    target.groups = collections.defaultdict(list, {n: [n] for n in range(SIZE)})
    target.counts = collections.Counter(range(SIZE))
    target.seen = set(range(SIZE))
    target.queue = collections.deque(range(SIZE))
    target.current = target.index[1]


def contents(target):
    names = ("items", "index", "twin", "groups", "counts", "queue", "current")
    return repr([getattr(target, name) for name in names]), sorted(target.seen)


def change(it, rng):
    """Make one change, and return what it has seen."""
    key, old = rng.choice([0, 1, 2, 3, SIZE, SIZE + 1]), rng.randrange(4)
    match rng.randrange(17):
        case 0:
            it.items.append([key])
        case 1:
            it.items[-1 - old] = [key]
        case 2:
            it.items[old], it.items[3] = it.items[3], it.items[old]
        case 3:
            it.items[old + 4] *= 2
        case 4:
            it.index[key] = [old]
        case 5:
            it.index.get(key, []).append(old)
        case 6:
            it.index.setdefault(key, []).append(old)
        case 7:
            it.twin[old - old % 2].append(key)
        case 8:
            it.groups[key].append(old)
        case 9:
            it.counts[key] += 1
        case 10:
            it.seen.add(key)
        case 11:
            it.current.append(key)
        case 12:
            it.current = it.groups[old]
        case 13:
            it.queue.rotate()
        case 14:
            it.index.pop(key, None)
        case 15:
            it.items[1:2] = [[key], [old]]
        case _:
            it.seen = it.seen - {key}
    return key in it.seen, len(it.items), it.counts[key], not it.groups, repr(it.items[old])


async def test_generated_changes_to_large_attributes_happen_once(system):
    class Large(Account):
        def __init__(self):
            fill(self)

        async def work(self, seed, conflicts):
            rng = random.Random(f"{seed} {conflicts.count - conflicts.tries}")
            seen = [change(self, rng) for _ in range(rng.randrange(6))]
            await conflicts.meet()
            return seen

        def contents(self):
            return contents(self)

    class Twin:
        pass

    large, twin = system.entities(Large)["a"], Twin()
    fill(twin)
    for seed in range(120):
        rng = random.Random(f"{seed} 0")
        expected = [change(twin, rng) for _ in range(rng.randrange(6))]
        assert await large.ask(Large.work, seed, Conflicts(system, seed % 3)) == expected, seed
        assert await large.ask(Large.contents) == contents(twin), seed


async def test_a_handler_that_uses_single_items_copies_no_large_attribute(system):
    class Large(Account):
        def __init__(self):
            self.unused, self.items = [0] * 200_000, [0] * 200_000
            self.index = dict.fromkeys(range(200_000))

        async def work(self, key):
            await self.system.store.table("t", int).get(key)
            if self.items and key in self.index and self.index.get(key) is None:
                self.index[key] = [len(self.items)]
            self.index[1].append(self.items[key + 1])
            self.items[key] += 1
            return tracemalloc.get_traced_memory()[1]

    large = system.entities(Large)["a"]
    await large.ask(Large.work, 1)
    tracemalloc.start()
    try:
        assert await large.ask(Large.work, 2) < 800_000
    finally:
        tracemalloc.stop()


async def test_other_code_keeps_an_item_or_a_whole_that_a_try_has_handed_to_it(system):
    class Large(Account):
        def __init__(self):
            fill(self)

        async def work(self, conflicts):
            self.index[0].append("try")
            self.current.append("try")
            self.items.append("try")
            given.extend([self.twin[0], self.current, self.items])
            await conflicts.meet()
            assert self.index[0] is self.twin[0] and self.current is self.index[1]
            return [each.count("try") for each in given[-3:]]

    large = system.entities(Large)["a"]
    for call in (1, 2, 3):
        given = []
        assert await large.ask(Large.work, Conflicts(system)) == [call] * 3


async def test_a_shared_item_of_a_large_attribute_keeps_its_changes(system):
    class Large(Account):
        def __init__(self):
            self.index = dict.fromkeys(range(SIZE), 0) | {"log": log}

        async def work(self, conflicts):
            self.index["log"].append(1)
            await conflicts.meet()

    log, large = [], system.entities(Large)["a"]
    for _ in range(3):
        await large.ask(Large.work, Conflicts(system))
    assert len(log) == 6


async def test_a_large_attribute_is_an_ordinary_one_in_all_other_ways(system):
    class Large(Account):
        items = None

        def __init__(self):
            if self.key == "large":
                self.items, self.more = [0] * SIZE, [0] * SIZE

        async def work(self, conflicts):
            await conflicts.meet()
            return copy.copy(self.items), hasattr(self, "more")

        async def by_name(self, conflicts):
            vars(self)["more"].append(1)
            await conflicts.meet()
            return len(self.more) - SIZE

        async def drop(self, conflicts):
            del self.more, self.items
            await conflicts.meet()

    large, small = system.entities(Large)["large"], system.entities(Large)["small"]
    for call in (1, 2):
        assert await large.ask(Large.work, Conflicts(system)) == ([0] * SIZE, True)
        assert await large.ask(Large.by_name, Conflicts(system)) == call
    await large.ask(Large.drop, Conflicts(system))
    for each in (large, small):
        assert await each.ask(Large.work, Conflicts(system)) == (None, False)
    assert Large.items is None


async def test_a_class_that_has_had_large_attributes_is_sent_by_value_as_it_was_written(system):
    class Large(Account):
        items = None

        def __init__(self):
            self.items, self.more = [0] * SIZE, [0] * SIZE

        async def work(self):
            await self.system.store.table("t", int).get(1)

    await system.entities(Large)["a"].once("token").ask(Large.work)
    Large.__module__, Large.__qualname__ = "__main__", "Large"  # as in a notebook
    definitions = Definitions(True, contextlib.nullcontext)
    assert b"LargeAttribute" not in by_value.dump_definition(definitions, Large)[0]
