"""Encodes keys as bytes that sort as the keys do, and that can be joined and split again.

An encoding is a tag byte and then:

- for text and bytes, the content with each zero byte written as `00 ff`, and a closing zero.
- for an integer, its length and its big-endian bytes, both arranged so that negative ones sort too.
- for a UUID, its 16 bytes.
- for a tuple, its items and `END`.

One encoding is a prefix of another only where `PAST` comes next, as with the text "a" and that text
followed by a zero. So the range from `key` up to `key + PAST` has exactly the joined keys that
begin with `key`.
"""

import numbers
import operator
from uuid import UUID

MAX_KEY = 1024  # bytes; PostgreSQL indexes up to about 2,700, and a reminder's key joins two
END, BYTES, TEXT, NEGATIVE, NATURAL, IDENTIFIER, TUPLE = range(7)
PAST = b"\xff"  # `key + PAST` sorts after every key that is joined to `key`


def encode(key: object) -> bytes:
    """Raises `TypeError` for a value that cannot be a key, and `ValueError` for a long one."""
    data = _encoded(key, MAX_KEY)
    if len(data) > MAX_KEY:
        raise _too_long()
    return data


def decode(data: bytes, start: int = 0) -> tuple[object, int]:
    """Return the key that begins at `start`, and the offset at which it ends."""
    tag = data[start]
    start += 1
    if tag in (BYTES, TEXT):
        end = data.index(0, start)
        while data[end + 1 : end + 2] == PAST:
            end = data.index(0, end + 2)
        raw = data[start:end].replace(b"\0\xff", b"\0")
        return raw if tag == BYTES else raw.decode("utf-8", "surrogatepass"), end + 1
    if tag in (NEGATIVE, NATURAL):
        size = data[start] if tag == NATURAL else 255 - data[start]
        number = int.from_bytes(data[start + 1 : start + 1 + size])
        return number if tag == NATURAL else number - 256**size, start + 1 + size
    if tag == IDENTIFIER:
        return UUID(bytes=data[start : start + 16]), start + 16
    parts = []
    while data[start] != END:
        part, start = decode(data, start)
        parts.append(part)
    return tuple(parts), start + 1


def end_of(data: bytes) -> int:
    """Return the offset at which the first of some joined keys ends."""
    return 2 + data[1] if data[0] == NATURAL else decode(data, 0)[1]


def _encoded(key: object, room: int) -> bytes:
    """Encode a key. A tuple raises once it has passed `room` bytes, which bounds the recursion."""
    if isinstance(key, str):
        return _escaped(TEXT, str.encode(key, "utf-8", "surrogatepass"))
    if isinstance(key, int):
        size: int = ((key if key >= 0 else ~key).bit_length() + 7) // 8
        if size > 255:
            raise _too_long()
        if key >= 0:
            return bytes((NATURAL, size)) + key.to_bytes(size)
        return bytes((NEGATIVE, 255 - size)) + (key + (1 << 8 * size)).to_bytes(size)
    if isinstance(key, bytes):
        return _escaped(BYTES, key)
    if isinstance(key, UUID):
        return bytes((IDENTIFIER,)) + key.bytes
    if isinstance(key, tuple):
        data = bytes((TUPLE,))
        for part in key:
            if len(data) >= room:
                raise _too_long()
            data += _encoded(part, room - len(data) - 1)
        return data + bytes((END,))
    if (whole := _equal_integer(key)) is not None:  # equal keys name the same entity
        return _encoded(whole, room)
    raise TypeError(
        f"{key!r} cannot be a stored key; use a string, an integer, bytes, a UUID"
        " or a tuple of those"
    )


def _escaped(tag: int, raw: bytes) -> bytes:
    return bytes((tag,)) + raw.replace(b"\0", b"\0\xff") + b"\0"


def _equal_integer(key: object) -> int | None:
    """Return the integer that a number such as 1.0 equals, or None if there is none."""
    if not isinstance(key, numbers.Number):
        return None
    try:
        whole: int = int(key)  # type: ignore[call-overload]
        return whole if operator.eq(key, whole) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _too_long() -> ValueError:
    return ValueError(f"a stored key takes at most {MAX_KEY} bytes, and an integer in it 255")
