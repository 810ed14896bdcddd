"""The checkpoint thread, which writes the engine's batches and serves its reads.

The thread opens the back end, works until the engine is closed, writes a last batch, and closes the
back end. In each pass it serves a round of requests, and then writes the open batch if someone
waits for it or a periodic checkpoint is due. With nothing to write, it renews the lease.

Invariants:

- No other thread reads or writes the database, so one connection is enough.
- Reads and writes alternate. While a request is served no batch is being written, so the database
  and the open batch together are one moment of the store.
- The engine's lock is never held during I/O.

The system's loop calls `start` and `stop`. Other threads reach this one through `Engine.request`
and `Engine.wake`.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from reactor.store._backends import base, paging
from reactor.store._backends.base import (
    DATA,
    DUE,
    EXPECTED,
    PAGE_BYTES,
    SCHEMA,
    VERSION,
    Address,
    Backend,
    Change,
    DueLetter,
    Row,
    ScannedRow,
    ScanRange,
)
from reactor.store._blocks.rows import block_range, bundled
from reactor.store._commit.engine import CommitBatch, Engine, is_scan_of_tells
from reactor.store._commit.readers import Ticket
from reactor.store._commit.reads import Outcome, ReadQueue, Request
from reactor.store._errors import (
    ChangedOutside,
    CommitUnknown,
    Conflict,
    StoreError,
    StoreInUse,
    copy_of,
    store_error,
)
from reactor.store._meter import StoreMeter
from reactor.store._storage import Storage
from reactor.store._tables import key_encoding
from reactor.store._tables.records import logger

if TYPE_CHECKING:
    from reactor.store._commit.shared.claims import OwnedShard

RETRY = 1.0  # seconds between tries of a periodic checkpoint, at most
WALK_WINDOW = 8192  # rows that one `due_from` looks at
LEFT_OUT = object()  # the result of a request that this round had no room for


class Checkpoints:
    """The checkpoint thread and its state. In a cluster, `SharedCheckpoints` extends it."""

    def __init__(self, engine: Engine, storage: Storage) -> None:
        self.engine = engine
        self.backend: Backend  # set by the thread, before `opened` has its result
        self.storage = storage
        self.meter = StoreMeter(engine)
        self.next_checkpoint = self.next_renewal = math.inf
        self.cleared_classes: Collection[str] = ()  # see `stop`
        self.reads = ReadQueue(engine.wake)
        self.is_started = False  # whether `start` has returned
        self.is_serving = False  # whether it has taken requests that it has yet to answer
        self.now: Callable[[], float] = time.time  # the clock of due times
        # The results of `fetch` for the round of requests that is being served.
        self.rows: dict[Address, Row] = {}
        self.first_pages: dict[ScanRange, list[ScannedRow]] = {}
        self.bundled_bytes = 0  # what `read_with_blocks` has read in that round
        self.opened: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.thread = threading.Thread(target=self.run, name="reactor-checkpoints", daemon=True)

    # Called on the system's loop

    async def start(self) -> None:
        """Start the thread and wait until the database is open. Raises if it cannot be opened."""
        self.thread.start()
        await _wait_despite_cancellation(self.opened)
        self.opened.result()
        self.is_started = True

    async def stop(self, cleared_classes: Collection[str]) -> None:
        """Refuse further commits, and wait until the thread has written its last batch and ended.

        Raises if that write has failed and so has lost commits that were acknowledged. The argument
        names the classes whose due letters are no longer suspected of killing an earlier program.
        """
        self.cleared_classes = cleared_classes
        with self.engine.lock:
            self.engine.closed = True
            self.engine.refusal = StoreError("the store is closed")
            batches = filter(None, (self.engine.open, self.engine.writing))
            has_acknowledged = self.engine.periodic and any(each.changes for each in batches)
        if getattr(self, "backend", None) is not None and not has_acknowledged:
            self.backend.stop_retrying()
        self.engine.wake()
        try:
            await _wait_despite_cancellation(self.ended)
        finally:
            self.thread.join()
        self.ended.result()

    def is_busy(self) -> bool:
        """Whether the thread has work that a loop waits for. Renewing the lease is none.

        The thread posts a result before this turns false, so a test's loop cannot idle in between.
        """
        engine = self.engine
        with engine.lock:
            if not self.is_started or engine.closed:
                return True
            has_reads = self.is_serving or bool(engine.requests or self.reads.waiting)
            return has_reads or engine.open.wanted or engine.writing is not None

    # The checkpoint thread runs everything from here on.

    def run(self) -> None:
        try:
            self.backend = self.open_backend()
        except BaseException as error:
            self.opened.set_exception(error)
            self.ended.set_result(None)
            return
        try:
            with contextlib.closing(self.backend):
                self.begin()
                self.opened.set_result(None)
                self.work()
        except BaseException as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    def open_backend(self) -> Backend:
        return base.open_backend(self.storage)

    def begin(self) -> None:
        """Let the engine accept commits, and take the first lease."""
        with self.engine.lock:
            self.engine.sequence = self.backend.generation << 64
            if not self.engine.closed:
                self.engine.refusal = None
        self.write([])
        if self.storage.periodic:
            self.next_checkpoint = time.monotonic() + self.storage.interval

    def work(self) -> None:
        """Run the thread's main loop, and then the last round of reads and the last checkpoint."""
        engine = self.engine
        while not engine.closed:
            self.sleep(min(self.next_checkpoint, self.next_renewal))
            if engine.requests or self.reads.waiting:
                self.serve()
            if engine.open.wanted or time.monotonic() >= self.next_checkpoint:
                self.checkpoint()
            elif time.monotonic() >= self.next_renewal:
                self.write([])
            if (loss := self.backend.take_lost_commits()) is not None:
                self.reset_after_loss(loss)
        self.serve()
        self.reads.refuse_all("the store is closed")
        has_acknowledged = engine.periodic and bool(engine.open.changes)
        error = self.checkpoint()
        if error is not None and has_acknowledged:
            raise StoreError(f"the changes since the last checkpoint are lost: {error}") from error
        if self.backend.was_left_open and error is None:
            with contextlib.suppress(StoreError):
                self.backend.was_left_open = self.has_untried_suspects()

    def has_untried_suspects(self) -> bool:
        """Whether a letter that is due may have killed an earlier program, and is still untried."""
        due = self.backend.tables_due(self.now())
        tables = [table for table in due if not table.startswith(base.DATED)]
        return any(table.partition(":")[2] not in self.cleared_classes for table in tables)

    def sleep(self, until: float) -> None:
        """Block until `Engine.wake` is called, or until that monotonic time."""
        self.engine.wakeups.wait(until)

    # Writing

    def write(self, changes: list[Change]) -> StoreError | None:
        """Write the changes, which also renews the lease. Returns the error if that fails."""
        start = time.monotonic()
        self.next_renewal = start + self.backend.lease / 3
        try:
            self.meter.measure(len(changes), self.send, changes)
        except Exception as error:
            return as_store_error(error)
        self.engine.fresh_until = start + self.backend.lease
        if changes:
            self.engine.wakeups.note_write(len(changes), time.monotonic() - start)
        return None

    def send(self, changes: list[Change]) -> None:
        self.backend.write(changes)

    def checkpoint(self) -> StoreError | None:
        """Write the open batch and tell its waiters. Returns the error if the write fails."""
        engine = self.engine
        with engine.lock:
            batch = self.close_batch()
        error = self.write_batch(batch)
        if error is not None:
            logger.error("a checkpoint of %d records failed: %s", len(batch.changes), error)
        with engine.lock:
            engine.writing = None
            if engine.periodic:
                self.finish_periodic(batch, error)
            elif error is not None:
                self.discard(batch, error)
            else:
                batch.finish(None)
                if batch.letters:
                    engine.announce(batch)
        return error

    def close_batch(self) -> CommitBatch:
        batch = self.engine.writing = self.engine.take_open_batch()
        return batch

    def write_batch(self, batch: CommitBatch) -> StoreError | None:
        return self.write(list(batch.changes.values()))

    def discard(self, batch: CommitBatch, error: StoreError) -> None:
        """Fail a batch and roll memory back. Needs the engine's lock.

        The open batch fails too, as its transactions may have seen the changes of the failed one.
        """
        engine = self.engine
        following = engine.take_open_batch()
        engine.roll_back()
        batch.finish(error)
        message = f"the commit before this one has failed: {error}"
        following.finish(store_error(message, error._is_outage))

    def reset_after_loss(self, loss: StoreError) -> None:
        """Forget all that memory holds, as it may rest on commits that the database has lost."""
        logger.error("%s. Memory goes back to what is stored", loss)
        with self.engine.lock:
            batch = self.close_batch()
            self.engine.writing = None
            self.discard(batch, loss)

    def finish_periodic(self, batch: CommitBatch, error: StoreError | None) -> None:
        """End a checkpoint of the periodic mode. Needs the engine's lock.

        The batch's commits have been acknowledged. So after a failure its changes go back into the
        open batch to be tried again, unless that cannot help. New commits are refused meanwhile.
        """
        engine, wait = self.engine, self.storage.interval
        if error is None or _is_final(error):
            if engine.refusal is not None and not engine.closed:
                engine.refusal = None
                engine.roll_back()  # entities whose commits were refused must read again
            if error is None:
                batch.finish(None)
            else:
                logger.error("memory goes back to the last checkpoint that is stored")
                self.discard(batch, error)
        else:
            if isinstance(error, CommitUnknown):  # so the next try may find either version
                for change in batch.changes.values():
                    change[EXPECTED] = base.ANY
            later, engine.open.changes = engine.open.changes, batch.changes
            engine.pending_bytes = batch.size
            for change in later.values():
                engine.apply(change, engine.open, False)
            if not engine.closed:
                engine.refusal = StoreError(f"the last checkpoint has failed: {error}")
            batch.finish(CommitUnknown(f"a checkpoint has failed, and is tried again: {error}"))
            wait = min(wait, RETRY)
        self.next_checkpoint = time.monotonic() + wait

    # Reading. No batch is being written, so the database and the open batch are all there is.

    def serve(self) -> None:
        """Serve one round of requests. A request that does not fit waits for the next round."""
        with self.engine.lock:
            arrived, self.engine.requests = self.engine.requests, []
            self.is_serving = True
        requests = self.reads.next_round(arrived)
        try:
            size, failure = self.fetch(requests), None
        except Exception as error:
            size, failure = 0, as_store_error(error)
        outcomes: list[Outcome] = []
        left_out: list[Request] = []
        for request in requests:
            future, method, args = request
            try:
                result = getattr(self, method)(*args) if failure is None else copy_of(failure)
            except Exception as error:
                result = as_store_error(error)
            if result is LEFT_OUT:
                left_out.append(request)
            else:
                outcomes.append((future, result))
        size += self.bundled_bytes
        self.rows, self.first_pages, self.bundled_bytes = {}, {}, 0
        self.reads.end_round(outcomes, left_out, size)
        with self.engine.lock:
            self.is_serving = False

    def fetch(self, requests: list[Request]) -> int:
        """Fetch the rows for as many requests as fit in one round, and return their size."""
        size = 0
        if addresses := list({args[0]: None for _, method, args in requests if method == "read"}):
            rows = self.backend.read(addresses)
            self.rows = dict(zip(addresses, rows, strict=False))
            size += sum([len(row[2] or b"") for row in rows])
        if ranges := list({args[:5]: None for _, method, args in requests if method == "scan"}):
            pages = self.backend.scan(ranges)
            self.first_pages = dict(zip(ranges, pages, strict=False))
            size += sum(map(paging.size_of, pages))
        return size

    def read(self, address: Address, ticket: Ticket | None) -> Row | object:
        """Serve `Engine.read`. Returns `LEFT_OUT` if `fetch` had no room for the row."""
        engine = self.engine
        with engine.lock:
            row = engine.find_in_memory(address) or self.rows.get(address)
            if row is None:
                return LEFT_OUT
            engine.cache_row(address, row)
            if ticket is not None:
                engine.readers.note(ticket, address)
        return row

    def read_with_blocks(self, address: Address) -> Row | object:
        """Serve `Engine.read_with_blocks`. Returns `LEFT_OUT` once the round has read enough."""
        if self.bundled_bytes >= PAGE_BYTES:
            return LEFT_OUT
        engine, keys = self.engine, block_range(address)
        row, blocks = self.backend.read_with_range(address, keys)
        with engine.lock:
            row = engine.find_in_memory(address) or row
            for change in engine.open.between(*keys, sys.maxsize)[0]:
                blocks[change[base.KEY]] = change[DATA]
        row = bundled(row, filter(None, blocks.values()))
        self.bundled_bytes += len(row[2] or b"")
        return row

    def scan(
        self,
        table: str,
        start: bytes,
        stop: bytes,
        limit: int,
        max_bytes: int,
        ticket: Ticket | None,
    ) -> list[ScannedRow] | object:
        """Serve `Engine.scan`, by merging the fetched page with the open batch's changes."""
        engine = self.engine
        page = self.first_pages.get((table, start, stop, limit, max_bytes))
        if page is None:
            return LEFT_OUT
        # A tell is delivered only once it is stored. A transaction may see it sooner, since the
        # transaction itself waits for the open batch.
        is_delivery = ticket is None and table.startswith(f"{base.TELLS}:")
        hides_new = is_delivery and not engine.periodic
        # Whether the result, as far as is known yet, has every tell to one entity.
        is_whole = is_delivery and engine.claims is None and is_scan_of_tells(table, start, stop)
        found: list[ScannedRow] = []
        while True:
            end = paging.page_end(page, stop, limit, max_bytes)
            with engine.lock:
                pending, end = engine.open.between(table, start, end, limit)
                rows: dict[bytes, ScannedRow] = {row[0]: row for row in page if row[0] < end}
                for change in pending:
                    key = change[base.KEY]
                    if change[DATA] is None:
                        rows.pop(key, None)
                    elif change[EXPECTED] or not hides_new:
                        rows[key] = key, change[VERSION], change[SCHEMA], change[DATA], change[DUE]
                    else:
                        is_whole = False
                found += [rows[key] for key in sorted(rows)[: limit - len(found)]]
                if is_whole and end >= stop and not paging.is_full(found, limit, max_bytes):
                    engine.tells.learn((table, start), found)
                if paging.size_of(found) >= max_bytes:
                    found = paging.first_page(found, max_bytes)
                    stop = end = found[-1][0] + b"\0"
                elif len(found) == limit:
                    stop = end = found[-1][0] + b"\0"
                if ticket is not None:
                    engine.readers.note_range(ticket, table, start, end)
            if end >= stop:
                return found
            start, is_whole = end, False
            [page] = self.backend.scan([(table, start, stop, limit, max_bytes)])

    # The letter scheduler calls these by name, through `Engine.request`.

    def due(
        self, table: str, after: float, until: float, limit: int
    ) -> tuple[list[DueLetter], float | None]:
        """Return what `Backend.due` does, with the periodic mode's unwritten letters too.

        The result may include letters that have just been handled.
        """
        found, left_out = self.backend.due(table, after, until, limit)
        if self.engine.periodic:
            with self.engine.lock:
                changes = self.engine.open.changes
                found = [each for each in found if (table, each[0]) not in changes]
                for (name, key), change in changes.items():
                    if name == table and change[DUE] is not None and after < change[DUE] <= until:
                        found.append((key, change[DUE]))
            found.sort(key=lambda each: each[1])
        return found, left_out

    def due_from(
        self, table: str, start: bytes, until: float, limit: int
    ) -> tuple[list[DueLetter], bytes]:
        """Return the due letters among the next `WALK_WINDOW` rows, and where those rows end."""
        stop = self.backend.key_after(table, start, WALK_WINDOW) or key_encoding.PAST
        return self.backend.due_between(table, start, stop, until, limit), stop

    def delete_due(
        self,
        table: str,
        keys: dict[bytes, OwnedShard | None],
        after: float,
        until: float,
        limit: int,
    ) -> tuple[int, CommitBatch | None]:
        """Delete those of the rows that are still on this page of `due`, each under its claim.

        Returns how many there were, and the batch to wait for. As with `commit_if`, no batch is
        being written, so a row that an entity has just replaced is seen and left alone.
        """
        engine, count, batch = self.engine, 0, None
        by_claim: dict[OwnedShard | None, list[Change]] = {}
        stored = {key for key, _ in self.backend.due(table, after, until, limit)[0]}
        with engine.lock:
            for key, claim in keys.items():
                pending = engine.open.changes.get((table, key))
                if key in stored if pending is None else (pending[DUE] or math.inf) <= until:
                    by_claim.setdefault(claim, []).append([table, key, base.ANY, 0, 1, None, None])
            for claim, changes in by_claim.items():
                count += len(changes)
                batch = engine.commit(changes, engine.epoch, None, claim)
        return count, batch

    def commit_if(
        self, address: Address, version: int, changes: list[Change], claim: OwnedShard | None
    ) -> CommitBatch:
        """Commit changes to a row that an entity may also change, if it still has that version.

        This runs on the checkpoint thread so that no batch is being written. Otherwise the change
        could meet another version in the database, which would fail the batch for everybody.
        """
        engine = self.engine
        [stored] = self.backend.read([address])
        with engine.lock:
            if (engine.find_in_memory(address) or stored)[0] != version:
                raise Conflict("the letter has changed")
            engine.commit(changes, engine.epoch, None, claim)
            return engine.request_flush()


def _is_final(error: StoreError) -> bool:
    """Whether trying the same changes again cannot help."""
    return isinstance(error, ChangedOutside | StoreInUse)


def as_store_error(error: Exception) -> StoreError:
    if isinstance(error, StoreError):
        return error
    wrapped = StoreError(f"the database has failed: {error!r}")
    wrapped.__cause__ = error
    return wrapped


async def _wait_despite_cancellation(future: concurrent.futures.Future[None]) -> None:
    """Wait for the future even if cancelled, as the thread must not outlive the system."""
    loop, over = asyncio.get_running_loop(), asyncio.Event()
    future.add_done_callback(lambda _: loop.call_soon_threadsafe(over.set))
    cancelled = None
    while not over.is_set():
        try:
            await over.wait()
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled
