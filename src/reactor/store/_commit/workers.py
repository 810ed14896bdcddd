"""The store as worker processes reach it.

With `processes=`, only the parent has the engine and the database. Each loop of a worker has a
`RemoteSource`, which sends its reads and commits as asks to the `StoreServer` actor in the parent.
The server passes them to the engine in the order in which they were sent.

Every answer also carries the engine's epoch. So a worker learns of a rollback only with its next
answer, and the engine refuses what it commits before then.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any

from reactor import Actor, Ref, handler
from reactor.store._backends.base import PAGE_BYTES, Address, Change, Row, ScannedRow
from reactor.store._backends.paging import size_of
from reactor.store._commit.engine import CommitBatch, Source
from reactor.store._commit.readers import Ticket
from reactor.store._commit.waiters import CommitWaiters
from reactor.store._errors import CommitUnknown, StoreError
from reactor.store._tables.records import logger

if TYPE_CHECKING:
    from reactor.store._commit.shared.claims import OwnedShard

SERVER_NAME = "reactor.store"

# A reply is copied into the link at once, however slowly the worker reads it. So only a few reads
# of each loop may have a large result at a time, and the others are asked again in their turn.
LARGE_READ = 64 * 2**10  # bytes
LARGE_READS = 4

# The server's answer: the engine's `epoch` and `fresh_until`, and a result or a `StoreError`.
Report = tuple[int, float, Any]


class StoreServer(Actor):
    """The actor in the parent that serves the workers' reads and commits.

    Its handlers are reentrant. Each reaches the engine before its first wait, which keeps the
    order.
    """

    def __init__(self, waiters: CommitWaiters) -> None:
        self.waiters = waiters

    def register(self, cls: type[Actor]) -> None:
        """Have the parent deliver the letters of a class that a worker has begun to use."""
        try:
            self.system.entities(cls)
        except Exception:
            logger.exception("the letters to %s cannot be delivered", cls.__name__)

    @handler(reentrant=True)
    async def serve(self, what: str, *args: object) -> Report:
        """Call the engine's method named `what`, and wait for its result or its batch."""
        source = self.waiters.source
        try:
            result = getattr(source, what)(*args)
            if isinstance(result, CommitBatch):
                result = self.waiters.wait_until_stored(result)
            if result is not None:
                result = await result
        except StoreError as error:
            result = error
        return source.epoch, source.fresh_until, result

    @handler(reentrant=True)
    async def serve_if_small(self, what: str, *args: object) -> Report:
        """Serve a read or a scan, but answer None in place of a large result."""
        epoch, fresh_until, result = await self.serve(what, *args)
        if isinstance(result, StoreError):
            return epoch, fresh_until, result
        size = size_of(result) if what == "scan" else len(result[2] or b"")
        return epoch, fresh_until, result if size < LARGE_READ else None


class RemoteSource(Source):
    """The `Source` of one loop in a worker. Only that loop uses it.

    The commits that entities make in one pass of the loop are sent as one ask. A transaction that
    has used tables is sent by itself, since it may be refused by itself.
    """

    def __init__(self, server: Ref[StoreServer], loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.is_remote = True
        self.server = server
        self.loop = loop
        # The entities' commits that have not been sent yet: their batch, changes and epoch.
        self.gathering: CommitBatch | None = None
        self.changes: list[Change] = []
        self.gathered_in = 0
        self.tasks: set[asyncio.Task[None]] = set()
        self.unanswered: dict[CommitBatch, int] = {}  # the batches that were sent, with their bytes
        self.unanswered_bytes = 0  # the rest of `pending_bytes` is being gathered
        self.open_tickets: set[Ticket] = set()
        self.reads = 0  # reads and scans that await their answer
        self.large_reads = asyncio.Semaphore(LARGE_READS)

    def commit(
        self, changes: list[Change], epoch: int, ticket: Ticket | None, claim: OwnedShard | None
    ) -> CommitBatch:
        if ticket is not None:
            self.wake()
            self.open_tickets.discard(ticket)
            self.count_pending(changes)
            return self._send(CommitBatch(), "commit", changes, epoch, ticket, None)
        if epoch != self.gathered_in:
            self.wake()
        if self.gathering is None:
            self.gathering, self.gathered_in = CommitBatch(), epoch
        self.changes += changes
        self.count_pending(changes)
        return self.gathering

    def request_flush(self) -> CommitBatch:
        self.wake()
        return self._send(CommitBatch(), "request_flush")

    def congestion(self) -> CommitBatch | None:
        return next(iter(self.unanswered), self.gathering) if self.is_congested() else None

    def wake(self) -> None:
        if self.gathering is not None:
            batch, changes = self.gathering, self.changes
            self.gathering, self.changes = None, []
            self._send(batch, "commit", changes, self.gathered_in, None, None)

    def abandon(self, ticket: Ticket) -> None:
        self.open_tickets.discard(ticket)
        self._send(CommitBatch(), "abandon", ticket)

    def give_up_right_of_way(self, ticket: Ticket) -> None:
        self._send(CommitBatch(), "give_up_right_of_way", ticket)

    def hold(self, address: Address, is_held: bool) -> None:
        self.wake()
        self._send(CommitBatch(), "hold", address, is_held)

    def _ask(self, method: Callable[..., Awaitable[Report]], *args: object) -> Awaitable[Report]:
        """Ask the server in an empty context, so that the caller's transaction does not log it."""
        ask: Callable[..., Awaitable[Report]] = self.server.ask
        return Context().run(ask, method, *args)

    def read(self, address: Address, ticket: Ticket | None) -> Awaitable[Row]:
        return self._fetch(ticket, "read", address, ticket)

    def read_with_blocks(self, address: Address) -> Awaitable[Row]:
        return self._fetch(None, "read_with_blocks", address)

    def scan(
        self,
        table: str,
        start: bytes,
        stop: bytes,
        limit: int,
        ticket: Ticket | None,
        max_bytes: int = PAGE_BYTES,
    ) -> Awaitable[list[ScannedRow]]:
        return self._fetch(ticket, "scan", table, start, stop, limit, ticket, max_bytes)

    async def _fetch(self, ticket: Ticket | None, *request: object) -> Any:
        """Make a read or a scan. Only `LARGE_READS` at a time may bring a large result."""
        self.wake()
        if ticket is not None:
            self.open_tickets.add(ticket)
        method = StoreServer.serve if self.reads < LARGE_READS else StoreServer.serve_if_small
        self.reads += 1
        try:
            result = await self._result(self._ask(method, *request), StoreError)
            if result is not None:
                return result
            async with self.large_reads:
                if ticket is not None and ticket not in self.open_tickets:
                    raise StoreError("the transaction has ended before this task of it")
                self.wake()
                return await self._result(self._ask(StoreServer.serve, *request), StoreError)
        finally:
            self.reads -= 1

    def _send(self, batch: CommitBatch, what: str, *args: object) -> CommitBatch:
        """Send a request, and return `batch`, which is finished with the answer."""

        async def finish_batch() -> None:
            try:
                await self._result(reply, CommitUnknown)
            except StoreError as error:
                batch.finish(error)
            else:
                batch.finish(None)
            finally:
                size = self.unanswered.pop(batch, 0)
                self.unanswered_bytes -= size
                self.pending_bytes -= size

        if what == "commit":
            self.unanswered[batch] = self.pending_bytes - self.unanswered_bytes
            self.unanswered_bytes = self.pending_bytes
        reply = self._ask(StoreServer.serve, what, *args)
        task = self.loop.create_task(finish_batch(), context=Context())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return batch

    async def _result(self, reply: Awaitable[Report], if_lost: type[StoreError]) -> Any:
        """Await an answer and take over its epoch. Raises `if_lost` if the parent is gone."""
        try:
            epoch, self.fresh_until, result = await reply
        except Exception as error:
            raise if_lost(f"the parent process, which has the store, is gone: {error}") from error
        self.epoch = max(self.epoch, epoch)
        if isinstance(result, StoreError):
            raise result
        return result
