"""Spawning and stopping actors under an open outbox, in a way that the outbox can undo.

A transaction of the store opens an outbox. If it rolls back, the actors that it spawned are
stopped, and the stops that it asked for never happen.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from reactor._core.actors import lifecycle
from reactor._core.actors.states import STOPPING
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.messaging import outboxes
from reactor._core.scheduling import calls

if TYPE_CHECKING:
    from reactor._core.actors.cell import Cell
    from reactor._core.messaging.message import ReplyCore
    from reactor._core.messaging.outboxes import Outbox
    from reactor._core.messaging.ref import Ref

R = TypeVar("R", bound="Ref[object]")


def launch(outbox: Outbox, cell: Cell, start: Callable[[], None]) -> None:
    """Start a new actor or pool now, so that it can be asked. The outbox stops it on an undo.

    What the actor's hooks send is held by the outbox too.
    """
    own = supervision_of(cell).outbox = outbox.for_child()
    outboxes.call_with(own, start)
    outbox.track(partial(calls.call_on, cell.thread, partial(_discard, cell), calls.succeed), None)


def place(make: Callable[[], R]) -> R:
    """Call `make`, and have any open outbox stop the result on an undo.

    This is for a top-level pool, or an actor on another thread or in a worker.
    """
    ref = make()
    outbox = outboxes.open_outbox()
    if outbox is not None:
        outbox.track(partial(ref.stop, grace=0), None)
    return ref


def stop(outbox: Outbox, cell: Cell, confirm: Callable[[], object]) -> None:
    """Hold a stop until the outbox confirms it.

    The name of an actor's child is freed at once, so that the parent can spawn a replacement.
    """
    name, parent = cell.name, cell.parent
    is_child = parent is not None and parent.as_actor() is not None
    if is_child and name is not None and cell.thread.is_current() and not cell.has_stopped:
        cell.free_name()
        outbox.track(partial(calls.run_on, cell.thread, partial(cell.take_name, name)), confirm)
    else:
        outbox.hold(confirm)


def _discard(cell: Cell, reply: ReplyCore) -> None:
    """Undo `launch`: free the actor's name and stop it with no grace."""
    if not cell.has_stopped:
        cell.free_name()
        actor, steps = cell.as_actor(), cell.steps
        if actor is not None and _has_not_begun(steps):
            actor.instance = None  # `on_start` has not begun, so no hook need run
            if cell.lifecycle_state != STOPPING:
                cell.end_steps()
    lifecycle.stop(cell, 0, reply)


def _has_not_begun(steps: object) -> bool:
    return isinstance(steps, Generator) and inspect.getgeneratorstate(steps) == inspect.GEN_CREATED
