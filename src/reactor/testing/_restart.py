"""`Restarter`, the value of the fixture `restart`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta

from reactor import System
from reactor.tasks import Job
from reactor.testing._loop import IdleAwareLoop, seconds_until


class Restarter:
    """Runs one system after another on a test's loop. `system` is the one that runs, if any."""

    def __init__(self, loop: IdleAwareLoop, make_system: Callable[[], System]) -> None:
        self.system: System | None = None
        self._loop = loop
        self._make_system = make_system

    def __call__(self, *, down: float | timedelta | datetime = 0) -> Job[System]:
        """Stop the system in order, and start a new one with the same options and store.

        `down` is how much virtual time passes in between, or until when. Await the job for the new
        system, or call `result()` on it in a plain test.
        """
        if seconds_until(self._loop, down) and not self._loop.virtual:
            raise TypeError("restart(down=...) needs virtual time; add the fixture `clock`")
        job: Job[System] = Job()
        job.set_running_or_notify_cancel()

        async def restart() -> None:
            try:
                await self._stop()
                await asyncio.sleep(seconds_until(self._loop, down))
                job.set_result(await self._start())
            except Exception as error:
                job.set_exception(error)

        asyncio.run_coroutine_threadsafe(restart(), self._loop)
        return job

    async def _start(self) -> System:
        self.system = system = await self._make_system().__aenter__()
        self._loop.systems.add(system)
        return system

    async def _stop(self) -> None:
        system, self.system = self.system, None
        if system is not None:
            try:
                await system.__aexit__()
            finally:
                self._loop.systems.discard(system)
