"""Trees: msgpack values decoded without a type, as dicts, lists and scalars."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import DecodeError, Raw, msgpack

if TYPE_CHECKING:
    from collections.abc import Callable
    from datetime import date, time, timedelta
    from decimal import Decimal
    from uuid import UUID

# A tree that is being written may also hold the classes that msgspec encodes as one msgpack value.
Leaf: TypeAlias = (
    "int | float | str | bytes | bytearray | memoryview | msgpack.Ext"
    " | date | time | timedelta | Decimal | UUID | None"
)
# A decoded tree has tuples only in the keys of a map.
Tree: TypeAlias = "Leaf | list[Tree] | tuple[Tree, ...] | dict[Tree, Tree]"

_decode: Callable[[bytes | Raw | memoryview], Tree] = msgpack.Decoder().decode


class HashableDict(dict[object, object]):
    """A decoded record that serves as the key of a map or as a member of a set."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def decode(data: bytes | Raw | memoryview) -> Tree:
    """Decode msgpack without a type.

    Unlike msgspec, this accepts a map whose keys are records. Those keys become `HashableDict`s.
    """
    try:
        return _decode(data)
    except DecodeError:
        msgpack.decode(data, type=Raw)  # raises if the data is malformed
        data = bytes(data)
    # The data is such a map, or contains one. To split a map, give it the header of an array of
    # twice its length.
    header = {0xDE: 3, 0xDF: 5}.get(data[0], 1 if data[0] >> 4 == 8 else 0)
    if not header:
        return [decode(item) for item in msgpack.decode(data, type=list[Raw])]
    size = int.from_bytes(data[1:header]) if header > 1 else data[0] & 15
    items = msgpack.decode(b"\xdd" + (2 * size).to_bytes(4) + data[header:], type=list[Raw])
    return {as_key(decode(key)): decode(items[2 * at + 1]) for at, key in enumerate(items[::2])}


def as_key(value: object) -> Any:
    """Return a hashable equivalent of a tree, or of a value that was read from one."""
    if isinstance(value, dict):
        return HashableDict({name: as_key(each) for name, each in value.items()})
    if type(value) is set:
        return frozenset(value)
    return tuple(map(as_key, value)) if type(value) is list or type(value) is tuple else value
