"""`BatchCursor`, a reader's place in its batch, and the quickest way to await an item from it.

A coroutine for each item would cost as much as all the rest of a stream. So while the batch has an
item, `async for` gets a `NextItem`. Like a coroutine, it takes the item only when it is awaited, so
a read that is cancelled before it begins loses nothing.

Only the reader uses these classes, but any thread may set `BatchCursor.is_closed`.
"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, NoReturn, Self

from reactor._core.streams import primitives

if TYPE_CHECKING:
    from reactor._core.streams.reading import ReplyStream


class BatchCursor:
    def __init__(self) -> None:
        self.is_closed = False  # by the reader, before the end
        self.stop = StopIteration()  # `await` takes each item out of it at once
        self.begin([])

    def begin(self, batch: list[object]) -> None:
        self.batch, self.index = batch, 0

    def has_item(self) -> bool:
        return self.index < len(self.batch) and not self.is_closed

    def take(self) -> Any:
        """Return the next item. There must be one."""
        self.index += 1
        return self.batch[self.index - 1]


class NextItem:
    """A coroutine that returns a cursor's next item without suspending."""

    cursor: BatchCursor
    iterator: object  # held, because dropping it closes the stream

    def __await__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> NoReturn:
        raise StopIteration(result_of(self))

    def send(self, value: None) -> NoReturn:
        raise StopIteration(result_of(self))

    def throw(self, error: BaseException, *details: object) -> NoReturn:
        raise error

    def close(self) -> None:
        pass


def next_item_of(cursor: BatchCursor, iterator: object) -> Awaitable[Any]:
    next_item: NextItem = NextItem.__new__(NextItem)
    next_item.cursor, next_item.iterator = cursor, iterator
    return next_item  # type: ignore[return-value]


def result_of(awaitable: Any) -> object:
    next_item: NextItem = awaitable
    if not next_item.cursor.has_item():
        raise RuntimeError("this stream has been closed, or another reader has taken its next item")
    return next_item.cursor.take()


def stop_of(awaitable: Any) -> StopIteration:
    next_item: NextItem = awaitable
    return next_item.cursor.stop


# Otherwise a `NextItem` is slower than a coroutine.
RETURNS_FROM_C = primitives.return_from_c(NextItem, result_of, stop_of)


class AsyncStreamIterator:
    """One `async for` loop's hold on a stream, which it closes when it is dropped."""

    def __init__(self, stream: ReplyStream[Any], cursor: BatchCursor) -> None:
        self.stream, self.cursor = stream, cursor

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Any]:
        if RETURNS_FROM_C and self.cursor.has_item():
            return next_item_of(self.cursor, self)
        return self.stream._next_item(self)

    def aclose(self) -> Awaitable[None]:
        return self.stream.aclose()

    def __del__(self) -> None:
        self.stream._close_later()
