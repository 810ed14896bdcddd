"""The rows of kept results.

A row's key is the entity's key joined to a hash of the token, which is encoded as a UUID. Its time
is that of the call. Its data is `[digest, result]`, or `[digest]` once the result has been deleted
with the entity's state. The digest is that of the call; see `stamps`.
"""

from __future__ import annotations

from msgspec import DecodeError, Raw, msgpack

from reactor.store._backends.base import ANY, Change, ScannedRow
from reactor.store._once.stamps import DIGEST_END, TOKEN_END
from reactor.store._tables.records import encode, first_version

KEPT_FOR = 24 * 3600.0  # seconds
NO_RESULT = encode(None)

# How the data begins: a list of two, and the length of the digest.
_HEAD = encode([bytes(DIGEST_END - TOKEN_END), None])[:3]
_split = msgpack.Decoder(list[Raw]).decode


def data_of(digest: bytes, result: bytes) -> bytes:
    """Return a row's data, given the encoding of the result."""
    return _HEAD + digest + result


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
