"""The thread of a blocking actor. All the actor's code runs there, from `__init__` to `on_stop`.

The cell, with its mailbox, stays on the actor thread. That thread submits one call at a time, and
the blocking thread posts the finished call back through the inbox. Only `_serve` runs on the
blocking thread, and it owns a `BlockingCall` from taking it off the queue until posting it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextvars import Context
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from reactor._base.keywords import call_with
from reactor._base.log import logger
from reactor._core.messaging.message import Message
from reactor._core.messaging.reply import Reply
from reactor._core.messaging.waiting import on_this_thread
from reactor._core.scheduling import affinity, forking

if TYPE_CHECKING:
    from reactor._core.actors.actor_cell import ActorCell


class BlockingCall:
    """One call of a handler. It takes the place of the handler's Task."""

    def __init__(self, message: Message, call: tuple[Any, ...]) -> None:
        self.message = message
        self.call = call  # the arguments of `Context.run`; dropped once the call is over
        self.seconds = 0.0
        self.value: object = None
        self.error: BaseException | None = None
        self.on_done: Callable[[], object] | None = None  # for a part of a stream

    def cancel(self) -> bool:
        return True  # a thread cannot be interrupted, but it may yet finish by itself

    def result(self) -> object:
        if self.error is not None:
            raise self.error
        return self.value


class BlockingThread:
    def __init__(self, cell: ActorCell) -> None:
        self._cell = cell
        self._jobs: SimpleQueue[BlockingCall | None] = SimpleQueue()
        self._unfinished = 0
        self._replaced = False
        self._cores = affinity.unpinned()
        # A daemon, so that a handler that was left behind cannot keep the process alive.
        self._thread = threading.Thread(target=self._serve, name=f"reactor {cell}", daemon=True)
        self._thread.start()

    def submit(
        self,
        message: Message,
        context: Context,
        function: Callable[..., object],
        instance: object,
        args: tuple[object, ...],
    ) -> BlockingCall:
        """Queue a call. Its end is reported to the cell's `on_task_done`."""
        job = BlockingCall(message, (context, call_with, function, instance, args))
        self._count(1)
        self._jobs.put(job)
        return job

    @property
    def ident(self) -> int | None:
        return self._thread.ident

    def close(self) -> None:
        """End the thread, and wait for that unless a handler is still running on it."""
        self._jobs.put(None)
        if not self._unfinished:
            self._thread.join()

    def replacement(self) -> BlockingThread:
        """Give up this thread, whose handler was left behind, and return a new one.

        A restart must not queue behind that handler.
        """
        self.close()
        self._cell.thread.handler_tasks.offloaded -= self._unfinished
        self._replaced = True
        return BlockingThread(self._cell)

    def _count(self, change: int) -> None:
        """Keep count of the calls in progress, for which a virtual clock must wait."""
        self._unfinished += change
        self._cell.thread.handler_tasks.offloaded += change

    def _finish(self, job: BlockingCall) -> None:
        if not self._replaced:
            self._count(-1)
            self._cell.worked += job.seconds
            self._cell.on_task_done(job)
        if job.on_done is not None:
            job.on_done()

    def _serve(self) -> None:
        affinity.restore(self._cores)
        on_this_thread.thread = self._cell.thread
        while (job := self._jobs.get()) is not None:
            on_this_thread.message = job.message
            start = time.monotonic()
            try:
                job.value = Context.run(*job.call)
                if isinstance(job.value, Reply):
                    job.value = job.value.result()
            except BaseException as error:
                job.error = error
            job.seconds = time.monotonic() - start
            if self._cell.thread.forked:
                forking.leave_child(job.error)
            on_this_thread.message, job.call = None, ()
            if not self._cell.thread.inbox.post(self._finish, job) and job.error is not None:
                logger.error("%s failed after its system had ended", self._cell, exc_info=job.error)
            del job
