"""The commit engine: the changes that are not on disk yet, and the cache over the database.

Every commit joins the open `CommitBatch`. A batch is in one of three states:

- open (`Engine.open`): commits join it, and it keeps one change for each record.
- being written (`Engine.writing`): the checkpoint thread has taken it whole, and opened another.
- done: it is stored, or has failed with `error`. Its listeners have been called.

Invariants:

- Batches are written one at a time and in order, so the disk always has a prefix of the commit
  order.
- A read sees the open batch, then the one being written, then the cache, then the database. So a
  transaction may build on a commit that is not stored yet, and must wait for that commit's batch.
- If a write fails, the next batch fails too and `epoch` rises. Nothing that was read in an earlier
  epoch can commit.

Any thread may use an `Engine`, whose `lock` guards its fields and its batches. Only the checkpoint
thread does I/O.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from reactor.store._backends import base
from reactor.store._backends.base import PAGE_BYTES, Address, Change, Row, ScannedRow
from reactor.store._commit.contention import ContentionQueues
from reactor.store._commit.known_tells import KnownTells
from reactor.store._commit.readers import Readers, Ticket
from reactor.store._commit.reads import Request
from reactor.store._commit.wakeups import Wakeups
from reactor.store._errors import Conflict, StoreError, copy_of
from reactor.store._expiry.holds import Holds
from reactor.store._storage import Storage
from reactor.store._tables import key_encoding
from reactor.store._tables.order import KeyOrder

if TYPE_CHECKING:
    from reactor.store._commit.shared.claims import OwnedShard, OwnedShards

TABLE, KEY, EXPECTED, VERSION = base.TABLE, base.KEY, base.EXPECTED, base.VERSION
SCHEMA, DATA, DUE = base.SCHEMA, base.DATA, base.DUE
APPEND, CACHED, DATED = base.APPEND, f"{base.RECORDS}:", base.DATED
TELL_TABLES = f"{base.TELLS}:"
LEAST_BACKLOG = 10_000  # changed records that the periodic mode holds, however small the cache
# Writers wait while the open batch takes this much. The periodic mode may allow more.
MAX_PENDING_BYTES = 16 * 2**20
CHANGE_OVERHEAD = 200  # bytes; about what a change takes in memory besides its key and data
FOR_EVER = float("inf")

now = time.monotonic


class CommitBatch:
    """Commits that reach the disk together or not at all."""

    def __init__(self) -> None:
        self.changes: dict[Address, Change] = {}
        # The table, key and due time of each new letter, to announce to the letter scheduler.
        self.letters: list[tuple[str, bytes, float]] = []
        self.order: KeyOrder | None = None  # the changes by key, once a scan has needed them
        self.size = 0  # in bytes; set when the batch is closed
        self.wanted = False  # someone waits for the batch, so it is written at once
        self.listeners: set[Callable[[], object]] = set()
        self.error: StoreError | None = None
        self.done = False

    def between(
        self, table: str, start: bytes, stop: bytes, limit: int
    ) -> tuple[list[Change], bytes]:
        """Return the first changes in a range of keys, and the key up to which they are complete.

        That key is `stop`, unless the range has more changes than fit in `limit`.
        """
        order = self.order = self.order or KeyOrder(self.changes)
        span = order.span(table, start, stop)
        if span.stop > span.start + limit:
            stop = order.sorted[span.start + limit][1] + b"\0"
            span = order.span(table, start, stop)
        found = {each: self.changes[each] for each in order.sorted[span] if each in self.changes}
        order.sorted[span] = found  # drops duplicates, and changes that were taken back
        return list(found.values()), stop

    def finish(self, error: StoreError | None) -> None:
        """Mark the batch as done and call its listeners. A later listener must check `done`."""
        self.error, self.changes = error, {}
        self.order = None
        self.done = True
        for listener in self.listeners.copy():
            listener()


class Source:
    """Where a transaction reads and commits: the engine, or a link to it from a worker process.

    `epoch` rises whenever memory is rolled back. What was read in an earlier epoch may never have
    been stored, so no commit that builds on it is accepted.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.fresh_until = 0.0  # before this, no other program can have written to the store
        self.is_remote = False  # `commit` then reports a refusal only through its batch
        self.claims: OwnedShards | None = None  # in a cluster, this node's shards
        self.contention = ContentionQueues()
        self.pending_bytes = 0
        self.max_pending_bytes = MAX_PENDING_BYTES

    def is_congested(self) -> bool:
        """Whether so much waits for the disk that writers should `wait_for_capacity` first."""
        return self.pending_bytes >= self.max_pending_bytes

    def count_pending(self, changes: list[Change]) -> None:
        for change in changes:
            self.pending_bytes += _size_of(change)

    def decides_at_once(self) -> bool:
        """Whether `commit` raises any `Conflict` itself, and none comes through its batch."""
        return not self.is_remote and self.claims is None

    def is_doomed(self, ticket: Ticket) -> bool:
        """Whether it is known here that this transaction will meet a conflict."""
        return False

    def give_up_right_of_way(self, ticket: Ticket) -> None:
        """Let no further commit give way to this transaction."""
        raise NotImplementedError

    def is_fresh(self) -> bool:
        """Whether memory can be trusted, because no other program can have written since."""
        return self.fresh_until == FOR_EVER or now() < self.fresh_until

    def commit(
        self, changes: list[Change], epoch: int, ticket: Ticket | None, claim: OwnedShard | None
    ) -> CommitBatch | None:
        """Accept a transaction's changes, or raise `StoreError`.

        Returns the batch that must be stored before anyone hears of the transaction or of what it
        has read, or None if there is nothing to wait for. `epoch` is the one in which it read. It
        has a `ticket` if it has used tables, and a `claim` if it belongs to an entity in a cluster.
        """
        raise NotImplementedError

    def request_flush(self) -> CommitBatch:
        """Return a batch that is done once all that has been committed so far is on disk."""
        raise NotImplementedError

    def congestion(self) -> CommitBatch | None:
        """Return the batch to wait for before committing more, or None if there is room."""
        raise NotImplementedError

    def wake(self) -> None:
        """Begin to write the batches that are waited for."""
        raise NotImplementedError

    def wake_and_spin(self) -> None:
        """Do `wake` at the end of a pass of the loop, which may then spin. See `wakeups`."""
        self.wake()

    def write_early(self) -> None:
        """Offer a large batch for writing, while the loop goes on and fills the next one."""

    def abandon(self, ticket: Ticket) -> None:
        """End a transaction that will not commit."""
        raise NotImplementedError

    def hold(self, address: Address, is_held: bool) -> None:
        """Begin or end an expiring entity's hold on its row, ahead of any later read."""
        raise NotImplementedError

    def read(self, address: Address, ticket: Ticket | None) -> Awaitable[Row]:
        """Read one row. With a ticket, a later change to the row is a conflict for its holder."""
        raise NotImplementedError

    def read_with_blocks(self, address: Address) -> Awaitable[Row]:
        """Read an entity's row, bundled with its blocks as of the same moment."""
        raise NotImplementedError

    def scan(
        self,
        table: str,
        start: bytes,
        stop: bytes,
        limit: int,
        ticket: Ticket | None,
        max_bytes: int = PAGE_BYTES,
    ) -> Awaitable[list[ScannedRow]]:
        """Read a page of rows in key order. The range may have more if the page `is_full`.

        The page ends with the row that reaches `PAGE_BYTES`. A scan with no ticket may give a lower
        `max_bytes`.
        """
        raise NotImplementedError

    def tells_in_memory(
        self, table: str, recipient: bytes, limit: int, max_bytes: int
    ) -> list[ScannedRow] | None:
        """Return what `scan` would for the recipient's tells, or None if that takes a wait."""
        return None


class Engine(Source):
    """The `Source` of the process that has the database open."""

    def __init__(self, storage: Storage) -> None:
        Source.__init__(self)
        self.periodic = storage.periodic
        self.cache_size = storage.cache
        self.cached_bytes, self.max_cached_bytes = 0, storage.cache_bytes
        self.backlog = max(storage.cache, LEAST_BACKLOG)
        if storage.periodic:
            self.max_pending_bytes = max(storage.cache_bytes, MAX_PENDING_BYTES)
        self.lock = threading.RLock()  # the collector may close a coroutine, which calls `abandon`
        self.acquire, self.release = self.lock.acquire, self.lock.release
        self.open = CommitBatch()  # the batch that commits join
        self.writing: CommitBatch | None = None
        self.cache: OrderedDict[Address, Row] = OrderedDict()  # table rows, least recent first
        self.tells = KnownTells()
        self.readers = Readers()
        self.holds = Holds()
        self.sequence = 0  # the number of the last tell, which ends its key
        self.commits = 0  # how many have changed something, for metrics
        # While this is set, every commit raises a copy of it.
        self.refusal: StoreError | None = StoreError("the store is not open")
        self.closed = False
        self.on_letters: Callable[[list[tuple[str, bytes, float]]], object] | None = None
        self.requests: list[Request] = []  # for the checkpoint thread
        self.wakeups = Wakeups()

    # Committing

    def commit(
        self, changes: list[Change], epoch: int, ticket: Ticket | None, claim: OwnedShard | None
    ) -> CommitBatch | None:
        self.acquire()
        try:
            self.check(changes, epoch, ticket)
            self.commits += len(changes) > 0
            batch = self.open
            for change in changes:
                self.apply(change, batch, ticket is not None)
            if self.periodic:
                if batch.letters:
                    self.announce(batch)
                if (
                    len(batch.changes) < self.backlog
                    and self.is_fresh()
                    and not self.is_congested()
                ):
                    return None
            elif not batch.changes:
                if self.writing is not None:
                    return self.writing
                if self.is_fresh():
                    return None
            batch.wanted = True
            return batch
        finally:
            if ticket is not None:
                self.readers.end(ticket)
            self.release()

    def check(self, changes: list[Change], epoch: int, ticket: Ticket | None) -> None:
        """Raise if the commit cannot be accepted, or else doom the readers that it affects."""
        if self.refusal is not None:
            raise copy_of(self.refusal)
        if epoch != self.epoch:
            kind = StoreError if ticket is None else Conflict
            raise kind("an earlier commit has failed, and what was read since is rolled back")
        # The database checks only the first of the changes that a batch has for one record.
        latest: dict[Address, Change] | None = {} if len(changes) > 1 else None
        for change in changes:
            address = change[TABLE], change[KEY]
            earlier = (latest.get(address) if latest else None) or self.open.changes.get(address)
            if earlier is not None and earlier[VERSION] != change[EXPECTED] >= 0:
                raise Conflict("a record has changed since it was read")
            if latest is not None:
                latest[address] = change
        if ticket is not None:
            self.readers.resolve_conflicts(ticket, changes)

    def apply(self, change: Change, batch: CommitBatch, may_be_cached: bool) -> None:
        """Add a change to a batch, merging it with the batch's earlier change of that record."""
        is_appended = change[EXPECTED] == APPEND
        if is_appended:
            self.number(change)
        may_be_letter = change[DUE] is not None or change[DATA] is None
        if may_be_letter and self.claims is None and change[TABLE].startswith(TELL_TABLES):
            self.tells.note(change, is_appended, None if self.periodic else batch)
        address = change[TABLE], change[KEY]
        earlier = batch.changes.get(address)
        if earlier is not None:
            change[EXPECTED] = earlier[EXPECTED]
            self.pending_bytes -= _size_of(earlier)
        elif batch.order is not None:
            batch.order.added.append(address)
        if change[DATA] is None and change[EXPECTED] == 0:  # made and deleted within the batch
            batch.changes.pop(address, None)
        else:
            batch.changes[address] = change
            self.pending_bytes += _size_of(change)
        if change[DUE] is not None:
            if not change[TABLE].startswith(DATED):
                batch.letters.append((change[TABLE], change[KEY], change[DUE]))
        elif may_be_cached:
            self.cache_row(address, row_of(change))

    def number(self, change: Change) -> None:
        """End a new tell's key with the next number, so that tells sort in commit order."""
        self.sequence += 1
        change[KEY] += key_encoding.encode(self.sequence)
        change[EXPECTED] = 0

    def announce(self, batch: CommitBatch) -> None:
        """Pass the batch's new letters to the letter scheduler."""
        letters, batch.letters = batch.letters, []
        if self.on_letters is not None:
            self.on_letters(letters)

    def request_flush(self) -> CommitBatch:
        with self.lock:
            if self.closed:
                raise StoreError("the store is closed")
            self.open.wanted = True
            return self.open

    def congestion(self) -> CommitBatch | None:
        with self.lock:
            # A commit that will be refused takes no memory.
            return self.request_flush() if self.is_congested() and self.refusal is None else None

    def take_open_batch(self) -> CommitBatch:
        """Close the open batch, and open a new one."""
        batch, self.open = self.open, CommitBatch()
        batch.size, self.pending_bytes = self.pending_bytes, 0
        return batch

    def wake(self) -> None:
        self.wakeups.wake()

    def wake_and_spin(self) -> None:
        if self.claims is None:
            self.wakeups.wake_and_spin()
        else:
            self.wake()

    def write_early(self) -> None:
        if self.claims is None:  # a node's write has further round trips and locks
            self.wakeups.wake_and_pause()

    def abandon(self, ticket: Ticket) -> None:
        with self.lock:
            self.readers.end(ticket)

    def is_doomed(self, ticket: Ticket) -> bool:
        return ticket in self.readers.doomed

    def give_up_right_of_way(self, ticket: Ticket) -> None:
        with self.lock:
            self.readers.unrank(ticket)

    def hold(self, address: Address, is_held: bool) -> None:
        with self.lock:
            (self.holds.hold if is_held else self.holds.release)(address)

    # Reading

    async def read(self, address: Address, ticket: Ticket | None) -> Row:
        with self.lock:
            if ticket is not None:
                self.readers.begin(ticket)
            row = self.find_in_memory(address)
            if row is not None:
                if ticket is not None:
                    self.readers.note(ticket, address)
                return row
        fetched: Row = await self.request("read", address, ticket)
        return fetched

    def read_with_blocks(self, address: Address) -> Awaitable[Row]:
        return self.request("read_with_blocks", address)

    async def scan(
        self,
        table: str,
        start: bytes,
        stop: bytes,
        limit: int,
        ticket: Ticket | None,
        max_bytes: int = PAGE_BYTES,
    ) -> list[ScannedRow]:
        if ticket is not None:
            with self.lock:
                self.readers.begin(ticket)
        elif is_scan_of_tells(table, start, stop) and (
            rows := self.tells_in_memory(table, start, limit, max_bytes)
        ):
            return rows
        page: list[ScannedRow] = await self.request(
            "scan", table, start, stop, limit, max_bytes, ticket
        )
        return page

    def tells_in_memory(
        self, table: str, recipient: bytes, limit: int, max_bytes: int
    ) -> list[ScannedRow] | None:
        self.acquire()
        try:
            if self.refusal is not None or not self.is_fresh():
                return None
            return self.tells.page((table, recipient), limit, max_bytes)
        finally:
            self.release()

    def request(self, method: str, *args: object) -> asyncio.Future[Any]:
        """Have the checkpoint thread call its method of this name, and return the result."""
        future = asyncio.get_running_loop().create_future()
        with self.lock:
            if self.closed:
                raise StoreError("the store is closed")
            self.requests.append((future, method, args))
            if len(self.requests) == 1:
                self.wake()
        return future

    def find_in_memory(self, address: Address) -> Row | None:
        """Return a record's latest row if a batch or the cache has it. Needs the lock."""
        change = self.open.changes.get(address)
        if change is None and self.writing is not None:
            change = self.writing.changes.get(address)
        if change is not None:
            return row_of(change)
        row = self.cache.get(address)
        if row is not None:
            self.cache.move_to_end(address)
        return row

    def cache_row(self, address: Address, row: Row) -> None:
        """Cache a table's row, and evict the least recently used ones. Needs the lock."""
        if address[0].startswith(CACHED):  # an entity is its own cache
            old = self.cache.get(address)
            self.cached_bytes += _length(row[2])
            self.cached_bytes += _length(address[1]) if old is None else -_length(old[2])
            self.cache[address] = row
            self.cache.move_to_end(address)
            while len(self.cache) > self.cache_size or self.cached_bytes > self.max_cached_bytes:
                (_, key), old = self.cache.popitem(last=False)
                self.cached_bytes -= _length(key) + _length(old[2])

    def roll_back(self) -> None:
        """Begin a new epoch, so that every entity and transaction reads again. Needs the lock."""
        self.epoch += 1
        self.cache.clear()
        self.cached_bytes = 0
        self.tells.clear()
        self.readers.doom_all()


def is_scan_of_tells(table: str, start: bytes, stop: bytes) -> bool:
    """Whether the range is that of all the tells to one entity, whose key is `start`."""
    return table.startswith(TELL_TABLES) and start != b"" and stop == start + key_encoding.PAST


def _length(data: bytes | None) -> int:
    return 0 if data is None else len(data)


def _size_of(change: Change) -> int:
    return _length(change[DATA]) + _length(change[KEY]) + CHANGE_OVERHEAD


def row_of(change: Change) -> Row:
    return change[VERSION], change[SCHEMA], change[DATA]
