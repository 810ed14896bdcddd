"""Catching a generator that changes a part of the state which it has kept across a `yield`.

A commit goes on with a copy of the state and of each record. So a variable that a generator set
before a `yield` may name an object that is no longer stored, and a change to that would be lost.
Reading it is harmless: it shows the state as it was then.
"""

from __future__ import annotations

import gc
from collections.abc import AsyncIterator, Iterable, Iterator, MappingView
from types import CellType, FrameType, FunctionType

from reactor import Actor
from reactor.store._commit.copies import CONTAINERS, IMMUTABLE, copy_data, field_names, is_same
from reactor.store._commit.transactions import Transaction
from reactor.store._errors import StoreError
from reactor.store._tables.records import Record

Parts = dict[int, object]  # by `id`

HOLDERS = (Iterator, AsyncIterator, MappingView, CellType, FrameType)


class HeldParts:
    """The mutable parts of the state, and of tables' records, that one generator refers to."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.parts: Parts = {}
        self.stale: list[object] = []  # those that were not stored when the stretch began
        self.copies: list[object] = []  # of `stale`, from that moment

    def begin_stretch(self, transaction: Transaction) -> None:
        stored = stored_parts(transaction) if self.parts else {}
        self.stale = [part for address, part in self.parts.items() if address not in stored]
        self.copies = copy_data(self.stale)

    def end_stretch(self, transaction: Transaction, generator: object) -> None:
        """Raise if the stretch has made a change that would be lost. Then find the parts anew."""
        reachable = parts_within([generator])
        is_changed = not is_same(self.stale, self.copies)
        stored = stored_parts(transaction) if reachable or is_changed else {}
        for part, copy in zip(self.stale, self.copies, strict=True) if is_changed else ():
            if id(part) not in stored and not is_same(part, copy):
                raise StoreError(
                    f"{self.label} changes a {type(part).__name__} that it took from the state or"
                    " from a table before a yield, so the change would be lost. Read self.state or"
                    " the record again after each yield, or change a copy"
                )
        stale = set(map(id, self.stale))
        self.parts = {
            address: part
            for address, part in reachable.items()
            if address in stored or address in stale
        }
        self.stale = self.copies = []


def stored_parts(transaction: Transaction) -> Parts:
    """Return the objects whose changes the transaction would commit."""
    assert transaction.owner is not None
    return parts_within([transaction.owner.record, *(transaction.records or {}).values()])


def parts_within(roots: Iterable[object]) -> Parts:
    """Return the containers and records that these lead to, by way of data and of iterators."""
    parts: Parts = {}
    seen: Parts = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if type(value) in IMMUTABLE or id(value) in seen or isinstance(value, Actor):
            continue
        seen[id(value)] = value
        if isinstance(value, Record):
            pending.append(value.value)
        elif isinstance(value, CONTAINERS):
            items = value.values() if isinstance(value, dict) else value
            if not isinstance(value, bytearray) and not IMMUTABLE.issuperset(map(type, items)):
                pending += items
            if not isinstance(value, tuple):
                parts[id(value)] = value
        elif isinstance(value, HOLDERS):
            pending += gc.get_referents(value)
        elif isinstance(value, FunctionType):
            pending += value.__closure__ or ()
        elif (names := field_names(value)) is not None:
            pending += [getattr(value, name, None) for name in names]
            parts[id(value)] = value
    return parts
