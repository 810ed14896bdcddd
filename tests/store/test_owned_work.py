"""Tasks, context managers and cancelled handlers do not escape a transaction."""

import asyncio
import contextlib

import msgspec
import pytest

from reactor import handler
from reactor.store import DurableActor, StoreError
from tests.store.support import SqliteDatabase
from tests.support import Recorder


class Tally(msgspec.Struct):
    count: int = 0


class Scripted(DurableActor[Tally]):
    task = client = None

    @handler(cancellable=True)
    async def run(self, function):
        return await function(self)

    def call(self, function):
        return function(self)

    def peek(self):
        return self.state.count, self.task, self.client


@pytest.fixture
def db(tmp_path):
    return SqliteDatabase(tmp_path / "test.db")


async def append(seen, item):
    seen.append(item)


@contextlib.asynccontextmanager
async def telling(recorder, seen, name):
    seen.append(f"+{name}")
    recorder.tell(Recorder.note, f"+{name}")
    try:
        yield [name]
    finally:
        await asyncio.sleep(0)
        recorder.tell(Recorder.note, f"-{name}")
        seen.append(f"-{name}")


async def test_a_task_begins_after_the_commit_and_never_after_a_rollback(db, logs):
    logs.take("no space left")
    seen, started = [], asyncio.Queue()

    def start(actor):
        actor.state.count += 1
        actor.task = actor.start_task(append, seen, actor.state.count)
        started.put_nowait(actor.task)

    def start_and_raise(actor):
        start(actor)
        raise KeyError

    async with db.system() as system:
        entity = system.entities(Scripted)["a"]
        await entity.ask(Scripted.peek)
        async with db.stalled():
            reply = entity.ask(Scripted.call, start)
            first = await started.get()
            await asyncio.sleep(0.01)
            assert seen == []
        await reply
        await first
        with pytest.raises(KeyError):
            await entity.ask(Scripted.call, start_and_raise)
        await db.refuse_writes()
        with pytest.raises(StoreError):
            await entity.ask(Scripted.call, start)
        undone = [started.get_nowait(), started.get_nowait()]
        await asyncio.wait(undone)
        assert [task.cancelled() for task in undone] == [True, True]
        assert (seen, await entity.ask(Scripted.peek)) == ([1], (1, first, None))


async def test_a_redo_leaves_one_task_and_one_manager(db):
    seen, tries, has_read, may_go_on = [], [], asyncio.Event(), asyncio.Event()

    async def contend(actor):
        tries.append(len(tries))
        tally = await table.get("k") or Tally()
        actor.task = actor.start_task(append, seen, f"task {tries[-1]}")
        actor.client = await actor.enter(telling(recorder, seen, tries[-1]))
        has_read.set()
        await may_go_on.wait()
        await table.put("k", Tally(tally.count + 1))

    async with db.system() as system:
        table, recorder = system.store.table("tallies", Tally), system.spawn(Recorder)
        entity = system.entities(Scripted)["a"]
        reply = entity.ask(Scripted.run, contend)
        await has_read.wait()
        await table.put("k", Tally(10))
        may_go_on.set()
        await reply
        _, task, client = await entity.ask(Scripted.peek)
        await task
        assert (seen, client) == (["+0", "-0", "+1", "task 1"], [1])
        await entity.stop()
        assert await recorder.ask(Recorder.notes) == ["+1", "-1"]


async def test_a_rollback_leaves_its_managers_and_restores_their_attributes(db):
    seen = []

    async def enter_and_raise(actor):
        actor.client = await actor.enter(telling(recorder, seen, "a"))
        await actor.enter(telling(recorder, seen, "b"))
        raise KeyError

    async with db.system() as system:
        entity, recorder = system.entities(Scripted)["a"], system.spawn(Recorder)
        with pytest.raises(KeyError):
            await entity.ask(Scripted.run, enter_and_raise)
        assert await entity.ask(Scripted.peek) == (0, None, None)
        await entity.stop()
        assert (seen, await recorder.ask(Recorder.notes)) == (["+a", "+b", "-b", "-a"], [])


async def test_a_task_cannot_reach_the_state_or_be_awaited_before_its_commit(db):
    outcomes, in_handler = asyncio.Queue(), asyncio.Event()

    async def touch(actor):
        await in_handler.wait()
        with pytest.raises(StoreError):
            actor.state.count += 1
        outcomes.put_nowait("refused")

    async def while_it_runs(actor):
        in_handler.set()
        return await outcomes.get()

    async def await_own(actor):
        await actor.start_task(asyncio.sleep, 0)

    async with db.system() as system:
        entity = system.entities(Scripted)["a"]
        await entity.ask(Scripted.call, lambda actor: [actor.start_task(touch, actor)])
        assert await entity.ask(Scripted.run, while_it_runs) == "refused"
        with pytest.raises(RuntimeError, match="begins when this transaction has committed"):
            await entity.ask(Scripted.run, await_own)


async def test_a_cancelled_handler_rolls_back(db, caplog):
    seen, began = [], asyncio.Event()

    async def work(actor):
        actor.state.count += 1
        recorder.tell(Recorder.note, "told")
        actor.task = actor.start_task(append, seen, "task")
        await table.put("k", Tally(1))
        began.set()
        await asyncio.Event().wait()

    async with db.system() as system:
        table, recorder = system.store.table("tallies", Tally), system.spawn(Recorder)
        entity = system.entities(Scripted)["a"]
        reply = entity.ask(Scripted.run, work)
        await began.wait()
        reply.cancel()
        assert await entity.ask(Scripted.peek) == (0, None, None)
        assert (await table.get("k"), await recorder.ask(Recorder.notes), seen) == (None, [], [])
        assert (system.dead_letters.count, caplog.records) == (0, [])


async def test_a_cancellation_at_any_step_commits_all_or_nothing(db, caplog):
    async def move(actor):
        actor.state.count += 1
        await table.put("k", Tally(actor.state.count))

    async with db.system() as system:
        table, entity = system.store.table("tallies", Tally), system.entities(Scripted)["a"]
        for passes in range(24):
            if passes % 2:
                await entity.stop()  # so that the cancellation may meet the loading of the state
            reply = entity.ask(Scripted.run, move)
            for _ in range(passes // 2):
                await asyncio.sleep(0)
            reply.cancel()
            count, _, _ = await entity.ask(Scripted.peek)
            assert count == (await table.get("k") or Tally()).count
        assert (system.dead_letters.count, caplog.records) == (0, [])
