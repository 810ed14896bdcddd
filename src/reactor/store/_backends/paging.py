"""Limits on the size of one statement: the pages of a scan, and the chunks of a write."""

from collections.abc import Iterable, Iterator

from reactor.store._backends.base import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    DATA,
    EXPECTED,
    PAGE_BYTES,
    Change,
    ScannedRow,
)

# The kinds of changes, as bits: of a row with a known version, of any row to nothing, of no row to
# a new one, and of any row or none to a new one.
UPDATES, DELETES, INSERTS, REPLACES = 1, 2, 4, 8


def size_of(rows: Iterable[ScannedRow]) -> int:
    size = 0
    for row in rows:
        size += len(row[3])
    return size


def is_full(page: list[ScannedRow], limit: int, max_bytes: int = PAGE_BYTES) -> bool:
    """Return whether a page has reached a limit, so that its range may have more rows."""
    return len(page) >= limit or size_of(page) >= max_bytes


def page_end(page: list[ScannedRow], stop: bytes, limit: int, max_bytes: int = PAGE_BYTES) -> bytes:
    """Return where the next page starts. This page has all the rows before that key."""
    return page[-1][0] + b"\0" if is_full(page, limit, max_bytes) else stop


def first_page(rows: Iterable[ScannedRow], max_bytes: int) -> list[ScannedRow]:
    """Return the rows up to and including the one that reaches `max_bytes`."""
    page = []
    for row in rows:
        page.append(row)
        max_bytes -= len(row[3])
        if max_bytes <= 0:
            break
    return page


def split(changes: list[Change]) -> list[list[Change]]:
    """Return the chunks of a batch. Nearly every batch is one chunk, which is not copied."""
    size, index = 0, DATA
    for change in changes:
        if change[index] is not None:
            size += len(change[index])
    is_one_chunk = 0 < len(changes) <= CHUNK_ROWS and size < CHUNK_BYTES
    return [changes] if is_one_chunk else list(chunks_of(changes))


def kinds_of(changes: list[Change]) -> tuple[int, int]:
    """Return the kinds of these changes, and how many of them expect a version or no row."""
    kinds = checked = 0
    for change in changes:
        expected = change[EXPECTED]
        checked += expected >= 0
        if change[DATA] is None:
            kinds |= DELETES
        else:
            kinds |= UPDATES if expected > 0 else INSERTS if expected == 0 else REPLACES
    return kinds, checked


def chunks_of(changes: Iterable[Change]) -> Iterator[list[Change]]:
    chunk, size = [], 0
    for change in changes:
        chunk.append(change)
        size += len(change[DATA] or b"")
        if size >= CHUNK_BYTES or len(chunk) == CHUNK_ROWS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
