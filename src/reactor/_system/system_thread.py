"""Hosting a system on a thread of its own, for `with System()`."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import threading
from contextlib import AbstractAsyncContextManager

from reactor._base.log import logger
from reactor._threads.thread_group import new_runner


class SystemThread:
    """A thread whose event loop enters the system, and leaves it when `stop` is called.

    The caller's thread uses `start` and `stop`. An error on the way in is raised by `start`, and a
    later one by the first `stop`. Any thread but the system's may call `stop`, also repeatedly.
    """

    def __init__(self, system: AbstractAsyncContextManager[object]) -> None:
        self._system = system
        self._process = os.getpid()
        self._started: concurrent.futures.Future[asyncio.AbstractEventLoop]
        self._started = concurrent.futures.Future()
        self._leave = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._is_given_up = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._run,), name="reactor", daemon=True
        )

    def start(self) -> None:
        try:
            self._thread.start()
            self._started.result()
        except BaseException:  # the system's own error, or a Ctrl-C on this thread
            self._give_up()
            raise

    def _give_up(self) -> None:
        """Cancel a start that has failed or was interrupted, and wait for the thread to end."""
        self._is_given_up = True  # for a thread that has not made its task yet
        task = self._task
        if task is not None:
            with contextlib.suppress(RuntimeError):  # the loop has ended already
                task.get_loop().call_soon_threadsafe(task.cancel)
        if self._thread.is_alive():
            self._thread.join()

    def stop(self) -> None:
        """Shut the system down and wait for it. In a forked child, do nothing."""
        if os.getpid() != self._process:
            return
        with contextlib.suppress(RuntimeError):  # the loop has ended already
            self._started.result().call_soon_threadsafe(self._leave.set)
        self._thread.join()
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _run(self) -> None:
        try:
            with new_runner() as runner:
                runner.run(self._host())
        except BaseException as error:
            if self._is_given_up and isinstance(error, asyncio.CancelledError):
                return
            if self._started.done():
                logger.error("the system's thread has ended", exc_info=error)
                self._error = error
            else:
                self._started.set_exception(error)

    async def _host(self) -> None:
        self._task = asyncio.current_task()
        if self._is_given_up:
            return
        async with self._system:
            self._started.set_result(asyncio.get_running_loop())
            await self._leave.wait()
