"""Ranges of encoded keys: those that a scan's options name, and those of one entity's rows."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from reactor.store._backends.base import PAGE, PAGE_BYTES, ScannedRow
from reactor.store._backends.paging import page_end
from reactor.store._tables import key_encoding
from reactor.store._tables.key_encoding import PAST

if TYPE_CHECKING:
    from reactor.store._commit.engine import Source

Prefix = str | bytes | tuple[object, ...]


def scanned_range(
    prefix: Prefix | None, start: object, stop: object, limit: int | None
) -> tuple[bytes, bytes]:
    """Check a scan's options, and return its first key and the key to stop before."""
    if limit is not None and (type(limit) is not int or limit < 0):
        raise ValueError(f"limit must be an integer, not negative; got {limit!r}")
    low, high = (b"", PAST) if prefix is None else _prefix_range(prefix)
    if start is not None:
        low = max(low, key_encoding.encode(start))
    if stop is not None:
        high = min(high, key_encoding.encode(stop))
    return low, high


def _prefix_range(prefix: Prefix) -> tuple[bytes, bytes]:
    if not isinstance(prefix, str | bytes | tuple):
        raise TypeError(
            f"prefix must be a string, bytes or a tuple, got {prefix!r}; for tuples that begin"
            f" with it, pass ({prefix!r},)"
        )
    low = key_encoding.encode(prefix)[:-1]  # without the byte that closes it
    if isinstance(prefix, tuple):
        return low, low + PAST
    stem = low.rstrip(PAST)  # any byte may follow in a key of bytes, even `PAST`
    return low, stem[:-1] + bytes((stem[-1] + 1,))


async def rows_joined_to(source: Source, table: str, key: bytes) -> AsyncIterator[ScannedRow]:
    """Yield the table's rows whose keys begin with an entity's key, a page at a time."""
    start, stop = key, key + PAST
    while start < stop:
        page = await source.scan(table, start, stop, PAGE, None)
        for row in page:
            yield row
        start = page_end(page, stop, PAGE)


async def row_at(
    source: Source, table: str, key: bytes, max_bytes: int = PAGE_BYTES
) -> ScannedRow | None:
    """Return one row with its time, which `Source.read` leaves out, or None if there is none."""
    page = await source.scan(table, key, key + b"\0", 1, None, max_bytes)
    return page[0] if page else None
