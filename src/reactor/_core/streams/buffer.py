"""`StreamBuffer`: the batches that have arrived for a reader, and the ways to wait for one.

The thread of the stream's ask adds batches, and the reader takes them on any thread. `_lock` guards
every field. Nothing is called while it is held.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.messaging.waiting import on_this_thread
from reactor._core.scheduling import calls
from reactor._core.scheduling.scheduler import ActorThread
from reactor._core.streams.opening import forget_reader, note_reader
from reactor._core.streams.receiver import Acknowledge, ItemReceiver


class StreamBuffer(ItemReceiver):
    """The receiver of a stream whose reader is in this process."""

    def __init__(self) -> None:
        self.packs = False
        self._lock = threading.RLock()  # a finalizer may end the stream while it is held
        self._batches: deque[tuple[list[object], Acknowledge]] = deque()
        self._has_ended = False  # no further batch will come
        self._wake: Callable[[], object] | None = None  # set while the reader waits

    def receive(self, batch: list[object], acknowledge: Acknowledge) -> None:
        with self._lock:
            if not self._has_ended:
                self._batches.append((batch, acknowledge))
            wake, self._wake = self._wake, None
        if wake is not None:
            wake()

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
            wake, self._wake = self._wake, None
        if wake is not None:
            wake()

    def discard(self) -> None:
        """Drop the batches that have come, and any that are yet to."""
        self.end()
        with self._lock:
            self._batches = deque()

    def take(self) -> list[object] | None:
        """After a wait: return the oldest batch, or None if the stream has no more."""
        with self._lock:
            if not self._batches:
                return None
            batch, acknowledge = self._batches.popleft()
        acknowledge()
        return batch

    def _must_wait(self, wake: Callable[[], object]) -> bool:
        """Return False if `take` has an answer. Otherwise have `wake` called once it has."""
        with self._lock:
            if self._wake is not None:
                raise RuntimeError("another reader is waiting for this stream's next item")
            if self._batches or self._has_ended:
                return False
            self._wake = wake
            return True

    async def wait(self, ask: ReplyCore) -> None:
        """Wait on the caller's loop until `take` has an answer."""
        loop = asyncio.get_running_loop()
        ready: asyncio.Future[None] = loop.create_future()
        own = ask.thread if ask.thread.is_current() else ask.thread.calling_member()
        reader = None
        wake: Callable[[], object]
        if own is not None and own.loop is loop:
            reader = own.handler_tasks.running_message()
            wake = partial(calls.run_on, own, partial(_resume_task, ready, ask, reader))
        else:
            wake = partial(_wake_other_loop, loop, partial(_resume_task, ready, ask, None))
        if self._must_wait(wake):
            if own is not None and reader is not None:
                note_reader(ask, own, reader)
            await ready
        elif own is not ask.thread:  # another thread may refill it for ever, and starve this loop
            await asyncio.sleep(0)

    def block(self, ask: ReplyCore) -> None:
        """Block the caller's thread until `take` has an answer."""
        ready = threading.Lock()
        ready.acquire()
        own, reader = on_this_thread.thread, on_this_thread.message
        is_handler = own is not None and (own is ask.thread or own.shares_group_with(ask.thread))
        if own is None or reader is None or not is_handler:
            if self._must_wait(ready.release):
                ready.acquire()
        elif own.inbox.post(partial(self._wait_for_handler, ask, own, reader), ready):
            ready.acquire()
        else:  # the handler has been left behind, and its system has ended
            self.end()

    def _wait_for_handler(
        self, ask: ReplyCore, own: ActorThread, reader: Message, ready: threading.Lock
    ) -> None:
        """On `own`: wait for a blocking actor's handler, which a virtual clock then need not."""

        def resume() -> None:
            own.handler_tasks.offloaded += 1
            forget_reader(ask, reader)
            ready.release()

        def wake() -> None:
            if not calls.run_on(own, resume):
                ready.release()

        own.handler_tasks.offloaded -= 1
        if self._must_wait(wake):
            note_reader(ask, own, reader)
        else:
            resume()


def _resume_task(ready: asyncio.Future[None], ask: ReplyCore, reader: Message | None) -> None:
    if reader is not None:
        forget_reader(ask, reader)
    if not ready.done():
        ready.set_result(None)


def _wake_other_loop(loop: asyncio.AbstractEventLoop, resume: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(resume)
