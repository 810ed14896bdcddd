"""Bodies that are sent as an async iterable gives them."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, Self

CHUNKED = -1
UNTIL_CLOSE = -2
UNSENT = -3  # as in the answer to HEAD: the source is only closed


class Outflow:
    """Frames the pieces of `source`. `length` is the declared one, or a constant above.

    If the source fails, so does this, before the peer has what would make the body complete.
    """

    def __init__(self, source: AsyncIterable[Any], length: int) -> None:
        self._pieces: AsyncIterator[Any] = aiter(source)
        self._length = length
        self._sent = 0
        self._ended = length == UNSENT

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            if self._ended:
                raise StopAsyncIteration
            piece = await self._next_piece()
            if self._length >= 0:
                return await self._counted(piece)
            self._ended = not piece
            return b"%x\r\n%b\r\n" % (len(piece), piece) if self._length == CHUNKED else piece
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        self._ended = True
        if hasattr(self._pieces, "aclose"):
            await self._pieces.aclose()

    async def _next_piece(self) -> bytes:
        """Empty only at the end, since an empty chunk ends a body."""
        while True:
            try:
                piece = await anext(self._pieces)
            except StopAsyncIteration:
                return b""
            if isinstance(piece, str):
                piece = piece.encode()
            elif type(piece) is not bytes:
                piece = memoryview(piece).tobytes()
            if piece:
                return bytes(piece)

    async def _counted(self, piece: bytes) -> bytes:
        self._sent += len(piece)
        if self._sent < self._length:
            if not piece:
                raise ValueError(
                    f"the body ended after {self._sent} bytes of a Content-Length of {self._length}"
                )
        elif self._sent > self._length or (piece and await self._next_piece()):
            raise ValueError(f"the body is longer than its Content-Length of {self._length}")
        else:
            self._ended = True
        return piece
