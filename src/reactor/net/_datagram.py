"""The message of a UDP channel."""

from typing import Any, NamedTuple


class Datagram(NamedTuple):
    """`data` is `bytes`, or with a codec its message. `address` is the other end's, numeric."""

    data: Any
    address: Any
