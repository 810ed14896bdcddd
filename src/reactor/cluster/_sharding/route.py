"""The sender's side of one shard: picks the node for each key, and resends what is returned.

A route has a `Destination` for each node with a claim on the shard. At most one is open, and that
is the owner. Each closed one has listed the keys that were awake there. A key with no message under
way goes to the first destination that lists it, or else to the owner.

A list is fetched once and never polled, so it goes out of date when an entity ends. The next
message for that entity is then returned, and the route:

1. holds back further messages for that key alone (`reroute`);
2. sends the node a `flush_shard` request, whose answer follows everything that it returns;
3. removes the key from the list, and sends the returned messages to the next destination, ahead of
   those that were held back (`resend`).

Three invariants keep each sender's order:

- After any change to a destination, keys with no message under way wait until that node has
  answered a request. The answer follows everything that it returned before the change. The one
  exception is a key that was already being sent to another, closed destination.
- Closed destinations are searched in the order in which they closed.
- A key's proxy changes its destination only after such an answer.

Any thread may create a route. Everything else runs on the node's first thread.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from reactor._base.errors import ActorStopped
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ABSENT, Handler
from reactor._core.messaging.message import Message, ReplyCore
from reactor._remote import inbound
from reactor._remote.address import ActorAddress
from reactor._remote.link import Record
from reactor._remote.peer import Peer
from reactor._remote.proxy import Proxy, ProxyGroup
from reactor.cluster._sharding.cluster_view import Ownership, ident_in_term, split_ident
from reactor.cluster._sharding.requests import KeyListRequest, RetriedRequest

if TYPE_CHECKING:
    from reactor.cluster._sharding.router import Router


class Destination:
    """One node's claim on the shard, in the latest term that this sender knows of."""

    def __init__(self, ownership: Ownership, peer: Peer, address: ActorAddress) -> None:
        self.ownership = ownership
        self.peer = peer
        self.term = -1
        self.address = address  # `ShardRoute.update` sets the one for each term
        self.is_closed = False
        self.is_claim_gone = False  # from etcd; the node's last answer is awaited
        # The keys awake there; None until the node has answered.
        self.keys: set[object] | None = None
        self.is_in_use = False  # every message for its `keys` has been going here
        self.request: RetriedRequest | None = None

    def has(self, proxy: Proxy) -> bool:
        """Whether the proxy sends to this claim, in any of its terms."""
        ident: Any = proxy.ident
        return proxy.peer is self.peer and split_ident(ident)[0] == self.ownership.ident

    def cancel_request(self) -> None:
        if self.request is not None:
            self.request.cancel()


class ShardRoute(ProxyGroup):
    """The cell that the `Ref`s to one shard's entities point to.

    Each key with a message under way has a proxy. A proxy that has no destination yet has the
    node's `no_owner` peer, which is never ready, so its messages wait in its mailbox.
    """

    def __init__(self, router: Router, number: int) -> None:
        ProxyGroup.__init__(self, router.node.no_owner, router.address(None, 0))
        self.router = router
        self.number = number
        self.destinations: list[Destination] = []  # ordered by their last changes
        self.owner: Destination | None = None
        self.returned: dict[object, list[Message]] = {}  # by key, while that key is held

    def cluster_name(self) -> str | None:
        return self.router.name

    def route(self, key: object) -> Cell:
        proxy = self.proxies.get(key)
        if proxy is None:
            to: Destination | None = self.destination_of(key)
            if to is None:
                return ProxyGroup.route(self, key)
            proxy = self.proxies[key] = Proxy(to.peer, to.address, self.kind, self, key)
        return proxy

    def destination_of(self, key: object) -> Destination | None:
        """Return where to send a key that has no message under way, or None if it must wait."""
        if self.returned and key in self.returned:
            return None
        found = None
        for each in self.destinations:
            if each.keys is None:
                return None
            if found is None and each.is_closed and key in each.keys:
                found = each
                if each.is_in_use:
                    break
        if found is None:
            return self.owner
        return None if found.is_claim_gone else found

    def is_busy(self) -> bool:
        return bool(self.proxies or self.returned)

    def is_rerouting(self) -> bool:
        """Whether messages that this route has sent may be on their way back."""
        return bool(self.returned) or self.awaits_answer()

    def awaits_answer(self) -> bool:
        return None in [each.keys for each in self.destinations]

    def awaits_owner(self) -> bool:
        """Whether some message has no node yet that is sure to handle it."""
        if self.is_rerouting():
            return True
        for proxy in self.proxies.values():
            if proxy.peer is self.peer:
                return True
            is_sending = proxy.in_flight or proxy.mailbox.size
            if is_sending and not (self.owner is not None and self.owner.has(proxy)):
                return True
        return False

    # Following etcd

    def follow_claims(self) -> None:
        """Bring the destinations in line with the shard's claims in the cluster view."""
        node = self.router.node
        records = node.view.ownerships(self.router.name, self.number)
        known = {each.ownership: each for each in self.destinations}
        gone = [each for each in self.destinations if each.ownership not in records]
        gone = [each for each in gone if not each.is_claim_gone]
        for each in gone:
            self.stop_sending_to(each)
        for ownership, record in records.items():
            if ownership not in known:
                known[ownership] = Destination(ownership, node.peer(ownership.node), self.address)
                self.destinations.append(known[ownership])
                node.routes_by_claim.setdefault(ownership[:2], []).append(self)
            self.update(known[ownership], record.term, record.leaving)
        for each in gone:
            answer = each.peer.request("vacate_shard", each.ownership.ident)
            # A lost link ends this wait too, as nothing is returned on a later link.
            answer.subscribe(partial(self.remove_destination, each))
        self.assign_waiting()

    def update(self, to: Destination, term: int, is_closed: bool) -> None:
        """Apply a destination's term and state, from etcd or from its node, unless they are old."""
        if to.is_claim_gone or (term, is_closed) <= (to.term, to.is_closed):
            return
        node, name, is_new = self.router.node, to.ownership.node, to.term < 0
        ident = ident_in_term(to.ownership.ident, term)
        self.forget_keys(to)
        to.term, to.is_closed, to.address = term, is_closed, self.router.address(name, ident)
        if is_closed:
            self.owner = None if self.owner is to else self.owner
            to.request = KeyListRequest(node, name, ident, partial(self.keys_arrived, to))
        elif is_new:
            self.owner, to.keys = to, set()
        else:
            self.owner, flushed = to, partial(self.keys_arrived, to, set())
            to.request = RetriedRequest(node, name, ("flush_shard", ident), flushed)

    def forget_keys(self, to: Destination) -> None:
        """Drop a destination's key list, and move it to the end of the search order.

        Destinations that came after it may now get keys that it had, so they stop being in use.
        """
        to.cancel_request()
        index = self.destinations.index(to)
        for each in self.destinations[index:] if to.keys else [to]:
            each.is_in_use = False
        to.keys = None
        self.destinations.append(self.destinations.pop(index))

    def keys_arrived(self, to: Destination, keys: set[object]) -> None:
        to.keys, to.request = keys, None
        self.assign_waiting()

    def stop_sending_to(self, to: Destination) -> None:
        """Hold the proxies of a destination whose claim has gone, until its node has answered."""
        to.cancel_request()
        to.is_claim_gone = True
        if not to.is_closed:
            to.keys = None
        if self.owner is to:
            self.owner = None
        for proxy in self.proxies_at(to):
            proxy.is_held = True

    def remove_destination(self, to: Destination) -> None:
        """Forget a destination that will return nothing more, and reassign its proxies."""
        routes_by_claim = self.router.node.routes_by_claim
        routes_by_claim[to.ownership[:2]].remove(self)
        if not routes_by_claim[to.ownership[:2]]:
            del routes_by_claim[to.ownership[:2]]
        self.destinations.remove(to)
        for proxy in self.proxies_at(to):
            if proxy.name not in self.returned:
                self.assign_destination(proxy)
        self.assign_waiting()

    def proxies_at(self, to: Destination) -> list[Proxy]:
        return [proxy for proxy in self.proxies.values() if to.has(proxy)]

    # Returned messages

    def take_back(self, peer: Peer, call: Record) -> None:
        """Rebuild the message of a call that the peer has returned unhandled, and reroute it."""
        message: Message
        if call[6]:
            reply: ReplyCore | None = peer.asks.pop(call[6], None)
            if reply is None:
                return
            reply.first, reply.second, reply.rest = call[5], ABSENT, ()
            message = reply
        else:
            message = self.rebuild_tell(call)
        self.reroute(self.encoding.unpack(call[3]), peer, call[2], [message])

    def forward(self, call: Record) -> None:
        """Send another node's tell as this node's own.

        The tell was accepted once already, so it bypasses the mailbox's bound.
        """
        proxy: Proxy = self.route(self.encoding.unpack(call[3]))  # type: ignore[assignment]
        proxy.mailbox.push(self.rebuild_tell(call))
        proxy.run()

    def rebuild_tell(self, call: Record) -> Message:
        handler: Handler = inbound.handler_named(self, call[4])
        message: Message = Message.__new__(Message)
        context = inbound.context_for(self.thread, self.host.context, call)
        message.prepare(handler, call[5], ABSENT, (), context)
        return message

    def reroute(self, key: object, peer: Peer, ident: int, messages: list[Message]) -> None:
        """Hold a key for which the peer has no entity under `ident`. It has returned `messages`."""
        if key in self.returned:
            self.returned[key] += messages
            return
        self.returned[key] = messages
        proxy = self.proxies.get(key)
        if proxy is not None:
            proxy.is_held = True
        shard_ident, term = split_ident(ident)
        for each in self.destinations.copy():
            if each.peer is peer and each.ownership.ident == shard_ident:
                self.update(each, term, True)
        answer = peer.request("flush_shard", ident)
        answer.subscribe(partial(self.resend, key, peer, ident))

    def resend(self, key: object, peer: Peer, ident: int) -> None:
        """Send a held key's returned messages to its next destination.

        Nothing more can come back by now: the peer has answered the flush, or its link is lost.
        """
        for each in self.destinations:
            if each.keys and each.peer is peer and each.address.ident == ident:
                each.keys.discard(key)
        messages = self.returned.pop(key)
        proxy: Proxy = self.route(key)  # type: ignore[assignment]
        for message in messages[::-1]:
            if type(message) is ReplyCore:
                reply = message
                reply.recipient = proxy
            proxy.mailbox.push_front(message)
        self.assign_destination(proxy)

    # Giving a proxy its destination

    def assign_waiting(self) -> None:
        """Give a destination to each proxy that lacks one and need not wait any longer."""
        if not self.awaits_answer():
            for each in self.destinations:
                each.is_in_use = True
        for proxy in list(self.proxies.values()):
            if proxy.peer is self.peer and self.destination_of(proxy.name) is not None:
                self.assign_destination(proxy)

    def assign_destination(self, proxy: Proxy) -> None:
        """Point the proxy at its key's present destination, or at `no_owner`.

        The proxy begins a new flow, because the old peer may still give credit for messages that it
        has returned.
        """
        former: Peer = proxy.peer
        former.flows.pop(proxy.flow, None)
        former.starved.pop(proxy, None)
        to = self.destination_of(proxy.name)
        proxy.peer = self.peer if to is None else to.peer
        proxy.address = self.address if to is None else to.address
        proxy.ident, proxy.is_held = proxy.address.ident, False
        proxy.begin_flow()
        proxy.reserve(0)
        if proxy.supervision_state.has_asked:
            cause = f"the shard has left {former}, and the entity's memory with it"
            proxy.supervision_state.interrupt(ActorStopped(cause))
        proxy.supervision_state.unwatch()
        proxy.peer_opened()
