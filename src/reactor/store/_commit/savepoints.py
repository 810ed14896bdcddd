"""Savepoints: undoing a part of a transaction.

Code changes a record in place, through any reference that it has kept. So the journal keeps the
latest snapshot of the entity's state and of each mutable record that the transaction has read or
put. It compares all of them with their records when a savepoint begins, and when one is undone. Any
other record gets a snapshot when a table hands it out.

The invariant: when an open savepoint began, each record was as in the savepoint's `saved`. If it is
not there, it was as in its latest snapshot, and if it has none, as it is now. A savepoint thus
stores a snapshot only when a newer one supersedes it.

A savepoint is open from the start of its block to the end, and then either kept or undone. The
tasks of one transaction share its records, so undoing a savepoint also undoes what another task has
changed meanwhile. The journal notes such an overlap, and then fails the commit.

Only the transaction's loop uses its journal, except for `Journal.note_state_use`.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from reactor.store._backends.base import Change
from reactor.store._commit.snapshots import LatestSnapshots, RecordSnapshot
from reactor.store._commit.transactions import ENTERED, Transaction
from reactor.store._errors import StoreError
from reactor.store._redo.attributes import SavedAttributes
from reactor.store._tables.records import Record

OVERLAP = (
    "a savepoint was undone while another task of its transaction was at work, whose changes it"
    " may have taken along. Await such calls one after another"
)
UNFINISHED = (
    "a handler or procedure has returned while one of its tasks is still in store.call() or a"
    " savepoint, which cannot be committed in part. Await the task, or start it outside the"
    " transaction with context=contextvars.Context()"
)


class Savepoint:
    """The state that a transaction goes back to if the savepoint is undone."""

    def __init__(self, transaction: Transaction) -> None:
        self.saved: dict[Record, RecordSnapshot] = {}  # those that are no longer the latest
        # How many letters and effects the transaction had. Later ones are dropped by an undo.
        self.letter_count = len(transaction.letters or ())
        self.effect_count = len(transaction.effects or ())
        self.replaced_letters: dict[object, Change] = {}  # as they were before they were replaced
        # A task outside the savepoint has used a table, or has added a letter or an effect.
        self.is_overlapped = False
        self.shares_state = False  # a task outside the savepoint has used the entity's state
        # Set by an undo. The tasks that were started within the savepoint must then stop.
        self.undone_in: Transaction | None = None
        self.attributes = None if transaction.owner is None else SavedAttributes(transaction.actor)
        if self.attributes is not None and transaction.attributes is not None:
            self.attributes.mark_shared(transaction.attributes.shared)


class Journal:
    """The open savepoints of one transaction, which gets a journal with its first savepoint."""

    def __init__(self, transaction: Transaction) -> None:
        owner = transaction.owner
        self.latest = LatestSnapshots(None if owner is None else owner.record)
        for record in (transaction.records or {}).values():
            self.latest.add(record)
        self.open: dict[Savepoint, None] = {}
        self.failure: StoreError | None = None  # the error that the commit must raise
        self.ended: asyncio.Event | None = None  # tells a waiting commit that a savepoint has ended

    def note_work(self) -> None:
        """Mark each open savepoint that the calling task is not within as overlapped."""
        entered = ENTERED.get()
        for point in self.open:
            point.is_overlapped = point.is_overlapped or point not in entered

    def note_state_use(self) -> None:
        """Note that the calling task uses the entity's state. Any thread may call this."""
        entered = ENTERED.get()
        for point in list(self.open):
            point.shares_state = point.shares_state or point not in entered

    async def wait_for_an_end(self, deadline: float) -> None:
        """Wait until one of the open savepoints has ended. Raises `StoreError` at the deadline."""
        self.ended = asyncio.Event()
        try:
            async with asyncio.timeout_at(deadline):
                await self.ended.wait()
        except TimeoutError:
            raise StoreError(UNFINISHED) from None

    def note_record_use(self, record: Record) -> None:
        """Save a record that a table is about to hand out, replace or delete."""
        self.note_work()
        self.latest.add(record)

    def note_letter(self, name: object, earlier: Change | None) -> None:
        """Note that a letter is about to be written, in place of `earlier` if that is given."""
        self.note_work()
        if earlier is not None:
            for point in self.open:
                point.replaced_letters.setdefault(name, earlier)

    def begin(self, transaction: Transaction) -> Savepoint:
        """Open a savepoint."""
        self.note_work()
        point, entered = Savepoint(transaction), ENTERED.get()
        point.is_overlapped = any(other not in entered for other in self.open)
        for outdated in self.latest.sweep():
            self.make_latest(RecordSnapshot(outdated.record, outdated))
        self.open[point] = None
        return point

    def make_latest(self, snapshot: RecordSnapshot) -> None:
        """Replace a record's latest snapshot. The open savepoints that relied on it keep it."""
        earlier = self.latest.put(snapshot)
        if earlier is not None:
            for point in self.open:
                point.saved.setdefault(earlier.record, earlier)

    def undo(self, transaction: Transaction, point: Savepoint) -> None:
        """Take the transaction's records, letters and effects back to the savepoint."""
        letters, effects = transaction.letters or {}, transaction.effects or []
        has_undone = (
            len(letters) > point.letter_count
            or len(effects) > point.effect_count
            or bool(point.replaced_letters)
        )
        point.undone_in, transaction.has_undone_savepoint = transaction, True
        for outdated in self.latest.sweep():
            point.saved.setdefault(outdated.record, outdated)
        for record, snapshot in point.saved.items():
            if snapshot.value is not None and snapshot.value is record.known:
                # The row does not load, and was read only to be deleted. Forget that it was read.
                (transaction.records or {}).pop((record.schema.table, record.key), None)
                self.latest.discard(record)
                continue
            self.latest.add(record)  # which other open savepoints need, if it is immutable
            if not snapshot.is_current():
                snapshot.restore_record()
                has_undone = True
                if record is self.latest.state and point.shares_state:
                    point.is_overlapped = True
            self.make_latest(snapshot)
        letters.update(point.replaced_letters)
        while len(letters) > point.letter_count:
            letters.popitem()
        transaction.letters = letters or None
        transaction.undo_effects(point.effect_count, point.attributes)
        if has_undone and point.is_overlapped:
            self.failure = StoreError(OVERLAP)


@contextlib.contextmanager
def savepoint(transaction: Transaction) -> Iterator[None]:
    """Run the block in a savepoint, which is undone if an exception leaves the block."""
    journal = transaction.journal = transaction.journal or Journal(transaction)
    transaction.waiters.run_posted()  # effects that other threads made earlier come before it
    point, entered = journal.begin(transaction), ENTERED.get()
    ENTERED.set((*entered, point))
    try:
        yield
    except BaseException:
        transaction.waiters.run_posted()
        if transaction.is_running():  # else this task has outlived its transaction
            try:
                journal.undo(transaction, point)
            except BaseException as error:  # the code may catch this, and must still not commit
                journal.failure = StoreError(f"a savepoint could not be undone: {error!r}")
                raise
        raise
    finally:
        ENTERED.set(entered)
        del journal.open[point]
        if journal.ended is not None:
            journal.ended.set()
        # A copy of the context may keep the savepoint alive for long.
        point.attributes = None
        point.saved.clear()
