"""An entity group: a cell whose child actors are made on demand and named by their keys.

A `Ref` to an entity holds the group and the key, and `route` finds or makes the entity for each
message. The group's own mailbox stays empty. It only counts the tells that other threads have
posted to entities that do not exist yet.

An entity that has been idle for `idle` seconds is passivated by `sweep`, unless that would lose
something. Its next message starts it again.

A group and its entities belong to one thread. Other threads may call `find`, and read `entities`.
"""

from __future__ import annotations

import sys
from asyncio import TimerHandle
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Unpack

from reactor._core.actors import lifecycle, spawning
from reactor._core.actors.actor_cell import ActorCell, GroupCell
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ActorType, extension_of
from reactor._core.actors.spawning import SpawnOptions
from reactor._core.actors.states import RUNNING, STOP_PENDING

if TYPE_CHECKING:
    from reactor._core.actors.cell import CellArgs
    from reactor._core.messaging.ref import Ref

IN_TRANSIT = 1_000_000  # the most tells from other threads to entities that do not exist yet
PASSIVATED_AT_ONCE = 256  # in one sweep; then the rest of the thread gets a turn


class EntityGroup(GroupCell):
    """One thread's entities of a class. A cluster's `Shard` also overrides `start_entity`."""

    options: SpawnOptions  # for its entities, as is `args`
    idle: float | None  # seconds after which an idle entity is passivated; None for never
    max_idle: int  # with more idle entities than this, the longest idle are passivated early

    def __init__(self, *args: Unpack[CellArgs]) -> None:
        Cell.__init__(self, *args)
        self.entities: dict[object, ActorCell] = {}  # `children`, under a more exact type
        self.children = self.entities  # type: ignore[assignment]
        # When each fell idle, longest idle first. One may have become busy since.
        self.idle_children: OrderedDict[ActorCell, float] = OrderedDict()
        self.sweep_timer: TimerHandle | None = None
        self.sweeps_soon = False  # the timer need not be brought forward if too many are idle

    def find(self, key: object) -> Cell | None:
        return self.entities.get(key)

    def recipient_capacity(self) -> int:
        return self.options.mailbox

    def route(self, key: object) -> Cell:
        cell = self.entities.get(key)
        if cell is not None:
            return cell
        if self.lifecycle_state >= STOP_PENDING:
            return self  # which refuses the message
        cell = spawning.new_actor(
            self,
            spawning.cell_type_for(self, self.kind, self.options),
            self.kind,
            self.args,
            key,
            self.options,
        )
        cell.is_entity = True
        self.start_entity(cell)
        return cell

    def start_entity(self, cell: ActorCell) -> None:
        if self.idle is not None:
            cell.reports_to_parent = True
        spawning.launch(cell, self.options, True)

    def on_child_idle(self, child: ActorCell) -> None:
        if child.lifecycle_state == RUNNING:
            self.idle_children[child] = self.thread.clock()
            self.idle_children.move_to_end(child)
            if not self.sweeps_soon and len(self.idle_children) > self.max_idle:
                self.drop_resources()  # cancels the timer
                self.sweep_later(0)
            elif self.sweep_timer is None:
                self.sweep_later(self.idle or 0)

    def sweep_later(self, seconds: float) -> None:
        self.sweeps_soon = seconds == 0 or len(self.idle_children) > self.max_idle
        # At least a millisecond, which uvloop would otherwise round down to a spin.
        self.sweep_timer = self.thread.loop.call_later(
            max(seconds, 0.001), self.sweep, context=self.thread.context
        )

    def sweep(self) -> None:
        """Passivate the entities whose time has come, and set the timer for the next."""
        self.thread.drain_inbox()
        now = self.thread.clock()
        for _ in range(PASSIVATED_AT_ONCE):
            if not self.idle_children:
                self.sweep_timer, self.sweeps_soon = None, False
                return
            cell, since = next(iter(self.idle_children.items()))
            time_left = since + (self.idle or 0) - now
            if len(self.idle_children) > self.max_idle:
                time_left = min(time_left, since - now)
            if time_left > 1e-9:
                self.sweep_later(time_left)
                return
            del self.idle_children[cell]
            if not cell.is_free() or cell.overlapping:
                continue  # it reports again when it is idle
            if must_stay_awake(cell):
                # Above `max_idle`, date it a second ahead, or the sweep would meet it without end.
                self.idle_children[cell] = now + (len(self.idle_children) >= self.max_idle)
            else:
                lifecycle.passivate(cell)
        self.sweep_later(0)

    def child_failed(self, child: BaseCell) -> None:
        """Do not escalate one entity's failure. Its next message starts it afresh."""

    def child_ended(self, child: BaseCell) -> None:
        if isinstance(child, ActorCell):
            self.idle_children.pop(child, None)
        BaseCell.child_ended(self, child)

    def drop_resources(self) -> None:
        if self.sweep_timer is not None:
            self.sweep_timer.cancel()


def must_stay_awake(cell: ActorCell) -> bool:
    """Whether passivating the entity would lose something, or end a watch or a subscription."""
    return has_more_than_state(cell) or (
        cell.supervision_state is not None and bool(cell.supervision_state.observers)
    )


def has_more_than_state(cell: ActorCell) -> bool:
    """Whether an entity has a task, a timer, a child, a stash, a channel or a watch of its own."""
    if cell.owned is not None and cell.owned.tasks:
        return True
    if cell.timers or cell.children or cell.stash or cell.holds_resources():
        return True
    return cell.supervision_state is not None and bool(cell.supervision_state.watching)


def check_group(cls: object, options: SpawnOptions) -> ActorType:
    """Raise if the class cannot have entities with these options. Returns their kind."""
    kind = spawning.kind_of(cls)
    options.check(kind)
    if options.restart is not None and options.restart.takes_siblings():
        raise ValueError(f"entities are independent and cannot use {options.restart.strategy!r}")
    return kind


def new_group(
    parent: BaseCell,
    cls: object,
    args: tuple[object, ...],
    idle: float | None,
    options: SpawnOptions,
    cell_type: type[EntityGroup] = EntityGroup,
) -> EntityGroup:
    """Add a group below `parent`. The class's `Extension` gives its default limits."""
    kind = check_group(cls, options)
    spawning.check_can_spawn(parent, None)
    default_idle, max_idle = extension_of(kind.cls).entity_limits(parent.host.system, kind.cls)
    group = spawning.new_child(parent, cell_type, kind, args, None, SpawnOptions(IN_TRANSIT))
    group.options = options
    group.idle = default_idle if idle is None else idle
    group.max_idle = sys.maxsize if max_idle is None else max_idle
    return group


class EntitiesCore:
    """The compiled part of `Entities`. It has a group on each thread, and picks one by the key."""

    def __init__(self, groups: list[EntityGroup]) -> None:
        if not groups or not all(isinstance(group, EntityGroup) for group in groups):
            raise TypeError("Entities come from System.entities")
        self._groups = groups

    def _group_of(self, key: object) -> EntityGroup:
        # An integer is its own hash, and even ones must not all go to one of two threads.
        mixed = hash(key) & 0x7FFFFFFF
        mixed = mixed * 0x61C88647 >> 15 & 0xFFFF
        return self._groups[mixed * len(self._groups) >> 16]

    def __getitem__(self, key: object) -> Ref[Any]:
        if key is None:
            raise TypeError("None cannot be an entity's key")
        return spawning.ref_to(self._group_of(key), key)

    def __len__(self) -> int:
        return sum([len(group.entities) for group in self._groups])

    def __contains__(self, key: object) -> bool:
        return key in self._group_of(key).entities

    def __iter__(self) -> Iterator[object]:
        return iter([key for group in self._groups for key in group.entities.copy()])

    def __bool__(self) -> bool:
        return True
