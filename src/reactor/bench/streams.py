"""The workloads that read a generator handler's items."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

import uvloop

from reactor import Actor, Ref, System
from reactor.bench._model import Sample, Settings, Workload, expect
from reactor.bench.actors import BATCH, rate

ITEMS = 20_000  # in one stream
QUEUE_SIZE = 256  # as many items as may wait for a stream's reader


class NumberSource(Actor):
    async def numbers(self, count: int) -> AsyncIterator[int]:
        for number in range(count):
            yield number

    def number(self, number: int) -> int:
        return number


async def _read_stream(source: Ref[NumberSource]) -> None:
    total = 0
    async for number in source.stream(NumberSource.numbers, ITEMS):
        total += number
    expect(total, ITEMS * (ITEMS - 1) // 2)


async def _read_queue() -> None:
    queue: asyncio.Queue[int | None] = asyncio.Queue(QUEUE_SIZE)

    async def produce() -> None:
        for number in range(ITEMS):
            await queue.put(number)
        await queue.put(None)

    producer, total = asyncio.create_task(produce()), 0
    while (number := await queue.get()) is not None:
        total += number
    await producer
    expect(total, ITEMS * (ITEMS - 1) // 2)


async def _ask_each(source: Ref[NumberSource]) -> None:
    for number in range(BATCH):
        expect(await source.ask(NumberSource.number, number), number)


def stream(contender: str, settings: Settings) -> Sample:
    """read a generator's items; beside a producer task with a bounded asyncio.Queue"""

    async def main() -> Sample:
        if contender != "reactor":
            return Sample(await rate(_read_queue, ITEMS, settings.seconds))
        async with System(transport=settings.transport) as system:
            read = partial(_read_stream, system.spawn(NumberSource))
            return Sample(await rate(read, ITEMS, settings.seconds))

    return asyncio.run(main()) if contender == "asyncio" else uvloop.run(main())


def stream_process(contender: str, settings: Settings) -> Sample:
    """read a generator's items from a worker process; beside an ask for each"""

    async def main() -> Sample:
        async with System(transport=settings.transport, processes=1) as system:
            source = system.spawn(NumberSource, process=0)
            read, count = (_read_stream, ITEMS) if contender == "reactor" else (_ask_each, BATCH)
            return Sample(await rate(partial(read, source), count, settings.seconds))

    return uvloop.run(main())


def workloads() -> dict[str, Workload]:
    found = {}
    for measure, peers in (stream, ("asyncio", "uvloop")), (stream_process, ("an ask each",)):
        name = measure.__name__.replace("_", "-")
        contenders = {kind: partial(measure, kind) for kind in ("reactor", *peers)}
        found[name] = Workload(name, measure.__doc__ or name, dict(contenders))
    return found
