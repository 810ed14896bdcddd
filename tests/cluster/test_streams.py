"""Streams between nodes: typed items, other versions of a class, bad records and shard moves."""

import asyncio
import itertools
from collections.abc import Iterator

import msgspec
import pytest

from reactor import Actor, ActorStopped
from reactor.store import DurableActor
from tests.cluster.support import cluster_of, key_on
from tests.support import until


class Row(msgspec.Struct):
    number: int


class Feed(Actor):
    def rows(self) -> Iterator[Row]:
        yield Row(1)
        yield {"number": 2}

    def numbers(self) -> Iterator[int]:
        yield from itertools.count()

    def changed(self) -> Iterator[int]:
        yield 1

    def retyped(self) -> Iterator[int]:
        yield 1


class Ticker(DurableActor[int]):
    def ticks(self) -> Iterator[int]:
        try:
            yield from itertools.count()
        finally:
            self.state += 1

    def closed(self) -> int:
        return self.state


def other_version():
    class Feed(Actor):
        def changed(self) -> int:
            return 1

        def retyped(self) -> Iterator[int | str]:
            yield 1
            yield "two"

        def fresh(self) -> Iterator[int]:
            yield 1

    return Feed


async def read(stream, seen):
    async for item in stream:
        seen.append(item)


async def test_items_are_checked_and_a_leaving_node_ends_its_streams(etcd):
    async with cluster_of(etcd, 2, Feed, grace=600) as nodes:
        here, there = nodes
        feed = here.entities(Feed)[key_on(there, Feed)]
        with pytest.raises(TypeError, match=r"an item of Feed\.rows cannot be sent"):
            await read(feed.stream(Feed.rows), seen := [])
        assert seen == [Row(1)]

        stream = feed.stream(Feed.numbers)
        assert await anext(stream) == 0
        await nodes.stop(there)
        with pytest.raises(ActorStopped):
            await read(stream, seen := [])
        assert seen == list(range(1, len(seen) + 1))
        assert await anext(feed.stream(Feed.numbers)) == 0


async def test_a_join_spares_a_durable_stream_and_a_reader_that_leaves_ends_it(etcd, server):
    async with cluster_of(etcd, 1, Ticker, store=server.url, grace=600) as nodes:
        [first] = nodes
        tickers = [first.entities(Ticker)[key] for key in range(8)]
        streams = [ticker.stream(Ticker.ticks) for ticker in tickers]
        assert [await anext(stream) for stream in streams] == [0] * 8
        second = await nodes.add()
        await until(
            lambda: any(
                first.cluster.owner_of(Ticker, key) != first.cluster.node for key in range(8)
            )
        )
        for stream in streams:
            assert [await anext(stream) for _ in range(300)] == list(range(1, 301))
            stream.close()
        await nodes.settled()
        assert [await ticker.ask(Ticker.closed) for ticker in tickers] == [1] * 8

        key = key_on(first, Ticker)
        stream = second.entities(Ticker)[key].stream(Ticker.ticks)
        await anext(stream)
        await nodes.stop(second)
        while not await first.entities(Ticker)[key].ask(Ticker.closed):
            await asyncio.sleep(0.002)


async def test_another_version_of_the_method_is_refused_and_never_an_empty_stream(etcd, logs):
    async with cluster_of(etcd, 0) as nodes:
        other = other_version()
        here, there = await nodes.add(Feed), await nodes.add(other)
        await nodes.settled()
        feed = here.entities(Feed)[key_on(there, other)]
        with pytest.raises(TypeError, match="is no generator"):
            await read(feed.stream(Feed.changed), [])
        with pytest.raises(TypeError, match="refused here"):
            await read(feed.stream(Feed.retyped), seen := [])
        assert seen == [1]
        with pytest.raises(AttributeError, match="numbers"):
            await read(feed.stream(Feed.numbers), [])
        with pytest.raises(TypeError, match="is a generator"):
            await there.entities(other)[key_on(here, Feed)].ask(other.changed)
