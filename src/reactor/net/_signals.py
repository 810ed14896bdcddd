"""What a codec gives, among its messages or in place of bytes, to have its channel do something."""

from __future__ import annotations

from typing import Any


class Signal:
    """No codec above or below the one that gives it sees a signal."""


class Many(Signal):
    """From `encode`, or as a reply: several things in order, or with none of them nothing."""

    def __init__(self, *items: Any) -> None:
        self.items = items


class Send(Signal):
    """Write `data`, which is what `encode` would give, without the actor: a pong, for one.

    With `in_turn` it waits for the replies to the messages before it, and decoding waits too.
    """

    def __init__(self, data: Any, in_turn: bool = False) -> None:
        self.data = data
        self.in_turn = in_turn


class Close(Signal):
    """Close the channel, with this error for `on_close`.

    From `decode`, the replies still owed are written first. From `encode`, nothing more is.
    """

    def __init__(self, error: BaseException | None = None) -> None:
        self.error = error


class Ready(Signal):
    """The handshake is over. `request` becomes `channel.request`."""

    def __init__(self, request: Any = None) -> None:
        self.request = request


class Deadline(Signal):
    """Call this codec's `expired` in so many seconds, in place of any earlier call. None: never.

    It is put off while input is waiting for the actor, unless the peer's not reading is the cause.
    """

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds


class Switch(Signal):
    """Put `codec` in the place of this one. It is begun, and decodes what `detach` hands over."""

    def __init__(self, codec: Any) -> None:
        self.codec = codec


class Open(Signal):
    """The next message holds this `Stream`, which the `Piece`s after it fill."""

    def __init__(self, stream: Any) -> None:
        self.feed = stream.feed


class Piece(Signal):
    """The next bytes of the open `Stream`, or with None its end."""

    def __init__(self, data: bytes | None) -> None:
        self.data = data
