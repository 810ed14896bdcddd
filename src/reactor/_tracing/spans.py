"""Running a function within a span, and ending the span with the function's outcome."""

from __future__ import annotations

import contextlib
import inspect
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from opentelemetry import context as otel
from opentelemetry.trace import Span, StatusCode

from reactor._base.keywords import call_with
from reactor._core.messaging.cancelling import GIVEN_UP
from reactor._tracing.protocols import is_traced_response

T = TypeVar("T")


def call_in(
    span: Span,
    context: otel.Context,
    function: Callable[..., object],
    actor: object,
    args: tuple[object, ...],
) -> object:
    """Call a plain function. If it returns a coroutine, the span lasts until that has ended."""
    with activated(span, context):
        value = call_with(function, actor, args)
    if inspect.iscoroutine(value):  # from a decorator, or from a durable actor that must load
        return _await_in(span, context, value)
    return end_with(span, value)


async def _await_in(span: Span, context: otel.Context, coroutine: Awaitable[T]) -> T:
    with activated(span, context):
        value = await coroutine
    return end_with(span, value)


@contextlib.contextmanager
def activated(span: Span, context: otel.Context) -> Iterator[None]:
    """Make `context` current within the block. An exception is recorded, and ends the span."""
    token = otel.attach(context)
    try:
        yield
    except BaseException as error:
        end_by(span, error, isinstance(error, CancelledError) and error.args == (GIVEN_UP,))
        raise
    finally:
        # Another context is current when the garbage collector closes an abandoned coroutine.
        if otel.get_current() is context:
            otel.detach(token)


def end_by(span: Span, error: BaseException, is_cancelled: bool) -> None:
    """End the span of code that has raised. A cancellation that was asked for is no error."""
    if is_cancelled:
        span.set_attribute("reactor.cancelled", True)
    else:
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(StatusCode.ERROR, type(error).__qualname__)
        if isinstance(error, Exception):
            span.record_exception(error)
    span.end()


def end_with(span: Span, value: T) -> T:
    """End the span of a handler that has returned `value`, and pass that on."""
    if is_traced_response(value):
        attributes, has_failed = value.__trace_response__()
        span.set_attributes(attributes)
        if has_failed:
            span.set_status(StatusCode.ERROR)
    span.end()
    return value
