"""Pools as children, and `Pool.broadcast`."""

import asyncio
import itertools

import pytest

from reactor import Actor, ActorStopped, Deadlock, Pool, Restart, System, handler


class Member(Actor):
    def __init__(self, numbers):
        self.number = next(numbers)
        self.handled = 0

    async def work(self, seconds):
        self.handled += 1
        await asyncio.sleep(seconds)

    def count(self):
        return self.handled

    @handler(priority=1)
    def count_now(self):
        return self.handled

    def name(self):
        return self.number

    def crash(self):
        raise KeyError("on purpose")

    async def fail_unless(self, number, ended):
        await asyncio.sleep(self.number)
        ended.append(self.number)
        if self.number != number:
            raise ValueError(self.number)

    async def broadcast_to(self, pool):
        await pool.broadcast(Member.name)


class Parent(Actor):
    def add(self, numbers):
        return self.pool(Member, numbers, size=2, name="more")


class Legacy(Actor):
    def pool(self):
        return "a message"


async def test_a_broadcast_follows_earlier_messages_of_its_priority(system, clock):
    pool = system.pool(Member, itertools.count(), size=2, mailbox=2)
    asks = [pool.ask(Member.work, 1) for _ in range(10)]  # most of them wait for room
    await asyncio.sleep(0.5)
    assert sum(await pool.broadcast(Member.count_now)) < 10
    assert await pool.broadcast(Member.count) == [5, 5]
    await asyncio.gather(*asks)


async def test_a_restarting_member_answers_in_its_place(system, clock, logs):
    pool = system.pool(Member, itertools.count(), size=3, restart=Restart(backoff=5))
    pool.tell(Member.crash)
    assert await pool.broadcast(Member.name) == [3, 1, 2]
    assert logs.take("on purpose")


async def test_the_first_error_is_raised_once_all_have_ended(system, clock, logs):
    ended = []
    with pytest.raises(ValueError, match="1"):
        await system.pool(Member, itertools.count(), size=4).broadcast(Member.fail_unless, 0, ended)
    assert ended == [0, 1, 2, 3]
    assert logs.unexpected_errors() == []


async def test_a_broadcast_that_times_out_is_withdrawn(system, clock):
    pool = system.pool(Member, itertools.count(), size=2)
    for queued in (2, 3):  # it waits for the members, or also in the pool's queue
        for _ in range(queued):
            pool.tell(Member.work, 10)
        with pytest.raises(TimeoutError):
            await pool.broadcast(Member.work, 0, timeout=1)
        await asyncio.sleep(100)
    assert sum(await pool.broadcast(Member.count)) == 5


async def test_a_member_that_waits_for_its_own_broadcast_is_a_deadlock(system):
    pool = system.pool(Member, itertools.count(), size=1)
    with pytest.raises(Deadlock):
        await pool.ask(Member.broadcast_to, pool)
    first, second = pool.ask(Member.broadcast_to, pool), pool.ask(Member.name)
    with pytest.raises(Deadlock):
        await first
    assert await second == 0


async def test_members_that_overload_control_adds_are_asked_too(transport, clock):
    async with System(transport=transport, overload=True) as system:
        pool = system.pool(Member, itertools.count(), size=2, mailbox=10)
        asks = [pool.ask(Member.work, 5) for _ in range(40)]
        names = await pool.broadcast(Member.name)
        assert len(names) > pool.size
        assert names == list(range(len(names)))
        await asyncio.gather(*asks)


async def test_a_child_pool_that_cannot_be_built_frees_its_name(system):
    parent = system.spawn(Parent)
    with pytest.raises(RuntimeError, match="StopIteration"):
        await parent.ask(Parent.add, iter([0]))
    assert await (await parent.ask(Parent.add, iter([1, 2]))).broadcast(Member.name) == [1, 2]


async def test_a_pool_keeps_its_kind_and_a_method_named_pool_stays_a_message(system):
    pool = system.pool(Member, itertools.count(), size=2, name="members")
    assert isinstance(system.lookup("members"), Pool)
    assert system.lookup("members") == pool
    assert not isinstance(system.spawn(Legacy), Pool)
    assert await system.spawn(Legacy).ask(Legacy.pool) == "a message"
    await pool.stop()
    with pytest.raises(ActorStopped):
        await pool.broadcast(Member.name)
