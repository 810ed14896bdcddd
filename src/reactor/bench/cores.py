"""The workloads that use a second thread."""

import asyncio
import contextlib
import functools
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import uvloop

from reactor import Actor, Ref, Reply, System
from reactor.bench._model import Sample, Settings, expect
from reactor.bench.actors import BATCH, Counter, rate

BURNERS = 64
MESSAGES_EACH = 20
MESSAGE_SECONDS = 50e-6


class Burner(Actor):
    def __init__(self) -> None:
        self.handled = 0

    def burn(self, steps: int) -> int:
        """Do a fixed amount of work. A wait on the clock would end even if it got no core."""
        value = 0
        for _ in range(steps):
            value = (value + 1) & 127
        self.handled += 1
        return self.handled


@functools.cache
def steps_per_message() -> int:
    """Return how many steps take `MESSAGE_SECONDS` on this machine."""
    times = []
    for _ in range(20):
        start = time.perf_counter()
        Burner().burn(20_000)
        times.append(time.perf_counter() - start)
    return round(20_000 * MESSAGE_SECONDS / min(times))


async def burn_rate(
    refs: list[Ref[Burner]], steps: int, seconds: float, *, send: bool = False
) -> Sample:
    """Time rounds of messages. Two are under way at once, so no core waits for the sender.

    The messages go by `tell`, or with `send` by `await ref.send(...)`.
    """
    size = len(refs) * MESSAGES_EACH

    async def start_round() -> list[Reply[int]]:
        for _ in range(MESSAGES_EACH - 1):
            for ref in refs:
                if send:
                    await ref.send(Burner.burn, steps)
                else:
                    ref.tell(Burner.burn, steps)
        return [ref.ask(Burner.burn, steps) for ref in refs]

    async def finish_round(replies: list[Reply[int]], number: int) -> None:
        await asyncio.sleep(0)
        counts = await asyncio.gather(*replies)
        if len(set(refs)) > 1:
            expect(sum(counts), number * size)
        else:  # a pool of two, in which each member has its own count
            expect(number * size // 2 - BURNERS <= max(counts) <= (number + 1) * size, True)

    await finish_round(await start_round(), 1)  # warm up
    start, rounds = time.perf_counter(), 1
    replies = await start_round()
    while time.perf_counter() - start < seconds:
        earlier, replies = replies, await start_round()
        rounds += 1
        await finish_round(earlier, rounds)
    await finish_round(replies, rounds + 1)
    return Sample(rounds * size / (time.perf_counter() - start))


def _burn(layout: str, contender: str, settings: Settings) -> Sample:
    async def main() -> Sample:
        threads = 2 if contender == "reactor" else 1
        async with System(transport=settings.transport, threads=threads) as system:
            refs: list[Ref[Burner]]
            if layout == "pool":
                refs = [system.pool(Burner, size=2)] * BURNERS
            elif layout == "stolen":
                refs = [system.spawn(Burner, thread=0, stealable=True) for _ in range(BURNERS)]
            elif layout == "entities":
                refs = [system.entities(Burner)[key] for key in range(BURNERS)]
            else:
                refs = [system.spawn(Burner) for _ in range(BURNERS)]
            steps = steps_per_message()
            return await burn_rate(refs, steps, settings.seconds, send=layout == "entities")

    return uvloop.run(main())


def cpu_threads(contender: str, settings: Settings) -> Sample:
    """64 actors that compute for 50 µs a message, on two threads"""
    return _burn("spread", contender, settings)


def cpu_stealing(contender: str, settings: Settings) -> Sample:
    """the same, with all the actors on one of the two threads, and stealable"""
    return _burn("stolen", contender, settings)


def cpu_pool(contender: str, settings: Settings) -> Sample:
    """the same work through a pool of two"""
    return _burn("pool", contender, settings)


def cpu_send(contender: str, settings: Settings) -> Sample:
    """the same work for 64 entities, which one producer feeds by `await send`"""
    return _burn("entities", contender, settings)


@contextlib.asynccontextmanager
async def _second_loop() -> AsyncIterator[asyncio.AbstractEventLoop]:
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _across(tells: int, contender: str, settings: Settings) -> Sample:
    """Time rounds of tells and one ask. The peer calls a plain object, with no mailbox."""

    async def timed(tell: Callable[[], object], ask: Callable[[], Awaitable[int]]) -> Sample:
        total = 0

        async def batch() -> None:
            nonlocal total
            for _ in range(1 if tells else BATCH):
                for _ in range(tells):
                    tell()
                total += tells + 1
                expect(await ask(), total)

        value = await rate(batch, tells + 1 if tells else BATCH, settings.seconds)
        if tells:
            return Sample(value)
        latencies = []
        for _ in range(BATCH):
            start = time.perf_counter()
            await ask()
            latencies.append(time.perf_counter() - start)
        return Sample.with_latencies(value, latencies)

    async def with_actors() -> Sample:
        async with System(transport=settings.transport, threads=2) as system:
            ref = system.spawn(Counter, thread=1)
            return await timed(lambda: ref.tell(Counter.add, 1), lambda: ref.ask(Counter.add, 1))

    async def with_loops() -> Sample:
        counter = Counter()
        async with _second_loop() as loop:
            return await timed(
                lambda: loop.call_soon_threadsafe(counter.add, 1),
                lambda: asyncio.wrap_future(
                    asyncio.run_coroutine_threadsafe(counter.add_async(1), loop)
                ),
            )

    return uvloop.run(with_actors() if contender == "reactor" else with_loops())


def ask_across(contender: str, settings: Settings) -> Sample:
    """ask an actor on another thread, one at a time; beside run_coroutine_threadsafe"""
    return _across(0, contender, settings)


def tell_across(contender: str, settings: Settings) -> Sample:
    """tell an actor on another thread, in bursts of 1,000; beside call_soon_threadsafe"""
    return _across(BATCH - 1, contender, settings)


def send_across(contender: str, settings: Settings) -> Sample:
    """await send to an actor on another thread; beside one on the sender's thread"""

    async def main() -> Sample:
        threads, total = 2 if contender == "reactor" else 1, 0
        async with System(transport=settings.transport, threads=threads) as system:
            counter = system.spawn(Counter, thread=threads - 1)

            async def batch() -> None:
                nonlocal total
                for _ in range(BATCH):
                    await counter.send(Counter.add, 1)
                total += BATCH
                expect(await counter.ask(Counter.add, 0), total)

            return Sample(await rate(batch, BATCH, settings.seconds))

    return uvloop.run(main())
