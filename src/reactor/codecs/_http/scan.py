"""Work on bytes that is done for every message. The `.pxd` gives compiled modules the C forms.

Use them as `scan.name(...)`: Cython resolves only that spelling to C. The C forms check no bounds.
"""

import time


def at(data: bytes, index: int) -> int:
    return data[index]


def cut(data: bytes, start: int, stop: int) -> bytes:
    return data[start:stop]


def find(data: bytes, byte: int, start: int, stop: int) -> int:
    return data.find(byte, start, stop)


def skip(data: bytes, table: bytes, start: int, stop: int) -> int:
    """The index of the first byte that is zero in `table`, or else `stop`."""
    found = data[start:stop].translate(table).find(0)
    return stop if found < 0 else start + found


def equals(data: bytes, start: int, stop: int, text: bytes) -> bool:
    return data[start:stop] == text


def spells(data: bytes, start: int, stop: int, lower_case: bytes) -> bool:
    """As `equals`, in any case."""
    return stop - start == len(lower_case) and data[start:stop].lower() == lower_case


def text(data: bytes, start: int, stop: int) -> str:
    return data[start:stop].decode("latin-1")


def join(first: bytes, second: bytes, third: bytes, fourth: bytes, fifth: bytes) -> bytes:
    return b"".join((first, second, third, fourth, fifth))


def numbered(before: bytes, number: int, after: bytes) -> bytes:
    """`number` is not negative."""
    return b"%b%d%b" % (before, number, after)


def second() -> int:
    return int(time.time())
