"""`Pool.map`: order, laziness, errors, and what is withdrawn."""

import asyncio
import itertools
import random
from types import SimpleNamespace

import numpy
import pytest

from reactor import Actor, ActorStopped, Deadlock, batch_handler, handler
from reactor.overload import Overload
from reactor.testing import run_until_idle
from tests.support import until

LARGE = bytes(16 * 2**20)

both_orders = pytest.mark.parametrize("ordered", [True, False])


class Worker(Actor):
    def __init__(self, begun):
        self.begun = begun

    def echo(self, item):
        self.begun.append(item)
        if isinstance(item, Exception):
            raise item
        return item

    async def sleep(self, seconds):
        self.begun.append(seconds)
        await asyncio.sleep(abs(seconds))
        if seconds < 0:
            raise ValueError(seconds)
        return seconds

    def inflate(self, item):
        return {"item": item, "data": LARGE}

    @handler(cancellable=True)
    async def sleep_cancellably(self, seconds):
        try:
            await asyncio.sleep(seconds)
        finally:
            self.begun.append(seconds)

    @batch_handler(limit=100, wait=1)
    def sizes(self, items):
        return [len(items)] * len(items)

    async def ask_parent(self, parent):
        return await parent.ask(Parent.ping)


class Parent(Actor):
    def ping(self):
        pass

    async def map(self):
        return await anext(self.pool(Worker, [], size=1).map(Worker.ask_parent, [self.ref]))


async def lazily(items):
    for item in items:
        yield item


both_sources = pytest.mark.parametrize("source", [iter, lazily])


async def listed(results):
    return [each async for each in results]


@both_sources
async def test_results_come_in_order_or_as_they_are_ready(system, clock, source):
    pool = system.pool(Worker, [], size=3)
    assert await listed(pool.map(Worker.sleep, source([3, 1, 2]))) == [3, 1, 2]
    assert await listed(pool.map(Worker.sleep, source([3, 1, 2]), ordered=False)) == [1, 2, 3]
    assert clock.now() == pytest.approx(6)
    assert await listed(pool.map(Worker.sleep, source([]))) == []


@both_orders
@both_sources
async def test_any_mix_of_durations_gives_every_result_once(system, clock, ordered, source):
    chance = random.Random(1)
    for size, ahead in itertools.product((1, 3), (1, 2, 5, None)):
        items = [chance.choice([0, 0, chance.random()]) for _ in range(80)]
        pool = system.pool(Worker, [], size=size, mailbox=chance.choice([1, 4, 4096]))
        results = await listed(pool.map(Worker.sleep, source(items), ordered=ordered, ahead=ahead))
        assert results == items if ordered else sorted(results) == sorted(items)


@both_orders
@both_sources
async def test_a_slow_reader_holds_back_an_endless_source(system, clock, ordered, source):
    drawn = itertools.count()
    pool = system.pool(Worker, [], size=2, mailbox=200)
    async for item in pool.map(Worker.echo, source(drawn), ordered=ordered):
        if item == 3000:
            await asyncio.sleep(60)
            break
    assert next(drawn) <= 3001 + 100 + 2


@both_sources
async def test_one_slow_item_holds_back_the_source(system, clock, source):
    begun = []
    items = source(itertools.chain([60], itertools.repeat(0)))
    assert await anext(system.pool(Worker, begun, size=2).map(Worker.sleep, items, ahead=9)) == 60
    assert len(begun) == 9


@both_orders
async def test_a_result_does_not_wait_for_the_source(system, ordered):
    queue = asyncio.Queue()

    async def source():
        while item := await queue.get():
            yield item

    queue.put_nowait(3)
    seen = []
    async for item in system.pool(Worker, [], size=2).map(Worker.echo, source(), ordered=ordered):
        seen.append(item)
        queue.put_nowait(item - 1)
    assert seen == [3, 2, 1]


@both_orders
@both_sources
async def test_an_error_of_the_source_follows_the_results(system, clock, ordered, source):
    def items():
        yield from (1, 2)
        raise OSError("the source")

    pool = system.pool(Worker, [], size=2)
    results = pool.map(Worker.sleep, source(items()), ordered=ordered, return_exceptions=True)
    assert [await anext(results), await anext(results)] == [1, 2]
    with pytest.raises(OSError, match="the source"):
        await anext(results)
    assert await listed(results) == []


@both_orders
@both_sources
@pytest.mark.parametrize("ending", ["break", "cancel", "error"])
async def test_ending_early_withdraws_the_rest(system, clock, logs, ordered, source, ending):
    begun = []
    pool = system.pool(Worker, begun, size=2)
    first = {"break": 1, "cancel": 50, "error": -1}[ending]
    items = source(itertools.chain([first], itertools.repeat(-50)))
    try:
        async with asyncio.timeout(10):
            async for _ in pool.map(Worker.sleep, items, ordered=ordered):
                break
    except (TimeoutError, ValueError) as error:
        assert type(error) is {"cancel": TimeoutError, "error": ValueError}[ending]
    await asyncio.sleep(1000)
    assert len(begun) <= 3
    assert logs.unexpected_errors() == []
    assert len(asyncio.all_tasks()) <= 2


async def test_closing_cancels_cancellable_handlers_and_closes_the_source(system, clock):
    ended = []

    async def source():
        task = asyncio.current_task()
        try:
            for seconds in itertools.count(0, 100):
                yield seconds
        finally:
            ended.append(asyncio.current_task() is task)

    results = system.pool(Worker, ended, size=2).map(Worker.sleep_cancellably, source())
    await anext(results)
    await asyncio.sleep(1)
    await results.aclose()
    assert True in ended
    await run_until_idle(system)
    assert sorted(ended) == [0, True, 100, 200]
    assert await listed(results) == []


async def test_a_stopped_pool_ends_a_map_that_returns_exceptions(system):
    pool = system.pool(Worker, [], size=2)
    await pool.stop()
    with pytest.raises(ActorStopped):
        await listed(pool.map(Worker.echo, itertools.count(), return_exceptions=True))


@both_orders
@both_sources
async def test_a_map_draws_no_more_for_a_pool_that_has_stopped(system, ordered, source):
    pool, drawn = system.pool(Worker, [], size=2), itertools.count()
    await pool.stop()
    with pytest.raises(ActorStopped):
        await listed(pool.map(Worker.echo, source(drawn), ordered=ordered))
    assert (next(drawn), system.dead_letters.count) == (1, 0)
    assert await listed(pool.map(Worker.echo, source([]), ordered=ordered)) == []


async def most_ahead(pool, method, item, source):
    drawn, most, yielded = [], 0, 0
    async for _ in pool.map(method, source(drawn.append(None) or item for _ in range(100))):
        most, yielded = max(most, len(drawn) - yielded), yielded + 1
    assert yielded == 100
    return most


@both_sources
async def test_large_items_or_results_shrink_the_window(system, source):
    pool = system.pool(Worker, [], size=2)
    view = numpy.frombuffer(LARGE, "u1")[1:]
    for item in (LARGE, view, ("name", LARGE), SimpleNamespace(data=LARGE), [LARGE[:4096]] * 4096):
        assert await most_ahead(pool, Worker.echo, item, source) <= 4
    assert await most_ahead(pool, Worker.inflate, 1, source) <= 8


async def test_stop_async_iteration_does_not_end_a_map_in_silence(system):
    def items():
        yield 1
        raise StopAsyncIteration

    pool = system.pool(Worker, [], size=2)
    for source in (items(), [1, StopAsyncIteration(), 3]):
        with pytest.raises(RuntimeError, match="raised StopAsyncIteration"):
            await listed(pool.map(Worker.echo, source))


async def test_a_map_fills_batches_and_is_never_shed(system, clock):
    pool = system.pool(Worker, [], size=2)
    assert await listed(pool.map(Worker.sizes, range(1030))) == [100] * 1000 + [30] * 30
    shedding = system.pool(Worker, [], size=8, mailbox=4, shed_below=1)
    assert await listed(shedding.map(Worker.echo, range(100))) == list(range(100))


@pytest.mark.options(overload=Overload(memory_limit=2**20, mailbox=4))
async def test_a_map_keeps_within_a_mailbox_that_overload_control_has_limited(system):
    await until(lambda: system.overload_control.taken["limit_mailboxes"])
    pool = system.pool(Worker, [], size=2, shed_below=1)
    assert await listed(pool.map(Worker.echo, range(100))) == list(range(100))


async def test_a_member_that_asks_the_reader_is_a_deadlock(system):
    with pytest.raises(Deadlock):
        await system.spawn(Parent).ask(Parent.map)


async def test_mistakes_are_refused_at_the_call(system):
    pool = system.pool(Worker, [], size=1)
    with pytest.raises(TypeError, match="not a method of Worker"):
        pool.map(Parent.ping, [])
    with pytest.raises(TypeError, match="not iterable"):
        pool.map(Worker.echo, 5)
    with pytest.raises(ValueError, match="ahead must be"):
        pool.map(Worker.echo, [], ahead=0)
    with pytest.raises(TypeError, match="async for"):
        list(pool.map(Worker.echo, []))
    with pytest.raises(TypeError, match="async for"):
        await pool.map(Worker.echo, [])
