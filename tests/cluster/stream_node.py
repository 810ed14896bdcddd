"""A node that hosts `Tap` entities, or reads a stream of one, until it is killed."""

import asyncio
import itertools
import sys
from collections.abc import AsyncIterator

from reactor import System
from reactor.cluster import Cluster
from reactor.store import DurableActor
from tests.support.etcd_server import SECRET


class Tap(DurableActor[int]):
    """Its state is how many numbers it has given out."""

    closed = 0

    async def numbers(self, stall_at: int | None) -> AsyncIterator[int]:
        try:
            for index in itertools.count():
                if index == stall_at:
                    await asyncio.Event().wait()
                self.state += 1
                yield self.state
        finally:
            self.closed += 1

    def times_closed(self) -> int:
        return self.closed


async def main(role, endpoints, name, store):
    cluster = Cluster(endpoints, name=name, secret=SECRET, shards=2, serve=role == "host")
    async with System(cluster=cluster, store=store) as system:
        taps = system.entities(Tap)
        if role == "reader":
            streams = [taps[0].stream(Tap.numbers, None), taps[1].stream(Tap.numbers, 1)]
            for stream in streams:
                await anext(stream)
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
