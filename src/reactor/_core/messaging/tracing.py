"""The protocol of a tracer. The package `_tracing` supplies one while tracing is on."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import Context
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from reactor._core.actors.cell import Cell


class MessageTracer(Protocol):
    """Sets the trace of a message that cannot simply inherit its sender's context."""

    def begin_anew(self, context: Context) -> None:
        """Take a timer's context out of the present trace, so that each tick begins its own."""

    def join(self, context: Context, others: list[Context]) -> None:
        """Link a batch, which runs in its first member's context, to the other members' traces."""

    def span_of_task(self, cell: Cell, name: str, starter: Context) -> AbstractContextManager[None]:
        """Return the block in which to run an actor's task. `starter` is its caller's context."""

    def carry(self, context: Context) -> str:
        """Return the context's trace as text, for a message that leaves the process."""

    def resume(self, context: Context, carried: str) -> None:
        """Continue, in this context, the trace that `carry` gave in another process."""
