"""The rows of kept results.

A row's key is the entity's key joined to a hash of the token, which is encoded as a UUID. Its time
is that of the call. Its data is `[digest, result]`, or `[digest]` once the result has been deleted
with the entity's state. The digest is that of the call; see `stamps`.
"""

from __future__ import annotations

from msgspec import DecodeError, Raw, msgpack

from reactor.store._backends.base import ANY, Change, ScannedRow
from reactor.store._tables.records import encode, first_version

KEPT_FOR = 24 * 3600.0  # seconds
NO_RESULT = encode(None)

_split = msgpack.Decoder(list[Raw]).decode


def written(table: str, key: bytes, digest: bytes, result: bytes, now: float) -> Change:
    """Return the change that keeps a result. It replaces a row whose day is over."""
    return [table, key, ANY, first_version(), 1, encode((digest, Raw(result))), now]


def content_of(data: bytes) -> tuple[object, bytes | None]:
    """Return a row's digest, and its result or None. Raises `ValueError` for a corrupt row."""
    digest, *result = _split(data)
    return msgpack.decode(digest), bytes(result[0]) if result else None


def without_result(table: str, row: ScannedRow) -> Change | None:
    """Return the change that deletes the row's result, or None if that holds no data.

    The row itself stays for the rest of its day, or a late repeat would run the handler again.
    """
    try:
        digest, result = content_of(row[3])
    except (DecodeError, ValueError):
        digest, result = None, b""
    if result is None or result == NO_RESULT:
        return None
    return [table, row[0], ANY, first_version(), 1, encode([digest]), row[4]]
