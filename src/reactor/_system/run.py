"""`reactor.run`: running a system as a whole program, with signals and an exit status."""

import asyncio
import contextlib
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, TypedDict, TypeVar, Unpack

from reactor._core.actors.parameters import Parameters
from reactor._core.actors.supervision import Restart
from reactor._core.actors.supervision_state import Crash
from reactor._core.scheduling import forking, signals
from reactor._system.system import System
from reactor._threads.thread_group import new_runner
from reactor.transport import TransportFactory

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from reactor.cluster import Cluster
    from reactor.metrics import Metrics
    from reactor.overload import Overload
    from reactor.store import Storage

R = TypeVar("R")


class SystemOptions(TypedDict, total=False):
    """The keyword arguments of `System`."""

    transport: str | TransportFactory | None
    threads: int
    steal_below: int
    pin: bool
    processes: int
    process_restart: Restart | None
    store: "str | Storage | None"
    metrics: "str | int | Metrics | None"
    overload: "bool | Overload | None"
    cluster: "Cluster | None"
    io_ratio: int
    grace: float
    on_crash: Callable[[Crash], object] | None
    tracing: "bool | TracerProvider"
    top: bool


def run(main: Callable[[System], Awaitable[R]], /, **options: Unpack[SystemOptions]) -> R | None:
    """Run `main(system)` on uvloop, shut down, and return its result.

    SIGINT or SIGTERM cancels `main` while the actors still answer; the result is then None.
    A second signal exits at once. If a top-level actor crashes past its restart limit, `main`
    is cancelled and the program exits with status 1.
    """
    if inspect.iscoroutine(main):
        main.close()
        raise TypeError("pass the function itself, as in reactor.run(main); it is given the System")
    if Parameters("main", main).most == -1:  # it leaves out the first, as it would `self`
        raise TypeError("main is given the System; define it as `async def main(system)`")
    if asyncio._get_running_loop() is not None:
        raise RuntimeError("a loop is already running here; use `async with System()`")
    program = _MainProgram(System(**options))
    with _keeping_exit(), new_runner() as runner:
        loop = runner.get_loop()
        with _on_signal(lambda: loop.call_soon_threadsafe(program.interrupt)):
            result = loop.run_until_complete(program.run(main))
    failure = program.system._started().failure
    if failure is not None:
        raise SystemExit(f"reactor: {failure}: {failure.__cause__!r}") from failure
    return result


class _MainProgram:
    """Runs `main` within the system. A signal or a top-level failure cancels it, once."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._main: asyncio.Task[object] | None = None
        self._interrupted = False

    def interrupt(self) -> None:
        if not self._interrupted and self._main is not None:
            self._main.cancel()
        self._interrupted = True

    async def run(self, main: Callable[[System], Awaitable[R]]) -> R | None:
        async with self.system:
            runtime = self.system._started()
            runtime.on_failure = self.interrupt
            self._main = asyncio.current_task()
            try:
                return None if self._interrupted else await _awaitable(main(self.system))
            except asyncio.CancelledError:
                if not self._interrupted:
                    raise
                return None
            finally:
                self._main = None
                if runtime.thread.forked:
                    forking.leave_child(sys.exception())


def _awaitable(result: Awaitable[R]) -> Awaitable[R]:
    if not inspect.isawaitable(result):
        raise TypeError(
            "main must be an `async def`; in a program with no async code, write "
            "`with System() as system:`"
        )
    return result


@contextlib.contextmanager
def _keeping_exit() -> Iterator[None]:
    """Keep an exit as the program's outcome, even if closing the loop then fails.

    An exit that leaves the loop can leave a call of `stop` queued in it. That call cuts short the
    runner's wait for the default executor, which raises `RuntimeError`.
    """
    try:
        yield
    except RuntimeError as error:
        is_exit = isinstance(error.__context__, SystemExit | KeyboardInterrupt)
        if is_exit and str(error).startswith("Event loop stopped"):
            raise error.__context__ from None  # type: ignore[misc]
        raise


@contextlib.contextmanager
def _on_signal(first: Callable[[], object]) -> Iterator[None]:
    """Call `first` at the first stop signal, and exit at the second.

    These are plain signal handlers and not the loop's, because the second signal must work when the
    loop is stuck.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    seen = False

    def handle(number: int, frame: object) -> None:
        nonlocal seen
        if seen:
            os._exit(128 + number)
        seen = True
        first()

    restore = signals.handle_stop_signals(handle)
    try:
        yield
    finally:
        restore()
