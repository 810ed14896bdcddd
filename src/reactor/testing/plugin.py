"""The pytest plugin: the fixtures `system`, `clock`, `restart` and `crashes`."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from typing import Any

import pytest

from reactor import Crash, System, TransportError
from reactor.testing import Clock, IdleAwareLoop, run_until_idle
from reactor.testing._restart import Restarter
from reactor.testing._stores import fresh_store
from reactor.transport import choose_transport

Run = Callable[[Coroutine[object, None, object]], object]

SETTLE = 1.0  # real seconds that a finished test's messages get before the shutdown
RUN = pytest.StashKey[Run]()
RESTARTER = pytest.StashKey[Restarter]()
CRASHES = pytest.StashKey[list[Crash]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    # The option belongs to the conformance suite. It is added here because pytest reads the
    # conftest.py of a `--pyargs` package only after the command line.
    parser.getgroup("reactor").addoption(
        "--reactor-transport",
        action="append",
        dest="reactor_transports",
        metavar="NAME",
        help="a transport for reactor.testing.conformance; repeatable (default: all installed)",
    )
    parser.getgroup("reactor").addoption(
        "--reactor-postgres",
        metavar="URL",
        help="a database in which each test marked reactor_store gets a schema (default: SQLite)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "reactor(**options): the options of this test's System")
    config.addinivalue_line(
        "markers", "reactor_store(date=None, **settings): give this test's System a fresh store"
    )
    try:
        names = [choose_transport(name).name for name in config.option.reactor_transports or ()]
    except TransportError as error:
        raise pytest.UsageError(str(error).replace("transport=", "--reactor-transport")) from None
    config.option.reactor_transports = list(dict.fromkeys(names))


@pytest.fixture
def crashes() -> list[Crash]:
    """Every crash so far. Any that the test leaves in the list fails it."""
    return []


@pytest.fixture
def system(request: pytest.FixtureRequest, crashes: list[Crash]) -> Iterator[System]:
    """A running System: on the loop of an async test, or else on a thread of its own."""
    item = request.node
    marker = item.get_closest_marker("reactor")
    options = dict(marker.kwargs if marker else {})
    ours = _is_ours_to_run(item)
    with contextlib.ExitStack() as stack:
        date = None
        if (store := item.get_closest_marker("reactor_store")) is not None:
            if store.args or "store" in options:
                pytest.fail("reactor_store makes its own store, and takes no URL", pytrace=False)
            settings = dict(store.kwargs)
            date = settings.pop("date", None)
            url = stack.enter_context(fresh_store(request.config.option.reactor_postgres))
            options["store"] = _storage(url, **settings)
        loop = IdleAwareLoop(date=date)
        runner = stack.enter_context(asyncio.Runner(loop_factory=lambda: loop))
        run: Run = runner.run if ours else stack.enter_context(_on_a_thread(runner.get_loop()))
        restarter = Restarter(loop, lambda: System(**options, on_crash=crashes.append))
        run(restarter._start())
        assert restarter.system is not None
        item.stash[RESTARTER], item.stash[CRASHES] = restarter, crashes
        if ours:
            item.stash[RUN] = run
        try:
            yield restarter.system
        finally:
            # A stuck thread would stop virtual time, and so the grace.
            if restarter.system is not None and restarter.system.busy_threads:
                loop.resume_real_time()
            run(restarter._stop())
    _fail_on(crashes)


@pytest.fixture
def restart(request: pytest.FixtureRequest, system: System) -> Restarter:
    """`system = await restart(down=seconds)` replaces the system by a new one on the same store."""
    restarter: Restarter = request.node.stash[RESTARTER]
    return restarter


@pytest.fixture
def clock(request: pytest.FixtureRequest, system: System) -> Clock:
    """Puts the test on virtual time."""
    if RUN not in request.node.stash:
        pytest.fail("clock needs an async test that no other plugin runs", pytrace=False)
    loop = system.loop
    assert isinstance(loop, IdleAwareLoop)  # the fixture `system` made it
    loop.use_virtual_time()
    return Clock(system)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    restarter = pyfuncitem.stash.get(RESTARTER, None)
    if restarter is None:
        return (yield)
    test, run = pyfuncitem.obj, pyfuncitem.stash.get(RUN, None)
    if run is not None:
        pyfuncitem.obj = lambda **fixtures: run(test(**fixtures))
    try:
        result = yield
    finally:
        pyfuncitem.obj = test

    system = restarter.system
    if system is not None and system.threads == 1:  # else the shutdown handles what is queued
        with contextlib.suppress(TimeoutError):  # an actor may rightly stay busy for ever
            settled = run_until_idle(system, SETTLE)
            settled.result() if run is None else run(_awaited(settled))
    _fail_on(pyfuncitem.stash[CRASHES])
    return result


def _storage(url: str, **settings: Any) -> object:
    from reactor.store import Storage  # it needs an extra

    return Storage(url, **settings)


def _is_ours_to_run(item: pytest.Function) -> bool:
    claimed = item.get_closest_marker("asyncio") or "anyio_backend" in item.fixturenames
    return inspect.iscoroutinefunction(item.obj) and not claimed


@contextlib.contextmanager
def _on_a_thread(loop: asyncio.AbstractEventLoop) -> Iterator[Run]:
    thread = threading.Thread(target=loop.run_forever, name="reactor", daemon=True)
    thread.start()
    try:
        yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


async def _awaited(job: Awaitable[None]) -> None:
    await job


def _fail_on(crashes: list[Crash]) -> None:
    if crashes:
        first, count = crashes[0], len(crashes)
        crashes.clear()
        message = f"{first.actor} crashed in {first.method} ({count} unhandled crash(es) in all)"
        raise AssertionError(message) from first.error
