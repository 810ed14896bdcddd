"""`map`, `broadcast` and batches on a top-level pool, whose members are in several places."""

import asyncio
import itertools
import os
import signal
import threading
import uuid

import pytest

from reactor import Actor, ActorStopped, Pool, System, batch_handler

LAYOUTS = {
    "threads": {"threads": 2},
    "workers": {"processes": 2},
    "worker-threads": {"processes": 1, "threads": 2},
}


class Member(Actor):
    def __init__(self):
        self.name = uuid.uuid4()
        self.handled = 0

    def echo(self, item):
        self.handled += 1
        return item

    async def fail_later(self, item):
        await asyncio.sleep(0.001 * item)
        raise ValueError(item)

    def count(self):
        return self.handled

    def place(self):
        return self.name, os.getpid(), threading.get_ident()

    @batch_handler(limit=100, wait=3600)
    def sizes(self, items):
        return [len(items)] * len(items)


class Client(Actor):
    async def use(self, name):
        pool = self.system.lookup(name)
        results = [each async for each in pool.map(Member.echo, range(50))]
        return results, await pool.broadcast(Member.place), pool


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_a_spread_pool_maps_broadcasts_and_fills_batches(layout, logs):
    async with System(**LAYOUTS[layout]) as system:
        pool = system.pool(Member, size=4, name="members")
        places = await pool.broadcast(Member.place)
        assert len(set(places)) == 4
        assert len({place[1:] for place in places}) == 2

        for total in (1000, 2000, 3000):
            for item in range(1000):
                pool.tell(Member.echo, item)
            assert sum(await pool.broadcast(Member.count)) == total
        items = list(range(3000))
        assert [each async for each in pool.map(Member.echo, items)] == items
        assert sorted([each async for each in pool.map(Member.echo, items, ordered=False)]) == items

        assert {each async for each in pool.map(Member.sizes, range(1200))} == {100}
        replies = []
        for item in range(200):
            replies.append(pool.ask(Member.sizes, item))
            await asyncio.sleep(0)
        assert set(await asyncio.gather(*replies)) == {100}

        with pytest.raises(ValueError, match="0"):
            await anext(pool.map(Member.fail_later, itertools.count()))
        async for _ in pool.map(Member.echo, itertools.count()):
            break

        client = system.spawn(Client, process=0) if system.processes else system.spawn(Client)
        results, seen, returned = await client.ask(Client.use, "members")
        assert (results, seen, returned) == (list(range(50)), places, pool)
        assert isinstance(returned, Pool)
    assert logs.unexpected_errors() == []


async def test_a_pool_of_one_on_another_thread_keeps_its_kind():
    async with System(threads=2) as system:
        assert system.pool(Member, size=1, name="one").size == 1
        assert await system.lookup("one").broadcast(Member.count) == [0]


async def test_workers_refuse_one_item_and_answer_after_a_replacement(logs):
    async with System(processes=2) as system:
        pool = system.pool(Member, size=2)
        results = pool.map(Member.echo, [1, threading.Lock(), 3], return_exceptions=True)
        assert [type(each) async for each in results] == [int, TypeError, int]

        before = await pool.broadcast(Member.place)
        os.kill(before[0][1], signal.SIGKILL)
        after = before
        while after == before:
            try:
                after = await pool.broadcast(Member.place)
            except ActorStopped:  # it was under way when the worker ended
                continue
        assert len(after) == 2
        assert after[1] == before[1]
        logs.take("killed by signal 9")
