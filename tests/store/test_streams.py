"""Each stretch of a durable entity's generator is a transaction."""

import asyncio
import itertools

import msgspec
import pytest

from reactor import Actor, System, handler
from reactor.store import Conflict, DurableActor, Storage, StoreError
from tests.store.support import Conflicts
from tests.support import Recorder


class Tally(msgspec.Struct):
    count: int = 0
    notes: list[str] = []


class Meter(DurableActor[Tally]):
    def read(self) -> Tally:
        return self.state

    def plain(self, function, *args):
        yield from function(self, *args)

    async def run(self, function, *args):
        return await function(self, *args)

    async def billed(self, count: int, stretch):
        try:
            for _ in range(count):
                self.state.count += 1
                yield self.state.count
            await stretch(self)
            yield -1
        finally:
            self.state.notes.append("closed")

    async def rows(self, table, changes: bool):
        async for key, row in table.scan():
            row.count += changes
            yield key

    @handler(reentrant=True)
    def overlapping(self):
        yield 1


class Numbers(Actor):
    def count(self, opened):
        opened.append(True)
        yield from range(3)


@pytest.fixture
def storage(tmp_path):
    return Storage(f"sqlite:///{tmp_path}/test.db")


async def collect(stream, seen=None):
    seen = [] if seen is None else seen
    async for item in stream:
        seen.append(item)
    return seen


async def stored(meter):
    await meter.stop()
    return await meter.ask(Meter.read)


async def test_an_item_leaves_after_its_commit_and_a_failed_stretch_has_no_effect(storage):
    def counting(meter, recorder):
        for number in itertools.count(1):
            meter.state.count = number
            recorder.tell(Recorder.note, number)
            if number == 3:
                raise KeyError(number)
            yield number

    async with System(store=storage) as system:
        meter, recorder = system.entities(Meter)["a"], system.spawn(Recorder)
        with pytest.raises(KeyError):
            async for number in meter.stream(Meter.plain, counting, recorder):
                assert number in await recorder.ask(Recorder.notes)  # a tell waits for the commit
        assert await recorder.ask(Recorder.notes) == [1, 2]
        assert await stored(meter) == Tally(2)
        with pytest.raises(TypeError, match="cannot be reentrant"):
            meter.stream(Meter.overlapping)


async def test_the_cleanup_commits_unless_it_interrupts_a_change(storage):
    async def stall(meter):
        reached.set()
        await asyncio.Event().wait()

    async def change_and_stall(meter):
        meter.state.count += 100
        await stall(meter)

    async with System(store=storage) as system:
        meters = system.entities(Meter)
        for stretch, notes in (stall, ["closed"]), (change_and_stall, []):
            meter, reached = meters[stretch.__name__], asyncio.Event()
            with meter.stream(Meter.billed, 2, stretch):
                await reached.wait()
            assert await stored(meter) == Tally(2, notes)

        async for _ in meters["at a yield"].stream(Meter.billed, 10**6, stall):
            break
        assert (await stored(meters["at a yield"])).notes == ["closed"]
        stream = meters["stopped"].stream(Meter.billed, 10**6, stall)
        await anext(stream)
        assert (await stored(meters["stopped"])).notes == ["closed"]


async def test_a_conflict_ends_the_stream_and_redoes_nothing(storage):
    async def conflict(meter):
        meter.state.count += 100
        await conflicts.meet()

    async with System(store=storage) as system:
        meter, conflicts = system.entities(Meter)["a"], Conflicts(system)
        with pytest.raises(Conflict, match="cannot be redone"):
            await collect(meter.stream(Meter.billed, 2, conflict), seen := [])
        assert (seen, conflicts.tries, await stored(meter)) == ([1, 2], 1, Tally(2))


async def test_a_change_to_a_part_from_before_a_yield_is_never_lost(storage):
    def keeping(meter):
        notes = meter.state.notes
        for note in "abc":
            notes.append(note)
            yield note

    def putting_back(meter):
        notes = meter.state.notes
        for note in "xy":
            notes.append(note)
            meter.state.notes = notes
            yield note

    def reading(meter):
        own = []
        for note in list(meter.state.notes):
            own.append(note)
            meter.state.count += 1
            yield own

    async with System(store=storage) as system:
        meter, table = system.entities(Meter)["a"], system.store.table("rows", Tally)
        with pytest.raises(StoreError, match="would be lost"):
            await collect(meter.stream(Meter.plain, keeping), seen := [])
        assert (await stored(meter)).notes == seen
        assert await collect(meter.stream(Meter.plain, reading)) == [["a"]]
        await collect(meter.stream(Meter.plain, putting_back))
        assert (await stored(meter)).notes == ["a", "x", "y"]

        for key in range(3):
            await table.put(key, Tally())
        assert await collect(meter.stream(Meter.rows, table, False)) == [0, 1, 2]
        with pytest.raises(StoreError, match="would be lost"):
            await collect(meter.stream(Meter.rows, table, True), seen := [])
        assert [key async for key, row in table.scan() if row.count] == seen


async def test_a_redo_does_not_read_a_stream_twice_unless_that_is_repeatable(storage):
    async def read(meter, conflicts):
        meter.state.count += sum(await collect(numbers.stream(Numbers.count, opened)))
        await conflicts.meet()

    async def read_repeatably(meter, conflicts):
        with system.store.repeatable():
            await read(meter, conflicts)

    async with System(store=storage) as system:
        meter, numbers, opened = system.entities(Meter)["a"], system.spawn(Numbers), []
        conflicts = Conflicts(system)
        with pytest.raises(Conflict, match="asked count"):
            await meter.ask(Meter.run, lambda meter: read(meter, conflicts))
        assert (len(opened), await stored(meter)) == (1, Tally(0))
        conflicts = Conflicts(system)
        await meter.ask(Meter.run, lambda meter: read_repeatably(meter, conflicts))
        assert (len(opened), await stored(meter)) == (3, Tally(3))
