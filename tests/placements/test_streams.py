"""A stream keeps its promises wherever its actor lives."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator

import msgspec
import pytest

from reactor import Actor, ActorStopped, Deadlock, Ref

RUN_AHEAD = 512


class Token(msgspec.Struct):
    index: int
    text: str


class Source(Actor):
    def __init__(self) -> None:
        self.log: list[str] = []
        self.made = 0

    def report(self) -> tuple[int, list[str]]:
        return self.made, list(self.log)

    async def tokens(self, count: int, *, text: str = "") -> AsyncIterator[Token]:
        task = asyncio.current_task()
        for index in range(count):
            yield Token(index, text)
            assert asyncio.current_task() is task

    def pairs(self, count: int) -> Iterator[tuple[int, bytes]]:
        for index in range(count):
            yield index, b"x"

    def failing(self) -> Iterator[int]:
        yield from range(3)
        raise KeyError("after three")

    def endless(self, size: int) -> Iterator[bytes]:
        self.made = 0
        try:
            while True:
                self.made += 1
                yield bytes(size)
        finally:
            self.log.append("closed")

    async def stalling(self) -> AsyncIterator[int]:
        try:
            yield 0
            await asyncio.Event().wait()
        finally:
            self.log.append("closing")
            await asyncio.sleep(0.01)
            self.log.append("closed")

    async def timed(self) -> AsyncIterator[str]:
        try:
            async with asyncio.timeout(None) as timeout:
                yield "early"
                timeout.reschedule(0)
                while True:
                    yield "more"
        except TimeoutError:
            yield "timed out"

    async def read(self, source: "Ref[Source]") -> int:
        return len([pair async for pair in source.stream(Source.pairs, 3)])


async def test_items_arrive_in_order_with_their_types_and_then_any_error(placement):
    async with placement as place:
        source = await place.actor(Source)
        tokens = [each async for each in source.stream(Source.tokens, 600, text="a")]
        assert tokens == [Token(index, "a") for index in range(600)]
        assert [each async for each in source.stream(Source.pairs, 2)] == [(0, b"x"), (1, b"x")]
        assert [each async for each in source.stream(Source.pairs, 0)] == []
        assert len(await asyncio.to_thread(list, source.stream(Source.pairs, 200))) == 200
        seen = []
        with pytest.raises(KeyError, match="after three"):
            async for item in source.stream(Source.failing):
                seen.append(item)
        assert seen == [0, 1, 2]
        words = [word async for word in source.stream(Source.timed)]
        assert [word for word, _ in itertools.groupby(words)] == ["early", "more", "timed out"]


async def settled_count(source):
    """Return how many items an unread stream has made, once asks find that it makes no more."""
    counts = [None]
    while len(counts) < 5 or len(set(counts[-5:])) > 1:
        counts.append((await source.ask(Source.report))[0])
    return counts[-1]


async def test_a_slow_reader_bounds_the_generator_and_frees_the_actor(placement):
    async with placement as place:
        source = await place.actor(Source)
        for size, most in (1, RUN_AHEAD), (2**20, 8):
            async with source.stream(Source.endless, size) as stream:
                assert len(await anext(stream)) == size
                assert 1 <= await settled_count(source) <= most
        assert (await source.ask(Source.report))[1] == ["closed", "closed"]


async def test_a_reader_that_leaves_ends_the_generator_before_the_next_message(placement):
    async with placement as place:
        source = await place.actor(Source)
        stream = source.stream(Source.stalling)
        async for _ in stream:
            break
        assert (await source.ask(Source.report))[1] == ["closing", "closed"]
        with pytest.raises(RuntimeError, match="has been closed"):
            await anext(stream)

        stream = source.stream(Source.stalling)
        await anext(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        assert (await source.ask(Source.report))[1] == ["closing", "closed"] * 2

        stream = source.stream(Source.endless, 1)
        await anext(stream)
        del stream
        assert (await source.ask(Source.report))[1][4:] == ["closed"]


async def test_a_deadlock_and_a_stop_reach_the_reader_as_errors(placement):
    async with placement as place:
        source, other = await place.actor(Source), await place.actor(Source)
        assert await source.ask(Source.read, other) == 3
        with pytest.raises(Deadlock):
            await source.ask(Source.read, source)

        parked, stalled = source.stream(Source.endless, 1), source.stream(Source.stalling)
        await anext(parked), await anext(stalled)
        await source.stop(grace=600)
        for stream in parked, stalled:
            with pytest.raises(ActorStopped):
                async for _ in stream:
                    pass

        unread = other.stream(Source.endless, 1)
        await anext(unread)
    with pytest.raises(ActorStopped):
        async for _ in unread:
            pass
