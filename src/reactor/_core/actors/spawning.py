"""Making cells, adding them to the tree, and launching actors.

`spawn` does it all for one actor. Pools, entities and worker processes take the same steps one by
one: `check_can_spawn`, `new_actor`, then `launch`. Only `spawn` may be called from a thread other
than the parent's.
"""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any, TypeVar

from reactor._core.actors import lifecycle, mistakes, provisional
from reactor._core.actors.actor_cell import ActorCell
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.blocking_thread import BlockingThread
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ActorType
from reactor._core.actors.options import check_priority
from reactor._core.actors.states import NEW, RUNNING, STOP_PENDING, STOPPED
from reactor._core.actors.supervision import Restart
from reactor._core.messaging import outboxes
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import RefCore
from reactor._core.scheduling import calls, primitives

B = TypeVar("B", bound=BaseCell)
C = TypeVar("C", bound=Cell)

OUTBOX_USE = outboxes.outbox_use()
DEFAULT_MAILBOX = 4096
MAX_TREE_DEPTH = 200  # paths and forced stops recurse through the tree


class SpawnOptions:
    """The options of `spawn`, checked once however many actors are made with them."""

    def __init__(
        self,
        mailbox: int = DEFAULT_MAILBOX,
        restart: Restart | None = None,
        blocking: bool = False,
        stealable: bool = False,
        shed_below: int | None = None,
    ) -> None:
        if type(mailbox) is not int or not 1 <= mailbox < 2**60:
            raise ValueError(f"mailbox must be a positive integer, got {mailbox!r}")
        if restart is not None and not isinstance(restart, Restart):
            raise TypeError(f"restart must be a reactor.Restart, got {restart!r}")
        self.mailbox = mailbox
        self.restart = restart
        self.blocking = blocking
        self.stealable = stealable
        self.shed_below = None if shed_below is None else check_priority("shed_below", shed_below)

    def values(self) -> tuple[int, Restart | None, bool, bool, int | None]:
        """The arguments that make an equal object, for sending to a worker process."""
        return self.mailbox, self.restart, self.blocking, self.stealable, self.shed_below

    def check(self, kind: ActorType) -> None:
        """Raise `TypeError` if the options cannot be used for that class."""
        if self.blocking or self.stealable:
            option = "blocking" if self.blocking else "stealable"
            if kind.cell_type is not ActorCell:
                raise TypeError(f"{option}=True cannot be used for an actor with channels")
            kind.require_no_loop(option)


DEFAULT_OPTIONS = SpawnOptions()


def kind_of(cls: object) -> ActorType:
    """Return the `ActorType` of a subclass of `Actor`. It is made once, and kept on the class."""
    kind: ActorType | None = getattr(cls, "_reactor_type", None)
    if kind is None or kind.cls is not cls:  # the attribute may be a base class's
        cell_type = getattr(cls, "_reactor_cell_type", None)
        if cell_type is None or not isinstance(cls, type):
            raise TypeError(mistakes.not_an_actor_class(cls))
        if inspect.iscoroutinefunction(cls.__init__):  # type: ignore[misc]
            raise TypeError(mistakes.async_constructor(cls))
        kind = ActorType(cls, cell_type)
        type.__setattr__(cls, "_reactor_type", kind)
    return kind


def spawn(
    parent: BaseCell, cls: object, args: tuple[object, ...], name: object, options: SpawnOptions
) -> Ref[Any]:
    """Make and launch an actor. Any thread may call this; the work is done on the parent's."""
    if not parent.thread.is_current():
        return calls.wait_for_call(parent.thread, partial(spawn, parent, cls, args, name, options))
    kind = kind_of(cls)
    options.check(kind)
    check_can_spawn(parent, name)
    cell = new_actor(parent, cell_type_for(parent, kind, options), kind, args, name, options)
    launch(cell, options, False)
    return ref_of(cell)


def cell_type_for(parent: BaseCell, kind: ActorType, options: SpawnOptions) -> type[ActorCell]:
    """The class of a new actor's cell. `stealable` matters only with several threads."""
    if options.stealable and not options.blocking and parent.thread.group is not None:
        return parent.thread.group.stealable_cell_type
    return kind.cell_type


def check_can_spawn(parent: BaseCell, name: object) -> None:
    """Raise if the parent has stopped or is too deep in the tree, or the name is bad or taken."""
    if parent.lifecycle_state >= STOP_PENDING and lifecycle.is_past_spawning(parent):
        raise calls.system_stopped() if parent.parent is None else parent.stopped_error()
    depth, ancestor = 0, parent.parent
    while ancestor is not None:
        depth, ancestor = depth + 1, ancestor.parent
    if depth >= MAX_TREE_DEPTH:
        raise RecursionError(f"a tree of actors is at most {MAX_TREE_DEPTH} levels deep")
    if name is not None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be a non-empty string, got {name!r}")
        if parent.children is not None and name in parent.children:
            raise ValueError(f"the name {name!r} is taken by {parent.children[name]}")


def new_base_cell(parent: BaseCell, cell_type: type[B], kind: ActorType, name: object = None) -> B:
    """Add a child that has no mailbox."""
    cell = cell_type(parent.thread, parent, kind, name)
    _attach(parent, cell)
    return cell


def new_child(
    parent: BaseCell,
    cell_type: type[C],
    kind: ActorType,
    args: tuple[object, ...],
    name: object,
    options: SpawnOptions,
) -> C:
    """Add a child that has a mailbox, such as a pool or an entity group."""
    cell = cell_type(parent.thread, parent, kind, args, name, options.mailbox)
    _set_mailbox_limits(cell, options)
    _attach(parent, cell)
    return cell


def new_actor(
    parent: BaseCell,
    cell_type: type[ActorCell],
    kind: ActorType,
    args: tuple[object, ...],
    name: object,
    options: SpawnOptions,
) -> ActorCell:
    """Add an actor's cell. It is `NEW`, and queues its messages until `launch` is called."""
    if cell_type is ActorCell:  # the common case, without the Python call that `new_child` makes
        cell = ActorCell.__new__(ActorCell)
        cell.set_up_actor(parent.thread, parent, kind, args, name, options.mailbox)
        _set_mailbox_limits(cell, options)
        _attach(parent, cell)
    else:
        cell = new_child(parent, cell_type, kind, args, name, options)
    if options.restart is not None:
        cell.own_extras().policy = options.restart
    return cell


def _set_mailbox_limits(cell: Cell, options: SpawnOptions) -> None:
    if options.shed_below is not None:
        cell.mailbox.shed_below = options.shed_below
    if cell.thread.mailbox_limit:
        cell.mailbox.limit_to(cell.thread.mailbox_limit)


def _attach(parent: BaseCell, cell: BaseCell) -> None:
    if parent.children is None:
        parent.children = {}
    parent.children[cell if cell.name is None else cell.name] = cell
    parent.thread.registry.add(cell)


def launch(cell: ActorCell, options: SpawnOptions, defer: bool) -> None:
    """Build the instance now, raising what its `__init__` raises, and then start the actor.

    With `defer`, and for a blocking actor, the instance is built later as the first step of the
    start. An exception in `__init__` is then a crash.
    """
    if OUTBOX_USE.on and not defer and outboxes.open_outbox() is not None:
        provisional.launch(outboxes.open_outbox(), cell, partial(_launch, cell, options, defer))
    else:
        _launch(cell, options, defer)


def _launch(cell: ActorCell, options: SpawnOptions, defer: bool) -> None:
    if cell.lifecycle_state == STOPPED:  # in a worker, a shutdown can overtake the order to launch
        return
    try:
        if options.blocking:
            cell.own_extras().worker = BlockingThread(cell)
        elif not defer:
            cell.busy = True
            try:
                cell.instance = cell.construct()
            finally:
                cell.busy = False
    except BaseException:
        cell.free_name()  # now, though children that it made may take a while to stop
        cell.refuse_queued()
        lifecycle.stop(cell, 0)
        raise
    if (
        cell.instance is None
        or cell.kind.on_start is not None
        or cell.kind.cell_type is not ActorCell  # a subclass may need `started`
    ):
        lifecycle.start(cell)
        return
    if cell.lifecycle_state == NEW:  # else `__init__` has stopped it
        cell.transition_to(RUNNING)
    if cell.supervision_state is not None:  # a sibling may have crashed during `__init__`
        lifecycle.restart_if_due(cell)
    cell.reschedule()  # `__init__` may have sent it messages


def ref_of(cell: Cell) -> Ref[Any]:
    """Return the cell's `Ref`. An entity's names its group and its key, so it outlives the cell."""
    if cell.ref is not None:
        return cell.ref
    actor = cell if isinstance(cell, ActorCell) else None
    if actor is not None and actor.is_entity and isinstance(actor.parent, Cell):
        ref = ref_to(actor.parent, actor.name)
    else:
        ref = ref_to(cell, None)
    if cell.lifecycle_state < STOP_PENDING and cell.thread.is_current():
        cell.ref = ref  # a reference cycle, which the cell's end breaks
    return ref


def ref_to(cell: Cell, key: object) -> Ref[Any]:
    """Return a new `Ref` to the cell, or with a key to one entity of that group."""
    ref: RefCore = primitives.new_instance(Ref, ())
    ref._cell = cell
    ref._key = key
    return ref  # type: ignore[return-value]
