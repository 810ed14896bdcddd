"""A message that is encoded later must not change with the buffer that it came in."""

import copy
from typing import Any

from reactor.net._datagram import Datagram
from reactor.net._signals import Many

MAX_DEPTH = 8


def snapshot(message: Any, depth: int = MAX_DEPTH) -> Any:
    """A copy of the buffers in it, and of the lists, tuples and dicts that hold them."""
    kind = type(message)
    if message is None or kind is bytes or kind is str or kind is int or not depth:
        return message
    if kind is list or kind is tuple:
        return kind([snapshot(item, depth - 1) for item in message])
    if kind is dict:
        return {key: snapshot(value, depth - 1) for key, value in message.items()}
    if kind is Many:
        return Many(*[snapshot(item, depth - 1) for item in message.items])
    if kind is Datagram:
        return Datagram(snapshot(message.data, depth - 1), message.address)
    try:
        view = memoryview(message)
    except TypeError:
        return message
    try:
        return message if isinstance(message, bytes) else copy.copy(message)  # keeps its type
    except TypeError:
        return view.tobytes()
