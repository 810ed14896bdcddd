"""Lines of text."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

from reactor.net import CodecError


class Lines:
    """UTF-8 lines as `str`, without their LF or CRLF. Each message written is one line.

    A line of more than `max_length` bytes, or one that is not UTF-8, is a `CodecError`.
    A byte order mark at the start is dropped, and the last line may lack its ending.
    """

    def __init__(self, max_length: int = 1024 * 1024) -> None:
        if type(max_length) is not int or max_length < 1:
            raise ValueError(f"max_length must be a positive integer, got {max_length!r}")
        self._max_length = max_length
        self._partial: bytearray | None = None
        self._count = 0

    def decode(self, data: bytes) -> Iterable[str]:
        pieces = bytes(data).split(b"\n")
        rest = pieces.pop()
        lines: list[str] = []
        try:
            if pieces and self._partial is not None:
                pieces[0] = bytes(self._partial + pieces[0])
                self._partial = None
            for piece in pieces:
                lines.append(self._text(piece))
            if rest:
                self._keep(rest)
        except CodecError as error:
            return _then_fail(lines, error)
        return lines

    def finish(self) -> Iterable[str]:
        partial, self._partial = self._partial, None
        return [] if partial is None else [self._text(bytes(partial))]

    def encode(self, message: str | bytes | bytearray | memoryview) -> bytes:
        if isinstance(message, str):
            data = message.encode("utf-8")
        else:
            try:
                data = memoryview(message).tobytes()
            except TypeError:
                raise TypeError(f"a line is a str, not {type(message).__name__}") from None
        if 10 in data:
            raise ValueError("a line cannot hold a line feed: the peer would read two messages")
        return data + b"\n"

    def _keep(self, rest: bytes) -> None:
        if self._partial is None:
            self._partial = bytearray()
        self._partial += rest
        if len(self._partial) > self._max_length + 4:  # it may yet lose a byte order mark and a CR
            raise self._too_long()

    def _text(self, line: bytes) -> str:
        if not self._count and line.startswith(BOM_UTF8):
            line = line[3:]
        length = len(line)
        if length and line[length - 1] == 13:
            length -= 1
        if length > self._max_length:
            raise self._too_long()
        self._count += 1
        try:
            return line[:length].decode("utf-8")
        except UnicodeDecodeError as error:
            raise CodecError(f"line {self._count} is not UTF-8 at byte {error.start}") from None

    def _too_long(self) -> CodecError:
        return CodecError(f"line {self._count + 1} is longer than {self._max_length} bytes")


def _then_fail(lines: list[str], error: CodecError) -> Iterator[str]:
    yield from lines
    raise error
