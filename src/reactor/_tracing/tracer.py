"""A system's `Tracer`, and the wrappers that start a span for each handler.

Handlers belong to classes, which all systems of a process share. So they are wrapped while at least
one system traces, and a wrapper does nothing for an actor whose thread has no tracer. `_lock`
guards the set of open tracers together with the wrapping. Any thread may use a `Tracer`.
"""

from __future__ import annotations

import contextlib
import threading
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context
from typing import Any

from opentelemetry import context as otel
from opentelemetry import propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, TracerProvider

from reactor._base.keywords import with_keywords
from reactor._core.actors import handlers
from reactor._core.actors.actor import Actor
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import Handler
from reactor._core.actors.method_lookup import method_named
from reactor._core.scheduling.scheduler import ActorThread
from reactor._inspection.labels import path_of
from reactor._tracing import propagation
from reactor._tracing.propagation import pending_links
from reactor._tracing.protocols import SpanAttributes, is_traced_request
from reactor._tracing.spans import activated, call_in, end_by, end_with

_lock = threading.Lock()
_open_tracers: set[Tracer] = set()


class Tracer:
    """Makes the spans of one system. Each thread of that system has it as `tracer`."""

    def __init__(self, provider: object, processes: int) -> None:
        if provider is not True and not isinstance(provider, TracerProvider):
            raise TypeError(f"tracing must be True, False or a TracerProvider, got {provider!r}")
        if provider is not True and processes:
            raise ValueError(
                "a TracerProvider cannot be sent to worker processes; set the global one where"
                " the main script is imported, and pass tracing=True"
            )
        given = provider if isinstance(provider, TracerProvider) else None
        self.spans = trace.get_tracer("reactor", tracer_provider=given)

    def open(self, threads: list[ActorThread]) -> None:
        for thread in threads:
            thread.tracer = self
        with _lock:
            _open_tracers.add(self)
            handlers.wrap_all(Actor, _traced)

    def close(self) -> None:
        with _lock:
            _open_tracers.discard(self)
            if not _open_tracers:
                handlers.wrap_all(Actor, None)

    # Messages that leave the process

    def carry(self, context: Context) -> str:
        """Return the trace context of a message as text, to be sent or stored with it."""
        return propagation.encode(context)

    def resume(self, context: Context, carried: str) -> None:
        """Continue, in `context`, the trace that `carry` has described."""
        context.run(otel.attach, propagation.decode(carried))

    def deliver(
        self, carried: str, is_reminder: bool, name: str, actor: Actor, args: tuple[object, ...]
    ) -> object:
        """Call the method of a stored letter within a span. The store uses no `Handler` for it."""
        parent, links = propagation.decode(carried), None
        if is_reminder:  # it begins a new trace, as a timer does
            parent, links = propagation.without_trace(parent)
        span, context = self._start_span(actor._reactor_cell, name, parent, links)
        return call_in(span, context, method_named(type(actor), name), actor, args)

    # Messages that have no single sender

    def begin_anew(self, context: Context) -> None:
        """Begin a new trace for a timer's message. A repeating timer's would never end."""
        context.run(propagation.leave_trace)

    def join(self, context: Context, others: list[Context]) -> None:
        """Link a batch, which runs in its first message's context, to its other messages' spans."""
        spans = [other.run(trace.get_current_span).get_span_context() for other in others]
        context.run(pending_links.set, [Link(span) for span in spans if span.is_valid])

    # Spans

    def start(
        self, cell: Cell, handler: Handler, args: tuple[object, ...]
    ) -> tuple[Span, otel.Context]:
        """Start a handler's span. Return it, and the context in which to run the handler."""
        links = pending_links.get()
        if links:
            pending_links.set(())
        parent, kind, attributes = otel.get_current(), SpanKind.INTERNAL, None
        if handler.is_hook:
            # `on_message`. Its trace is the peer's, and not that of the code that called `listen`.
            parent, kind = otel.Context(), SpanKind.SERVER
            if is_traced_request(request := args[1]):
                fields, attributes = request.__trace_request__()
                parent = propagate.extract(fields, parent)
        elif handler.batch_limit and isinstance(items := args[0], list):
            attributes = {"reactor.batch.size": len(items)}
        return self._start_span(cell, handler.name, parent, links, kind, attributes)

    @contextlib.contextmanager
    def span_of_task(self, cell: Cell, name: str, starter: Context) -> Iterator[None]:
        """Give an actor's task a span that begins a trace, with a link to the starter's span.

        The span is not made current, or the trace of a task that loops would never end.
        """
        parent, links = propagation.without_trace(starter.run(otel.get_current))
        span, _ = self._start_span(cell, name, parent, links)
        try:
            yield
        except BaseException as error:
            end_by(span, error, is_cancelled=isinstance(error, CancelledError))
            raise
        span.end()

    def _start_span(
        self,
        cell: Cell,
        method: str,
        parent: otel.Context,
        links: Sequence[Link] | None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: SpanAttributes | None = None,
    ) -> tuple[Span, otel.Context]:
        name = f"{cell.kind.cls.__name__}.{method}"
        span = self.spans.start_span(name, parent, kind=kind, attributes=attributes, links=links)
        if span.is_recording():
            span.set_attribute("reactor.actor.class", cell.kind.cls.__name__)
            span.set_attribute("reactor.actor.path", path_of(cell))
            span.set_attribute("reactor.method", method)
            span.set_attribute("reactor.mailbox.depth", cell.mailbox.size)
        return span, trace.set_span_in_context(span, parent)


def _traced(handler: Handler, function: Callable[..., Any]) -> Callable[..., object]:
    """Wrap a handler's function so that it runs in a span. Of the hooks, only `on_message` does."""

    def call(actor: Actor, /, *args: object, **keywords: object) -> object:
        cell = actor._reactor_cell
        tracer = cell.thread.tracer
        if not isinstance(tracer, Tracer):  # the actor's own system does not trace
            return function(actor, *args, **keywords)
        span, context = tracer.start(cell, handler, args)
        return call_in(span, context, function, actor, with_keywords(args, keywords))

    async def call_async(actor: Actor, /, *args: object, **keywords: object) -> object:
        cell = actor._reactor_cell
        tracer = cell.thread.tracer
        if not isinstance(tracer, Tracer):
            return await function(actor, *args, **keywords)
        span, context = tracer.start(cell, handler, args)
        with activated(span, context):
            value = await function(actor, *args, **keywords)
        return end_with(span, value)

    if handler.is_hook and handler.name != "on_message":
        return function
    return call_async if handler.is_async else call
