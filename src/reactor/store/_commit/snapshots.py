"""Snapshots of records, and finding the records that have changed since theirs.

A snapshot saves the parts of the record's value, so an undo puts the same objects back. Only a
value with an opaque object is encoded as well, at each comparison.

Only the transaction's loop uses these.
"""

from __future__ import annotations

import contextlib
from collections import deque

from msgspec import Struct

from reactor._values.classes import layout_of
from reactor.store._commit import primitives
from reactor.store._commit.copies import is_same
from reactor.store._commit.native_state import NativeState, has_native_state, save_native
from reactor.store._commit.parts import CONTAINERS, SavedValue
from reactor.store._tables.records import Record, Unstorable


class RecordSnapshot(SavedValue):
    """A record as it was at one moment. Raises `BadRecord` if it cannot be saved."""

    def __init__(self, record: Record, earlier: RecordSnapshot | None = None) -> None:
        SavedValue.__init__(self, record.value, earlier)
        self.record = record
        self.typed_key = record.typed_key
        self.encoding = record.savepoint_snapshot() if self.is_opaque else None
        self.natives = _native_states(self) if self.is_opaque else None

    def is_current(self) -> bool:
        """Whether the record is certain to be as it was."""
        if self.record.value is not self.value or self.record.typed_key is not self.typed_key:
            return False
        return not self.changed_parts() and (not self.is_opaque or self.has_same_encoding())

    def has_same_encoding(self) -> bool:
        if isinstance(self.encoding, Unstorable):
            return is_same(self.record.value, self.encoding.value)
        with contextlib.suppress(Exception):  # it may no longer have an encoding
            return self.record.snapshot() == self.encoding
        return False

    def restore_record(self) -> None:
        record = self.record
        record.value, record.typed_key = self.value, self.typed_key
        self.restore()
        for state in self.natives or ():
            state.restore()
        if self.encoding is not None and not self.has_same_encoding():
            earlier = record.schema.value_from(self.encoding)
            if type(earlier) is not type(self.value) or not _copy_into(self.value, earlier):
                record.value = earlier


class LatestSnapshots:
    """The latest snapshot of each record that can change without the journal being told.

    `state` is the entity's record, or None in a procedure.
    """

    def __init__(self, state: Record | None) -> None:
        self.state = state
        self.snapshots: list[RecordSnapshot] = []
        self.entries: list[list[object]] = []  # those of each snapshot, at the same position
        self.positions: dict[Record, int] = {}
        # The records that may have changed although their saved parts have not: the state, those
        # with an opaque object, and those that a table may have replaced since the last sweep.
        self.suspects: dict[Record, None] = {}
        if state is not None:
            self.add(state)

    def add(self, record: Record) -> None:
        """Note that the record may be about to change. Take a snapshot, unless it has one."""
        if record in self.positions:
            self.suspects[record] = None
        else:
            self.put(RecordSnapshot(record))

    def put(self, snapshot: RecordSnapshot) -> RecordSnapshot | None:
        """Make this its record's latest snapshot, and return the one that it supersedes."""
        self.suspects[snapshot.record] = None
        position = self.positions.setdefault(snapshot.record, len(self.snapshots))
        if position == len(self.snapshots):
            self.snapshots.append(snapshot)
            self.entries.append(snapshot.entries)
            return None
        earlier = self.snapshots[position]
        self.snapshots[position], self.entries[position] = snapshot, snapshot.entries
        return earlier

    def discard(self, record: Record) -> None:
        self.suspects.pop(record, None)
        position = self.positions.pop(record, None)
        if position is not None:
            last, entries = self.snapshots.pop(), self.entries.pop()
            if last.record is not record:
                self.snapshots[position], self.entries[position] = last, entries
                self.positions[last.record] = position

    def sweep(self) -> list[RecordSnapshot]:
        """Return the snapshots whose records have changed.

        This also discards each immutable table record that has not. Only a table can change it.
        """
        position = primitives.skip_values(self.entries, 0)
        while position < len(self.entries):
            snapshot = self.snapshots[position]
            if snapshot.record not in self.suspects and snapshot.changed_parts():
                self.suspects[snapshot.record] = None
            position = primitives.skip_values(self.entries, position + 1)
        outdated = []
        for record in list(self.suspects):
            snapshot = self.snapshots[self.positions[record]]
            if not snapshot.is_current():
                outdated.append(snapshot)
            elif not snapshot.is_opaque and record is not self.state:
                del self.suspects[record]
                if not snapshot.is_mutable:
                    self.discard(record)
        return outdated


def _native_states(value: SavedValue) -> list[NativeState]:
    """Save what the value's objects of C types hide, so that an undo need not replace them."""
    states = []
    for target, _ in value.all_held():
        if not isinstance(target, (*CONTAINERS, Struct)) and has_native_state(type(target)):
            state = save_native(target)
            if state is not None:
                states.append(state)
    return states


def _copy_into(target: object, source: object) -> bool:
    """Give `target` the contents of `source`, which has its type. False if that cannot be done."""
    if (layout := layout_of(type(target))) is not None:
        layout.copy_state(source, target)
    elif isinstance(target, deque) and isinstance(source, deque):
        target.clear()
        target.extend(source)
    elif isinstance(target, dict | set) and isinstance(source, dict | set):
        target.clear()
        target.update(source)
    elif isinstance(target, list | bytearray) and isinstance(source, list | bytearray):
        target[:] = source
    else:
        return False
    return True
