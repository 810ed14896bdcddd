"""Listing a class's letters while they move between its tables.

The tables are read a page at a time: tells, reminders, and then failed letters. A letter that is
set aside meanwhile moves to a table that is still to be read. A letter that is retried moves to a
table that has been read already. So the listing first notes the ids of the failed letters, and at
its end looks again for any that it has not met.

This module has no state, so any thread may use it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from reactor.store._backends.base import FAILED, REMINDERS, TELLS, ScannedRow
from reactor.store._letters import letter_rows
from reactor.store._letters.letter_rows import Letter

if TYPE_CHECKING:
    from reactor.store._store import Store


async def letters_of(store: Store, name: str) -> AsyncIterator[Letter]:
    """Yield the letters to the entities of the table `name`."""
    unmet = {_id_of(row) async for row in _rows(store, f"{FAILED}:{name}")}
    # A letter that the caller retries may fail again, and then joins the end of its table.
    listed_as_failed: set[str] = set()
    for kind in (TELLS, REMINDERS, FAILED):
        async for row in _rows(store, f"{kind}:{name}"):
            letter = letter_rows.letter_from(f"{kind}:{name}", row)
            if letter.id in listed_as_failed:
                continue
            if kind == FAILED:
                listed_as_failed.add(letter.id)
            unmet.discard(letter.id)
            yield letter
    for kind in (TELLS, FAILED):
        if not unmet:
            return
        async for row in _rows(store, f"{kind}:{name}"):
            if (found := _id_of(row)) in unmet:
                unmet.remove(found)
                yield letter_rows.letter_from(f"{kind}:{name}", row)


async def _rows(store: Store, table: str) -> AsyncIterator[ScannedRow]:
    start = b""
    while rows := await store.call(store._page_of_letters, table, start):
        for row in rows:
            yield row
        start = rows[-1][0] + b"\0"


def _id_of(row: ScannedRow) -> str:
    return letter_rows.id_of(row, letter_rows.content_of(row[3]))
