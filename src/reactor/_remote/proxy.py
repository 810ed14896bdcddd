"""Cells that stand for actors on other nodes.

A proxy has a mailbox with the same capacity as its actor's. So tells, sends, priorities, timeouts
and other threads all follow the rules for a local actor. Where a cell would handle a message, a
proxy sends it. The message's only argument is the payload of the real arguments.

A message that has been sent keeps its room in the proxy's mailbox until its credit comes back. A
tell is credited when it leaves the actor's own mailbox, and an ask when it enters that. So a link
can always be read, and a full mailbox delays only its own senders. The proxy's mailbox also counts
as full while too many bytes wait for the actor; see `sizes`.

A mailbox that sheds must fill up before it can shed. So it credits every message on entry, and its
proxy reserves no room for messages that have been sent.

| State | Entered by | Effect |
|---|---|---|
| open | | messages are sent, or wait for credit or for the peer |
| stopping | `stop_for`, `close` | new messages are refused |
| ended | `end` | watchers and those who wait for the stop are told |

A proxy belongs to the first thread. It is in `peer.flows` while it has messages, watches or a stop
under way. At other times only `Ref`s keep it alive.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from reactor._base.errors import MailboxFull
from reactor._core.actors import lifecycle, spawning
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ABSENT, ActorType
from reactor._core.actors.states import STOPPED
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.scheduling import primitives
from reactor._remote import link as records
from reactor._remote import sizes
from reactor._remote.address import ActorAddress
from reactor._remote.link import Encoding, PeerLink, Record
from reactor._remote.peer import Peer
from reactor._remote.supervision_state import RemoteSupervisionState

# The capacity of a group's own mailbox, for other threads' tells to keys that have no proxy yet.
IN_TRANSIT = 1_000_000

flow_numbers = itertools.count(2, 2)  # tells go under the odd number that follows


def payload_of(message: Message) -> object:
    return message.rest[0] if message.first is ABSENT else message.first


def give_back_queued(cell: Cell, error: BaseException) -> None:
    """Refuse every message in the cell's mailbox with this error."""
    for message in cell.mailbox.take_all():
        if not message.is_unwanted():
            cell.reject(message, str(error), error)


class Forwarder(Cell):
    """A cell whose messages hold packed arguments, because they are to leave this node."""

    encoding: Encoding

    def packs_arguments(self) -> bool:
        return True

    def stop_for(self, key: object, grace: float, reply: ReplyCore) -> None:
        lifecycle.stop(self, grace, reply)

    def is_sure_to_admit(self, key: object, target: Cell, priority: int) -> bool:
        return False  # its room also depends on the messages' sizes, which only its thread counts

    def reject(self, message: Message, reason: str, error: BaseException) -> None:
        message.refused(error)
        try:
            args = self.encoding.unpack_arguments(message.handler, payload_of(message))
        except Exception:
            args = ()
        self.thread.dead_letters.record(self, message.handler.name, args, reason)


class Proxy(Forwarder):
    """Stands for one remote actor or entity.

    It runs no lifecycle: `end` reports the actor's end.
    """

    supervision_state: RemoteSupervisionState

    def __init__(
        self,
        peer: Peer,
        address: ActorAddress,
        kind: ActorType,
        group: ProxyGroup | None,
        key: object,
    ) -> None:
        Cell.__init__(self, peer.thread, None, kind, (), key, address.capacity)
        primitives.show_to_collector(self)
        if address.shed_below is not None:
            self.mailbox.shed_below = address.shed_below
        self.queue = None  # type: ignore[assignment]  # a message leaves within its call
        self.peer = peer
        self.encoding = peer.encoding
        self.address = address
        self.ident = address.ident
        self.group = group
        self.packed_key = None if key is None else self.encoding.pack_key(key)
        self.operation = records.CALL
        self.is_held = False  # set while its entity is moving, when nothing is sent
        self.window = self.mailbox.capacity  # the most messages that may await their credit
        self.queued_bytes = 0  # of the large messages in the mailbox, while they cannot be sent
        self.unconfirmed_bytes = 0  # of the large messages that await their credit
        # The peer whose total includes those bytes. It differs from `peer` once the entity has
        # moved.
        self.charged_peer: Peer | None = None
        self.begin_flow()
        self.on_credit: Callable[[], object] | None = None
        self.supervision_state = RemoteSupervisionState(self)

    def begin_flow(self) -> None:
        """Take new flow numbers, so that credits for earlier messages no longer count."""
        self.flow = next(flow_numbers)
        self.tell_flow = self.flow + 1
        self.is_registered = False
        self.forget_sent()

    def forget_sent(self) -> None:
        self.in_flight = 0  # messages that await their credit
        self.unconfirmed: deque[Message] | None = None  # the tells among those
        self.asks_sent = self.asks_credited = 0
        self.large_asks: deque[tuple[int, int]] | None = None  # the ordinal and size of each
        self.count_unconfirmed(-self.unconfirmed_bytes)

    def __repr__(self) -> str:
        return self.address.label if self.name is None else f"{self.address.label}[{self.name!r}]"

    def full_error(self) -> MailboxFull:
        if self.is_over_limit():
            size = (self.queued_bytes + self.unconfirmed_bytes) / 2**20
            return MailboxFull(
                f"{size:.1f} MiB of messages are waiting for {self}, and no more fit;"
                " send() waits for room"
            )
        return MailboxFull(
            f"{self.window} messages are in the mailbox of {self}, or on their way to it;"
            " send() waits for room"
        )

    # Sending

    def run(self) -> None:
        """Send as many queued messages as the window allows."""
        self.register_flow()
        if self.may_send():
            self.queued_bytes = 0
            while self.mailbox.size and self.in_flight < self.window:
                # Reserve first, or a waiting sender would take the room that `pop` frees.
                self.reserve(self.in_flight + 1)
                self.transmit(self.mailbox.pop())
                self.reserve(self.in_flight)
        elif self.peer.gone is not None:
            self.end(self.peer.gone)
        else:
            self.count_queued()
        if self.mailbox.size or self.mailbox.waiting:
            self.peer.starved[self] = None
        elif self.peer.starved:
            self.peer.starved.pop(self, None)
        self.unregister_if_idle()

    def may_send(self) -> bool:
        return self.peer.ready and not self.is_held

    def reserve(self, count: int) -> None:
        """Reserve room for `count` messages in flight, and admit waiting senders to the rest."""
        mailbox = self.mailbox
        if not mailbox.sheds():
            mailbox.capacity = 0 if self.is_over_limit() else self.window - count
            if mailbox.waiting and mailbox.size < mailbox.capacity:
                mailbox.admit_blocked_senders()

    def is_over_limit(self) -> bool:
        size = self.queued_bytes + self.unconfirmed_bytes
        return size > 0 and sizes.is_over_limit(size, self.peer.unconfirmed_bytes)

    def count_unconfirmed(self, size: int) -> None:
        """Add `size`, which may be negative, to this proxy's and its peer's uncredited bytes."""
        if size:
            if not self.unconfirmed_bytes:
                self.charged_peer = self.peer
            self.unconfirmed_bytes += size
            self.charged_peer.unconfirmed_bytes += size  # type: ignore[union-attr]

    def count_queued(self) -> None:
        """Update `queued_bytes`. The mailbox is walked only after a large message, or over the
        limit.
        """
        lanes = self.mailbox.lanes()
        is_stale = self.is_over_limit()
        for lane in lanes:
            if lane.tail is not None and sizes.counted_size(payload_of(lane.tail)):
                is_stale = True
        if is_stale:
            self.queued_bytes = 0
            for lane in lanes:
                message = lane.head
                while message is not None:
                    self.queued_bytes += sizes.counted_size(payload_of(message))
                    message = message.next
            self.reserve(self.in_flight)

    def hand_off(self, reply: ReplyCore) -> None:
        """Do nothing.

        Sending sooner gains nothing, as the link is flushed at the end of the turn.
        """

    def transmit(self, message: Message) -> None:
        """Put one message on the link, and count it as in flight."""
        if type(message) is not Message and message.is_unwanted():
            return
        link: PeerLink = self.peer.link  # type: ignore[assignment]
        number, deadline = 0, 0.0
        payload = payload_of(message)
        if type(message) is ReplyCore:
            reply = message
            if reply.is_ask:
                reply.recipient = self
                reply.first = None
                reply.second = number = self.peer.expect(reply)
                if reply.deadline != 0:
                    deadline = link.deadline_for_peer(reply.deadline - self.thread.clock())
            else:
                reply.succeed(None)  # a send that was still in line when a stop sent everything
        name = message.handler.wire_name
        flow, key = self.flow if number else self.tell_flow, self.packed_key
        record: Record = self.operation, flow, self.ident, key, name, payload, number, deadline
        if self.thread.tracer is not None:
            record += (self.thread.tracer.carry(message.context),)
        if self.thread.drain is not None and link.shuts_down_too():
            record += self.thread.drain.carry(message)
        link.send(record)
        size = sizes.counted_size(payload)
        self.count_unconfirmed(size)
        if number:
            self.asks_sent += 1
            if size:
                self.large_asks = self.large_asks or deque()
                self.large_asks.append((self.asks_sent, size))
        else:
            if self.unconfirmed is None:
                self.unconfirmed = deque()
            self.unconfirmed.append(message)
        self.in_flight += 1

    def forwarded_messages(self) -> Iterable[Message]:
        return self.unconfirmed or ()

    def transmit_all(self) -> None:
        """Send all queued messages without credit, ahead of a stop.

        No message follows them, so the peer's backlog stays bounded.
        """
        if self.may_send():
            self.register_flow()
            for message in self.mailbox.take_all():
                self.transmit(message)
            self.unregister_if_idle()

    def turn_away(self, error: BaseException) -> None:
        """Refuse the messages that are waiting to be sent."""
        give_back_queued(self, error)
        self.count_queued()
        if self.stopping:
            self.end(error)
        self.unregister_if_idle()

    def withdraw(self, reply: ReplyCore) -> None:
        if reply.second is ABSENT:
            self.mailbox.withdraw(reply)
        elif self.peer.asks.get(reply.second) is reply:  # else a former peer is handling it
            if reply.is_quiet:
                self.peer.cancel_quietly(reply.second)
            else:
                self.peer.cancel(reply.second)

    def number_of(self, reply: ReplyCore) -> int:
        """Return the number under which the peer serves this ask or stop, if it has been sent."""
        return self.supervision_state.stop_number if reply.is_stop else reply.second

    def credited(self, count: int, for_tells: bool) -> None:
        """Take `count` credits for tells or for asks, and free the room of those messages."""
        self.in_flight -= count
        if not self.in_flight:
            self.forget_sent()
        elif not for_tells:
            self.asks_credited += count
            while self.large_asks and self.large_asks[0][0] <= self.asks_credited:
                self.count_unconfirmed(-self.large_asks.popleft()[1])
        elif self.unconfirmed is not None:
            for _ in range(count):
                message = self.unconfirmed.popleft()
                if self.unconfirmed_bytes:
                    self.count_unconfirmed(-sizes.counted_size(payload_of(message)))
        self.reserve(self.in_flight)
        if self.mailbox.size:
            self.wake_for_message()
        else:
            self.unregister_if_idle()
        if self.on_credit is not None:
            self.on_credit()

    def register_flow(self) -> None:
        """Have the peer hold this proxy, so that it stays alive and gets its credits."""
        if not self.is_registered:
            self.is_registered = True
            self.peer.flows[self.flow] = self

    def unregister_if_idle(self) -> None:
        """Let the peer and the group drop this proxy, if it has nothing under way."""
        if self.in_flight or self.mailbox.size or self.supervision_state.is_observed():
            return
        if self.is_registered:
            self.is_registered = False
            del self.peer.flows[self.flow]
            if self.peer.starved:
                self.peer.starved.pop(self, None)
        self.leave_group()

    def leave_group(self) -> None:
        if self.group is not None and self.group.proxies.get(self.name) is self:
            del self.group.proxies[self.name]

    # The actor's end

    def stop_for(self, key: object, grace: float, reply: ReplyCore) -> None:
        reply.recipient, reply.is_stop = self, True
        self.refuse_new_messages()
        self.supervision_state.stop(grace, reply)

    def close(self, failure: BaseException | None) -> None:
        """Refuse messages from now on.

        Watchers are told later, when the peer answers their watch.
        """
        if not self.has_stopped:
            self.refuse_new_messages()
            self.supervision_state.failure = failure
            self.refuse_queued()
            self.unregister_if_idle()

    def end(self, failure: BaseException | None) -> None:
        if not self.has_stopped:
            self.leave_group()
            self.close(failure)
            if not self.has_stopped:  # failing its queued asks may have ended it
                self.transition_to(STOPPED)
            self.supervision_state.end()
            self.unregister_if_idle()

    def peer_opened(self) -> None:
        self.supervision_state.send_requests()
        self.wake_for_message()

    def peer_lost(self, cause: BaseException) -> None:
        """Make the uncredited tells dead letters. End, unless the actor will be reachable again."""
        unconfirmed = self.unconfirmed
        self.forget_sent()
        reason = f"{self.peer} ended, and may not have handled the message"
        for message in unconfirmed or ():
            self.reject(message, reason, cause)
        if self.stopping or self.peer.gone is not None or not self.address.is_rebuilt:
            self.end(cause)
        else:
            self.reserve(0)
            if self.peer.outlives_links:
                self.supervision_state.unwatch()
            else:
                self.supervision_state.interrupt(cause)
        self.unregister_if_idle()


class ProxyGroup(Forwarder):
    """Stands for a remote group of entities. Each key with something under way has a `Proxy`."""

    def __init__(self, peer: Peer, address: ActorAddress) -> None:
        kind = spawning.kind_of(address.cls)
        Cell.__init__(self, peer.thread, None, kind, (), None, IN_TRANSIT)
        primitives.show_to_collector(self)
        self.peer = peer
        self.encoding = peer.encoding
        self.address = address
        self.proxies: dict[object, Proxy] = {}

    def __repr__(self) -> str:
        return self.address.label

    def find(self, key: object) -> Cell | None:
        return self.proxies.get(key)

    def route(self, key: object) -> Cell:
        proxy = self.proxies.get(key)
        if proxy is None:
            if self.stopping:
                return self  # which refuses
            proxy = Proxy(self.peer, self.address, self.kind, self, key)
            self.proxies[key] = proxy
        return proxy

    def stop_for(self, key: object, grace: float, reply: ReplyCore) -> None:
        if self.stopping:
            reply.succeed(None)
        else:
            proxy: Any = self.route(key)
            proxy.stop_for(None, grace, reply)

    def end(self, failure: BaseException | None) -> None:
        self.refuse_new_messages()
        for proxy in list(self.proxies.values()):
            proxy.end(failure)
