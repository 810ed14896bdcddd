"""Pools and batches. Each line that ends in `# wrong` must be rejected, and no other."""

from collections.abc import AsyncIterator
from typing import assert_type

import numpy
from numpy.typing import NDArray

from reactor import Actor, Failed, Pool, Ref, System, batch_handler


class Worker(Actor):
    def __init__(self, scale: int) -> None: ...

    def length(self, text: str) -> int:
        return len(text)

    async def fetch(self, url: str, retries: int = 0) -> bytes:
        return b""

    @batch_handler(wait=0.005)
    def score(self, texts: list[str]) -> list[float | Failed]:
        return []

    @batch_handler(wait=0.005, limit=8)
    async def count(self, texts: list[str]) -> tuple[int, ...]:
        return ()

    @batch_handler
    def embed(self, texts: list[str]) -> NDArray[numpy.float64]:
        return numpy.zeros(len(texts))


class Parent(Actor):
    def on_start(self) -> None:
        assert_type(self.pool(Worker, 1, size=2), Pool[Worker])
        self.pool(Worker, "1", size=2)  # wrong


async def use(system: System, texts: AsyncIterator[str]) -> Ref[Worker]:
    pool = system.pool(Worker, 1, size=2)
    assert_type(await anext(pool.map(Worker.length, ["a"])), int)
    assert_type(await anext(pool.map(Worker.fetch, texts, ordered=False)), bytes)
    assert_type(
        await anext(pool.map(Worker.length, texts, return_exceptions=True)), int | Exception
    )
    assert_type(await anext(pool.map(Worker.score, texts)), float)
    assert_type(await pool.ask(Worker.count, "a"), int)
    await pool.ask(Worker.embed, "a")
    assert_type(await pool.broadcast(Worker.length, "a"), list[int])
    assert_type(await pool.broadcast(Worker.fetch, "a", retries=1), list[bytes])
    numbers = [1]
    pool.map(Worker.length, numbers)  # wrong
    await pool.broadcast(Worker.length)  # wrong
    await pool.broadcast(Worker.fetch, "a", tries=1)  # wrong
    await pool.broadcast(Parent.on_start)  # wrong
    system.spawn(Worker, 1).map(Worker.length, texts)  # wrong
    return pool
