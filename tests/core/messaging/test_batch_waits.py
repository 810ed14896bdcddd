"""Batches that wait to fill, return arrays, and fail item by item."""

import asyncio

import pytest

from reactor import Actor, Failed, System, batch_handler, handler


class Model(Actor):
    def __init__(self, seen):
        self.seen = seen

    @batch_handler(limit=3, wait=5)
    def note(self, items):
        self.seen.append(items)
        return [Failed(item) if isinstance(item, Exception) else item for item in items]

    @batch_handler()
    def give(self, results):
        return results[0]

    def plain(self):
        self.seen.append("plain")

    @handler(priority=1)
    def urgent(self):
        self.seen.append("urgent")


@pytest.fixture(params=["actor", "pool", "entity"])
def make(request, system):
    def make(seen, **options):
        if request.param == "actor":
            return system.spawn(Model, seen, **options)
        if request.param == "pool":
            return system.pool(Model, seen, size=2, **options)
        return system.entities(Model, seen, idle=1, **options)[0]

    return make


async def test_a_batch_leaves_when_it_is_full_or_its_time_is_over(make, clock):
    model = make(seen := [])
    for item in range(5):
        model.tell(Model.note, item)
        await clock.advance(1)
    assert seen == [[0, 1, 2]]
    assert await model.ask(Model.urgent) is None
    await clock.advance(2.9)
    assert seen == [[0, 1, 2], "urgent"]
    await clock.advance(0.2)
    assert seen == [[0, 1, 2], "urgent", [3, 4]]


async def test_a_batch_that_cannot_grow_does_not_wait(make, clock):
    model = make(seen := [], mailbox=2)
    model.tell(Model.note, 0)
    await clock.advance(1)
    await model.ask(Model.plain)
    model.tell(Model.note, 1)
    await model.ask(Model.note, 2)
    model.tell(Model.note, 3)
    await clock.advance(1)
    await model.stop()
    assert seen == [[0], "plain", [1, 2], [3]]
    assert clock.now() == pytest.approx(2)


async def test_a_shutdown_ends_the_wait(transport, clock):
    seen = []
    async with System(transport=transport) as system:
        system.spawn(Model, seen).tell(Model.note, 0)
        system.pool(Model, seen, size=1).tell(Model.note, 0)
        await asyncio.sleep(1)
    assert seen == [[0], [0]]
    assert clock.now() < 2


async def test_an_ask_that_times_out_leaves_the_batch(system, clock):
    model = system.spawn(Model, seen := [])
    with pytest.raises(TimeoutError):
        await model.ask(Model.note, 0, timeout=1)
    assert await model.ask(Model.note, 1) == 1
    assert seen == [[1]]


async def test_a_failed_item_fails_its_ask_or_is_a_dead_letter(system, logs):
    model = system.spawn(Model, seen := [])
    model.tell(Model.note, KeyError())
    failed, good = model.ask(Model.note, StopIteration()), model.ask(Model.note, 1)
    assert await good == 1
    with pytest.raises(RuntimeError, match="StopIteration"):
        await failed
    assert len(seen) == system.dead_letters.count == 1
    assert logs.take("failed it with KeyError")


async def test_any_sequence_is_a_result(system):
    numpy = pytest.importorskip("numpy")
    model = system.spawn(Model, [])
    for results in ((7,), range(7, 8), numpy.array([7])):
        assert await model.ask(Model.give, results) == 7
    assert list(await model.ask(Model.give, numpy.array([[1, 2]]))) == [1, 2]
    for results in ({0: 7}, {7}, iter([7]), numpy.array(7), numpy.array([7, 8])):
        with pytest.raises(TypeError, match="one per item"):
            await model.ask(Model.give, results)


def test_wrong_options_are_refused():
    for wait in (-1, float("nan"), float("inf"), "1"):
        with pytest.raises(ValueError, match="wait must be"):
            batch_handler(wait=wait)
    with pytest.raises(TypeError, match="takes an exception"):
        Failed(ValueError)
