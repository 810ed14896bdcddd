"""A redo where other code is involved: background tasks, queues, and garbage."""

import asyncio
import contextlib
import contextvars
import gc
import queue
import random

import pytest

from reactor import System
from reactor.store import Conflict
from tests.store.support import Account, Conflicts

LOG = []


@pytest.fixture
def system():
    return System(store="sqlite:///:memory:")


@pytest.fixture
def collections():
    """The generation of each collection that is asked for. No other takes place."""
    found = []

    def note(phase, details):
        if phase == "start":
            found.append(details["generation"])

    gc.disable()
    gc.callbacks.append(note)
    yield found
    gc.callbacks.remove(note)
    gc.enable()


class Busy(Account):
    """Its task makes one change in the middle of each call's first try."""

    def __init__(self, fill, change):
        fill(self)
        self.due, self.done = asyncio.Event(), asyncio.Event()
        self.start_task(self._follow, change)

    async def _follow(self, change):
        while True:
            await self.due.wait()
            self.due.clear()
            change(self)
            self.done.set()

    async def work(self, change, conflicts):
        await conflicts.table.get("other")  # before a clash would make it take the right of way
        result = change(self)
        if not conflicts.tries:
            self.done.clear()
            self.due.set()
            await self.done.wait()
        await conflicts.meet()
        return result

    def _count(self):
        self.n += 1
        return self.n


def assign(name, value):
    return lambda it: setattr(it, name, value)


def add_inner(it):
    it.a.append([])


def grow_inner(it):
    for each in it.a:
        each.append(1)
    return repr(it.a)


def count_in(it, index):
    it.a[index] += 1
    return it.a[index]


def zeros(it):
    it.a = [0] * 500


# How to fill an entity, the task's change, the handler's, and the handler's first three results.
MERGES = {
    "number": (assign("n", 0), assign("n", 7), lambda it: it.n, [7, 7, 7]),
    "counter": (assign("n", 0), Busy._count, Busy._count, [2, 4, 6]),
    "new attribute": (lambda it: None, assign("n", 7), lambda it: hasattr(it, "n"), [True] * 3),
    "list": (
        lambda it: setattr(it, "a", []),
        lambda it: it.a.append("t"),
        lambda it: it.a.append("h") or "".join(it.a),
        ["th", "thth", "ththth"],
    ),
    "large list": (
        zeros,
        lambda it: it.a.append("t"),
        lambda it: it.a.append("h") or f"{it.a[-2]}{len(it.a)}",
        ["t502", "t504", "t506"],
    ),
    "item of a large list": (
        zeros,
        lambda it: count_in(it, 0),
        lambda it: (count_in(it, 1), it.a[0]),
        [(1, 1), (2, 2), (3, 3)],
    ),
    "list in a large dict": (
        lambda it: setattr(it, "a", {key: [] for key in range(200)}),
        lambda it: it.a[0].append("t"),
        lambda it: it.a[0].append("h") or "".join(it.a[0]),
        ["th", "thth", "ththth"],
    ),
    "dict": (
        lambda it: setattr(it, "a", {"t": 0, "h": 0}),
        lambda it: it.a.update(t=it.a["t"] + 1),
        lambda it: it.a.update(h=it.a["h"] + 1) or (it.a["t"], it.a["h"]),
        [(1, 1), (2, 2), (3, 3)],
    ),
    "set": (
        lambda it: setattr(it, "a", set()),
        lambda it: it.a.add(-len(it.a)),
        lambda it: it.a.add(len(it.a)) or len(it.a),
        [2, 4, 6],
    ),
    "new object": (
        lambda it: setattr(it, "a", []),
        add_inner,
        grow_inner,
        ["[[1]]", "[[1, 1], [1]]", "[[1, 1, 1], [1, 1], [1]]"],
    ),
    "Random": (
        lambda it: setattr(it, "a", random.Random(1)),
        lambda it: it.a.seed(2),
        lambda it: it.a.getstate() == random.Random(2).getstate(),
        [True] * 3,
    ),
}


async def test_a_redo_keeps_what_a_background_task_has_changed(system):
    found = {}
    for name, (fill, by_task, by_handler, _) in MERGES.items():
        busy = system.entities(type("Busy", (Busy,), {}, table=name), fill, by_task)["a"]
        found[name] = [
            await busy.ask(Busy.work, by_handler, Conflicts(system, 2)) for _ in range(3)
        ]
    assert found == {name: each[-1] for name, each in MERGES.items()}


@pytest.mark.parametrize("by_task", [lambda it: it.a.clear(), assign("a", ())])
async def test_changes_that_cannot_be_separated_are_named(system, by_task):
    busy = system.entities(type("Busy", (Busy,), {}), lambda it: setattr(it, "a", [1]), by_task)[
        "a"
    ]
    with pytest.raises(Conflict, match=r"the handler and a background task have changed self\.a\."):
        await busy.ask(Busy.work, lambda it: it.a.append(2), Conflicts(system))


@pytest.mark.parametrize("module", [asyncio, queue])
async def test_a_redo_undoes_its_own_use_of_a_private_queue(system, module):
    class Queued(Account):
        def __init__(self, cls):
            self.jobs = cls()
            for job in (1, 2):
                self.jobs.put_nowait(job)

        async def _put(self):
            self.jobs.put_nowait(4)

        async def work(self, conflicts):
            taken = [self.jobs.get_nowait()]
            self.jobs.task_done()
            self.jobs.put_nowait(3)
            if not conflicts.tries:
                await asyncio.create_task(self._put(), context=contextvars.Context())
            await conflicts.meet()
            return taken

        def drain(self):
            jobs = [self.jobs.get_nowait() for _ in range(self.jobs.qsize())]
            for _ in jobs:
                self.jobs.task_done()
            with pytest.raises(ValueError, match="too many times"):
                self.jobs.task_done()
            return jobs

    orders = {"Queue": [1, 2, 4, 3], "LifoQueue": [4, 3, 2, 1], "PriorityQueue": [1, 2, 3, 4]}
    for name, order in orders.items():
        cls = type("Queued", (Queued,), {}, table=name)
        queued = system.entities(cls, getattr(module, name))["a"]
        assert await queued.ask(Queued.work, Conflicts(system, 2)) == order[:1]
        assert await queued.ask(Queued.drain) == order[1:]


@pytest.mark.parametrize("size", [0, 5000])
async def test_data_stays_private_while_a_background_task_has_it_in_a_variable(system, size):
    class Worker(Account):
        def __init__(self):
            self.jobs, self.log = asyncio.Queue(), [0] * size
            self.start_task(self._consume, self.jobs, self.log)

        async def _consume(self, jobs, log):
            while True:
                log.append(await jobs.get())
                jobs.task_done()

        async def add(self, conflicts):
            self.log.append("h")
            await self.jobs.put("t")
            await self.jobs.join()
            await conflicts.meet()
            return "".join(self.log[size:])

    worker = system.entities(Worker)["a"]
    for call in (1, 2, 3):
        assert await worker.ask(Worker.add, Conflicts(system, 2)) == "th" * call


async def test_a_consumer_of_a_private_queue_gets_each_item_once(system):
    class Worker(Account):
        def __init__(self):
            self.jobs, self.done = asyncio.Queue(), []
            self.start_task(self._consume)

        async def _consume(self):
            while True:
                job = await self.jobs.get()
                self.done.append(job)
                self.jobs.task_done()

        async def add(self, number, conflicts):
            for _ in range(2):
                await self.jobs.put([number])
            await self.jobs.join()
            await conflicts.meet()
            return self.done

    worker = system.entities(Worker)["a"]
    assert await worker.ask(Worker.add, 1, Conflicts(system, 2)) == [[1], [1]]
    assert await worker.ask(Worker.add, 2, Conflicts(system, 2)) == [[1], [1], [2], [2]]


@pytest.mark.parametrize("is_inner", [False, True])
async def test_what_garbage_holds_and_a_try_hands_out_is_not_changed_twice(
    system, collections, is_inner
):
    class Littering(Account):
        def __init__(self):
            self.nested, cycle = [[]], []
            cycle += cycle, self.nested if is_inner else self.nested[0]

        async def work(self):
            self.nested[0].append(1)
            handed.append(self.nested[0])
            await conflicts.meet()
            return len(self.nested[0])

    handed, conflicts = [], Conflicts(system)
    refused = pytest.raises(Conflict, match=r"a list of self\.nested, and garbage hides")
    with contextlib.nullcontext() if is_inner else refused:
        assert await system.entities(Littering)["a"].ask(Littering.work) == 1


async def test_a_redo_collects_no_garbage_for_an_object_that_has_a_name(system, collections):
    class Sharing(Account):
        def __init__(self, given):
            self.logs = [given, LOG]

        async def work(self):
            for log in self.logs:
                log.append(1)
            await conflicts.meet()
            return len(self.logs[0])

    conflicts = Conflicts(system)
    assert await system.entities(Sharing, [])["a"].ask(Sharing.work) == 2
    assert collections == []
