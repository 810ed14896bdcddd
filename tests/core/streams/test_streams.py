"""The corner cases of streams within one process. `tests/placements` has their promises."""

import asyncio
import functools
import itertools
import pickle
import random
import threading
import time

import anyio
import pytest

from reactor import Actor, ActorStopped, Deadlock, MailboxFull, System, batch_handler, handler
from reactor._core.streams import producer
from reactor.codecs import Http, Response
from reactor.net import ChannelsActor
from reactor.testing import Probe, run_until_idle
from tests.support import Recorder, until


def decorated(method):
    @functools.wraps(method)
    def call(*args):
        return method(*args)

    return call


class PlainSource(Actor):
    def __init__(self, log=None):
        self.log = [] if log is None else log

    def note(self, item):
        self.log.append(item)

    def crash(self):
        raise ValueError("crashed")

    def on_stop(self):
        self.log.append("on_stop")

    def count(self, stop=None):
        try:
            yield from itertools.islice(itertools.count(), stop)
        finally:
            self.log.append("closed")

    def items(self, function, *args):
        yield from function(self, *args)

    @decorated
    def wrapped(self):
        yield "wrapped"

    def call(self, function, *args):
        return function(*args)

    def _private(self):
        yield 1


class Source(PlainSource):
    async def run(self, function, *args):
        return await function(*args)

    async def awaited(self, function, *args):
        items = function(self, *args)
        try:
            async for item in items:
                yield item
        finally:
            await items.aclose()

    @handler(reentrant=True)
    async def follow(self, queue):
        try:
            while True:
                yield await queue.get()
        finally:
            await asyncio.sleep(0)
            self.log.append("closed")

    async def in_scopes(self, kind):
        try:
            if kind == "anyio":
                with anyio.move_on_after(5):
                    while True:
                        yield "item"
            else:
                async with asyncio.TaskGroup() as group:
                    group.create_task(asyncio.Event().wait())
                    while True:
                        yield "item"
            yield "after"
        finally:
            self.log.append("closed")

    @handler(priority=5)
    def urgent(self):
        for _ in range(3):
            self.log.append("stretch")
            yield None

    async def stubborn(self):
        try:
            while True:
                yield 1
        except asyncio.CancelledError:
            yield 2
        finally:
            self.log.append("closed")

    @batch_handler()
    def batched(self, items):
        yield items


async def collect(stream):
    return [item async for item in stream]


async def test_mistakes_say_what_to_write(system, clock):
    source = system.spawn(Source)
    for verb in source.ask, source.tell, source.send:
        with pytest.raises(TypeError, match=r"async for item in ref.stream\(Source.count, "):
            verb(Source.count)
    for method, text in [
        (Source.note, r"await ref.ask\(Source.note, "),
        (Source._private, "is private"),
        (Source.on_stop, "is a hook"),
        (Source.batched, "cannot be a batch handler"),
    ]:
        with pytest.raises(TypeError, match=text):
            source.stream(method)
    with pytest.raises(TypeError, match="stpo"):
        source.stream(Source.count, stpo=1)
    with pytest.raises(TypeError, match="is not awaited"):
        await source.stream(Source.count)
    with pytest.raises(RuntimeError, match="use `async for`"):
        list(source.stream(Source.count))
    with pytest.raises(TypeError, match="pass the Ref"):
        pickle.dumps(source.stream(Source.count))
    with pytest.raises(RuntimeError, match="cannot stash"):
        await collect(source.stream(Source.items, lambda actor: [actor.stash()]))
    with pytest.raises(TypeError, match="needs plain methods"):
        cls = type("Blocking", (PlainSource,), {"awaited": Source.awaited})
        await collect(system.spawn(cls, blocking=True).stream(cls.awaited, None))

    stream = source.stream(Source.follow, asyncio.Queue())
    first = asyncio.create_task(collect(stream))
    await run_until_idle(system)
    with pytest.raises(RuntimeError, match="another reader"):
        await anext(stream)
    stream.close()
    with pytest.raises(RuntimeError, match="has been closed"):
        await first


async def test_a_generator_may_be_decorated_or_bound_by_partial(system):
    source = system.spawn(Source)
    assert await collect(source.stream(Source.wrapped)) == ["wrapped"]
    assert await collect(source.stream(functools.partial(Source.count, stop=2))) == [0, 1]


async def test_a_stretch_holds_the_actor_and_a_yield_frees_it(system, clock):
    async def stretches(actor, gate):
        for number in range(2):
            actor.log.append(f"begin {number}")
            await gate.acquire()
            actor.log.append(f"end {number}")
            yield number

    source, gate = system.spawn(Source, log := []), asyncio.Semaphore(0)
    stream = source.stream(Source.awaited, stretches, gate)
    for number in range(2):
        source.tell(Source.note, f"message {number}")
        await run_until_idle(system)
        gate.release()
        assert await anext(stream) == number
        await run_until_idle(system)
    assert log == ["begin 0", "end 0", "message 0", "begin 1", "end 1", "message 1"]


async def test_a_reentrant_generator_frees_the_actor_at_each_await(system):
    source, queue = system.spawn(Source, log := []), asyncio.Queue()
    stream = source.stream(Source.follow, queue)
    await source.ask(Source.call, queue.put_nowait, "news")
    assert await anext(stream) == "news"
    await source.stop(grace=600)
    assert log == ["closed", "on_stop"]


async def test_fast_streams_starve_neither_the_mailbox_nor_the_loop_nor_each_other(system):
    source, seen = system.spawn(Source), [0, 0]

    async def read(index):
        async for seen[index] in source.stream(Source.count):
            pass

    readers = [asyncio.create_task(read(index)) for index in range(2)]
    while min(seen) < 1000:
        await source.ask(Source.note, None)
        await asyncio.sleep(0.001)
    for reader in readers:
        reader.cancel()
    await asyncio.wait(readers)


async def test_streams_that_wait_for_their_turns_do_not_fill_the_mailbox(system):
    source, seen = system.spawn(Source, log := [], mailbox=3), [0] * 12

    async def read(index):
        async for seen[index] in source.stream(Source.count):
            pass

    readers = [asyncio.create_task(read(index)) for index in range(len(seen))]
    await until(lambda: min(seen) > 0)
    for number in range(20):
        source.tell(Source.note, number)
        await source.ask(Source.call, len, "")
    assert log == list(range(20))
    furthest = max(seen)
    await until(lambda: min(seen) > furthest)
    for reader in readers:
        reader.cancel()
    await asyncio.wait(readers)


async def test_a_loops_iterator_gives_coroutines_that_take_their_item_when_awaited(system, clock):
    values = [0, None, (1, 2), (), StopIteration(3), *range(4, 12)]
    stream = system.spawn(Source).stream(Source.items, lambda actor: values)
    await run_until_idle(system)
    items = aiter(stream)
    seen = [await anext(items) for _ in range(5)]
    cancelled = asyncio.create_task(anext(items))
    cancelled.cancel()
    await asyncio.wait([cancelled])
    anext(items).close()
    seen.append(await asyncio.create_task(anext(items)))
    seen.append(await asyncio.wait_for(anext(items), 1))
    seen.append(await anext(items, "default"))
    seen.append(await anext(stream))
    seen += await asyncio.gather(anext(items), anext(items))
    assert seen == values[:-2]
    late = anext(items)
    stream.close()
    with pytest.raises(RuntimeError, match="has been closed"):
        await late

    for is_begun in False, True:
        stream = system.spawn(Source).stream(Source.count)
        await run_until_idle(system)
        first = [await anext(stream) for _ in range(2 * is_begun)]
        assert await anext(aiter(stream)) == len(first)


async def test_large_arrays_count_for_their_size(system, clock):
    released = memoryview(b"")
    released.release()

    def arrays(actor):
        yield released
        while True:
            actor.log.append("made")
            yield memoryview(bytes(2**21))

    with system.spawn(Source, log := []).stream(Source.items, arrays) as stream:
        assert await anext(stream) is released
        await run_until_idle(system)
        assert len(log) == 2


async def test_a_slow_stretch_after_quick_ones_lets_the_loop_run(system):
    def slowing(actor):
        yield from range(100)
        for _ in range(3):
            asyncio.get_running_loop().call_soon(actor.log.append, "loop")
            time.sleep(0.02)
            yield actor.log.append("stretch")

    await collect(system.spawn(Source, log := []).stream(Source.items, slowing))
    assert log == ["stretch", "loop"] * 3


@pytest.mark.parametrize("size", [None, 1], ids=["actor", "pool"])
async def test_a_stream_of_high_priority_lets_waiting_messages_pass(system, size):
    source = (
        system.spawn(Source, log := []) if size is None else system.pool(Source, log := [], size=1)
    )
    stream = source.stream(Source.urgent)
    for _ in range(3):
        source.tell(Source.note, "message")
    await collect(stream)
    await source.ask(Source.call, len, "")
    assert "message" in log[:3]


async def test_scopes_may_span_a_yield(system, clock):
    source = system.spawn(Source, log := [])
    stream = source.stream(Source.in_scopes, "anyio")
    await clock.advance(6)
    assert [item for item, _ in itertools.groupby(await collect(stream))] == ["item", "after"]
    for stream in (
        source.stream(Source.in_scopes, "anyio"),
        source.stream(Source.in_scopes, "group"),
        source.stream(Source.stubborn),
    ):
        await anext(stream)
        stream.close()
    await run_until_idle(system)
    assert log == ["closed"] * 4


async def test_a_later_stretch_may_catch_its_own_timeout_at_an_await(system, clock):
    async def impatient(actor):
        for number in range(3):
            try:
                async with asyncio.timeout(1):
                    await asyncio.Event().wait()
            except TimeoutError:
                if number == 2:
                    await asyncio.sleep(1)
            yield number
        await asyncio.sleep(1)

    assert await collect(system.spawn(Source).stream(Source.awaited, impatient)) == [0, 1, 2]


async def test_a_quiet_stream_follows_the_virtual_clock_and_is_no_long_wait(system, clock, logs):
    async def hourly(actor):
        for hour in range(3):
            await asyncio.sleep(3600)
            yield hour

    source = system.spawn(Source)
    assert await source.ask(Source.call, len, "") == 0
    times = [clock.now() async for _ in source.stream(Source.awaited, hourly)]
    assert times == pytest.approx([3600, 7200, 10800], abs=1)
    assert not logs.take("for over")


async def test_a_stream_that_is_closed_in_the_mailbox_never_starts(system):
    source, gate = system.spawn(Source, log := []), asyncio.Event()
    source.tell(Source.run, gate.wait)
    source.stream(Source.count).close()
    source.stream(Source.count)
    queued = source.stream(Source.count)
    stopped = source.stop()
    gate.set()
    await stopped
    with pytest.raises(ActorStopped):
        await anext(queued)
    assert log == ["on_stop"]


async def test_a_failing_cleanup_is_logged_and_is_no_crash(system, logs):
    def failing(actor):
        try:
            yield from itertools.count()
        finally:
            raise OSError("cleanup")

    source = system.spawn(Source)
    async for _ in source.stream(Source.items, failing):
        break
    await source.ask(Source.note, None)
    assert len(logs.take("failed after the asker had gone")) == 1


async def test_a_restart_ends_the_streams_before_on_stop(system, logs):
    source = system.spawn(Source, log := [])
    streams = [source.stream(Source.count), source.stream(Source.follow, asyncio.Queue())]
    source.tell(Source.crash)
    await source.ask(Source.note, "new")
    assert log == ["closed", "closed", "on_stop", "new"]
    for stream in streams:
        with pytest.raises(ActorStopped, match="restarted") as raised:
            await collect(stream)
        assert isinstance(raised.value.__cause__, ValueError)
    assert await collect(source.stream(Source.count, 2)) == [0, 1]
    logs.take("crashed")


async def test_a_generator_that_ignores_a_stop_is_left_behind(system, clock, logs):
    async def deaf(actor, gate):
        yield 1
        while not gate.is_set():
            try:
                await gate.wait()
            except asyncio.CancelledError:
                continue
        yield 2

    source, gate = system.spawn(Source), asyncio.Event()
    parked, stream = source.stream(Source.count), source.stream(Source.awaited, deaf, gate)
    await run_until_idle(system)
    await source.stop(grace=1)
    assert logs.take("left behind")
    gate.set()
    await run_until_idle(system)
    for each in parked, stream:
        with pytest.raises(ActorStopped):
            await collect(each)


async def test_a_stream_keeps_an_entity_awake(system, clock):
    sources = system.entities(Source, idle=1)
    stream = sources["a"].stream(Source.count)
    await clock.advance(60)
    assert "a" in sources
    stream.close()
    await clock.advance(60)
    assert "a" not in sources


async def test_a_shutdown_lets_a_handler_finish_reading():
    async def slow(actor):
        for number in range(3):
            await asyncio.sleep(0.01)
            yield number

    async def read(source):
        seen.extend(await collect(source.stream(Source.awaited, slow)))

    seen = []
    async with System(grace=600) as system:
        source = system.spawn(Source)
        unread = source.stream(Source.count)
        system.spawn(Recorder).tell(Recorder.run, read, source)
    assert seen == [0, 1, 2]
    with pytest.raises(ActorStopped):
        await collect(unread)


@pytest.mark.parametrize("threads", [1, 2])
async def test_cycles_through_a_stream_are_deadlocks(threads):
    async def asking(actor, reader):
        yield 0
        yield await reader.ask(Source.call, len, "")

    async with System(threads=threads) as system:
        source, reader = system.spawn(Source, thread=0), system.spawn(Source, thread=threads - 1)
        with pytest.raises(Deadlock):
            await reader.ask(
                Source.run, lambda: collect(source.stream(Source.awaited, asking, reader))
            )
        stream = source.stream(Source.count)  # it has begun when its own actor starts to read it
        with pytest.raises(Deadlock):
            await source.ask(Source.run, collect, stream)
        assert await collect(source.stream(Source.count, 1)) == [0]


async def test_an_actor_has_a_limited_number_of_streams(system):
    source = system.spawn(Source, mailbox=10**6)
    queue = asyncio.Queue()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(producer, "MAX_STREAMS", 3)
        streams = [source.stream(Source.follow, queue) for _ in range(4)]
        with pytest.raises(MailboxFull, match="3 open streams"):
            await anext(streams[-1])


@pytest.mark.parametrize("options", [{}, {"blocking": True}, {"stealable": True}], ids=str)
@pytest.mark.parametrize("size", [None, 2], ids=["actor", "pool"])
async def test_every_kind_of_actor_serves_more_streams_than_it_has_members(options, size):
    def threads(actor):
        for _ in range(300):
            yield threading.get_ident()

    async with System(threads=2, grace=600) as system:
        spawn = system.spawn if size is None else functools.partial(system.pool, size=size)
        source = spawn(PlainSource, log := [], **options)
        unread = [source.stream(PlainSource.count) for _ in range(5)]
        assert await asyncio.gather(*map(anext, unread)) == [0] * 5
        assert await collect(source.stream(PlainSource.count, 1000)) == list(range(1000))
        [ident] = set(await collect(source.stream(PlainSource.items, threads)))
        assert ident != threading.get_ident() or "blocking" not in options
        unread.pop()
        await until(lambda: log == ["closed"] * 2)
        await source.stop()
        assert log.count("closed") == 6
        with pytest.raises(ActorStopped):
            await collect(unread[0])


async def test_a_blocking_handler_reads_with_a_plain_loop(system, clock):
    async def hourly(actor):
        for hour in range(2):
            await asyncio.sleep(3600)
            yield hour

    source, reader = system.spawn(Source), system.spawn(PlainSource, blocking=True)
    stream = source.stream(Source.awaited, hourly)
    assert await reader.ask(PlainSource.call, list, stream) == [0, 1]
    with pytest.raises(Deadlock):
        await reader.ask(PlainSource.call, lambda: list(reader.stream(PlainSource.count)))


async def test_a_reader_may_be_on_a_loop_of_its_own(system):
    source = system.spawn(Source)
    reading = collect(source.stream(Source.count, 1000))
    assert await asyncio.to_thread(asyncio.run, reading) == list(range(1000))


async def test_a_probe_records_a_stream_and_answers_with_items(system):
    probe = Probe(system, Source)
    assert await collect(probe.ref.stream(Source.count, 5)) == []
    await probe.expect(Source.count, 5)
    probe.answer(Source.count, range)
    assert await collect(probe.ref.stream(Source.count, 2)) == [0, 1]


async def test_a_snapshot_shows_an_open_stream(system):
    source = system.spawn(Source, name="source")
    stream = source.stream(Source.count)
    await anext(stream)
    [row] = (await system.snapshot())["suspended"]
    assert (row["path"], row["method"]) == ("/source", "count")
    assert [frame["function"] for frame in row["stack"]] == ["count"]


async def test_a_response_streams_until_the_client_leaves(system):
    async def lines(actor, stalls):
        try:
            yield "one\n"
            yield b"two\n"
            if stalls:
                await asyncio.Event().wait()
        finally:
            actor.log.append("closed")

    class Site(ChannelsActor):
        def on_message(self, channel, request):
            return Response(source.stream(Source.awaited, lines, request.path == "/stall"))

    source = system.spawn(Source, log := [])
    server = await system.listen(Site, "tcp://127.0.0.1:0", codec=Http)
    async with server:
        for path, last in ("/", b"two\n\r\n0\r\n\r\n"), ("/stall", b"two\n"):
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            writer.write(f"GET {path} HTTP/1.1\r\nHost: here\r\n\r\n".encode())
            assert b"one\n" in await reader.readuntil(last)
            writer.close()
            await writer.wait_closed()
        await until(lambda: log == ["closed"] * 2)


class Guarded(Actor):
    """Fails if two of its stretches, handlers or hooks ever overlap."""

    def __init__(self, chance, counts):
        self.chance, self.counts, self.is_held = chance, counts, False

    async def hold(self):
        self.counts["overlaps"] += self.is_held
        self.is_held = True
        try:
            for _ in range(self.chance.randrange(3)):
                await asyncio.sleep(0)
        finally:
            self.is_held = False

    async def on_stop(self):
        await self.hold()

    def crash(self):
        raise ValueError("crashed")

    async def numbers(self, count):
        self.counts["open"] += 1
        try:
            for number in range(count):
                await self.hold()
                yield number
        finally:
            self.counts["open"] -= 1
            await self.hold()


@pytest.mark.parametrize("seed", range(3))
async def test_stretches_never_overlap_whatever_ends_them(system, logs, seed):
    chance, counts = random.Random(seed), {"overlaps": 0, "open": 0}
    entities = system.entities(Guarded, chance, counts, idle=0.001)

    async def read(ref, count, leave_at):
        seen = []
        try:
            async for number in ref.stream(Guarded.numbers, count):
                seen.append(number)
                if number == leave_at:
                    break
                await asyncio.sleep(0)
            else:
                assert len(seen) == count
        except ActorStopped:
            pass
        assert seen == list(range(len(seen)))

    readers = []
    for _ in range(300):
        ref, action = entities[chance.randrange(2)], chance.random()
        if action < 0.5 or not readers:
            count, leave_at = chance.choice([0, 3, 200]), chance.randrange(-20, 20)
            readers.append(asyncio.create_task(read(ref, count, leave_at)))
        elif action < 0.7:
            chance.choice(readers[-5:]).cancel()
        elif action < 0.94:
            ref.tell(Guarded.hold)
        elif action < 0.97:
            ref.tell(Guarded.crash)
        else:
            ref.stop()
        for _ in range(chance.randrange(12)):
            await asyncio.sleep(0)
    for outcome in await asyncio.gather(*readers, return_exceptions=True):
        assert outcome is None or isinstance(outcome, asyncio.CancelledError)
    await until(lambda: not len(entities))
    assert counts == {"overlaps": 0, "open": 0}
    logs.take("")
