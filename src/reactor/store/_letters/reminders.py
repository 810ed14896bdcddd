"""The rows of repeating reminders: moving one to its next beat, and keeping its place in time."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec import structs

from reactor.extension import open_outbox
from reactor.store._backends.base import DATA, DUE, KEY, REMINDERS, TABLE, Change, ScannedRow
from reactor.store._commit.transactions import Transaction
from reactor.store._letters import letter_rows
from reactor.store._letters.letter_rows import LetterContent
from reactor.store._letters.schedules import Repetition
from reactor.store._tables.records import encode

if TYPE_CHECKING:
    from reactor import Actor

UNKNOWN_BEAT_WAIT = 3600.0  # seconds until a schedule that cannot be read is looked at again


def ending(table: str, row: ScannedRow, content: LetterContent, now: float) -> Change:
    """Return the change that ends a letter: it deletes the row, or moves it to the next beat.

    Raises `ValueError` if the schedule cannot be read, as on a machine that lacks its time zone.
    """
    if content.repetition is None:
        return letter_rows.removed(table, row[0], row[1])
    return _at_beat(table, row, content, content.repetition.following(now))


def ending_in_any_case(table: str, row: ScannedRow, content: LetterContent, now: float) -> Change:
    """Do `ending` for a letter that has failed. A schedule that cannot be read is not lost."""
    try:
        return ending(table, row, content, now)
    except (ValueError, ImportError):
        assert content.repetition is not None
        later = structs.replace(content.repetition, beat=now + UNKNOWN_BEAT_WAIT)
        return _at_beat(table, row, content, later)


def _at_beat(table: str, row: ScannedRow, content: LetterContent, beat: Repetition) -> Change:
    fresh = structs.replace(letter_rows.untried(content), id=letter_rows.new_id(), repetition=beat)
    return letter_rows.written(table, row[0], row[1], fresh, beat.beat)


def keeping_schedules(on_start: Callable[..., object]) -> Callable[..., object]:
    """Wrap `on_start`, so that a schedule which it sets again keeps its pending beat.

    Otherwise the beat that wakes an entity would be replaced before it fired, and an entity that
    wakes often would put its next beat off for ever.
    """

    async def run_async(actor: Actor) -> object:
        return await _finish(on_start(actor))

    def run_plain(actor: Actor) -> object:
        result = on_start(actor)
        return _finish(result) if inspect.isawaitable(result) or _transaction().letters else result

    return run_async if inspect.iscoroutinefunction(on_start) else run_plain


def _transaction() -> Transaction:
    transaction = open_outbox()
    assert isinstance(transaction, Transaction)
    return transaction


async def _finish(result: object) -> object:
    if isinstance(result, Awaitable):
        result = await result
    transaction = _transaction()
    if transaction.clearing is not None:  # the pending beats are deleted
        return result
    for name, change in list((transaction.letters or {}).items()):
        if change[DATA] is not None and change[TABLE].startswith(f"{REMINDERS}:"):
            kept = await _with_pending_beat(transaction, change)
            if kept is None:
                del (transaction.letters or {})[name]
            else:
                transaction.write_letter(name, kept)
    return result


async def _with_pending_beat(transaction: Transaction, change: Change) -> Change | None:
    """Return the change with the stored reminder's timing, or None if that reminder is the same."""
    new = letter_rows.content_of(change[DATA])
    if new.repetition is None:
        return change
    table, key = change[TABLE], change[KEY]
    *_, data = await transaction.waiters.source.read((table, key), None)
    old = None if data is None else letter_rows.content_of(data)
    if old is None or old.repetition is None or not old.repetition.has_schedule_of(new.repetition):
        return change
    if letter_rows.have_same_call(old, new):
        return None
    kept = list(change)
    kept[DATA] = encode(structs.replace(new, repetition=old.repetition))
    kept[DUE] = old.repetition.beat
    return kept
