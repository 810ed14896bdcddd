"""A pool whose members are on other nodes.

The mailbox stays on this node. Each remote thread has a *part*, which is an ordinary pool. A part
is sent a message only when it can start that message, so no message waits behind a slow one while
another member is free.

That costs a round trip for each message. So when a plain method has proved quick, a run of messages
for it is sent ahead. If the part then falls behind, it is *recalled*: it hands back the messages
that it has not started, and these return to the front of the mailbox. A part gets no message while
its recall is unanswered, and a stopping pool waits for all such answers.

A batch that waits to fill does so in its part. So its messages all go to one part, until it is full
or its time is over.
"""

from __future__ import annotations

from asyncio import TimerHandle
from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from typing import Any

from reactor._core.actors import lifecycle
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ABSENT, Handler
from reactor._core.actors.states import STOP_PENDING
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.groups.broadcast import Members, joined_members
from reactor._core.messaging import markers
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.scheduling import calls, primitives
from reactor._remote import inbound
from reactor._remote import link as records
from reactor._remote.node import Node
from reactor._remote.peer import Peer
from reactor._remote.pool_refs import list_members_behind
from reactor._remote.proxy import Forwarder, Proxy

# The seconds of work that a part may be sent ahead. An untimed method is assumed to take it all.
AHEAD = 2e-3
MAX_AHEAD = 64  # messages
COST_WINDOW = 64  # about how many of a method's latest messages make up its cost
RECALL_AFTER = 20e-3  # seconds that a part may lag before its messages are recalled


class RemotePart:
    """The pool's record of one part: its proxy, its size, and the timing of its messages."""

    def __init__(self, proxy: Proxy, size: int) -> None:
        self.proxy = proxy
        self.size = size
        # The method of all messages in flight, if they are all for one plain method.
        self.handler: Handler | None = None
        self.counted = 0  # messages in flight after the latest send or credit
        self.left = 0  # messages in flight after the latest credit
        self.since = 0.0  # the time of the latest credit, or of the first send to an idle part
        self.is_ahead = self.is_recalled = self.is_built = False


class OpenBatch:
    """The batch that is filling in a part, as far as the pool can tell."""

    def __init__(self, part: RemotePart, handler: Handler, room: int, ends_at: float) -> None:
        self.part = part
        self.handler = handler
        self.ends_at = ends_at
        self.room = room


class RemotePool(Forwarder):
    """The cell that holds the pool's mailbox. Its children are proxies for the parts."""

    def __init__(self, *args: Any) -> None:
        Cell.__init__(self, *args)
        self.parts: dict[RemotePart, None] = {}  # the one used longest ago first
        self.blocking = False
        self.costs: dict[Handler, float] = {}  # seconds a message, as seen from here
        self.recalls = 0  # the number that are unanswered
        self.review_timer: TimerHandle | None = None
        self.listings = 0  # listings of the members in progress, during which no part is recalled
        self.open_batch: OpenBatch | None = None

    def add_part(self, proxy: Proxy, size: int) -> Callable[[], None]:
        """Add a part. It gets work only after the returned function reports its members built."""
        part = RemotePart(proxy, size)
        part.proxy.operation = records.JOB
        part.proxy.on_credit = partial(self.credited, part)
        self.parts[part] = None
        return partial(self.part_built, part)

    def part_built(self, part: RemotePart) -> None:
        part.is_built = True
        self.wake()

    def room_in(self, part: RemotePart, handler: Handler) -> int:
        """Return how many messages the part may have in flight if the next is for this handler."""
        if handler.reentrant or handler.batch_limit:
            return max(part.proxy.window, part.size)
        if handler.is_async or self.blocking:
            return part.size
        # A plain method keeps the other members on its thread from running too.
        if handler is not part.handler or self.thread.budget.time - part.since > RECALL_AFTER:
            return 1
        cost: float = self.costs.get(handler, AHEAD)
        room: int = min(int(AHEAD / max(cost, AHEAD / MAX_AHEAD)), part.proxy.window)
        # Topping it up after every credit would make ever smaller batches.
        return room if room > 1 and part.left * 2 <= room else 1

    def free_part(self, handler: Handler) -> RemotePart | None:
        """Return the part with the fewest messages in flight that has room for this handler."""
        best: RemotePart | None = None
        for part in self.parts:
            proxy = part.proxy
            if (
                not proxy.peer.ready
                or proxy.lifecycle_state >= STOP_PENDING
                or part.is_recalled
                or not part.is_built
            ):
                continue
            is_filling = handler.batch_limit > 0 and self.is_filling(part, handler)
            is_better = best is None or proxy.in_flight < best.proxy.in_flight
            if (is_better or is_filling) and proxy.in_flight < self.room_in(part, handler):
                if is_filling:
                    return part
                best = part
        return best

    def is_filling(self, part: RemotePart, handler: Handler) -> bool:
        """Whether the part has a batch for this handler that one more message would still join."""
        batch = self.open_batch
        if batch is None or batch.part is not part or batch.handler is not handler:
            return False
        return batch.room > 0 and part.proxy.in_flight > 0 and self.thread.clock() < batch.ends_at

    def count_in_batch(self, part: RemotePart, handler: Handler) -> None:
        batch = self.open_batch
        if batch is None or not self.is_filling(part, handler):
            ends_at = self.thread.clock() + handler.options.batch_wait
            batch = self.open_batch = OpenBatch(part, handler, handler.batch_limit, ends_at)
        batch.room -= 1

    def can_handle(self) -> bool:
        if not Cell.can_handle(self):
            return False
        message: Message = self.mailbox.peek()  # type: ignore[assignment]
        return self.free_part(message.handler) is not None

    def handle_next(self) -> None:
        message = self.mailbox.pop()
        handler = message.handler
        part: RemotePart = self.free_part(handler)  # type: ignore[assignment]
        self.parts[part] = self.parts.pop(part)
        if handler.batch_limit and handler.options.batch_wait:
            self.count_in_batch(part, handler)
        if not part.proxy.in_flight:
            is_plain = not (handler.is_async or handler.reentrant or handler.batch_limit)
            part.handler = handler if is_plain and not self.blocking else None
            part.left, part.since, part.is_ahead = 0, primitives.now(), False
        elif handler is part.handler:
            part.is_ahead = True
            self.review_later()
        else:
            part.handler = None
        part.proxy.register_flow()
        part.proxy.transmit(message)
        part.counted = part.proxy.in_flight
        self.hold_if_stopping()

    def credited(self, part: RemotePart) -> None:
        """Update the method's cost from the part's latest credits,
        and recall the part if it lags.
        """
        now, left = primitives.now(), part.proxy.in_flight
        count, seconds = part.counted - left, now - part.since
        part.counted, part.left, part.since = left, left, now
        if part.handler is not None:
            cost: float = self.costs.get(part.handler, AHEAD)
            self.costs[part.handler] = cost + (seconds - cost * count) / max(count, COST_WINDOW)
        if part.is_ahead and left > 1 and seconds * left > RECALL_AFTER * count:
            self.recall(part)
        self.wake()

    def list_members(self, priority: int) -> ReplyCore:
        """From any thread: return a reply with the `Members`, once earlier messages have begun."""
        listing: ReplyCore = calls.run_task(self.thread, partial(self.list_parts, priority))
        return listing

    async def list_parts(self, priority: int) -> Members:
        self.listings += 1
        try:
            while True:
                may_return = self.recalls > 0  # earlier messages, to the front of the mailbox
                passed = ReplyCore(self.thread)
                markers.after_queued(self, priority, partial(calls.succeed, passed))
                await passed
                proxies = [] if self.stopping else [part.proxy for part in self.parts]
                proxies.sort(key=attrgetter("ident"))
                listings = [list_members_behind(proxy, priority) for proxy in proxies]
                members = await joined_members(listings)
                if not (may_return and members):
                    return members
        finally:
            self.listings -= 1

    # Recalling messages

    def review_later(self) -> None:
        if self.review_timer is None:
            loop, context = self.thread.loop, self.thread.context
            self.review_timer = loop.call_later(RECALL_AFTER, self.review, context=context)

    def review(self) -> None:
        """Recall each part that was sent messages ahead and has returned no credit for too long."""
        self.review_timer = None
        for part in self.parts:
            if part.is_ahead and part.proxy.in_flight > 1:
                if primitives.now() - part.since > RECALL_AFTER:
                    self.recall(part)
                else:
                    self.review_later()

    def recall(self, part: RemotePart) -> None:
        part.is_ahead = False
        if self.steps is None and not part.proxy.stopping and not self.listings:
            part.is_recalled = True
            self.recalls += 1
            answer = part.proxy.peer.request("hand_back", part.proxy.ident)
            answer.subscribe(partial(self.recalled, part, answer))

    def recalled(self, part: RemotePart, answer: ReplyCore) -> None:
        part.is_recalled = False
        self.recalls -= 1
        try:
            jobs = answer.outcome()
        except Exception:  # its process has ended, and the proxy has failed those jobs
            jobs = []
        for number, name, payload in reversed(jobs):
            self.requeue(part.proxy.peer, number, inbound.handler_named(self, name), payload)
        if self.has_stopped:
            self.refuse_queued()
        self.hold_if_stopping()
        self.wake()

    def requeue(self, peer: Peer, number: int, handler: Handler, payload: object) -> None:
        """Put a message that a part has handed back at the front of the mailbox."""
        message: Message | None = peer.asks.get(number) if number else Message.__new__(Message)
        if message is None or message.is_unwanted():  # given up meanwhile
            return
        message.prepare(handler, payload, ABSENT, (), self.host.context)
        if number:
            reply: ReplyCore = message  # type: ignore[assignment]
            reply.recipient = self
            peer.cancel(number)  # which also brings back its credit
        self.mailbox.push_front(message)

    def hold_if_stopping(self) -> None:
        """Keep a stopping pool busy while recalled messages may still return to its mailbox."""
        self.busy = (
            self.recalls > 0 and self.lifecycle_state >= STOP_PENDING and not self.mailbox.size
        )

    def began_to_stop(self) -> None:
        self.hold_if_stopping()

    # As a parent

    def restart_targets(self) -> list[BaseCell]:
        return lifecycle.children_of(self)

    def child_failed(self, child: BaseCell) -> None:
        if supervision_of(self).failure is None:
            lifecycle.fail(self, child.stopped_error(), True)

    def child_ended(self, child: BaseCell) -> None:
        if not self.children and self.steps is None:  # each has stopped by itself
            supervision_state = supervision_of(self)
            supervision_state.failure = supervision_state.failure or supervision_of(child).failure
            self.refuse_new_messages()
            self.refuse_queued()
            lifecycle.stop(self, self.host.grace)
        Cell.child_ended(self, child)

    def drop_resources(self) -> None:
        if self.review_timer is not None:
            self.review_timer.cancel()
        for part in self.parts:
            part.proxy.on_credit = None


def hand_back(node: Node, peer: Peer, ident: Hashable) -> object:
    """The service that a recall calls: return the part's unstarted jobs, oldest first."""
    cell: Cell | None = node.directory.cells.get(ident)
    if cell is None:
        return []
    numbers: dict[Message, int] = {reply: number for number, reply in peer.serving.items()}
    return calls.call_on(cell.thread, partial(_hand_back, cell, peer, numbers))


def _hand_back(cell: Cell, peer: Peer, numbers: dict[Message, int], answer: ReplyCore) -> None:
    jobs = []
    for message in cell.mailbox.take_all():
        if message.is_unwanted():
            continue
        try:
            payload = peer.encoding.pack_arguments(message.handler, message.arguments())
        except TypeError:  # it could come here, but cannot go back
            cell.mailbox.push(message)
            continue
        jobs.append((numbers.get(message, 0), message.handler.wire_name, payload))
        if type(message) is not ReplyCore:  # an ask has its credit when the pool cancels it
            message.returned(None)
    cell.reschedule()
    answer.succeed(jobs)
