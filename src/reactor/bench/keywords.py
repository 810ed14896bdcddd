"""Calls with two keywords, beside the same calls by position."""

import asyncio

import uvloop

from reactor import Actor, Ref, System
from reactor.bench._model import Sample, Settings, expect
from reactor.bench.actors import BATCH, rate

CONTENDERS = ("reactor", "by position")


class Till(Actor):
    def __init__(self) -> None:
        self.total = 0

    def add(self, price: int, count: int) -> int:
        self.total += price * count
        return self.total


async def _asks(till: Ref[Till], by_keyword: bool) -> None:
    if by_keyword:
        for _ in range(BATCH):
            await till.ask(Till.add, price=2, count=3)
    else:
        for _ in range(BATCH):
            await till.ask(Till.add, 2, 3)


async def _tells(till: Ref[Till], by_keyword: bool) -> None:
    if by_keyword:
        for _ in range(BATCH):
            till.tell(Till.add, price=2, count=3)
    else:
        for _ in range(BATCH):
            till.tell(Till.add, 2, 3)


def _measure(is_ask: bool, contender: str, settings: Settings) -> Sample:
    async def main() -> Sample:
        async with System(transport=settings.transport) as system:
            till, total = system.spawn(Till), 0

            async def batch() -> None:
                nonlocal total
                await (_asks if is_ask else _tells)(till, contender == "reactor")
                total += 6 * BATCH
                expect(await till.ask(Till.add, 0, 0), total)

            return Sample(await rate(batch, BATCH, settings.seconds))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(main())


def ask_keywords(contender: str, settings: Settings) -> Sample:
    """ask with two keywords, one after another"""
    return _measure(True, contender, settings)


def tell_keywords(contender: str, settings: Settings) -> Sample:
    """tell with two keywords, in bursts of 1,000"""
    return _measure(False, contender, settings)
