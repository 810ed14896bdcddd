"""Streams between nodes when a node is killed, and when a peer sends records that are wrong."""

import asyncio
import contextlib
import itertools
import random
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest

from reactor import Actor, ActorStopped
from reactor._remote.link import ITEMS, MORE
from tests.cluster.stream_node import Tap
from tests.cluster.support import Nodes, cluster_of, key_on
from tests.cluster.test_streams import read
from tests.support import until


@contextlib.asynccontextmanager
async def other_process(role, etcd, cluster, server):
    arguments = [role, ",".join(etcd.endpoints), cluster.name, server.url]
    with subprocess.Popen(
        [sys.executable, "-m", "tests.cluster.stream_node", *arguments],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            assert await asyncio.to_thread(process.stdout.readline) == b"ready\n"
            yield process
        finally:
            process.kill()


async def test_a_killed_host_fails_its_streams_and_loses_no_item_that_was_read(etcd, server):
    cluster = etcd.cluster(shards=2, serve=False)
    async with Nodes(cluster, Tap, store=server.url) as nodes:
        async with other_process("host", etcd, cluster, server):
            client = await nodes.add()
            taps = client.entities(Tap)
            busy, stalled = taps[0].stream(Tap.numbers, None), taps[1].stream(Tap.numbers, 1)
            assert [await anext(busy), await anext(stalled)] == [1, 1]
        with pytest.raises(ActorStopped):
            await anext(stalled)
        with pytest.raises(ActorStopped):
            await read(busy, seen := [1])
        assert seen == list(range(1, len(seen) + 1))
        assert {key: state async for key, state in client.store.scan(Tap)}[0] >= len(seen)


async def test_a_killed_reader_closes_its_generators(etcd, server):
    async with cluster_of(etcd, 1, Tap, store=server.url, settings={"shards": 2}) as nodes:
        async with other_process("reader", etcd, nodes.cluster, server):
            pass
        for key in range(2):
            while not await nodes[0].entities(Tap)[key].ask(Tap.times_closed):
                await asyncio.sleep(0.002)


class Feed(Actor):
    def numbers(self) -> Iterator[int]:
        yield from itertools.count()

    async def stalling(self) -> AsyncIterator[int]:
        yield 0
        await asyncio.Event().wait()

    async def slowly(self, number: int) -> int:
        await asyncio.sleep(0.01)
        return number


def peer_of(system, other):
    return system.cluster._node.peers[other.cluster.node]


def number_of(peer, method):
    [number] = [number for number, ask in peer.asks.items() if method in repr(ask)]
    return number


JUNK = [None, True, -1, 0, 2**63, 1.5, "", "x", b"", b"\xc1", b"\x91", [], [1], {}, {1: 2}]


async def test_malformed_and_unsolicited_records_harm_no_ask_and_no_other_stream(etcd, logs):
    chance = random.Random(1)
    async with cluster_of(etcd, 2, Feed) as (here, there):
        feed = here.entities(Feed)[key_on(there, Feed)]
        stream = feed.stream(Feed.numbers)
        assert await anext(stream) == 0
        outward, inward = peer_of(here, there), peer_of(there, here)
        streaming = number_of(outward, "numbers")
        for expected in range(10):
            reply = feed.ask(Feed.slowly, expected)
            for _ in range(30):
                number = chance.choice([outward.asked, outward.asked + 1, *JUNK])
                if number == streaming:
                    continue
                fields = [number, *chance.choices(JUNK, k=3)][: chance.randrange(5)]
                chance.choice([inward, outward]).link.send((chance.choice([ITEMS, MORE]), *fields))
            inward.link.send((ITEMS, streaming))
            for _ in range(3):  # more than there are batches
                outward.link.send((MORE, streaming))
            assert await reply == expected
        assert [await anext(stream) for _ in range(9000)] == list(range(1, 9001))
        stream.close()
    assert logs.take("could not be taken in")


@pytest.mark.parametrize("bad", [b"\xc1", None], ids=repr)
async def test_a_malformed_item_ends_its_stream_and_leaves_no_gap(etcd, bad):
    async with cluster_of(etcd, 2, Feed) as (here, there):
        stream = here.entities(Feed)[key_on(there, Feed)].stream(Feed.stalling)
        assert await anext(stream) == 0
        inward = peer_of(there, here)
        number = number_of(peer_of(here, there), "stalling")
        inward.link.send((ITEMS, number, b"\1", bad, b"\3"))
        inward.link.send((ITEMS, number, b"\4"))
        with pytest.raises(TypeError, match="refused here"):
            await read(stream, seen := [])
        assert seen == [1]
        await until(lambda: number not in inward.serving)
