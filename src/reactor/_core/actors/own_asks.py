"""Refusing an ask that a task's cleanup makes to the task's own actor.

In a restart, a passivation or a move, the mailbox waits for the actor's tasks to end. A task that
awaited an ask to that actor would therefore wait for the whole grace. The ask is judged at the
sender, since the `Ref` of an entity in a cluster does not lead straight to its cell. A stream is
refused likewise, and a `stop` is made but not waited for.

The cleanup may be in a Task that the owned one has made, as with `shield`, `gather` or a task
group. Two context variables lead from there to the owner. Messages inherit them too, so a handler
never counts as cleanup: its ask waits for the next instance, like any other.

All threads share `AWAITING_CLEANUP`. Each changes, and looks into, only its own actors' entries.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING

from reactor._base.errors import ActorStopped

if TYPE_CHECKING:
    from reactor._core.actors.cell import Cell
    from reactor._core.actors.owned_work import OwnedWork

REASON = "the actor is waiting for the task that asks it"

AWAITING_CLEANUP: dict[object, OwnedWork] = {}  # by `token`

# Each holds the `token` of an `OwnedWork`, and so keeps no actor alive.
_started_by: ContextVar[object] = ContextVar("reactor task of", default=None)
_ended_by: ContextVar[object] = ContextVar("reactor cleanup for", default=None)


def mark_task(work: OwnedWork, context: Context) -> None:
    """Record the owner in the context that its tasks begin with."""
    context.run(_started_by.set, work.token)


def mark_cleanup(work: OwnedWork, context: Context) -> None:
    """Record the owner in the context of a task that it is about to end.

    That is left to the loop, since the task may be running now, further up the stack.
    """
    work.cell.thread.loop.call_soon(_ended_by.set, work.token, context=context)


@contextlib.contextmanager
def awaiting_cleanup(work: OwnedWork) -> Iterator[None]:
    """Refuse the asks of this owner's cleanup, for as long as the owner waits for it."""
    AWAITING_CLEANUP[work.token] = work
    try:
        yield
    finally:
        del AWAITING_CLEANUP[work.token]


def refusal(cell: Cell, key: object) -> ActorStopped | None:
    """Return the error for an ask to this address, if its actor is waiting for the caller."""
    if not AWAITING_CLEANUP:
        return None
    ended, started = AWAITING_CLEANUP.get(_ended_by.get()), AWAITING_CLEANUP.get(_started_by.get())
    work = ended or started
    if work is None or not work.cell.thread.is_current() or not work.is_at(cell, key):
        return None
    thread = work.cell.thread
    task = asyncio.current_task(thread.loop)
    if task is None or thread.handler_tasks.running_message() is not None:
        return None
    if ended is None and not task.cancelling():
        return None
    if work.cell.stopping:
        return work.cell.stopped_error()
    return ActorStopped(
        f"{work.cell} handles nothing until this task has ended; a tell would reach its next"
        " instance"
    )
