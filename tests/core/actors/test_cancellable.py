"""`@handler(cancellable=True)`."""

import asyncio
import os
import threading

import pytest

from reactor import Actor, ActorStopped, System, batch_handler, handler
from reactor.testing import run_until_idle
from tests.placements.test_owned_work import Slow, until_noted


class Worker(Actor):
    def __init__(self, seen):
        self.seen = seen

    async def _sleep(self, name):
        try:
            await asyncio.sleep(10)
        except asyncio.CancelledError:
            self.seen.append(f"{name} cancelled {asyncio.current_task().cancelling()}")
            raise
        self.seen.append(f"{name} finished")

    @handler(cancellable=True)
    async def work(self, name):
        await self._sleep(name)

    @handler(cancellable=True, reentrant=True)
    async def overlap(self, name):
        await self._sleep(name)

    async def ordinary(self, name):
        await self._sleep(name)

    @handler(cancellable=True)
    def returning(self, name):
        return self._sleep(name)

    @handler(cancellable=True)
    async def forward(self, other, name):
        await other.ask(Worker.work, name)

    @batch_handler(cancellable=True)
    async def many(self, names):
        await self._sleep("".join(names))

    @handler(cancellable=True)
    async def run(self, function):
        return await function(self)


async def give_up(system, *replies):
    await run_until_idle(system)
    for reply in replies:
        reply.cancel()
    await run_until_idle(system)


@pytest.fixture
def seen(system, clock, caplog):
    yield []
    assert (system.dead_letters.count, caplog.get_records("call")) == (0, [])


async def test_a_timeout_cancels_though_no_one_awaits(system, clock, seen):
    worker = system.spawn(Worker, seen)
    reply = worker.ask(Worker.work, "a", timeout=2)
    await worker.ask(Worker.work, "b", timeout=60)
    assert (seen, clock.now()) == (["a cancelled 1", "b finished"], 12)
    assert isinstance(reply.exception(), TimeoutError)


async def test_only_an_ask_to_a_cancellable_method_is_cancelled(system, clock, seen):
    worker = system.spawn(Worker, seen)
    await give_up(system, worker.ask(Worker.returning, "plain"))
    await give_up(system, worker.ask(Worker.ordinary, "ordinary"))
    await clock.advance(10)
    await give_up(system, worker.send(Worker.work, "send", timeout=1))
    worker.tell(Worker.work, "tell")
    await clock.advance(20)
    assert seen == ["plain cancelled 1", "ordinary finished", "send finished", "tell finished"]


async def test_one_of_several_reentrant_calls_is_cancelled_alone(system, clock, seen):
    worker = system.spawn(Worker, seen)
    kept = worker.ask(Worker.overlap, "a")
    await give_up(system, worker.ask(Worker.overlap, "b"))
    await kept
    assert seen == ["b cancelled 1", "a finished"]


async def test_the_cancellation_follows_a_chain_of_asks_into_a_pool(system, clock, seen):
    pool = system.pool(Worker, seen, size=2)
    await give_up(system, system.spawn(Worker, seen).ask(Worker.forward, pool, "a"))
    assert seen == ["a cancelled 1"]


async def test_a_batch_is_cancelled_when_no_one_wants_any_item(system, clock, seen):
    worker = system.spawn(Worker, seen)
    first, second = worker.ask(Worker.many, "a"), worker.ask(Worker.many, "b")
    await give_up(system, first)
    assert seen == []
    await give_up(system, second)
    worker.tell(Worker.many, "c")
    await give_up(system, worker.ask(Worker.many, "d"))
    await clock.advance(10)
    assert seen == ["ab cancelled 1", "cd finished"]


async def test_a_message_that_was_stashed_is_cancelled_once(system, clock, seen):
    async def stash_once(actor):
        if seen:
            await actor._sleep("a")
        await asyncio.sleep(0)
        seen.append("stashed")
        actor.stash()

    async def unstash(actor):
        actor.unstash()

    worker = system.spawn(Worker, seen)
    reply = worker.ask(Worker.run, stash_once)
    await worker.ask(Worker.run, unstash)
    await give_up(system, reply)
    assert seen == ["stashed", "a cancelled 1"]


async def test_an_ask_that_is_given_up_within_its_first_step_is_cancelled(system, clock, seen):
    async def cancel_own(actor):
        reply.cancel()
        await actor._sleep("a")

    reply = system.spawn(Worker, seen).ask(Worker.run, cancel_own)
    await run_until_idle(system)
    assert seen == ["a cancelled 1"]


async def test_other_endings_are_reported_as_for_any_handler(system, clock, logs):
    async def untidy(actor):
        try:
            await asyncio.sleep(10)
        finally:
            raise KeyError

    async def own_cancellation(actor):
        await asyncio.sleep(0)
        raise asyncio.CancelledError

    worker = system.spawn(Worker, [])
    await give_up(system, worker.ask(Worker.run, untidy))
    assert logs.take("failed after the asker had gone")
    with pytest.raises(RuntimeError, match="raised CancelledError"):
        await worker.ask(Worker.run, own_cancellation)
    reply = worker.ask(Worker.work, "a")
    await worker.stop(grace=1)
    with pytest.raises(ActorStopped):
        await reply


async def test_a_blocking_handler_runs_to_its_end(system):
    began, may_end = threading.Event(), threading.Event()

    class Blocking(Actor):
        calls = 0

        @handler(cancellable=True)
        def work(self):
            began.set()
            may_end.wait()
            self.calls += 1
            return self.calls

    actor = system.spawn(Blocking, blocking=True)
    reply = actor.ask(Blocking.work)
    await asyncio.to_thread(began.wait)
    reply.cancel()
    may_end.set()
    assert await actor.ask(Blocking.work) == 2


class Doomed(Actor):
    def ask_slow(self, slow):
        self.reply = slow.ask(Slow.wait, "orphan")

    def die(self):
        os._exit(1)


async def test_in_a_pool_of_workers_and_when_the_askers_process_dies(tmp_path, logs):
    logs.take("exited with status 1")
    path = str(tmp_path / "events")
    async with System(processes=1) as system:
        reply = system.pool(Slow, path, size=1).ask(Slow.wait, "pooled")
        await until_noted(path, "began pooled")
        reply.cancel()
        await until_noted(path, "ended pooled")
        doomed = system.spawn(Doomed, process=0)
        doomed.tell(Doomed.ask_slow, system.spawn(Slow, path))
        await until_noted(path, "began orphan")
        doomed.tell(Doomed.die)
        await until_noted(path, "ended orphan")


async def test_in_a_pool_on_several_threads(tmp_path):
    path = str(tmp_path / "events")
    async with System(threads=2) as system:
        pool = system.pool(Slow, path, size=2)
        replies = [pool.ask(Slow.wait, "it") for _ in range(2)]
        await until_noted(path, "began it", 2)
        for reply in replies:
            reply.cancel()
        await until_noted(path, "ended it", 2)
        assert system.dead_letters.count == 0
