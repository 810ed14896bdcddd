"""The workloads on the memory of an idle actor."""

import gc
import logging
import resource
import subprocess
import sys
import tracemalloc

from reactor import Ref
from reactor.bench._model import Sample, Settings, expect, sized
from reactor.bench.actors import SPAWNS, Counter, Spawn, measure

TRACED_ACTORS = 10_000
FEWEST_RESIDENT = 20_000  # fewer might fit in memory that the process has freed but still holds


async def _idle_counters(spawn: Spawn, count: int) -> list[Ref[Counter]]:
    counters = [spawn(Counter) for _ in range(count)]
    for counter in counters:
        expect(await counter.ask(Counter.add, 1), 1)
    gc.collect()
    return counters


async def idle_actor(spawn: Spawn, settings: Settings) -> Sample:
    """memory of an idle actor that has handled a message, as tracemalloc sees it"""
    tracemalloc.start()
    try:
        counters = await _idle_counters(spawn, TRACED_ACTORS)
        return Sample(tracemalloc.get_traced_memory()[0] / len(counters))
    finally:
        tracemalloc.stop()


def resident_bytes() -> int:
    if sys.platform == "linux":  # where the peak would include that of the parent process
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * resource.getpagesize()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


async def _resident_growth(spawn: Spawn, settings: Settings) -> Sample:
    await _idle_counters(spawn, 1)  # what only the first actor costs is not counted
    before = resident_bytes()
    counters = await _idle_counters(spawn, max(sized(SPAWNS, settings), FEWEST_RESIDENT))
    return Sample((resident_bytes() - before) / len(counters))


def idle_resident(contender: str, settings: Settings) -> Sample:
    """resident memory of an idle actor, among 100,000 in a new process"""
    code = f"from {__name__} import *; print(resident_here({contender!r}, {settings!r}))"
    return Sample(float(subprocess.check_output([sys.executable, "-c", code])))


def resident_here(contender: str, settings: Settings) -> float:
    """Return the resident bytes that each idle actor adds to this process."""
    logging.getLogger("reactor").setLevel(logging.ERROR)  # or the collector's pauses are logged
    return measure(_resident_growth, contender, settings).value
