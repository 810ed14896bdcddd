"""Getting work to where it runs, one at a time for each key."""

from __future__ import annotations

import asyncio
import contextlib
import os
import queue
import threading
from collections import deque
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from reactor.tasks._jobs import Work, logger

CORES = os.cpu_count() or 1
POOL_SIZES = {"default": 30 * CORES, "critical": max(4, CORES), "scheduled": max(4, 2 * CORES)}
MAX_UNFINISHED = 1_000_000
RUN_OF_ONE_KEY = 64  # then its thread goes to the back of the pool's queue
OVERTIME = 1.0


class Dispatcher:
    """`_lock` guards the counts and `_lines`. It is never held while work runs."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._pools = {
            name: ThreadPoolExecutor(size, f"reactor-{name}") for name, size in POOL_SIZES.items()
        }
        self._lock = threading.RLock()
        self._lines: dict[Hashable, deque[Work]] = {}  # what waits behind a key's running work
        self._tasks: set[asyncio.Task[Any]] = set()  # the loop's own
        self._unfinished = 0
        self._drained: asyncio.Future[None] | None = None
        self._closed = False
        self.on_threads = 0

    def submit(self, work: Work) -> None:
        key = work.key
        with self._lock:
            if self._closed:
                raise RuntimeError("the System is not running")
            if self._unfinished >= MAX_UNFINISHED and work.place != "critical":
                raise queue.Full(f"{MAX_UNFINISHED} tasks are waiting already")
            line = None if key is None else self._lines.get(key)
            self._unfinished += 1
            if line is not None:
                line.append(work)
                return
            if key is not None:
                self._lines[key] = deque()
        self._start(work)

    def _start(self, work: Work | None) -> None:
        """Start work whose turn has come, and the work that then gets its turn on this thread."""
        while work is not None:
            if self._closed:
                self._drop(work)
            elif work.place == "direct":
                try:
                    work.perform()
                except BaseException:
                    self._start(self._finish(work))
                    raise
            elif work.place == "loop":
                self._loop.call_soon_threadsafe(self._start_task, work)
                return
            else:
                self._count_thread(1)
                self._pools[work.place].submit(self._serve, work)
                return
            work = self._finish(work)

    def _serve(self, first: Work) -> None:
        work: Work | None = first
        for _ in range(RUN_OF_ONE_KEY):
            if work is None or work.place != first.place or self._closed:
                break
            work.perform()
            work = self._finish(work)
        self._start(work)
        self._count_thread(-1)

    def _count_thread(self, change: int) -> None:
        with self._lock:
            self.on_threads += change
            self._wake_if_drained()

    def _finish(self, work: Work) -> Work | None:
        """The next work of the same key."""
        with self._lock:
            self._unfinished -= 1
            if work.key is not None:
                line = self._lines[work.key]
                if line:
                    return line.popleft()
                del self._lines[work.key]
            self._wake_if_drained()
            return None

    def _wake_if_drained(self) -> None:
        if self._drained is not None and not self._unfinished and not self.on_threads:
            drained, self._drained = self._drained, None
            self._loop.call_soon_threadsafe(drained.set_result, None)

    def _drop(self, work: Work) -> None:
        logger.warning("the task %s was not run: the system's grace is over", work)
        work.drop()

    def _start_task(self, work: Work) -> None:
        job = work.job
        if self._closed or (job is not None and job.cancelled()):
            (self._drop if self._closed else Work.drop)(work)
            self._start(self._finish(work))
            return

        async def perform() -> Any:
            return await work.function(*work.args)

        def on_done(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if task.cancelled():
                work.drop()
            else:
                error = task.exception()
                if job is not None and not job.set_running_or_notify_cancel():
                    work.job = None  # cancelled too late to stop it
                if error is not None:
                    work.fail(error)
                elif work.job is not None:
                    work.job.set_result(task.result())
            self._start(self._finish(work))

        def on_job_done(job: Any) -> None:
            if job.cancelled():
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(task.cancel)

        task = self._loop.create_task(perform(), name=str(work), context=work.context)
        self._tasks.add(task)
        task.add_done_callback(on_done)
        if job is not None:
            job.add_done_callback(on_job_done)  # it stays pending, so that it can be cancelled

    async def close(self, grace: float) -> None:
        """Wait for what was submitted. Past `grace`, cancel what can be and drop what waits."""
        try:
            await self._drain(grace)
        finally:
            with self._lock:
                self._closed = True
            for task in self._tasks:
                logger.warning("the task %s is cancelled: the grace is over", task.get_name())
                task.cancel()
            drained = await self._drain(OVERTIME)
            if not drained:
                logger.error("%d task(s) outlast the system", self._unfinished)
            for pool in self._pools.values():
                pool.shutdown(wait=drained)

    async def _drain(self, seconds: float) -> bool:
        with self._lock:
            if not self._unfinished and not self.on_threads:
                return True
            drained = self._drained = self._loop.create_future()
        try:
            await asyncio.wait([drained], timeout=seconds)
        finally:
            with self._lock:
                self._drained = None
        return drained.done()

    def abandon(self) -> None:
        """In a forked child, which has none of the threads."""
        self._lock = threading.RLock()
        self._closed = True
