"""Copies that mask as they go. The `.pxd` gives compiled modules the C form of each.

Use them as `primitives.name(...)`: Cython resolves only that spelling to C. The C forms check no
bounds. A key is the four bytes of a mask as a big-endian number, and 0 changes nothing.
"""

from typing import Any


def read_number(data: bytes, start: int, width: int) -> int:
    return int.from_bytes(data[start : start + width])


def unmask(data: bytes, start: int, count: int, key: int) -> bytes:
    payload = data[start : start + count]
    if not key:
        return payload
    mask = (key.to_bytes(4) * (count // 4 + 1))[:count]
    return (int.from_bytes(payload) ^ int.from_bytes(mask)).to_bytes(count)


def unmask_text(data: bytes, start: int, count: int, key: int) -> str:
    """The C form unmasks ASCII straight into the `str`."""
    return unmask(data, start, count, key).decode()


def unmask_pieces(pieces: list[bytes], start: int, count: int, key: int) -> bytes:
    """As `unmask` on the joined pieces. `start` lies in the first, or at its end."""
    return unmask(b"".join(pieces), start, count, key)


def utf8(text: str) -> Any:
    """A payload for `pack`, with its length in bytes. The C form leaves ASCII as it is."""
    return text.encode()


def pack(lead: int, length: int, width: int, key: int, payload: Any) -> bytes:
    """Two leading bytes, `length` in `width` more, the key if `lead` says so, and the payload."""
    header = lead.to_bytes(2) + (length.to_bytes(width) if width else b"")
    if lead & 0x80:
        return header + key.to_bytes(4) + unmask(payload, 0, len(payload), key)
    frame: bytes = header + payload
    return frame
