"""One event loop's connection to the store, where its transactions wait for their batches.

Each loop that uses the store has one `CommitWaiters`. Waiters are settled in the order in which
they began to wait, even if a later batch is done first. That keeps replies and tells in order.

Only that loop uses the object. Other threads may call `post`, `call` and `on_batch`.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import TYPE_CHECKING

from reactor.extension import enable_outboxes
from reactor.store._commit.engine import CommitBatch, Source
from reactor.store._entities.idle_states import IdleStates
from reactor.store._errors import StoreError, copy_of

if TYPE_CHECKING:
    from reactor.store._commit.side_effects import Backlogs
    from reactor.store._store import Store


LARGE_GROUP = 256  # waiters for one batch, which is then worth a write of its own


class CommitWaiter:
    """Something that waits for a batch."""

    def settle(self, failure: StoreError | None) -> None:
        """Called once on the loop, when the batch is stored or has failed with `failure`."""
        raise NotImplementedError


class FutureWaiter(CommitWaiter):
    """A waiter that sets a future's result to the batch's error, or to None."""

    def __init__(self, future: asyncio.Future[StoreError | None]) -> None:
        self.future = future

    def settle(self, failure: StoreError | None) -> None:
        if not self.future.done():
            self.future.set_result(failure)


class CommitWaiters:
    """One loop's queue of waiters, with its source, idle states and message backlogs."""

    def __init__(self, store: Store, source: Source, loop: asyncio.AbstractEventLoop) -> None:
        enable_outboxes()
        self.store = store
        self.source = source
        self.loop = loop
        self.context = Context()  # empty, so that no callback inherits a transaction
        self.queue: deque[tuple[CommitBatch, list[CommitWaiter]]] = deque()
        # The last entry of `queue`, which most waiters join.
        self.last_batch: CommitBatch | None = None
        self.last_waiters: list[CommitWaiter] = []
        self.writers = asyncio.Lock()  # orders the callers of `wait_for_capacity`
        loops = store._system.threads * max(store._system.processes, 1)
        self.idle_states = IdleStates(store._storage.cache_bytes // loops)
        self.backlogs: Backlogs = {}
        self.posted: deque[tuple[Context, Callable[[], object]]] = deque()
        self.is_running_posted = False

    def post(self, function: Callable[[], object]) -> None:
        """From another thread, have the loop call a function before a transaction's next step."""
        self.posted.append((copy_context(), function))
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(_run_posted, self, context=self.context)

    def call(self, function: Callable[[], object]) -> None:
        """Call a function on the loop: at once on the loop's thread, and otherwise by `post`."""
        if asyncio._get_running_loop() is self.loop:
            function()
        else:
            self.post(function)

    def run_posted(self) -> None:
        """Call the functions that other threads have posted, each in its poster's context."""
        if self.posted and not self.is_running_posted:
            self.is_running_posted = True
            try:
                while self.posted:
                    context, function = self.posted.popleft()
                    with contextlib.suppress(StoreError):  # its transaction has been rolled back
                        context.run(function)
            finally:
                self.is_running_posted = False

    def wait(self, batch: CommitBatch, waiter: CommitWaiter) -> None:
        """Queue a waiter for a batch, and have the batch written."""
        if batch is self.last_batch:
            self.last_waiters.append(waiter)
            if len(self.last_waiters) % LARGE_GROUP == 0:
                self.source.write_early()
            return
        self.last_batch, self.last_waiters = batch, [waiter]
        self.queue.append((batch, self.last_waiters))
        batch.listeners.add(self.on_batch)
        # Wake the writer after this pass of the loop, so that all its commits share one sync.
        self.loop.call_soon(
            self.settle if batch.done else self.source.wake_and_spin, context=self.context
        )

    def when_settled(self, batch: CommitBatch) -> asyncio.Future[StoreError | None]:
        """Return a future of the batch's error or None, done after all earlier waiters."""
        future: asyncio.Future[StoreError | None] = self.loop.create_future()
        self.wait(batch, FutureWaiter(future))
        return future

    def when_all_settled(self) -> asyncio.Future[StoreError | None] | None:
        """Return a future that is done after all present waiters, or None if there are none."""
        return None if self.last_batch is None else self.when_settled(self.last_batch)

    async def wait_until_stored(self, batch: CommitBatch) -> None:
        """Wait for the batch, and raise if it has failed."""
        failure = await self.when_settled(batch)
        if failure is not None:
            raise copy_of(failure)

    async def wait_for_capacity(self) -> None:
        """Wait while the source is congested. Writers go on one at a time, in order.

        Each has made its commit before the next one looks, unless it awaits something first.
        """
        async with self.writers:
            while (batch := self.source.congestion()) is not None:
                await self.when_settled(batch)

    def on_batch(self) -> None:
        """Listen for the end of a batch. Any thread may call this."""
        try:  # noqa: SIM105  (`suppress` is slower)
            self.loop.call_soon_threadsafe(self.settle, context=self.context)
        except RuntimeError:  # the loop has closed
            pass

    def settle(self) -> None:
        """Settle waiters from the front of the queue, up to the first batch that is not done."""
        while self.queue and self.queue[0][0].done:
            batch, group = self.queue.popleft()
            if group is self.last_waiters:
                self.last_batch, self.last_waiters = None, []
            for waiter in group:
                waiter.settle(batch.error)


def _run_posted(waiters: CommitWaiters) -> None:
    waiters.run_posted()
