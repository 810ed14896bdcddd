"""A pool whose members are on several threads.

The `SpreadPool` keeps the mailbox, and moves its next few messages to a `SharedQueue`. Each thread
has a `PoolPart` with some of the members, which takes a message from that queue only for a member
that is free. So no message waits behind a slow member, and no thread waits for the pool's own
thread between two messages.

Only the pool's thread may finish the reply of an ask. So a part handles a copy of the ask, its
relay, and posts the relay's outcome back. If the ask is given up first, the relay is given up too.
"""

from __future__ import annotations

import threading
from asyncio import CancelledError
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from reactor._core.actors import lifecycle, spawning
from reactor._core.actors.actor_cell import ActorCell
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import Handler
from reactor._core.actors.spawning import SpawnOptions
from reactor._core.actors.states import STOP_PENDING
from reactor._core.groups import pool, resizing
from reactor._core.groups.broadcast import Members, joined_members
from reactor._core.groups.pool import PoolCell
from reactor._core.groups.pool_ref import LocalPoolRef, Pool
from reactor._core.messaging import markers, waiting
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.scheduling import calls
from reactor._threads import child_proxy
from reactor._threads.stealing import is_stale

A = TypeVar("A")

SHARED_PER_THREAD = 32


class SharedQueue:
    """A pool's next messages, by priority, and the parts that wait for one.

    Any thread may use it. `lock` guards all but `relays`, whose single operations are atomic.
    """

    def __init__(self, owner: SpreadPool, size: int) -> None:
        self.owner = owner
        self.size = size
        self.lock = threading.RLock()
        self.messages: deque[Message] = deque()
        self.waiting: dict[BaseCell, None] = {}  # the parts that found it empty, longest first
        self.refill_requested = False
        self.relays: dict[ReplyCore, ReplyCore] = {}  # each ask that a part has taken, and its copy

    def has_room_for(self, message: Message) -> bool:
        """Whether there is room. A message that outranks the last may use twice the size."""
        with self.lock:
            if len(self.messages) < self.size or len(self.messages) < waiting_limit(message):
                return True
            last: Message = self.messages[-1]
            return message.handler.priority > last.handler.priority and (
                len(self.messages) < 2 * self.size
            )

    def put(self, message: Message) -> None:
        """Insert the message by priority, and wake the part that has waited longest."""
        part: BaseCell | None = None
        with self.lock:
            index = len(self.messages)
            while index:
                before: Message = self.messages[index - 1]
                if before.handler.priority >= message.handler.priority:
                    break
                index -= 1
            self.messages.insert(index, message)
            if self.waiting:
                part = next(iter(self.waiting))
                del self.waiting[part]
        if part is not None:
            calls.run_on(part.thread, part.wake)

    def take(self, part: BaseCell, only: Handler | None) -> Message | None:
        """Take the next message, unless `only` is given and is not its handler.

        If the queue is empty, the part is woken when a message comes.
        """
        refill = False
        with self.lock:
            if not self.messages:
                self.waiting[part] = None
                return None
            message: Message = self.messages[0]
            if only is not None and message.handler is not only:
                return None
            self.waiting.pop(part, None)
            self.messages.popleft()
            left = len(self.messages)
            refill = not self.refill_requested and (left == self.size // 2 or not left)
            self.refill_requested = self.refill_requested or refill
        if refill:
            calls.run_on(self.owner.thread, self.owner.refill)
        return message

    def stop_waiting(self, part: BaseCell) -> None:
        """Note that the part will take no more for now. Wake another, as this one may have been."""
        other: BaseCell | None = None
        with self.lock:
            self.waiting.pop(part, None)
            if self.messages and self.waiting:
                other = next(iter(self.waiting))
                del self.waiting[other]
        if other is not None:
            calls.run_on(other.thread, other.wake)

    def withdraw(self, origin: ReplyCore) -> None:
        """Give up the relay of an ask that is over. It may still be pending, as in a stash."""
        relay = self.relays.get(origin)
        if relay is not None:
            relay.is_quiet = origin.is_quiet
            waiting.give_up(relay, CancelledError())

    def take_all(self) -> list[Message]:
        with self.lock:
            messages = list(self.messages)
            self.messages.clear()
        return messages


class SpreadPool(PoolCell):
    """The cell that a `Ref` to the pool names. Its children are the parts, or their proxies."""

    shared_queue: SharedQueue

    def refill(self) -> None:
        with self.shared_queue.lock:
            self.shared_queue.refill_requested = False
        self.wake()

    def can_handle(self) -> bool:
        if not Cell.can_handle(self):
            return False
        return self.shared_queue.has_room_for(self.mailbox.peek()) and not self.is_filling()  # type: ignore[arg-type]

    def handle_next(self) -> None:
        first = self.mailbox.pop()
        if not waiting_limit(first):
            self.share(first)
            return
        with self.shared_queue.lock:  # so that one part takes the whole batch
            self.share(first)
            for _ in range(first.handler.batch_limit - 1):
                following = self.mailbox.peek()
                if following is None or following.handler is not first.handler:
                    break
                self.share(self.mailbox.pop())

    def share(self, message: Message) -> None:
        if message.is_unwanted():
            return
        if type(message) is ReplyCore:
            reply: ReplyCore = message
            if reply.is_ask:
                reply.subscribe(partial(self.shared_queue.withdraw, reply))
        self.shared_queue.put(message)

    def list_members(self, priority: int) -> ReplyCore:
        listing: ReplyCore = calls.run_task(self.thread, partial(self.list_parts, priority))
        return listing

    async def list_parts(self, priority: int) -> Members:
        """Wait behind the messages in the mailbox, then in the shared queue, then in each part."""
        passed = ReplyCore(self.thread)
        markers.after_queued(self, priority, partial(self.mark_shared_queue, priority, passed))
        await passed
        parts = [] if self.stopping else self.parts()
        return await joined_members([part.list_members(priority) for part in parts])

    def mark_shared_queue(self, priority: int, passed: ReplyCore) -> None:
        if self.stopping or not self.shared_queue.messages:
            passed.succeed(None)
        else:
            on_reached = partial(calls.run_on, self.thread, partial(calls.succeed, passed))
            self.shared_queue.put(markers.new_marker(priority, on_reached))

    def holds_resources(self) -> bool:
        return len(self.shared_queue.messages) > 0

    def refuse_queued(self) -> None:
        for message in self.shared_queue.take_all():
            self.refuse_if_wanted(message)
        Cell.refuse_queued(self)

    def blockers(self, reply: ReplyCore) -> list[Message]:
        return BaseCell.blockers(self, reply) if self.needs_all(reply) else []

    def delegates(self, reply: ReplyCore) -> list[tuple[ReplyCore, Cell]]:
        relay = self.shared_queue.relays.get(reply)
        if relay is not None:
            return [(relay, relay.recipient)]  # type: ignore[list-item]
        return [(reply, part) for part in self.parts()]

    def parts(self) -> list[PoolCell]:
        """Return the real cell of each part, on whichever thread it is."""
        parts = [
            child.actor if isinstance(child, child_proxy.ThreadChildProxy) else child
            for child in lifecycle.children_of(self)
        ]
        return [part for part in parts if isinstance(part, PoolCell)]

    def check_waits_below(self) -> None:
        for part in self.parts():
            calls.run_on(part.thread, part.check_waits_below)

    def forwarded_messages(self) -> list[Message]:
        with self.shared_queue.lock:
            return list(self.shared_queue.messages)

    def skip_members_backoff(self) -> None:
        for part in self.parts():
            calls.run_on(part.thread, partial(_skip_backoff, part))

    def restart_targets(self) -> list[BaseCell]:
        return [cell for child in lifecycle.children_of(self) for cell in child.restart_targets()]

    def child_ended(self, child: BaseCell) -> None:
        if (
            not self.children and self.shared_queue.messages
        ):  # no part is left to take those messages
            self.refuse_new_messages()
            self.refuse_queued()
        PoolCell.child_ended(self, child)


class PoolPart(PoolCell):
    """One thread's members of a spread pool, which it feeds from the shared queue."""

    shared_queue: SharedQueue

    def on_child_idle(self, child: ActorCell) -> None:
        PoolCell.on_child_idle(self, child)
        self.wake()

    def can_handle(self) -> bool:
        if self.has_free_member():
            self.fetch()
        else:
            self.shared_queue.stop_waiting(self)
        return PoolCell.can_handle(self)

    def message_for(self, child: ActorCell) -> Message | None:
        if child.shared_is_next:
            self.fetch()
        elif not self.mailbox.size:
            child.shared_is_next = True
        return PoolCell.message_for(self, child)

    def take_shared(self) -> Message:
        """Take the next message, after fetching the rest of its batch if it has one."""
        self.fetch_rest_of_batch()
        return self.take_next()

    def fetch_rest_of_batch(self) -> None:
        first: Message = self.mailbox.peek()  # type: ignore[assignment]
        while self.mailbox.size < first.handler.batch_limit and self.take_from_shared_queue(
            first.handler
        ):
            pass

    def has_free_member(self) -> bool:
        while self.idle_children:
            member: ActorCell = next(iter(self.idle_children))
            if member.is_free():
                return True
            del self.idle_children[member]  # it reports again when it is free
        return False

    def fetch(self) -> None:
        if self.mailbox.size or self.lifecycle_state >= STOP_PENDING:
            return
        if not self.kind.waits_for_batches:
            self.take_from_shared_queue(None)
            return
        with self.shared_queue.lock:  # or another part would take some of the batch
            if self.take_from_shared_queue(None):
                first: Message = self.mailbox.peek()  # type: ignore[assignment]
                first.has_waited = True  # in the pool's mailbox
                self.fetch_rest_of_batch()

    def take_from_shared_queue(self, only: Handler | None) -> bool:
        while True:
            message = self.shared_queue.take(self, only)
            if message is None:
                return False
            if not is_stale(message):
                self.mailbox.push(self.local_copy(message))
                return True

    def local_copy(self, message: Message) -> Message:
        """Return a message that this thread may handle: a relay for an ask, a tell for a send."""
        if type(message) is not ReplyCore:
            return message
        origin: ReplyCore = message
        if origin.is_ask:
            relay = ReplyCore(self.thread)
            relay.is_ask, relay.recipient, relay.deadline = True, self, origin.deadline
            relay.stream = origin.stream
            self.shared_queue.relays[origin] = relay
            relay.subscribe(partial(self.report, relay, origin))
            message = relay
        else:
            message = Message.__new__(Message)
        message.prepare(origin.handler, origin.first, origin.second, origin.rest, origin.context)
        message.weight, message.sent_at = origin.weight, origin.sent_at
        return message

    def report(self, relay: ReplyCore, origin: ReplyCore) -> None:
        del self.shared_queue.relays[origin]
        calls.run_on(origin.thread, partial(_finish_as, origin, relay))

    def drop_resources(self) -> None:
        self.shared_queue.stop_waiting(self)


def waiting_limit(message: Message) -> int:
    """Return the limit of the message's batch, or 0 unless its handler waits for batches."""
    handler = message.handler
    return handler.batch_limit if handler.batch_limit and handler.options.batch_wait else 0


def _finish_as(origin: ReplyCore, relay: ReplyCore) -> None:
    """On the pool's thread: end an ask as its relay has ended."""
    try:
        origin.succeed(relay.outcome())
    except BaseException as error:
        if relay.unclaimed is None:  # it is a dead letter, and has been logged as one
            origin.refused(error)
        else:
            origin.raised(error)


def _skip_backoff(part: BaseCell) -> None:
    for member in lifecycle.children_of(part):
        member.skip_backoff()


def spawn_spread_pool(
    parent: BaseCell,
    roots: list[BaseCell],
    cls: Callable[..., A],
    args: tuple[object, ...],
    size: int,
    name: str | None,
    options: SpawnOptions,
) -> Pool[A]:
    """Spawn a pool that has a part on the thread of each of `roots`."""
    kind = pool.check_pool(parent, cls, size, name, options)
    whole: SpreadPool = spawning.new_child(parent, SpreadPool, kind, (), name, options)
    ref = whole.ref = pool.new_pool_ref(LocalPoolRef, whole, size)
    shared_queue = whole.shared_queue = SharedQueue(
        whole, min(SHARED_PER_THREAD * len(roots), options.mailbox)
    )
    makers: list[tuple[BaseCell, Callable[[BaseCell], BaseCell]]] = []
    for index, root in enumerate(roots):
        share = len(range(index, size, len(roots)))
        makers.append((root, partial(_new_part, shared_queue, args, share, options)))
    try:
        child_proxy.place_together(whole, kind, makers)
    except BaseException:
        if whole.children:  # else it has ended with the part that failed
            whole.free_name()  # now, though the others take a while to stop
        lifecycle.stop(whole, parent.host.grace)
        raise
    resizing.register_resizer(whole, size, options, whole.parts())
    return ref


def _new_part(
    shared_queue: SharedQueue,
    args: tuple[object, ...],
    size: int,
    options: SpawnOptions,
    parent: BaseCell,
) -> BaseCell:
    kind = shared_queue.owner.kind
    part: PoolPart = spawning.new_child(parent, PoolPart, kind, (), None, spawning.DEFAULT_OPTIONS)
    part.shared_queue = shared_queue
    pool.add_members(part, args, size, options)
    return part
