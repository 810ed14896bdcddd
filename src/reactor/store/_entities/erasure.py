"""Deleting all that the store has of an entity's state, for `clear_state` and for expiry.

`clear_state` cannot wait, so it only gives the transaction a `Clearing`. When the handler has
returned, and before the entity takes another message, `Clearing.prepare` looks up the rows to
delete and adds their removal to the commit. The entity then reads its state again.

Pending tells are not deleted: they are messages that the entity has yet to handle.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from reactor.store._backends.base import (
    ANY,
    BLOCKS,
    DATA,
    ENTITIES,
    FAILED,
    KEPT,
    KEY,
    NO_ROW,
    REMINDERS,
    TABLE,
    Change,
    ScannedRow,
)
from reactor.store._commit.engine import Source
from reactor.store._letters import letter_rows
from reactor.store._once import kept_rows
from reactor.store._tables.key_ranges import rows_joined_to
from reactor.store._tables.records import Record

if TYPE_CHECKING:
    from reactor.store._commit.transactions import Transaction
    from reactor.store._entities.actor import DurableActor

S = TypeVar("S")


async def erasure_of(source: Source, name: str, key: bytes, version: int) -> list[Change]:
    """Return the changes that erase an entity, whose row has that version, or 0 if it has none.

    The entity must not commit between this call and the commit of the changes.
    """

    async def changes_in(kind: str) -> list[Change]:
        table = f"{kind}:{name}"
        return [each async for each in _erasing(kind, table, rows_joined_to(source, table, key))]

    found = await asyncio.gather(*map(changes_in, (REMINDERS, FAILED, KEPT, BLOCKS)))
    changes = [change for each in found for change in each]
    if version:
        changes.append(letter_rows.removed(f"{ENTITIES}:{name}", key, version))
    return changes


async def _erasing(kind: str, table: str, rows: AsyncIterator[ScannedRow]) -> AsyncIterator[Change]:
    async for row in rows:
        if kind == KEPT:
            if (change := kept_rows.without_result(table, row)) is not None:
                yield change
        elif kind != FAILED or letter_rows.content_of(row[3]).name is not None:  # not a tell
            yield letter_rows.removed(table, row[0], ANY)


class Clearing:
    """A transaction's call of `clear_state`. Only the entity's loop uses it."""

    def __init__(self, fresh: Record) -> None:
        self.fresh = fresh  # has the initial state, and no row
        self.is_state_used = False  # whether the code has used the state since the call

    async def prepare(self, transaction: Transaction) -> None:
        """Add the erasure to the commit, and make the state that of a new record."""
        owner, waiters, fresh = transaction.owner, transaction.waiters, self.fresh
        assert owner is not None and owner.record is not None
        # In a cluster, a reminder that is set aside gets its final key only from the database.
        if waiters.source.claims is not None and (settled := waiters.when_all_settled()):
            await settled
        changes = await erasure_of(
            waiters.source, fresh.schema.name, fresh.key, owner.record.version
        )
        letters = transaction.letters = transaction.letters or {}
        for change in changes:  # a reminder that was set after the call stays
            letters.setdefault((change[TABLE], change[KEY]), change)
        fresh.value, fresh.typed_key = owner.record.value, owner.record.typed_key
        # An initial state that varies is stored only if the code may have revealed it.
        fresh.is_unsaved = fresh.is_unsaved and self.is_state_used
        owner.record, owner.is_unloaded = fresh, True


def clear(actor: DurableActor[S], transaction: Transaction) -> None:
    """Do `clear_state` in the actor's running transaction. A savepoint can undo all of it."""
    owner = transaction.owner
    assert owner is not None and owner.record is not None
    schema, key = owner.record.schema, owner.record.key
    fresh = Record(schema, key, NO_ROW)
    fresh.start_from(actor)
    transaction.track(partial(setattr, transaction, "clearing", transaction.clearing), None)
    actor.state = fresh.value  # type: ignore[assignment]
    transaction.clearing = Clearing(fresh)
    reminders = f"{REMINDERS}:{schema.name}"
    for name, change in list((transaction.letters or {}).items()):
        if change[TABLE] == reminders and change[DATA] is not None:
            transaction.write_letter(name, letter_rows.removed(reminders, change[KEY], ANY))
