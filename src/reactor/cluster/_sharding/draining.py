"""Moves the entities of a draining shard, each at its first idle moment.

An entity is idle when no handler is under way in it or in its children. Until then its senders keep
sending here, because a reentrant handler or a child may be waiting for a further message, and a
handler may still stash its own. When the entity moves, every message that it has not begun goes
back to its sender, in order.

There is no way to tell which message a handler is waiting for, and each handler that begins can put
off the idle moment. So the grace period has four phases, whose lengths are guesses:

    0   to 1/4   handle messages as usual
    1/4 to 3/4   throttle: begin no handler that can make more work, unless the entity or one of
                 its children is awaiting an ask to the entity
    3/4 to 7/8   handle messages again, for the handlers that have not ended by themselves
    7/8 to 1     begin nothing

When the grace period ends, the shard is aborted. Everything here runs on the shard's thread.
"""

from __future__ import annotations

import inspect
from asyncio import TimerHandle
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from reactor._base.errors import ActorStopped
from reactor._core.actors import lifecycle
from reactor._core.actors.actor_cell import ActorCell
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.messaging import deadlock
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.messaging.system_messages import SystemMessage
from reactor._core.scheduling import calls
from reactor._remote.supervision_state import LOST_IN_MOVE

if TYPE_CHECKING:
    from reactor.cluster._sharding.shard import Shard

THROTTLES_FROM, SERVES_AGAIN_FROM, CLOSES_FROM = 1 / 4, 3 / 4, 7 / 8
POLL_INTERVAL = 0.005  # a new message, or a child that falls idle, does not wake a cell's steps


class ShardDrain:
    """One drain of one shard. It is cancelled when the shard changes state."""

    def __init__(self, shard: Shard, grace: float) -> None:
        self.shard = shard
        self.thread = shard.thread
        self.grace = grace
        self.began = self.thread.clock()
        self.cells: dict[ActorCell, None] = {}  # the busy entities, which are polled
        self.is_cancelled = False
        self.timer: TimerHandle | None = None
        self.deadline = self.thread.loop.call_later(grace, shard.abort, context=self.thread.context)

    def move_when_idle(self, cell: ActorCell) -> None:
        """Evict the entity now if that is enough. Otherwise give it the steps of a drain."""
        if supervision_of(cell).restart is not None:
            cell.skip_backoff()
        if is_busy(cell) or has_child_that_may_ask_at_stop(cell):
            self.cells[cell] = None
            self.poll_soon()
        elif ends_at_once(cell):
            self.shard.evict(cell, LOST_IN_MOVE)
            return
        lifecycle.passivate(cell, self.drain_steps(cell))

    def poll_soon(self) -> None:
        if self.timer is None and self.cells:
            self.timer = self.thread.loop.call_later(
                POLL_INTERVAL, self.poll, context=self.thread.context
            )

    def poll(self) -> None:
        """Wake the busy entities, and fail the asks that their stopping children send them."""
        self.timer = None
        self.poll_soon()
        for cell in list(self.cells):
            if cell.awaits_children:
                for ask in self.asks_from_within(cell):
                    calls.run_on(
                        ask.thread, partial(ask.give_up, children_stopping_error(ask.recipient))
                    )
            cell.wake()

    def drain_steps(self, cell: ActorCell) -> Iterator[None]:
        """The entity's lifecycle steps: wait until it is idle, and then move."""
        yield from self.serve_until_idle(cell)
        notices = take_notices(cell) if self.is_serving(cell) else []
        while notices and self.is_serving(cell):  # notices have no sender to go back to
            self.handle_notice(cell, notices.pop(0))
            yield
            yield from self.serve_until_idle(cell)
        self.put_back(cell, notices)
        if not (self.is_cancelled or cell.stopping):
            yield from self.shard.move_steps(cell)

    def serve_until_idle(self, cell: ActorCell) -> Iterator[None]:
        while self.is_serving(cell) and self.must_wait_for_idle(cell):
            self.serve(cell)
            yield

    def handle_notice(self, cell: ActorCell, notice: Message) -> None:
        self.cells[cell] = None
        self.poll_soon()
        if self.shard.lease.valid:
            cell.deliver(notice)
        cell.wake()

    def put_back(self, cell: ActorCell, notices: list[Message]) -> None:
        for notice in notices[::-1]:
            cell.mailbox.push_front(notice)

    def is_serving(self, cell: ActorCell) -> bool:
        return not (self.is_cancelled or cell.stopping) and supervision_of(cell).restart is None

    def grace_used(self) -> float:
        """Return the fraction of the grace period that has passed."""
        return (self.thread.clock() - self.began) / self.grace

    def must_wait_for_idle(self, cell: ActorCell) -> bool:
        return bool(cell.overlapping) or (self.grace_used() < CLOSES_FROM and has_busy_child(cell))

    def serve(self, cell: ActorCell) -> None:
        """Begin the entity's next message, if the current phase allows that."""
        following: Message | None = cell.mailbox.peek()
        grace_used = self.grace_used()
        if following is None or grace_used >= CLOSES_FROM:
            return
        is_throttling = THROTTLES_FROM <= grace_used < SERVES_AGAIN_FROM
        makes_work = following.handler.reentrant or bool(cell.children)
        if not (is_throttling and makes_work) or self.asks_from_within(cell):
            cell.handle_next()
            cell.wake()

    def asks_from_within(self, cell: ActorCell) -> list[ReplyCore]:
        """Return the asks to this entity that its own handlers, or its children's, await."""
        asks = [deadlock.awaited_by(each) for each in cell.active_handlers_below()]
        return [each for each in asks if each and self.shard.is_for(each, cell.name)]

    def forget(self, cell: BaseCell) -> None:
        if isinstance(cell, ActorCell):
            self.cells.pop(cell, None)

    def cancel(self) -> None:
        self.is_cancelled = True
        self.deadline.cancel()
        if self.timer is not None:
            self.timer.cancel()
        for cell in self.cells:
            cell.wake()


def is_busy(cell: BaseCell) -> bool:
    if cell.busy or cell.active_handlers() or cell.steps is not None:
        return True
    return has_busy_child(cell)


def ends_at_once(cell: ActorCell) -> bool:
    """Whether an idle entity can stop within one call, which costs far less than a move."""
    if cell.owned is not None:
        return False
    return not (cell.kind.on_stop or cell.mailbox.size or cell.children or cell.holds_resources())


def has_busy_child(cell: BaseCell) -> bool:
    return any(child.has_messages() or is_busy(child) for child in lifecycle.children_of(cell))


def has_child_that_may_ask_at_stop(cell: BaseCell) -> bool:
    for child in lifecycle.children_of(cell):
        on_stop = child.kind.on_stop
        if on_stop is not None and inspect.iscoroutinefunction(on_stop.method):
            return True
        if has_child_that_may_ask_at_stop(child):
            return True
    return False


def take_notices(cell: ActorCell) -> list[Message]:
    """Remove and return the timers' ticks and the watches' notices. The rest keep their order."""
    notices = []
    for lane in cell.mailbox.lanes():
        previous, message = None, lane.head
        while message is not None:
            following = message.next
            if type(message) is SystemMessage:
                notices.append(lane.remove_after(previous))
                cell.mailbox.size -= 1
            else:
                previous = message
            message = following
    return notices


def children_stopping_error(entity: object) -> ActorStopped:
    return ActorStopped(f"{entity} is moving, and its children are stopping")
