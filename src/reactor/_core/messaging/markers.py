"""`QueueMarker`, with which Reactor's own code waits for the messages that are queued in a cell.

Whoever takes a message out of a mailbox asks it `is_unwanted`. A marker makes its call then, and is
dropped. Only the cell's thread may queue one, but a spread pool passes it to another.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import partial

from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ABSENT, Handler
from reactor._core.messaging.message import Message, ReplyCore


class QueueMarker(Message):
    """A place in a mailbox. It ignores the bound, is never shed, and reaches no handler."""

    on_reached: Callable[[], object]

    def is_unwanted(self) -> bool:
        self.on_reached()
        return True

    def may_be_shed(self) -> bool:
        return False


def marker_handler(priority: int) -> Handler:
    """Return a handler that gives a marker its priority, and is never called."""
    handler = Handler("broadcast", bool)
    handler.priority = priority
    handler.reentrant = True  # so a pool of workers need not wait for one that is idle
    return handler


def new_marker(priority: int, on_reached: Callable[[], object]) -> QueueMarker:
    marker = QueueMarker.__new__(QueueMarker)
    marker.handler, marker.on_reached = marker_handler(priority), on_reached
    marker.context = Context()
    marker.first, marker.second, marker.rest = None, ABSENT, ()
    return marker


def after_queued(cell: Cell, priority: int, then: Callable[[], object]) -> None:
    """Call `then` once the cell has taken out all that a new message would have to wait for.

    That includes the senders that wait for room. A cell that is stopping calls it at once.
    """
    if cell.stopping or not (cell.mailbox.size or cell.is_remote()):
        then()
        return
    blocked = cell.mailbox.lane_for(priority).blocked
    last = next(reversed(blocked)) if blocked else None
    _push(cell, priority, then if last is None else partial(_go_round, cell, priority, last, then))


def _go_round(cell: Cell, priority: int, last: ReplyCore, then: Callable[[], object]) -> None:
    """Queue again, until the marker is behind `last`, which was waiting for room."""
    if cell.stopping:
        then()
    elif last in (cell.mailbox.lane_for(priority).blocked or ()):
        _push(cell, priority, partial(_go_round, cell, priority, last, then))
    else:
        _push(cell, priority, then)


def _push(cell: Cell, priority: int, on_reached: Callable[[], object]) -> None:
    cell.mailbox.push(new_marker(priority, on_reached))
    cell.wake_for_message()
