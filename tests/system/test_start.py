"""`System.start` and `System.close`."""

import asyncio
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from reactor import Actor, ActorStopped, System
from tests.support import python


class Log(Actor):
    def __init__(self, items):
        self.items = items

    def add(self, item):
        self.items.append(item)
        return len(self.items)

    def close(self):
        self.system.close()

    def on_stop(self):
        self.items.append("stopped")


class AsyncCloser(Actor):
    async def close(self):
        await asyncio.to_thread(self.system.close)


def test_a_system_may_start_on_one_thread_and_close_on_several():
    System().close()
    with ThreadPoolExecutor(1) as starter:
        system = starter.submit(System().start).result()
    items = []
    log = system.spawn(Log, items)
    for number in range(100):
        log.tell(Log.add, number)
    with pytest.raises(RuntimeError, match="entered once"):
        system.start()
    with ThreadPoolExecutor(3) as closers:
        seen = list(closers.map(lambda _: system.close() or list(items), range(3)))
    assert seen == [[*range(100), "stopped"]] * 3
    system.close()
    with pytest.raises(ActorStopped):
        log.ask(Log.add, 1).result()


def test_the_starting_loop_may_await_and_block():
    async def cell():
        system = System(threads=2).start()
        try:
            logs = [system.spawn(Log, [], thread=index) for index in range(2)]
            return [(await log.ask(Log.add, 1), log.ask(Log.add, 2).result()) for log in logs]
        finally:
            system.close()

    assert asyncio.run(cell()) == [(1, 2)] * 2


def test_close_from_within_is_refused():
    system = System(threads=2).start()
    try:
        for call in (
            system.spawn(Log, [], thread=0).ask(Log.close),
            system.spawn(Log, [], thread=1).ask(Log.close),
            system.spawn(Log, [], blocking=True).ask(Log.close),
            system.spawn(AsyncCloser, thread=1).ask(AsyncCloser.close),
            system.tasks.call(system.close),
        ):
            with pytest.raises(RuntimeError, match="none of them can call it"):
                call.result()
    finally:
        system.close()


async def test_close_is_refused_for_a_system_that_a_block_owns(system):
    with pytest.raises(RuntimeError, match=r"begun with start\(\)"):
        await asyncio.to_thread(system.close)


def test_a_system_that_is_never_closed_finishes_its_work_at_exit():
    source = """
        import asyncio, reactor
        class Slow(reactor.Actor):
            total = 0
            async def add(self):
                self.total += await asyncio.to_thread(int, "1")
            def on_stop(self):
                print(self.total, self.system.process, flush=True)
        system = reactor.System(processes=1, grace=40).start()
        for slow in system.spawn(Slow, process=0), system.spawn(Slow):
            for _ in range(200):
                slow.tell(Slow.add)
    """
    done = python("-W", "error", "-c", textwrap.dedent(source))
    assert (sorted(done.stdout.splitlines()), done.stderr) == (["200 0", "200 None"], "")
