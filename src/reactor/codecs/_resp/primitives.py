"""RESP's smallest pieces. The `.pxd` gives compiled modules a C form with one allocation each.

Use them as `primitives.name(...)`: Cython resolves only that spelling to C.
"""


def number(kind: int, value: int) -> bytes:
    """An integer or a header. The value fits 64 bits."""
    return b"%c%d\r\n" % (kind, value)


def blob(kind: int, data: bytes) -> bytes:
    return b"%c%d\r\n%b\r\n" % (kind, len(data), data)


def line(kind: int, text: bytes) -> bytes:
    """CR and LF become spaces, as in redis-server, or the rest would be read as another reply."""
    return b"%c%b\r\n" % (kind, text.replace(b"\r", b" ").replace(b"\n", b" "))


def holds(data: bytes, start: int, word: bytes) -> bool:
    """The C form checks no bounds."""
    return data.startswith(word, start)


def fits_64_bits(value: int) -> bool:
    return -(2**63) <= value < 2**63
