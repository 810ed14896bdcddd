"""Listing the stored states of a class of entities, without waking any."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from reactor.store._backends.base import PAGE, Row
from reactor.store._backends.paging import page_end
from reactor.store._blocks.rows import is_head
from reactor.store._commit.waiters import CommitWaiters
from reactor.store._expiry.lifetimes import Lifetime
from reactor.store._tables.records import Record, TableSchema

if TYPE_CHECKING:
    from reactor.store._store import Store

T = TypeVar("T")


async def states_between(
    store: Store,
    schema: TableSchema,
    lifetime: Lifetime | None,
    low: bytes,
    high: bytes,
    limit: int | None,
) -> AsyncIterator[tuple[Any, Any]]:
    """Yield keys and states. One page is in memory at a time, and is decoded row by row."""
    is_thinned = False  # whether it has met expired rows, which must not be read one by one
    while low < high and limit != 0:
        size = PAGE if limit is None or is_thinned else min(limit, PAGE)
        waiters = store._waiters()
        read_page = partial(waiters.source.scan, schema.table, low, high, size, None)
        rows = await _committed(waiters, read_page)
        low = page_end(rows, high, size)
        for row in rows:
            if lifetime is not None and lifetime.hides(row[4]):
                is_thinned = True
            elif limit != 0:
                whole: Row = row[1:4]
                if is_head(row[3]):
                    read = partial(waiters.source.read_with_blocks, (schema.table, row[0]))
                    whole = await _committed(waiters, read)
                record = Record(schema, row[0], whole)
                if record.value is not None:  # else it has been erased since the page was read
                    limit = limit and limit - 1
                    yield record.given_key(), record.value


async def _committed(waiters: CommitWaiters, read: Callable[[], Awaitable[T]]) -> T:
    """Make a read, and wait until the pending commits that it may show have been stored.

    The read has no ticket, so it neither conflicts with an entity's commit nor delays one.
    """
    source = waiters.source
    while True:
        epoch = source.epoch
        result = await read()
        if source.epoch == epoch:  # else a commit has failed, which the result may show
            batch = source.commit([], epoch, None, None)
            if batch is not None:
                await waiters.wait_until_stored(batch)
            return result
