"""The wait of `@batch_handler(wait=...)`: messages stay in the mailbox while their batch fills.

A wait begins when a cell could take the batch's first message. It ends for good, by marking that
message `has_waited`, at the first of these:

- the time is over;
- the batch has reached its limit, or the mailbox its bound;
- a message for another method is queued behind it at the same priority, so it cannot grow;
- the cell is stopping, or the system is shutting down.

A message of higher priority is handled meanwhile. A cell has at most one `BatchWait`, which is in
its thread's `batch_waits` only while its timer runs. Only that thread may use it.
"""

from __future__ import annotations

from asyncio import TimerHandle

from reactor._core.actors.cell import Cell
from reactor._core.actors.states import RUNNING
from reactor._core.messaging.message import Message


class BatchWait:
    """The timer of one batch, and how much of the batch has been counted so far."""

    def __init__(self, cell: Cell, first: Message) -> None:
        self.cell = cell
        self.first = self.last = first
        self.count = 1
        self.timer: TimerHandle | None = None

    def can_grow(self) -> bool:
        """Count the messages that have come since the last call. Return whether more can join."""
        cell, handler = self.cell, self.first.handler
        if cell.lifecycle_state != RUNNING or cell.thread.drain is not None:
            return False
        following = self.last.next
        while following is not None and self.count < handler.batch_limit:
            if following.handler is not handler:
                return False
            self.last, self.count = following, self.count + 1
            following = following.next
        return self.count < handler.batch_limit and cell.mailbox.size < cell.mailbox.capacity

    def start(self) -> None:
        thread, seconds = self.cell.thread, self.first.handler.options.batch_wait
        self.timer = thread.loop.call_later(seconds, self.expire, context=thread.context)
        thread.registry.batch_waits[self.cell] = self

    def end(self) -> None:
        self.first.has_waited = True
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None
            del self.cell.thread.registry.batch_waits[self.cell]

    def expire(self) -> None:
        """End the wait, and have the cell take the batch."""
        self.end()
        self.cell.wake()


def is_filling(cell: Cell) -> bool:
    """Whether the cell must leave its next message for now. Call this only if it could take it."""
    first: Message = cell.mailbox.peek()  # type: ignore[assignment]
    if not first.handler.batch_limit or first.has_waited or not first.handler.options.batch_wait:
        return False
    wait: BatchWait | None = cell.thread.registry.batch_waits.get(cell)
    if wait is not None and wait.first is not first:  # that one was shed, or is outranked
        wait.end()
        wait = None
    if wait is None:
        wait = BatchWait(cell, first)
    if not wait.can_grow():
        wait.end()
        return False
    if wait.timer is None:
        wait.start()
    return True
