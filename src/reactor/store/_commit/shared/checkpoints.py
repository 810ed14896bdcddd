"""The checkpoint thread of a node.

It adds three jobs to those of `Checkpoints`: it sends proposals and claims with each batch, serves
all waiting reads of tables in one statement, and keeps the reservations of the node's turns in the
database. Between jobs it sleeps inside the session's event loop, so that notifications of letters
arrive.

Only this thread touches a `SharedCheckpoints` once it has started. It takes the engine's lock to
touch the engine.
"""

from __future__ import annotations

import contextlib
import time

from reactor.store._backends import paging
from reactor.store._backends.base import Change, ScannedRow
from reactor.store._backends.postgres.shared_backend import Reserved, SharedPostgres
from reactor.store._commit.checkpoints import LEFT_OUT, Checkpoints, as_store_error
from reactor.store._commit.engine import CommitBatch
from reactor.store._commit.reads import Request
from reactor.store._commit.shared.claims import ClusterLayout, OwnedShard
from reactor.store._commit.shared.engine import (
    Proposal,
    ReadRange,
    SharedEngine,
    TableRead,
    conflict,
)
from reactor.store._commit.wakeups import LONGEST_SLEEP
from reactor.store._errors import StoreError
from reactor.store._storage import Storage

UNNUMBERED = 1 << 63  # a letter's number until the database gives it one, which is lower


class SharedCheckpoints(Checkpoints):
    """The thread that does the I/O of a `SharedEngine`."""

    engine: SharedEngine
    backend: SharedPostgres

    def __init__(self, engine: SharedEngine, storage: Storage, cluster: ClusterLayout) -> None:
        super().__init__(engine, storage)
        self.cluster = cluster
        # The proposals and claims of the batch that is being written.
        self.proposals: list[Proposal] = []
        self.used_claims: set[OwnedShard] = set()
        self.turns: dict[float, set[Reserved]] = {}  # the database's reservations, by `since`
        self.pages: dict[int, list[ScannedRow]] = {}  # by the id of the read being served

    def open_backend(self) -> SharedPostgres:
        return SharedPostgres(self.storage, self.cluster, self.engine)

    def begin(self) -> None:
        self.engine.on_wake = self.backend.wake
        super().begin()
        with self.engine.lock:
            self.engine.sequence += UNNUMBERED

    def sleep(self, until: float) -> None:
        wakeups = self.engine.wakeups
        if self.turns and self.turns.keys() - self.engine.contention.active_ranks():
            with contextlib.suppress(StoreError):  # reservations also expire by themselves
                self.reserve([])
        if not wakeups.take():
            self.backend.idle(min(max(until - time.monotonic(), 0), LONGEST_SLEEP))
            wakeups.take()

    # Writing

    def send(self, changes: list[Change]) -> None:
        """Renew the lease, and check all the node's claims, without which memory may be stale."""
        self.backend.session.confirm()
        self.backend.check(self.engine.claims.all_held())
        if self.turns:
            self.reserve([])

    def close_batch(self) -> CommitBatch:
        engine = self.engine
        self.refuse([each for each in engine.proposals if each.has_failed_dependency()], conflict())
        self.proposals = [each for each in engine.proposals if not each.outcome.done]
        engine.proposals = []
        self.used_claims, engine.used_claims = engine.used_claims, set()
        return super().close_batch()

    def write_batch(self, batch: CommitBatch) -> StoreError | None:
        changes = list(batch.changes.values())
        try:
            records = len(changes) + sum(len(each.changes) for each in self.proposals)
            passed = self.meter.measure(
                records, self.backend.commit, changes, self.proposals, self.used_claims
            )
        except Exception as error:
            return as_store_error(error)
        changed = sum(proposal.commits for proposal in passed)
        with self.engine.lock:
            self.engine.commits += changed
        for proposal in passed:
            batch.letters += proposal.outcome.letters
            proposal.outcome.finish(None)
        self.refuse(self.proposals, conflict())
        return None

    def checkpoint(self) -> StoreError | None:
        error = super().checkpoint()
        if time.monotonic() >= self.next_renewal and not self.engine.closed:
            self.write([])
        return error

    def discard(self, batch: CommitBatch, error: StoreError) -> None:
        super().discard(batch, error)
        self.refuse(self.proposals, error)
        self.refuse(self.engine.proposals, conflict())
        self.engine.used_claims.clear()

    def refuse(self, proposals: list[Proposal], error: StoreError) -> None:
        """Fail the proposals that have no outcome yet, and empty the list."""
        for proposal in proposals:
            if not proposal.outcome.done:
                proposal.outcome.finish(error)
        proposals.clear()

    # Requests

    def take(self, table: str, shards: list[int], token: int, spared: list[int]) -> list[int]:
        return self.backend.take(table, shards, token, spared)

    def fetch(self, requests: list[Request]) -> int:
        size = super().fetch(requests)
        reads = [args[0] for _, what, args in requests if what == "read_table"]
        self.pages = {}
        if reads:
            self.fetch_tables(reads)
        return size + sum(map(paging.size_of, self.pages.values()))

    def read_table(self, read: TableRead) -> list[ScannedRow] | object:
        """Return the page that `fetch` has read for this request, or `LEFT_OUT`."""
        page = self.pages.pop(id(read), LEFT_OUT)
        if read.read_set.is_doomed:
            raise conflict()
        return page

    def fetch_tables(self, reads: list[TableRead]) -> None:
        """Serve the reads in one statement, and keep each transaction to one moment of the store.

        If a read meets a change that is newer than its transaction's snapshot, everything that the
        transaction has read is checked again. It then either moves to the newer snapshot or is
        doomed.
        """
        if any(read.read_set.since for read in reads):
            self.reserve(reads)
        snapshot, pages, are_newer = self.backend.read_tables(reads)
        reads = reads[: len(pages)]
        behind = {
            read.read_set for read, is_newer in zip(reads, are_newer, strict=True) if is_newer
        }
        behind |= {read.read_set for read in reads if read.read_set.has_read_only_uncommitted()}
        ranges = []
        for read, page in zip(reads, pages, strict=True):
            stop = paging.page_end(page, read.stop, read.limit)
            ranges.append(ReadRange(read.table, read.start, stop, sum(row[1] for row in page)))
            self.pages[id(read)] = page
        with self.engine.lock:
            for read, each in zip(reads, ranges, strict=True):
                read.read_set.ranges.append(each)
                if read.read_set not in behind:
                    read.read_set.snapshot = read.read_set.snapshot or snapshot
        if behind:
            snapshot, changed = self.backend.changed(list(behind))
            for read_set in behind:
                read_set.snapshot = snapshot
            for read_set in changed:
                read_set.is_doomed = True

    def reserve(self, reads: list[TableRead]) -> None:
        """Reserve the ranges of those reads that have the right of way, and end finished turns.

        With no reads, this renews the turns that are under way.
        """
        turns = {
            since: self.turns.get(since, set()) for since in self.engine.contention.active_ranks()
        }
        ranges: set[Reserved] = set()
        for read in reads:
            since = read.read_set.since
            wanted = (since, read.table, read.start, None if read.is_one_key() else read.stop)
            if since in turns and wanted not in turns[since]:
                turns[since].add(wanted)
                ranges.add(wanted)
        if ranges or not reads:
            self.turns = turns
            self.backend.reserve(turns, ranges)
