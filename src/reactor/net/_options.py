"""The options of `listen` and `connect`, checked once."""

from collections.abc import Callable, Sequence

from reactor._core.calls import check_seconds
from reactor.net._codec import Codec

CodecOption = Callable[[], Codec] | Sequence[Callable[[], Codec]] | None

WRITE_LIMIT = 16 * 1024 * 1024
CLOSE_TIMEOUT = 10.0
CONNECT_TIMEOUT = 10.0


def check_count(name: str, value: int) -> int:
    if type(value) is not int or not 1 <= value < 2**62:
        raise ValueError(f"{name} must be a positive integer, got {value!r}")
    return value


def factories_of(codec: CodecOption) -> list[Callable[[], Codec]]:
    factories = [] if codec is None else list(codec) if isinstance(codec, Sequence) else [codec]
    if not all(map(callable, factories)):
        raise TypeError(
            f"codec must be a factory such as Lines, called once per connection; got {codec!r}"
        )
    return factories


def new_codecs(factories: list[Callable[[], Codec]], host: str | None) -> list[Codec]:
    """A server's codecs, or those of a client of `host`."""
    codecs = [factory() for factory in factories]
    if host is None:
        return codecs
    return [each.for_client(host) if hasattr(each, "for_client") else each for each in codecs]


class ChannelOptions:
    def __init__(
        self,
        codec: CodecOption,
        inflight: int,
        write_limit: int,
        close_timeout: float,
        fast_open: bool,
    ) -> None:
        self.factories = factories_of(codec)
        self.inflight = check_count("inflight", inflight)
        self.write_limit = check_count("write_limit", write_limit)
        self.close_timeout = check_seconds("close_timeout", close_timeout)
        self.fast_open = fast_open

    def new_codec(self) -> Codec | None:
        codecs = [factory() for factory in self.factories]
        return codecs[0] if codecs else None
