"""Streams between processes: pools of workers, and the death of either end."""

import asyncio
import itertools
import os
import signal
import threading

import pytest

from reactor import Actor, ActorStopped, System
from tests.support import until


class Source(Actor):
    def __init__(self, log=None):
        self.log = log
        self.streams = []

    def pid(self):
        return os.getpid()

    def pids(self, count=None):
        for _ in itertools.islice(itertools.count(), count):
            yield os.getpid()

    def refilled(self):
        buffer = []
        for number in range(3):
            buffer[:] = [number]
            yield buffer
        yield threading.Lock()

    async def stalling(self):
        try:
            yield 0
            await asyncio.Event().wait()
        finally:
            self.log.append("closed")

    async def count(self, source):
        return len([pid async for pid in source.stream(Source.pids, 1000)])

    async def begin_reading(self, source):
        self.streams.append(source.stream(Source.stalling))
        return await anext(self.streams[-1])


async def test_a_pool_spreads_streams_and_a_death_ends_them_at_either_end(logs):
    async with System(processes=2) as system:
        pool, worker = system.pool(Source, size=2), system.spawn(Source, process=0)
        pids = set()
        while len(pids) < 2:  # the second part takes work once it has been built
            unread = [pool.stream(Source.pids) for _ in range(6)]
            pids = set(await asyncio.gather(*map(anext, unread)))
        assert await pool.ask(Source.pid) in pids  # open streams do not occupy the members
        del unread
        assert await worker.ask(Source.count, pool) == 1000  # the parent passes it on

        seen = []
        with pytest.raises(TypeError, match="cannot be pickled"):
            async for item in worker.stream(Source.refilled):
                seen.append(item)
        assert seen == [[0], [1], [2]]

        stream = worker.stream(Source.pids)
        local = system.spawn(Source, log := [])
        await worker.ask(Source.begin_reading, local)
        os.kill(await anext(stream), signal.SIGKILL)
        with pytest.raises(ActorStopped):
            async for _ in stream:
                pass
        await until(lambda: log == ["closed"])
    logs.take("")
