"""The workloads of `pool.map`: its speed on two workers, and its memory."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor

import uvloop

from reactor import Actor, System
from reactor.bench._model import Sample, Settings, expect, sized
from reactor.bench.cores import MESSAGE_SECONDS, steps_per_message
from reactor.bench.memory import resident_bytes

JOB_SECONDS = 100e-6
CHUNK_SIZE = 64  # for the executor that is tuned by hand
MEMORY_ITEMS = 1_000_000


def burn(steps: int) -> int:
    """Do the work of `cores.Burner`, whose speed `steps_per_message` has measured."""
    value = 0
    for _ in range(steps):
        value = (value + 1) & 127
    return value


class MapWorker(Actor):
    def burn(self, steps: int) -> int:
        return burn(steps)


def _jobs(seconds: float) -> list[int]:
    steps = round(steps_per_message() * JOB_SECONDS / MESSAGE_SECONDS)
    return [steps + index % 2 for index in range(max(int(seconds / JOB_SECONDS), 10))]


def _checked(jobs: list[int], results: list[int], start: float) -> Sample:
    sample = Sample(len(jobs) / (time.perf_counter() - start))
    expect(results == [steps & 127 for steps in jobs], True)
    return sample


async def _map_on_workers(settings: Settings) -> Sample:
    async with System(transport=settings.transport, processes=2) as system:
        pool = system.pool(MapWorker, size=2)
        for seconds in (settings.seconds / 10, settings.seconds):  # the first warms up
            jobs, start = _jobs(seconds), time.perf_counter()
            results = [each async for each in pool.map(MapWorker.burn, jobs)]
            sample = _checked(jobs, results, start)
        return sample


def _map_with(run: Callable[[list[int]], Iterable[int]], settings: Settings) -> Sample:
    for seconds in (settings.seconds / 10, settings.seconds):
        jobs, start = _jobs(seconds), time.perf_counter()
        sample = _checked(jobs, list(run(jobs)), start)
    return sample


def map_processes(contender: str, settings: Settings) -> Sample:
    """pool.map of 100 µs jobs on two workers; beside a plain loop and ProcessPoolExecutor.map"""
    if contender == "reactor":
        return uvloop.run(_map_on_workers(settings))
    if contender == "one process":
        return _map_with(lambda jobs: map(burn, jobs), settings)
    chunk_size = 1 if contender == "executor" else CHUNK_SIZE
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        list(executor.map(time.sleep, [0.05, 0.05]))  # so that both processes have started
        return _map_with(lambda jobs: executor.map(burn, jobs, chunksize=chunk_size), settings)


def map_memory(contender: str, settings: Settings) -> Sample:
    """the parent's peak resident memory in a pool.map of a million items on two workers"""
    count = sized(MEMORY_ITEMS, Settings(settings.seconds, settings.transport)) * settings.scale
    count = count if contender == "reactor" else count // 100
    code = f"from {__name__} import *; print(uvloop.run(peak_of_map({count}, {settings!r})))"
    return Sample(float(subprocess.check_output([sys.executable, "-c", code])))


async def peak_of_map(count: int, settings: Settings) -> int:
    async with System(transport=settings.transport, processes=2) as system:
        pool, peak, done = system.pool(MapWorker, size=2), 0, 0
        async for result in pool.map(MapWorker.burn, (index % 2 for index in range(count))):
            expect(result, done % 2)
            done += 1
            if done % 10_000 == 0:
                peak = max(peak, resident_bytes())
        expect(done, count)
        return max(peak, resident_bytes())
