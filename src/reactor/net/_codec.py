"""What a codec is, and a stack of them as one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol


class Codec(Protocol):
    """Turns one connection's bytes into messages and back. It does no I/O."""

    def decode(self, data: Any, /) -> Iterable[Any]:
        """The messages that `data` completes. They are taken one by one, as the actor is ready.

        Raise `CodecError` for bad input; the channel closes after the messages before it.
        """

    def finish(self) -> Iterable[Any]:
        """The peer has ended its stream: the last messages, or `CodecError` if one is cut short."""
        return ()

    def encode(self, message: Any, /) -> Any:
        """The bytes of a message, or what the codec below this one takes."""


class Pipeline(Codec):
    """Two or more codecs; the first is nearest to the socket."""

    def __init__(self, codecs: Sequence[Codec]) -> None:
        self._lower = codecs[0]
        self._upper = codecs[1] if len(codecs) == 2 else Pipeline(codecs[1:])

    def decode(self, data: Any, /) -> Iterator[Any]:
        for part in self._lower.decode(data):
            yield from self._upper.decode(part)

    def finish(self) -> Iterator[Any]:
        for part in self._lower.finish():
            yield from self._upper.decode(part)
        yield from self._upper.finish()

    def encode(self, message: Any, /) -> Any:
        return self._lower.encode(self._upper.encode(message))
