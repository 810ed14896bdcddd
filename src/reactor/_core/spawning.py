"""Making an actor."""

from __future__ import annotations

from functools import partial
from typing import Any

from reactor._core import calls, lifecycle, ref
from reactor._core.cell import Cell
from reactor._core.handlers import ActorType

DEFAULT_MAILBOX = 4096
MAX_TREE_DEPTH = 200  # paths and forced stops recurse through it


def kind_of(cls: Any) -> ActorType:
    kind = getattr(cls, "_reactor_type", None)
    if kind is None or kind.cls is not cls:
        cell_type = getattr(cls, "_reactor_cell_type", None)
        if cell_type is None or not isinstance(cls, type):
            raise TypeError(f"expected a subclass of reactor.Actor, got {cls!r}")
        kind = ActorType(cls, cell_type)
        type.__setattr__(cls, "_reactor_type", kind)
    return kind


def spawn(parent: Cell, cls: Any, args: tuple[Any, ...], name: Any, capacity: Any) -> Any:
    """From any thread. The instance is built on the actor's own, and its errors come back."""
    if not parent.thread.is_current():
        return calls.wait_for_call(parent.thread, partial(spawn, parent, cls, args, name, capacity))
    kind = kind_of(cls)
    if type(capacity) is not int or capacity < 1:
        raise ValueError(f"mailbox must be a positive integer, got {capacity!r}")
    if parent.life is not None and lifecycle.is_past_spawning(parent):
        raise calls.system_stopped() if parent.parent is None else parent.stopped_error()
    if parent.parent is not None and depth_of(parent) >= MAX_TREE_DEPTH:
        raise RecursionError(f"a tree of actors is at most {MAX_TREE_DEPTH} levels deep")
    if parent.children is None:
        parent.children = {}
    if name is not None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be a non-empty string, got {name!r}")
        if name in parent.children:
            raise ValueError(f"the name {name!r} is taken by {parent.children[name]}")

    cell: Cell = kind.cell_type(parent.thread, parent.host, parent, kind, args, name, capacity)
    parent.children[cell if name is None else name] = cell
    try:
        cell.build()
    except BaseException:
        cell.refuse_queued()
        lifecycle.stop(cell, 0)
        raise
    if kind.on_start is not None or kind.cell_type is not Cell:
        lifecycle.start(cell)
    else:
        cell.settle()  # `__init__` may have sent it messages
    return ref.ref_of(cell)


def depth_of(cell: Cell) -> int:
    depth = 0
    while cell.parent is not None:
        cell = cell.parent
        depth += 1
    return depth
