"""Bringing an expiring entity's row up to date: erasing it, or giving it the time that it lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reactor.store._backends.base import ENTITIES, Change
from reactor.store._commit.engine import Source
from reactor.store._commit.transactions import Transaction
from reactor.store._entities.erasure import erasure_of
from reactor.store._expiry.lifetimes import Lifetime
from reactor.store._tables.key_ranges import row_at

if TYPE_CHECKING:
    from reactor.store._entities.entity import Entity


async def review(
    source: Source, name: str, key: bytes, lifetime: Lifetime
) -> tuple[list[Change], float | None]:
    """Return the changes that a row needs, and the time of its last change if it is to stay.

    The caller must hold the row or have reserved it.
    """
    table = f"{ENTITIES}:{name}"
    row = await row_at(source, table, key, 1)  # without its data
    if row is None:
        return [], None
    if lifetime.is_over(row[4]):
        return await erasure_of(source, name, key, row[1]), None
    if row[4] is not None:
        return [], row[4]
    version, schema, data = await source.read((table, key), None)
    changed_at = lifetime.undated
    return [[table, key, version, version, schema, data, changed_at]] if data else [], changed_at


async def prepare_to_load(entity: Entity, lifetime: Lifetime, epoch: int) -> None:
    """Hold the entity's row, erase it if it has expired, and note when it was last changed."""
    source = entity.waiters.source
    source.hold((entity.schema.table, entity.key), True)
    changes, changed_at = await review(source, entity.schema.name, entity.key, lifetime)
    if changes:
        update = Transaction(entity.waiters, None, None)
        update.epoch, update.claim, update.letters = epoch, entity.claim, dict(enumerate(changes))
        entity.erasures += changed_at is None
        update.submit()
        await update.settled()
        update.outcome()
    entity.changed_at = changed_at
