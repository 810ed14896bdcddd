"""Child pools, `map`, `broadcast` and batches, wherever their actor lives."""

import asyncio
import itertools

import numpy
import pytest
from numpy.typing import NDArray

from reactor import Actor, ActorStopped, Failed, Pool, batch_handler

NEVER = 3600


class Squarer(Actor):
    def __init__(self, numbers) -> None:
        self.number = next(numbers)
        self.offset = 0
        self.handled = 0

    def square(self, item: int) -> int:
        self.handled += 1
        if item < 0:
            raise ValueError(item)
        return item * item + self.offset

    def configure(self, offset: int) -> int:
        self.offset = offset
        return self.number

    def count(self) -> int:
        return self.handled


class Owner(Actor):
    def on_start(self) -> None:
        self.squarers = self.pool(Squarer, itertools.count(), size=3, name="squarers")

    def share(self) -> Pool[Squarer]:
        return self.squarers

    async def total(self, count: int) -> int:
        await self.squarers.broadcast(Squarer.configure, 0)
        return sum([each async for each in self.squarers.map(Squarer.square, range(count))])

    def is_own(self, pool: Pool[Squarer]) -> bool:
        return isinstance(pool, Pool) and pool == self.squarers

    def crash(self) -> None:
        raise KeyError("on purpose")


class Model(Actor):
    @batch_handler(limit=4, wait=NEVER)
    def halve(self, items: list[int]) -> list[tuple[int, int] | Failed]:
        return [Failed(ValueError(n)) if n % 2 else (n // 2, len(items)) for n in items]

    @batch_handler(wait=0.01)
    async def double(self, items: list[int]) -> tuple[int, ...]:
        return tuple(2 * item for item in items)

    @batch_handler(limit=2, wait=NEVER)
    def embed(self, items: list[int]) -> NDArray[numpy.float64]:
        return numpy.array([[item, item / 2] for item in items])

    def ping(self) -> None:
        pass


async def numbers(*items):
    for item in items:
        yield item


async def test_a_child_pool_maps_and_broadcasts_from_anywhere(placement, logs):
    async with placement as place:
        owner = await place.actor(Owner)
        assert await owner.ask(Owner.total, 100) == sum(n * n for n in range(100))
        pool = await owner.ask(Owner.share)
        assert isinstance(pool, Pool)
        assert pool.size == 3
        assert await owner.ask(Owner.is_own, pool)

        for item in range(200):
            pool.tell(Squarer.square, item)
        assert sum(await pool.broadcast(Squarer.count)) == 300
        assert await pool.broadcast(Squarer.configure, offset=1) == [0, 1, 2]

        expected = [n * n + 1 for n in range(500)]
        assert [each async for each in pool.map(Squarer.square, range(500))] == expected
        unordered = pool.map(Squarer.square, numbers(*range(500)), ordered=False)
        assert sorted([each async for each in unordered]) == expected
        mixed = pool.map(Squarer.square, [1, -1, 2], return_exceptions=True)
        assert [repr(each) async for each in mixed] == ["2", "ValueError(-1)", "5"]
        with pytest.raises(ValueError, match="-1"):
            await anext(pool.map(Squarer.square, itertools.count(-1, -1)))
        await pool.broadcast(Squarer.count)
        assert logs.unexpected_errors() == []

        owner.tell(Owner.crash)
        replacement = await owner.ask(Owner.share)
        assert logs.take("on purpose")
        assert await replacement.broadcast(Squarer.count) == [0, 0, 0]
        await owner.stop()
        for stopped in (pool, replacement):
            with pytest.raises(ActorStopped):
                await stopped.broadcast(Squarer.count)


async def test_a_batch_waits_to_fill_and_fails_item_by_item(placement):
    async with placement as place:
        model = await place.actor(Model)
        await model.ask(Model.ping)
        replies = []
        for item in (2, 3, 4, 6):
            replies.append(model.ask(Model.halve, item))
            await asyncio.sleep(0.005)
        results = await asyncio.gather(*replies, return_exceptions=True)
        assert list(map(repr, results)) == ["(1, 4)", "ValueError(3)", "(2, 4)", "(3, 4)"]

        alone = model.ask(Model.halve, 8)
        await model.ask(Model.ping)  # a later message must not wait, and cannot overtake
        assert await alone == (4, 1)
        assert await model.ask(Model.double, 5) == 10
        rows = await asyncio.gather(model.ask(Model.embed, 2), model.ask(Model.embed, 4))
        assert [row.tolist() for row in rows] == [[2, 1], [4, 2]]

        before = place.home.dead_letters.count
        last = model.ask(Model.halve, 10)
        model.tell(Model.halve, 1)
        await model.stop()
        assert await last == (5, 2)
        if place.name != "worker":  # whose report may still be on its way
            assert place.home.dead_letters.count == before + 1
