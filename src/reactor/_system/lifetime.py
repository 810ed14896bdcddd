"""`System.start` and `System.close`: a system that runs on its own thread between two calls.

Any thread may call `close`, also while another does, and each returns once the system has stopped.
A system that is still open when the main thread ends is closed then, newest first.
"""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures.thread  # noqa: F401  (its exit hook must be registered before ours)
import contextlib
import threading
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from reactor._base.log import logger
from reactor._core.messaging import waiting
from reactor._core.scheduling.scheduler import ActorThread
from reactor._system.system_thread import SystemThread

_open: dict[BackgroundRun, None] = {}


class BackgroundRun:
    """A system on a thread of its own, with what its starter has set up for it."""

    def __init__(self, system: AbstractAsyncContextManager[object], wants_signal: bool) -> None:
        from reactor._inspection.wake_signal import WAKE_SIGNAL

        with contextlib.ExitStack() as stack:
            if wants_signal:
                stack.enter_context(WAKE_SIGNAL.installed())  # only the main thread can do it
            self.thread = SystemThread(system)
            self.thread.start()
            self.cleanup = [stack.pop_all()]  # emptied by the first `close` that ends

    def outlive_caller(self, threads: Sequence[ActorThread]) -> None:
        """Close at exit at the latest, and let `result()` block the loop that is running here."""
        _open[self] = None
        loop = asyncio._get_running_loop()
        if loop is None:
            return
        for thread in threads:
            waiting.blockable_loops[thread] = loop
            self.cleanup[0].callback(waiting.blockable_loops.pop, thread, None)

    def close(self) -> None:
        try:
            self.thread.stop()
        finally:
            _open.pop(self, None)  # also after Ctrl-C, which must not be followed by another wait
            with contextlib.suppress(IndexError):
                self.cleanup.pop().close()


def _close_all() -> None:
    for run in reversed(list(_open)):
        try:
            run.close()
        except Exception:
            logger.exception("a system could not be closed at exit")


# The first hook runs while executors still take work, which a queued message may need. The second
# is for a system that another thread starts after that.
with contextlib.suppress(RuntimeError):  # the main thread has ended already
    threading._register_atexit(_close_all)  # type: ignore[attr-defined]
atexit.register(_close_all)
