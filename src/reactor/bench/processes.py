"""The workloads that use worker processes, beside the standard library's pool of them."""

import asyncio
import contextlib
import multiprocessing
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import uvloop

from reactor import Actor, Ref, System
from reactor.bench._model import Sample, Settings, expect
from reactor.bench.actors import BATCH, rate
from reactor.bench.cores import BURNERS, Burner, burn_rate, steps_per_message

ARRAY_BYTES = 8 * 2**20


class ValueEcho(Actor):
    def echo(self, value: object) -> object:
        return value


def echo(value: object) -> object:
    return value


@contextlib.asynccontextmanager
async def _remote_echo(contender: str, settings: Settings) -> AsyncIterator[Callable[[Any], Any]]:
    """Yield a function that sends a value to another process, which returns it."""
    if contender == "reactor":
        async with System(transport=settings.transport, processes=1) as system:
            yield partial(system.spawn(ValueEcho, process=0).ask, ValueEcho.echo)
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            loop = asyncio.get_running_loop()
            yield lambda value: loop.run_in_executor(executor, echo, value)


def _asks(in_flight: int, contender: str, settings: Settings) -> Sample:
    async def main() -> Sample:
        async with _remote_echo(contender, settings) as ask:

            async def one_by_one() -> None:
                for number in range(BATCH):
                    expect(await ask(number), number)

            async def all_at_once() -> None:
                for number, reply in enumerate([ask(number) for number in range(BATCH)]):
                    expect(await reply, number)

            value = await rate(
                one_by_one if in_flight == 1 else all_at_once, BATCH, settings.seconds
            )
            latencies = []
            for _ in range(BATCH // in_flight + 1):
                starts = [(time.perf_counter(), ask(0)) for _ in range(in_flight)]
                for start, reply in starts:
                    await reply
                    latencies.append(time.perf_counter() - start)
            return Sample.with_latencies(value, latencies)

    return uvloop.run(main())


def ask_process(contender: str, settings: Settings) -> Sample:
    """ask an actor in another process, one at a time; beside ProcessPoolExecutor"""
    return _asks(1, contender, settings)


def ask_process_1000(contender: str, settings: Settings) -> Sample:
    """the same, in rounds of 1,000 that are all in flight together"""
    return _asks(BATCH, contender, settings)


def array_process(contender: str, settings: Settings) -> Sample:
    """send a NumPy array of 8 MiB to another process and get it back"""
    import numpy  # the workload is listed only if NumPy is installed

    array = numpy.arange(ARRAY_BYTES // 8)

    async def main() -> Sample:
        async with _remote_echo(contender, settings) as ask:

            async def there_and_back() -> None:
                expect((await ask(array))[-1], array[-1])

            return Sample(await rate(there_and_back, 1, settings.seconds))

    return uvloop.run(main())


def _burn(is_pool: bool, contender: str, settings: Settings) -> Sample:
    count = 2 if contender == "reactor" else 0

    async def main() -> Sample:
        steps = steps_per_message()
        async with System(transport=settings.transport, processes=count) as system:
            refs: list[Ref[Burner]]
            if is_pool:
                refs = [system.pool(Burner, size=2)] * BURNERS
            else:
                places = [index % count if count else None for index in range(BURNERS)]
                refs = [system.spawn(Burner, process=place) for place in places]
            return await burn_rate(refs, steps, settings.seconds)

    return uvloop.run(main())


def cpu_processes(contender: str, settings: Settings) -> Sample:
    """64 actors that compute for 50 µs a message, in two worker processes"""
    return _burn(False, contender, settings)


def cpu_process_pool(contender: str, settings: Settings) -> Sample:
    """the same work through a pool of two, with a member in each"""
    return _burn(True, contender, settings)
