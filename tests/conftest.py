"""Runs async tests on both loops, and fails any test that leaks or logs an error unexpectedly."""

import asyncio
import gc
import inspect
import logging
import os
import threading

import pytest
import uvloop
from hypothesis import HealthCheck, settings

from reactor import System
from reactor.testing import Clock, IdleAwareLoop
from support import TRANSPORTS

LOOPS = {"uvloop": uvloop.new_event_loop, "asyncio": asyncio.new_event_loop}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "options(**kwargs): for the System of this test")


def pytest_collection_finish():
    gc.freeze()  # so that a collection after each test is quick


def pytest_generate_tests(metafunc):
    if "loop_factory" in metafunc.fixturenames:
        virtual = {"virtual": lambda: IdleAwareLoop(virtual=True)}
        loops = virtual if "clock" in metafunc.fixturenames else LOOPS
        metafunc.parametrize("loop_factory", loops.values(), ids=loops)


@pytest.fixture
def clock(system):
    """Stands for the Clock, which can only be made once the system runs."""


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
def system(request, loop_factory):
    """Entered around an async test; on each transport if the test uses that fixture."""
    marker = request.node.get_closest_marker("options")
    options = dict(marker.kwargs) if marker else {}
    if "transport" in request.fixturenames:
        options["transport"] = request.getfixturevalue("transport")
    return System(**options)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, fixtures = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: fixtures[name] for name in inspect.signature(test).parameters}

    async def main():
        async with asyncio.timeout(None if "clock" in fixtures else 30):
            if "system" not in fixtures:
                return await test(**arguments)
            async with fixtures["system"] as system:
                if "clock" in arguments:
                    arguments["clock"] = Clock(system)
                await test(**arguments)
        assert system.page_stats().in_use == 0, "leaked pages"
        assert asyncio.all_tasks() == {asyncio.current_task()}, "leaked tasks"

    with asyncio.Runner(loop_factory=fixtures.get("loop_factory")) as runner:
        runner.run(main())
    return True


class Logs(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.entries = []
        self.claimed = set()

    def emit(self, record):
        self.entries.append((record.levelno, self.format(record)))

    def take(self, text):
        """The entries that hold `text`, which are thereby expected."""
        self.claimed.add(text)
        return [entry for _, entry in self.entries if text in entry]

    def unexpected_errors(self):
        return [
            entry
            for level, entry in self.entries
            if level >= logging.ERROR and not any(text in entry for text in self.claimed)
        ]


@pytest.fixture(autouse=True)
def logs():
    handler = Logs()
    logging.getLogger().addHandler(handler)
    yield handler
    gc.collect()  # an unclosed socket or an unseen failure reports itself here
    logging.getLogger().removeHandler(handler)
    assert handler.unexpected_errors() == []


@pytest.fixture(scope="session")
def warmed_up():
    uvloop.run(asyncio.sleep(0))  # libuv keeps a few descriptors for the life of the process


@pytest.fixture(autouse=True)
def no_leaks(warmed_up):
    descriptors, threads = len(os.listdir("/dev/fd")), set(threading.enumerate())
    yield
    assert len(os.listdir("/dev/fd")) <= descriptors, "leaked descriptors"
    assert set(threading.enumerate()) <= threads, "leaked threads"
