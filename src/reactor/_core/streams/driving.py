"""The coroutines that step a generator handler, in the one Task that its stream has.

A generator that must end early is told so where it is suspended. An async one gets
`CancelledError`, at an `await` or at a `yield` alike, because a task group would wrap
`GeneratorExit` and report it as an error. A plain one is closed.

This module stays interpreted, because the outermost coroutine of a Task must be.
"""

from __future__ import annotations

import asyncio
from asyncio import CancelledError
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, TypeVar

from reactor._core.streams.producer import StreamProducer

if TYPE_CHECKING:
    from reactor._core.actors.actor import Actor

T = TypeVar("T")
PlainItems = Generator[object, None, object]
AsyncItems = AsyncGenerator[object, None]


def as_stream_handler(function: Callable[..., object]) -> Callable[..., object]:
    """Return the async handler that serves a stream from this generator function."""

    async def serve(actor: Actor, /, *args: object, **keywords: object) -> None:
        producer = StreamProducer(actor._reactor_cell)
        start = partial(function, actor, *args, **keywords)
        try:
            if producer.cell.worker is not None:
                await _drive_on_worker(producer, start)
            elif isinstance(items := start(), AsyncGenerator):
                await _drive_async(producer, items)
            else:
                await _drive_plain(producer, _checked(items, function))
        except CancelledError:
            if not producer.is_over():
                raise
        finally:
            producer.detach()

    return serve


def generator_in(frame: FrameType) -> object:
    """Return the generator that this frame of a stream's Task is stepping, or else None."""
    is_driver = frame.f_code is _drive_async.__code__ or frame.f_code is _drive_plain.__code__
    return frame.f_locals["items"] if is_driver else None


def _checked(items: object, function: object) -> PlainItems:
    if isinstance(items, Generator):
        return items
    name = getattr(function, "__qualname__", "the handler")
    if isinstance(items, AsyncGenerator):
        raise TypeError(f"blocking=True needs plain methods, and {name} is async")
    raise TypeError(f"{name} returned {type(items).__name__} and no generator; use ask for it")


async def _pause(producer: StreamProducer) -> CancelledError | None:
    """Let go of the actor until the next turn. Return any cancellation that came meanwhile.

    Even a cancelled generator waits for its turn, since what it does next is a stretch too.
    """
    producer.let_go()
    cancellation = None
    while True:
        try:
            await producer.wait()
        except CancelledError as error:
            cancellation = error
            producer.on_cancelled()
        if producer.resume():
            return cancellation


async def _drive_async(producer: StreamProducer, items: AsyncItems) -> None:
    step: Awaitable[object] | None = anext(items)
    try:
        while True:
            while step is not None:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                step = producer.fill_async(items) if producer.put(item) else None
            cancellation = await _pause(producer)
            if producer.is_over():
                return
            # A cancellation is from a timeout or a cancel scope that spans the `yield`.
            step = (
                producer.fill_async(items) if cancellation is None else items.athrow(cancellation)
            )
    finally:
        producer.begin_closing()
        if getattr(items, "ag_frame", items) is not None:
            with suppress(StopAsyncIteration, CancelledError):
                await items.athrow(CancelledError())
            await items.aclose()  # in case it has yielded again


async def _goes_on_after_pause(producer: StreamProducer) -> bool:
    """Do `_pause` for a plain generator, which cannot take a cancellation."""
    cancellation = await _pause(producer)
    if cancellation is not None:
        raise cancellation
    return not producer.is_over()


async def _drive_plain(producer: StreamProducer, items: PlainItems) -> None:
    try:
        while not producer.fill(items) and await _goes_on_after_pause(producer):
            pass
    finally:
        producer.begin_closing()
        items.close()


async def _drive_on_worker(producer: StreamProducer, start: partial[object]) -> None:
    """Step a blocking actor's generator on that actor's own thread."""
    # A context cannot be entered on two threads at once, and the Task has this one.
    call = partial(_call_on_worker, producer, copy_context())
    items = _checked(await call(start), start.func)
    fill = partial(producer.fill_on_worker, items)
    try:
        while not await call(fill) and await _goes_on_after_pause(producer):
            pass
    finally:
        producer.begin_closing()
        if not producer.is_left_behind():
            await call(items.close)


async def _call_on_worker(
    producer: StreamProducer, context: Context, function: Callable[[], T]
) -> T:
    """Call the function on the actor's thread. Only being left behind ends the wait for it."""
    worker, done = producer.cell.worker, asyncio.Event()
    assert worker is not None
    job = worker.submit(producer.ask, context, _call, function, ())
    job.on_done = done.set
    while not done.is_set():
        try:
            await done.wait()
        except CancelledError:
            if producer.is_left_behind():
                raise
    return job.result()  # type: ignore[return-value]


def _call(function: Callable[[], T]) -> T:
    return function()
