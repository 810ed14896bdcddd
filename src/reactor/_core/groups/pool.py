"""A pool: a cell with a mailbox and no instance, whose child actors, its members, share the work.

Messages wait in the pool's mailbox until a member is free, so none waits behind a slow one. A
member that runs out of work joins `idle_children`, and the pool calls the handler on the one that
has been idle longest. A member also has a mailbox of its own, for its timers and for messages to
its own `Ref`; `message_for` decides which of the two mailboxes goes next.

A pool and its members belong to one thread. `_threads.spread_pool` spreads one over several.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from reactor._core.actors import batch_waits, lifecycle, provisional, spawning
from reactor._core.actors.actor_cell import ActorCell, GroupCell
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ActorType
from reactor._core.actors.spawning import SpawnOptions
from reactor._core.actors.states import RUNNING, STOP_PENDING
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.groups.pool_ref import LocalPoolRef, Pool
from reactor._core.groups.resizing import register_resizer
from reactor._core.messaging import markers, outboxes, system_messages
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.messaging.refcore import RefCore
from reactor._core.scheduling import calls, primitives

if TYPE_CHECKING:
    from reactor._core.actors.cell import CellArgs
    from reactor._core.groups.broadcast import Members

MAX_SIZE = 1_000_000


class PoolCell(GroupCell):
    """A pool on one thread. It stops when its last member has, and fails when one fails."""

    def __init__(self, *args: Unpack[CellArgs]) -> None:
        Cell.__init__(self, *args)
        # Longest idle first. One may have become busy since, with a message of its own.
        self.idle_children: OrderedDict[ActorCell, None] = OrderedDict()
        self.options = spawning.DEFAULT_OPTIONS  # for its members, as is `args`
        self.extras: dict[ActorCell, None] = {}  # the members that overload control has added
        self.extras_wanted = 0

    # Members

    def new_member(self) -> ActorCell:
        kind = self.kind
        member = spawning.new_actor(self, kind.cell_type, kind, self.args, None, self.options)
        member.reports_to_parent = True
        return member

    def set_extras(self, count: int) -> None:
        """Keep `count` members beyond the pool's size. A surplus one stops when it falls idle."""
        added, self.extras_wanted = count - self.extras_wanted, count
        if self.stopping:
            return
        for _ in range(min(added, count - len(self.extras))):
            member = self.new_member()
            self.extras[member] = None
            spawning.launch(member, self.options, True)
        for member in list(self.extras):
            if member.is_free() and self.retires_if_surplus(member):
                self.idle_children.pop(member, None)

    def retires_if_surplus(self, member: ActorCell) -> bool:
        """Return whether the member is surplus, and stop it if it has no handler left either."""
        if len(self.extras) <= self.extras_wanted or member not in self.extras or member.stash:
            return False
        if not member.overlapping:
            del self.extras[member]
            lifecycle.stop(member, self.host.grace)
        return True

    def busy_members(self) -> int:
        """An estimate, which any thread may ask for."""
        return len(self.children or ()) - len(self.idle_children)

    def list_members(self, priority: int) -> ReplyCore:
        """From any thread: return a reply with the `Members`, once earlier messages have begun."""
        listing: ReplyCore = calls.call_on(
            self.thread, partial(_list_in_turn, self, priority), _list_none
        )
        return listing

    def answer_listing(self, listing: ReplyCore) -> None:
        members: Members = []
        for member in [] if self.stopping else lifecycle.children_of(self):
            if isinstance(member, ActorCell) and not member.stopping:
                members.append((spawning.ref_of(member), member in self.extras))
        listing.succeed(members)

    # Sharing out messages

    def on_child_idle(self, child: ActorCell) -> None:
        if child.lifecycle_state == RUNNING:
            if self.extras and self.retires_if_surplus(child):
                self.idle_children.pop(child, None)
                return
            self.idle_children[child] = None
            if self.mailbox.size:
                self.wake_for_message()

    def can_handle(self) -> bool:
        return len(self.idle_children) > 0 and Cell.can_handle(self) and not self.is_filling()

    def is_filling(self) -> bool:
        return self.kind.waits_for_batches and batch_waits.is_filling(self)

    def handle_next(self) -> None:
        member: ActorCell = self.idle_children.popitem(False)[0]
        if member.is_free():  # else it reports again when it is
            member.deliver(self.take_shared())
            member.reschedule()

    def take_shared(self) -> Message:
        """Take the pool's next message for a member. A part of a spread pool overrides this."""
        return self.take_next()

    def message_for(self, child: ActorCell) -> Message | None:
        """Choose between the pool's next message and the member's own.

        The higher priority wins. Equal ones alternate, so a member's timers cannot starve the pool.
        """
        shared, own = self.mailbox.peek(), child.mailbox.peek()
        if shared is None or own is None:
            return None
        if self.steps is not None or child.lifecycle_state >= STOP_PENDING:
            return None
        if shared.handler.priority + child.shared_is_next <= own.handler.priority:
            child.shared_is_next = True
            return None
        if self.is_filling():
            return None
        child.shared_is_next = False
        shared = self.take_shared()
        self.reschedule()
        return shared

    # Deadlock detection

    def blockers(self, reply: ReplyCore) -> list[Message]:
        return self.blockers_up_to(sys.maxsize, reply)

    def some_blockers(self, reply: ReplyCore) -> list[Message]:
        return self.blockers_up_to(1, reply)

    def blockers_up_to(self, most: int, reply: ReplyCore) -> list[Message]:
        """The handlers that keep the members from the reply; none if one member is not blocked."""
        if self.needs_all(reply) or reply.runner is not None:
            return BaseCell.blockers(self, reply)
        if reply.handler.batch_limit:
            for running in self.active_handlers_below():
                if system_messages.is_batch_with(running, reply):
                    return [running]
        blockers: list[Message] = []
        for member in (self.children or {}).values():
            in_the_way = member.blockers(reply)
            if not in_the_way:
                return in_the_way
            blockers += in_the_way
            if len(blockers) == most:
                break
        return blockers

    # Supervision

    def began_to_stop(self) -> None:
        self.skip_members_backoff()

    def skip_members_backoff(self) -> None:
        for member in lifecycle.children_of(self):
            member.skip_backoff()

    def restart_targets(self) -> list[BaseCell]:
        return lifecycle.children_of(self)

    def child_failed(self, child: BaseCell) -> None:
        if child in self.extras:  # a pool must be no worse off for having grown
            return
        if self.supervision_state is None or self.supervision_state.failure is None:
            lifecycle.fail(self, child.stopped_error(), True)

    def child_ended(self, child: BaseCell) -> None:
        if isinstance(child, ActorCell):  # the children of a spread pool are its parts
            self.idle_children.pop(child, None)
            self.extras.pop(child, None)
        if self.children and not self.stopping:
            self.check_waits_below()
        elif not self.children and self.steps is None:  # each member has stopped by itself
            if supervision_of(self).failure is None:
                supervision_of(self).failure = supervision_of(child).failure
            self.refuse_new_messages()
            self.refuse_queued()
            lifecycle.stop(self, self.host.grace)
        BaseCell.child_ended(self, child)


def spawn_pool(
    parent: BaseCell,
    cls: object,
    args: tuple[object, ...],
    size: int,
    name: object,
    options: SpawnOptions,
) -> Pool[Any]:
    """Make a pool with all its members on the parent's thread. Any thread may call this."""
    if not parent.thread.is_current():
        make = partial(spawn_pool, parent, cls, args, size, name, options)
        return calls.wait_for_call(parent.thread, make)
    kind = check_pool(parent, cls, size, name, options)
    pool = spawning.new_child(parent, PoolCell, kind, (), name, options)
    ref = pool.ref = new_pool_ref(LocalPoolRef, pool, size)
    start = partial(add_members, pool, args, size, options)
    if parent.as_actor() is not None and outboxes.open_outbox() is not None:
        provisional.launch(outboxes.open_outbox(), pool, start)
    else:
        start()
    register_resizer(pool, size, options, [pool])
    return ref


def new_pool_ref(cls: type[Pool[Any]], cell: Cell, size: int) -> Pool[Any]:
    pool: Any = primitives.new_instance(cls, ())
    pool._home, pool._size = cell, size
    ref: RefCore = pool
    ref._cell, ref._key = cell, None
    return pool  # type: ignore[no-any-return]


def _list_in_turn(pool: PoolCell, priority: int, listing: ReplyCore) -> None:
    # To the deadlock detector the listing is an ask, which needs one free member.
    listing.handler = markers.marker_handler(priority)
    listing.recipient, listing.is_ask = pool, True
    pool.thread.drain_inbox()
    markers.after_queued(pool, priority, partial(pool.answer_listing, listing))


def _list_none(listing: ReplyCore) -> None:
    listing.succeed([])


def check_pool(
    parent: BaseCell, cls: object, size: int, name: object, options: SpawnOptions
) -> ActorType:
    """Raise if the pool cannot be made. Returns the kind of its members."""
    if type(size) is not int or not 1 <= size <= MAX_SIZE:
        raise ValueError(f"size must be an integer from 1 to {MAX_SIZE}, got {size!r}")
    kind = spawning.kind_of(cls)
    options.check(kind)
    spawning.check_can_spawn(parent, name)
    return kind


def add_members(pool: PoolCell, args: tuple[object, ...], size: int, options: SpawnOptions) -> None:
    """Build a new pool's members. If an `__init__` raises, so does this, and the pool stops."""
    pool.args, pool.options = args, options
    try:
        for _ in range(size):
            spawning.launch(pool.new_member(), options, False)
    except BaseException:
        if not pool.has_stopped:
            pool.free_name()  # now, though the members so far may take a while to stop
        lifecycle.stop(pool, pool.host.grace)
        raise
