"""Both checkers must flag exactly the lines marked "wrong"."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from typing import assert_type

from reactor import Actor, Ref, ReplyStream, handler
from reactor.codecs import Response


class Source(Actor):
    async def words(self, prompt: str, *, limit: int = 5) -> AsyncIterator[str]:
        yield prompt

    def numbers(self, timeout: float = 1) -> Iterator[int]:
        yield 1

    @handler(reentrant=True)
    async def blocks(self) -> AsyncGenerator[bytes, None]:
        yield b""

    def ratios(self) -> Generator[float, None, None]:
        yield 0.5

    async def size(self) -> int:
        return 0


class Other(Actor):
    def numbers(self) -> Iterator[int]:
        yield 1


async def read(source: Ref[Source]) -> Response:
    assert_type(source.stream(Source.words, "hello", limit=2), ReplyStream[str])
    assert_type(source.stream(Source.ratios), ReplyStream[float])
    async for word in source.stream(Source.words, prompt="hello"):
        assert_type(word, str)
    for number in source.stream(Source.numbers, timeout=2):
        assert_type(number, int)
    async with source.stream(Source.blocks) as blocks:
        assert_type(await anext(blocks), bytes)
    source.stream(Source.words)  # wrong
    source.stream(Source.words, 5)  # wrong
    source.stream(Source.words, "hello", limt=2)  # wrong
    source.stream(Source.size)  # wrong
    source.stream(Other.numbers)  # wrong
    await source.stream(Source.numbers)  # wrong
    return Response(source.stream(Source.words, "hello"))
