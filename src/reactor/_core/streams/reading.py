"""`ReplyStream`, the reader's end of a stream.

A `for` or `async for` loop gets an iterator of its own, which closes the stream when it is dropped.
That is how a `break` is noticed, even while a variable still holds the stream.

This module stays interpreted: awaiting an interpreted coroutine raises no StopIteration, which
makes it quicker than a compiled one.
"""

from __future__ import annotations

import asyncio
from asyncio import CancelledError
from collections.abc import AsyncIterator, Coroutine, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar

from reactor._base.keywords import without_partial
from reactor._core.messaging import outboxes, waiting
from reactor._core.messaging.message import ReplyCore
from reactor._core.messaging.outbox_asks import Ask
from reactor._core.streams.buffer import StreamBuffer
from reactor._core.streams.cursor import AsyncStreamIterator, BatchCursor
from reactor._core.streams.opening import cell_of, send_ask, stream_handler

if TYPE_CHECKING:
    from reactor._core.messaging.refcore import RefCore
    from reactor._core.scheduling.scheduler import ActorThread

T_co = TypeVar("T_co", covariant=True)


class ReplyStream(Generic[T_co]):
    """The items of a generator handler that is already under way. `Ref.stream` returns one.

    Read it once: with `async for` on any event loop, or with `for` on a thread that has none.
    Leaving that loop, being cancelled in it, or dropping the stream ends the generator.
    """

    __module__ = "reactor"
    __slots__ = ("__weakref__", "_ask", "_buffer", "_cursor")

    _ask: ReplyCore
    _buffer: StreamBuffer
    _cursor: BatchCursor

    def __init__(self) -> None:
        raise TypeError("a ReplyStream comes from Ref.stream")

    def __repr__(self) -> str:
        return f"<ReplyStream of {self._ask.describe()}>"

    def __aiter__(self) -> AsyncIterator[T_co]:
        return AsyncStreamIterator(self, self._cursor)

    def __anext__(self) -> Coroutine[Any, Any, T_co]:
        return self._next_item(None)

    async def _next_item(self, iterator: object) -> T_co:
        """Wait for an item. A loop's `iterator` is held meanwhile, as dropping it would close."""
        while not self._cursor.has_item():
            await self._refill()
        return self._cursor.take()  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[T_co]:
        return BlockingStreamIterator(self)

    def __next__(self) -> T_co:
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("`for` would block this thread's event loop; use `async for`")
        while not self._cursor.has_item():
            self._buffer.block(self._ask)
            self._take(StopIteration)
        return self._cursor.take()  # type: ignore[no-any-return]

    def close(self) -> None:
        """Stop reading, from any thread. This does not wait for the generator's cleanup."""
        if self._mark_closed():
            waiting.give_up(self._ask, CancelledError())

    async def aclose(self) -> None:
        """Do as `close` does, for `contextlib.aclosing` and the like."""
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    if not TYPE_CHECKING:  # a type checker should go on refusing `await`

        def __await__(self) -> NoReturn:
            self.close()
            raise TypeError("a stream is not awaited; write `async for item in ref.stream(...)`")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be sent or copied; pass the Ref, and open a stream there")

    def __del__(self) -> None:
        if hasattr(self, "_ask"):
            self._close_later()

    def _close_later(self) -> None:
        """Close the stream from a finalizer, which may have interrupted any code."""
        if self._mark_closed():
            self._ask.given_up = True
            self._ask.thread.inbox.post(self._ask.give_up, CancelledError())

    def _mark_closed(self) -> bool:
        """Give up the unread items. Return whether the ask has yet to be given up."""
        if self._cursor.is_closed:
            return False
        self._cursor.is_closed = True
        self._buffer.discard()
        return not self._ask.done()

    async def _refill(self) -> None:
        try:
            await self._buffer.wait(self._ask)
        except CancelledError:
            self.close()
            raise
        self._take(StopAsyncIteration)

    def _take(self, end: type[Exception]) -> None:
        """After a wait: begin the next batch, or raise the stream's error, or else `end`."""
        batch = self._buffer.take()
        if batch is not None:
            self._cursor.begin(batch)
        elif self._cursor.is_closed or not self._ask.done():
            raise RuntimeError(
                "this stream has been closed. Leaving a loop over it closes it, and so does a"
                " cancelled read; to read it in parts, use anext(stream) or next(stream)"
            )
        else:
            self._ask.outcome()
            raise end


class BlockingStreamIterator(Generic[T_co]):
    """One `for` loop's hold on a stream."""

    __slots__ = ("_stream",)

    def __init__(self, stream: ReplyStream[T_co]) -> None:
        self._stream = stream

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        return next(self._stream)

    def close(self) -> None:
        self._stream.close()

    def __del__(self) -> None:
        self._stream._close_later()


class StreamAsk(Ask):
    """A stream's ask, as an outbox sees it. The items are not kept, so it cannot be repeated."""

    thread: ActorThread

    def repeat(self, if_cancelled: BaseException) -> Any:
        reply = ReplyCore(self.thread)
        reply.give_up(if_cancelled)
        return reply


def open_stream(
    ref: RefCore, method: object, positional: tuple[object, ...], keywords: dict[str, object]
) -> ReplyStream[Any]:
    """The body of `Ref.stream`."""
    cell, buffer = cell_of(ref), StreamBuffer()
    method, args = without_partial(method, positional, keywords)
    handler = stream_handler(cell.kind, method)
    handler.parameters.check_keywords(args)
    send = partial(send_ask, ref, handler, args, buffer)
    outbox = outboxes.open_outbox()
    if outbox is None:
        ask = send()
    else:
        held = StreamAsk(ref, handler.name, args, send)
        held.thread = cell.thread
        ask = outbox.ask(held)
        if ask.stream is not buffer:  # it is from `repeat`
            ask.outcome()
    stream: ReplyStream[Any] = ReplyStream.__new__(ReplyStream)
    stream._buffer, stream._cursor = buffer, BatchCursor()
    stream._ask = ask
    return stream
