"""Links on each transport, and pools that send ahead over them."""

import asyncio
import itertools
import os
import random
import signal
import socket
import time
from types import SimpleNamespace
from unittest import mock

import numpy
import pytest

from reactor import ActorStopped, System
from tests.processes import support as in_worker
from tests.processes.support import Agent, Plain, Sink, WhoAmI, on_loop, until
from tests.support import TRANSPORTS


@pytest.fixture(scope="module", params=TRANSPORTS)
def shared(request):
    threads = 2 if request.param == "epoll" else 1
    with System(processes=2, transport=request.param, threads=threads) as system:
        yield system


def job(actor, gate=None, journal=None, item=None):
    """Return the pid quickly, unless given a gate to wait at.

    An actor that has waited stays slow.
    """
    if gate is not None:
        actor.seen.append(gate)
        gate.with_suffix(".pid").write_text(str(os.getpid()))
        Plain.wait_for_file(actor, gate)
    elif actor.seen:
        time.sleep(0.002)
    if journal is not None:
        journal.tell(Agent.note, item)
    return os.getpid()


def answer_and_die(actor, journal, gate):
    journal.tell(Agent.note, bytes(150_000))
    journal.tell(Agent.note, "last")
    Plain.wait_for_file(actor, gate)
    in_worker.log(actor)  # which flushes
    os.kill(os.getpid(), signal.SIGKILL)


@on_loop
async def test_values_of_every_size_arrive_whole_and_in_order(shared):
    agent, chance = shared.spawn(Agent, process=0), random.Random(1)
    values = [chance.randbytes(int(2 ** chance.uniform(0, 19))) for _ in range(100)]
    values += [bytearray(value) for value in values]
    assert await asyncio.gather(*(agent.ask(Agent.note, value) for value in values)) == values
    array = numpy.arange(3_000_000)
    assert (await agent.ask(Agent.call, in_worker.increment, array) == array + 1).all()
    await agent.stop()


@on_loop
async def test_no_write_limit_cuts_off_a_busy_worker(shared, tmp_path):
    sink, plain = shared.spawn(Sink, process=0, thread=0), shared.spawn(Plain, process=0, thread=0)
    busy = plain.ask(Plain.wait_for_file, tmp_path / "go")
    for _ in range(40):
        sink.tell(Sink.take, bytes(2**20))
        await asyncio.sleep(0)
    (tmp_path / "go").touch()
    await busy
    assert await sink.ask(Sink.take, b"") == 40 * 2**20


@on_loop
async def test_a_call_that_blocks_runs_no_actor_and_loses_no_client(shared):
    served = []

    class Local(WhoAmI):
        def on_open(self, channel):
            served.append(channel)

    server = await shared.listen(Local, "tcp://127.0.0.1:0")
    with socket.create_connection(("127.0.0.1", server.port), 10) as client:
        client.sendall(b"who\n")
        for _ in range(5):
            shared.spawn(Agent, process=1)
        assert shared.threads > 1 or not served
        client.setblocking(False)
        assert int(await shared.loop.sock_recv(client, 100)) == os.getpid()
    await server.close()


def test_a_call_cannot_block_within_the_transport(logs):
    logs.take("the codec factory")
    errors = []

    def codec():
        try:
            len(agents)
        except RuntimeError as error:
            errors.append(str(error))
            raise

    with System(processes=1) as system:
        agents = system.entities(Agent)
        server = system.listen(WhoAmI, "tcp://127.0.0.1:0", codec=codec).result()
        with socket.create_connection(("127.0.0.1", server.port), 10) as client:
            assert client.recv(1) == b""
        assert "codec factory" in errors[0]
        assert len(agents) == 0


@pytest.mark.parametrize("name", TRANSPORTS)
def test_what_a_worker_sent_before_its_death_survives_a_failed_write(name, logs, tmp_path):
    logs.take("was killed by signal 9")

    async def main():
        async with System(processes=1, transport=name) as system:
            journal, agent = system.spawn(Agent), system.spawn(Agent, process=0)
            pid = await agent.ask(Agent.pid)
            last = agent.ask(Agent.call, answer_and_die, journal, tmp_path / "go")
            await asyncio.sleep(0.02)
            (tmp_path / "go").touch()
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            unheard = agent.ask(Agent.pid)
            for reply in (last, unheard):
                with pytest.raises(ActorStopped):
                    await reply
            assert (await journal.ask(Agent.notes))[1:] == ["last"]

    asyncio.run(main())


async def stuck_pool(system, folder, timeout=None):
    """Return a pool that has sent asks and tells ahead, behind a job that waits for its gate."""
    with mock.patch("reactor._remote.pool.AHEAD", 0.5):  # on a crowded machine nothing looks quick
        return await try_until_stuck(system, folder, timeout)


async def try_until_stuck(system, folder, timeout):
    for attempt in itertools.count():
        pool, journal, gate = system.pool(Agent, size=2), system.spawn(Agent), folder / str(attempt)
        ask_timeout = timeout and timeout * (attempt + 1)  # the last try may have outlasted it
        for _ in range(10):
            for reply in [pool.ask(Agent.call, job) for _ in range(100)]:
                await reply
        slow, asks = pool.ask(Agent.call, job, gate), []
        for item in range(0, 200, 2):
            asks.append(pool.ask(Agent.call, job, None, journal, item, timeout=ask_timeout))
            if item % 4:  # two in a row, or one part would get the asks and the other the tells
                pool.tell(Agent.call, job, None, journal, item - 1)
                pool.tell(Agent.call, job, None, journal, item + 1)
        await pool.ask(Agent.pid)  # another method: it goes last, to the member that is free
        expired_by = time.monotonic() + (ask_timeout or 0)  # also by the worker's reckoning
        await asyncio.sleep(0.05)  # past the pool's RECALL_AFTER
        behind = [reply for reply in asks if not reply.done()]
        if len(behind) > 4:
            return SimpleNamespace(
                pool=pool,
                journal=journal,
                gate=gate,
                slow=slow,
                asks=asks,
                behind=behind,
                expired_by=expired_by,
            )
        gate.touch()
        await asyncio.gather(slow, pool.stop(), *asks, return_exceptions=True)


@on_loop
async def test_what_was_sent_ahead_of_a_slow_job_comes_back(shared, tmp_path):
    stuck = await stuck_pool(shared, tmp_path)
    await stuck.pool.ask(Agent.urgent, 1)
    stuck.gate.touch()
    assert len(stuck.behind) <= 40
    assert set(await asyncio.gather(*stuck.behind)) - {await stuck.slow}
    await stuck.pool.stop()
    assert sorted(await stuck.journal.ask(Agent.notes)) == list(range(200))


@on_loop
async def test_a_stop_waits_for_what_comes_back(shared, tmp_path):
    stuck, lost = await stuck_pool(shared, tmp_path), shared.dead_letters.count
    stopped = stuck.pool.stop()
    await asyncio.sleep(0.01)
    stuck.gate.touch()
    await asyncio.gather(stuck.slow, stopped, *stuck.asks)
    assert sorted(await stuck.journal.ask(Agent.notes)) == list(range(200))
    assert shared.dead_letters.count == lost


@on_loop
async def test_an_ask_that_times_out_behind_a_slow_job_is_skipped(shared, tmp_path):
    stuck = await stuck_pool(shared, tmp_path, timeout=0.3)
    outcomes = await asyncio.gather(*stuck.behind, return_exceptions=True)
    await asyncio.sleep(stuck.expired_by - time.monotonic())
    stuck.gate.touch()
    await asyncio.gather(stuck.slow, stuck.pool.stop())
    assert {type(each) for each in outcomes} == {TimeoutError}
    skipped = {2 * stuck.asks.index(reply) for reply in stuck.behind}
    assert not skipped & set(await stuck.journal.ask(Agent.notes))


def nap(actor):
    time.sleep(0.003)


@on_loop
async def test_a_slow_method_is_never_sent_ahead(shared, tmp_path):
    pool = shared.pool(Agent, size=2)
    await asyncio.gather(*(pool.ask(Agent.call, nap) for _ in range(40)))
    slow = pool.ask(Agent.call, job, tmp_path / "go")
    pids = await asyncio.gather(*(pool.ask(Agent.call, job) for _ in range(20)))
    (tmp_path / "go").touch()
    assert await slow not in pids
    await pool.stop()


def outlast_a_turn(actor):
    time.sleep(0.0006)


@on_loop
async def test_a_result_does_not_wait_for_the_jobs_queued_behind_it(shared, tmp_path):
    pool = shared.pool(Agent, size=1)
    with mock.patch("reactor._remote.pool.AHEAD", 0.5):
        for attempt in range(10):  # a stall may lengthen the worker's turn
            gate = tmp_path / str(attempt)
            await asyncio.gather(*(pool.ask(Agent.call, id) for _ in range(500)))
            early = asyncio.ensure_future(pool.ask(Agent.call, outlast_a_turn))
            later = [pool.ask(Agent.call, Plain.wait_for_file, gate) for _ in range(20)]
            arrived, _ = await asyncio.wait([early], timeout=1)
            gate.touch()
            await asyncio.gather(early, *later)
            if arrived:
                break
    await pool.stop()
    assert arrived


def test_a_pool_that_had_sent_ahead_survives_a_killed_worker(logs, tmp_path):
    logs.take("was killed by signal 9")

    async def main():
        async with System(processes=2) as system:
            stuck = await stuck_pool(system, tmp_path)
            pid = await until(stuck.gate.with_suffix(".pid").read_text)
            os.kill(int(pid), signal.SIGKILL)
            for reply in (stuck.slow, *stuck.behind):
                with pytest.raises(ActorStopped):
                    await reply
            pids = set()
            while len(pids) < 2:
                pids.add(await stuck.pool.ask(Agent.call, job))

    asyncio.run(main())
