"""Taking msgpack's arrays and maps apart without decoding their elements, and joining them."""

from __future__ import annotations

from msgspec import Raw, msgpack

ARRAY_16, ARRAY_32, MAP_16, MAP_32 = 0xDC, 0xDD, 0xDE, 0xDF
SMALL_MAP, SMALL_ARRAY = 0x80, 0x90  # the low four bits are the length

_split = msgpack.Decoder(list[Raw]).decode


class Elements:
    """The elements of an encoded array, or the keys and values of a map in turn.

    Any other value has none, and a `header_size` of 0.
    """

    def __init__(self, data: bytes | Raw) -> None:
        view = memoryview(data)
        first = view[0]
        kind = first & 0xF0
        self.is_map = kind == SMALL_MAP or first in (MAP_16, MAP_32)
        self.header_size = 1 if kind in (SMALL_MAP, SMALL_ARRAY) else 0
        if ARRAY_16 <= first <= MAP_32:
            self.header_size = 5 if first & 1 else 3
        self.all: list[Raw] = []
        if self.is_map:
            size = self.header_size
            count = first & 15 if size == 1 else int.from_bytes(view[1:size])
            self.all = elements_in(view[size:], 2 * count)
        elif self.header_size:
            self.all = _split(data)


def elements_in(body: bytes | memoryview, count: int) -> list[Raw]:
    """Return the `count` elements that follow one another in `body`."""
    return _split(header(count, False) + body)


def header(count: int, is_map: bool) -> bytes:
    """Return the header that msgspec gives an array or a map of `count` elements."""
    if is_map:
        count //= 2
    if count < 16:
        return bytes(((SMALL_MAP if is_map else SMALL_ARRAY) | count,))
    if count < 65536:
        return bytes((MAP_16 if is_map else ARRAY_16, count >> 8, count & 255))
    return bytes((MAP_32 if is_map else ARRAY_32,)) + int.to_bytes(count, 4)


def size_of(elements: list[Raw] | list[bytes]) -> int:
    size = 0
    for element in elements:
        size += len(element)
    return size
