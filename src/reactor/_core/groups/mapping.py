"""`PoolResults`, the iterator that `Pool.map` returns: one ask for each item, a window at a time.

An item is *outstanding* from when it is drawn until its result has been yielded. `Window` bounds
how many are, which keeps memory flat whatever is slow.

A plain source is drawn from within `__anext__`, and only while no result is ready, because drawing
may block. An async source has a Task of its own, the *feeder*, so that no result waits for it.

| State of a `MapRun` | Meaning |
|---|---|
| `DRAWING` | the source may have more |
| `DRAINING` | the source has ended or failed, or the pool has stopped; any error comes last |
| `CLOSED` | every outstanding ask has been withdrawn |

Only the reader's event loop may use a run. Nothing refers to the `PoolResults` but the reader, so
that leaving an `async for` closes the run at once.
"""

from __future__ import annotations

import asyncio
import contextlib
import enum
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from reactor._base.errors import ActorStopped
from reactor._core.groups.broadcast import withdraw
from reactor._core.groups.map_window import Window
from reactor._core.messaging.message import ReplyCore

if TYPE_CHECKING:
    from reactor._core.groups.pool_ref import Pool

R_co = TypeVar("R_co", covariant=True)

WEIGH_EVERY = 13  # items, and results; a prime, so that it keeps in step with few patterns
SLICE = 1e-3  # seconds of drawing, after which the loop runs and so sends what was drawn
LONGEST_POLL = 5e-3  # seconds


class RunState(enum.Enum):
    DRAWING = enum.auto()
    DRAINING = enum.auto()
    CLOSED = enum.auto()


DRAWING, DRAINING, CLOSED = RunState


class MapRun:
    """One call of `map`, with its results in the order of the items."""

    def __init__(
        self,
        pool: Pool[Any],
        method: Callable[..., object],
        source: Iterator[object] | AsyncIterator[object],
        window: Window,
    ) -> None:
        self.pool = pool
        self.home = pool._home
        self.method = method
        self.window = window
        self.plain_source = None if isinstance(source, AsyncIterator) else source
        self.async_source = source if isinstance(source, AsyncIterator) else None
        self.state = DRAWING
        self.source_error: BaseException | None = None
        self.replies: deque[ReplyCore] = deque()  # those to yield next, in order
        self.drawn = self.yielded = 0
        self.slice_end = 0.0
        self.feeder: asyncio.Task[None] | None = None
        self.reader_wakeup: asyncio.Future[None] | None = None
        self.feeder_wakeup: asyncio.Future[None] | None = None

    # Drawing

    def ask(self, item: object) -> None:
        if self.home.stopping:  # each further item would only be a dead letter
            self.end_source(self.home.stopped_error())
            return
        if self.drawn % WEIGH_EVERY == 0:
            self.window.weigh_item(item)
        try:
            reply: Any = self.pool.ask(self.method, item)
        except Exception as error:  # the item cannot be sent, which is that item's outcome
            reply = ReplyCore(self.home.thread)
            reply.give_up(error)
        reply.is_quiet = True
        self.drawn += 1
        self.add(reply)

    def add(self, reply: ReplyCore) -> None:
        self.replies.append(reply)

    def needs_items(self) -> bool:
        """Whether a quarter of the window is free. Items that leave together cost less."""
        return (self.drawn - self.yielded) * 4 <= self.window.size * 3

    def has_room(self) -> bool:
        return self.drawn - self.yielded < self.window.size

    async def draw(self, source: Iterator[object]) -> None:
        """Draw from a plain source until the window is full, or for one slice of time."""
        now = monotonic()
        self.window.follow_rate(self.yielded, now)
        before, end = now, now + SLICE
        try:
            while now < end and self.state is DRAWING and self.has_room():
                self.ask(next(source))
                before, now = now, monotonic()
        except StopIteration:
            self.end_source(None)
        except Exception as error:
            self.end_source(error)
        await self.share_loop(now)
        if now - before > SLICE:
            await self.poll_for_result(min((now - before) / 4, LONGEST_POLL))

    async def poll_for_result(self, seconds: float) -> None:
        """Give a result the chance to arrive before a source that blocks is drawn from again.

        This uses no timer, which would move a virtual clock by an amount of real time.
        """
        end = monotonic() + seconds
        while not (self.replies and self.replies[0].done()) and monotonic() < end:
            await asyncio.sleep(0)

    async def feed(self, source: AsyncIterator[object]) -> None:
        """Draw from an async source to its end. It is closed in this Task, which has run it."""
        try:
            try:
                await self.feed_from(source)
            finally:
                if hasattr(source, "aclose"):
                    await source.aclose()
        except (Exception, asyncio.CancelledError) as error:
            if self.state is CLOSED:
                raise
            self.end_source(error)
        else:
            self.end_source(None)

    async def feed_from(self, source: AsyncIterator[object]) -> None:
        async for item in source:
            if self.state is CLOSED:  # the source has swallowed the cancellation
                return
            self.ask(item)
            if self.state is DRAINING:
                return
            if self.reader_wakeup is not None and self.replies:
                self.wake_reader()
            now = monotonic()
            if now >= self.slice_end:
                await self.share_loop(now)
            while not self.has_room():
                self.feeder_wakeup = asyncio.get_running_loop().create_future()
                await self.feeder_wakeup
                self.window.follow_rate(self.yielded, monotonic())

    async def share_loop(self, now: float) -> None:
        if now >= self.slice_end:
            await asyncio.sleep(0)
            self.slice_end = monotonic() + SLICE

    def end_source(self, error: BaseException | None) -> None:
        if self.state is DRAWING:
            self.state, self.source_error = DRAINING, error
            self.plain_source = self.async_source = None
            self.wake_reader()

    # Reading

    async def wait(self) -> bool:
        """Wait until the first of `replies` is over. Return False if there are no more."""
        if self.async_source is not None and self.feeder is None:
            self.feeder = asyncio.create_task(self.feed(self.async_source))
        replies = self.replies
        while self.state is not CLOSED:
            if replies and replies[0].done():
                return True
            if self.plain_source is not None and self.needs_items():
                await self.draw(self.plain_source)
            elif replies:
                # Awaiting the ask itself hands it off, and lets a deadlock be detected.
                try:
                    await replies[0]
                except Exception:
                    if not replies[0].done():
                        raise
            elif self.state is DRAINING and self.drawn == self.yielded:
                break
            else:
                self.reader_wakeup = asyncio.get_running_loop().create_future()
                await self.reader_wakeup
        return False

    def take(self) -> ReplyCore:
        """Remove the first of `replies`, which frees its place in the window."""
        reply = self.replies.popleft()
        if self.yielded % WEIGH_EVERY == 0:
            has_failed = reply.cancelled() or reply.exception() is not None
            self.window.weigh_result(None if has_failed else reply.outcome())
        self.yielded += 1
        if self.feeder_wakeup is not None and self.needs_items():
            _wake(self.feeder_wakeup)
            self.feeder_wakeup = None
        return reply

    def wake_reader(self) -> None:
        if self.reader_wakeup is not None:
            _wake(self.reader_wakeup)
            self.reader_wakeup = None

    # Closing

    def take_outstanding(self) -> list[ReplyCore]:
        outstanding = list(self.replies)
        self.replies.clear()
        return outstanding

    def close(self) -> None:
        """Withdraw the outstanding asks and stop drawing. A finalizer may call this anywhere."""
        if self.state is CLOSED:
            return
        self.state = CLOSED
        self.plain_source = self.async_source = None
        withdraw(self.take_outstanding())
        feeder = self.feeder
        if feeder is not None and feeder.get_loop() is asyncio._get_running_loop():
            feeder.cancel()
        elif feeder is not None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                feeder.get_loop().call_soon_threadsafe(feeder.cancel)


class UnorderedMapRun(MapRun):
    """A run in which an ask joins `replies` only when it is over."""

    def __init__(
        self,
        pool: Pool[Any],
        method: Callable[..., object],
        source: Iterator[object] | AsyncIterator[object],
        window: Window,
    ) -> None:
        super().__init__(pool, method, source, window)
        self.unfinished: dict[ReplyCore, None] = {}

    def add(self, reply: ReplyCore) -> None:
        self.unfinished[reply] = None
        reply.add_done_callback(self.finished)

    def finished(self, reply: ReplyCore) -> None:
        if self.state is not CLOSED:
            del self.unfinished[reply]
            self.replies.append(reply)
            self.wake_reader()

    def take_outstanding(self) -> list[ReplyCore]:
        unfinished, self.unfinished = self.unfinished, {}
        return [*super().take_outstanding(), *unfinished]


class PoolResults(AsyncIterator[R_co]):
    """The results of `Pool.map`. Nothing is drawn or sent until the first is asked for."""

    __module__ = "reactor"

    def __init__(self, run: MapRun, return_exceptions: bool) -> None:
        self._run = run
        self._return_exceptions = return_exceptions
        self._is_read = False  # a Task is waiting in `__anext__`

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> R_co:
        run = self._run
        if self._is_read:
            raise _already_read()
        if not (run.replies and run.replies[0].done()):
            await self._wait()
        try:
            result: R_co = run.take().outcome()
        except Exception as error:
            # Each further item would fail too if the pool has stopped, and they may never end.
            is_final = isinstance(error, ActorStopped) and run.home.stopping
            if self._return_exceptions and not is_final:
                return error  # type: ignore[return-value]
            await self.aclose()
            _refuse_false_end(error)
            raise
        return result

    async def _wait(self) -> None:
        run = self._run
        self._is_read = True
        try:
            if await run.wait():
                return
        except BaseException:
            run.close()
            raise
        finally:
            self._is_read = False
        error = None if run.state is CLOSED else run.source_error
        run.source_error = None
        run.close()
        _refuse_false_end(error)
        raise StopAsyncIteration if error is None else error

    async def aclose(self) -> None:
        """Withdraw the items that have not begun, and wait until an async source is closed.

        Dropping the iterator, as leaving an `async for` does, does the same without waiting.
        """
        if self._is_read:
            raise _already_read()
        self._run.close()
        feeder = self._run.feeder
        if feeder is not None and not feeder.done():
            await asyncio.wait([feeder])

    def __del__(self) -> None:
        self._run.close()

    if not TYPE_CHECKING:

        def __iter__(self) -> NoReturn:
            raise TypeError("map gives its results one by one: use `async for`")

        __await__ = __iter__


def _refuse_false_end(error: BaseException | None) -> None:
    if isinstance(error, StopAsyncIteration):  # `async for` would take it for the end of the items
        raise RuntimeError("a map's handler or source raised StopAsyncIteration") from error


def _already_read() -> RuntimeError:
    return RuntimeError("another task is already waiting for this map's next result")


def _wake(wakeup: asyncio.Future[None]) -> None:
    if not wakeup.done():  # else its Task has been cancelled
        wakeup.set_result(None)
