"""Topics that span a parent and its worker processes.

One node, the primary, keeps the subscriptions. A node that publishes to a topic keeps a replica of
that topic's subscriptions, and tells the subscribers itself. So a publication stays in order with
the publisher's other messages.

The primary sends each change as a notice to the nodes that have a replica, its *readers*. Before a
reader publishes, it waits for every notice that the primary has sent. It knows how many there are
from a counter that the primary shares with it, or else by a round trip.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from reactor._base.keywords import with_keywords
from reactor._core.actors.cell import Cell
from reactor._core.groups.topics import Topic
from reactor._core.messaging.message import ReplyCore
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import address_in, tell_all
from reactor._core.scheduling import calls
from reactor._remote.node import Node
from reactor._remote.peer import Peer

MAX_REPLICAS = 4096  # past this many, the one that was fetched longest ago is dropped


class TopicRegistry:
    """The primary's side: it serves subscriptions, and sends their changes to the readers."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.readers: dict[Hashable, set[Peer]] = {}
        self.sent: Counter[Peer] = Counter()  # notices sent on the present link
        self.counters: dict[Peer, Callable[[int], object]] = {}
        node.services.update(
            subscribe=self.subscribe,
            unsubscribe=lambda peer, name, ref: self.topic(name).unsubscribe(ref),
            read_topic=self.read,
            drop_topic=self.drop,
            await_notices=lambda peer: None,  # its answer follows all earlier notices
        )
        node.on_loss.append(self.drop_all)

    def topic(self, name: Hashable) -> Topic:
        return PrimaryTopic(self, name)

    def subscribe(self, peer: Peer, name: Hashable, ref: Ref[object], method: str) -> None:
        self.topic(name).subscribe(ref, _method_of(self.node, ref, method))

    def read(self, peer: Peer, name: Hashable) -> None:
        """Make the peer a reader of the topic, and send it the present subscriptions."""
        self.readers.setdefault(name, set()).add(peer)
        for ref, method in self.node.host.subscriptions.get(name, {}).copy().items():
            self.notify_reader(peer, name, ref, method)

    def drop(self, peer: Peer, name: Hashable) -> None:
        readers = self.readers.get(name, set())
        readers.discard(peer)
        if not readers:
            self.readers.pop(name, None)

    def drop_all(self, peer: Peer) -> None:
        self.sent.pop(peer, None)
        self.counters.pop(peer, None)
        for name in list(self.readers):
            self.drop(peer, name)

    def changed(self, name: Hashable, ref: Ref[object]) -> None:
        method = self.node.host.subscriptions.get(name, {}).get(ref)
        for peer in self.readers.get(name, ()):
            self.notify_reader(peer, name, ref, method)
            if peer.link is not None:
                peer.link.flush()  # before anything that the subscriber may do next

    def notify_reader(self, peer: Peer, name: Hashable, ref: Ref[object], method: object) -> None:
        """Send one subscription, or its end if `method` is None.

        The `Ref` is packed separately, so that the reader also learns of a subscriber that it
        cannot unpack.
        """
        method_name = method and address_in(self.node.thread, ref)[0].kind.resolve(method).name
        try:
            payload, problem = self.node.encoding.pack(ref), None
        except TypeError as error:
            payload, problem = None, str(error)
        peer.notify("subscription", name, hash(ref), str(ref), method_name, payload, problem)
        self.sent[peer] += 1
        if peer in self.counters:
            self.counters[peer](self.sent[peer])

    def publish_count(self, peer: Peer, write: Callable[[int], object]) -> None:
        """From now on, pass `write` the number of notices that were sent to this reader."""
        self.counters[peer] = write
        write(self.sent[peer])


class PrimaryTopic(Topic):
    """A topic on the primary. It reports each change of its subscriptions to the registry."""

    def __init__(self, registry: TopicRegistry, name: Hashable) -> None:
        super().__init__(registry.node.thread, registry.node.host.subscriptions, name)
        self._registry = registry

    def _subscribe(self, ref: Ref[object], method: Callable[..., object]) -> None:
        super()._subscribe(ref, method)
        calls.wait_for_call(self._thread, partial(self._registry.changed, self._name, ref))

    def _remove(self, ref: Ref[object]) -> None:
        super()._remove(ref)
        calls.run_on(self._thread, partial(self._registry.changed, self._name, ref))


class Unreachable(NamedTuple):
    """A subscriber that this node cannot send to, as when it cannot import the actor's class."""

    label: str
    method: str
    reason: str


class TopicReplica:
    """A reader's copy of one topic's subscribers. Any thread may copy its dicts."""

    def __init__(self, fetch: ReplyCore) -> None:
        self.fetch = fetch
        self.subscribers: dict[Ref[object], Callable[..., object]] = {}
        self.unreachable: dict[int, Unreachable] = {}  # by the hash of the primary's `Ref`


class TopicReplicas:
    """A reader's side: its replicas, and the count of the notices that it has received."""

    def __init__(self, node: Node, primary: Peer) -> None:
        self.node = node
        self.primary = primary
        self.replicas: OrderedDict[Hashable, TopicReplica] = OrderedDict()
        self.received = 0  # notices
        self.wants_counter = False
        self.count_sent: Callable[[], int] | None = None  # once the primary has shared its counter
        node.services["subscription"] = self.change

    def topic(self, name: Hashable) -> Topic:
        return ReplicatedTopic(self, name)

    def refresh(self, name: Hashable) -> TopicReplica:
        """Return the topic's replica, once it has every subscription that was made so far."""
        replica = self.replicas.get(name)
        if replica is None:
            if not self.wants_counter:
                self.wants_counter = True
                self.primary.notify("share_topic_counter", self.node.name)
            replica = self.replicas[name] = TopicReplica(self.primary.request("read_topic", name))
            if len(self.replicas) > MAX_REPLICAS:
                self.primary.notify("drop_topic", self.replicas.popitem(last=False)[0])
        else:
            sent = None if self.count_sent is None else self.count_sent()
            self.node.catch_up(self.primary)
            if sent is None or sent > self.received:
                self.node.result(self.primary.request("await_notices"))
        self.node.result(replica.fetch)
        return replica

    def change(
        self,
        peer: Peer,
        name: Hashable,
        number: int,
        label: str,
        method: str | None,
        payload: object,
        problem: str | None,
    ) -> None:
        """The service `subscription`: apply one notice of `TopicRegistry.notify_reader`."""
        self.received += 1
        replica = self.replicas.get(name)
        if replica is None:
            return
        replica.unreachable.pop(number, None)
        if problem is None:
            try:
                ref = self.node.encoding.unpack(payload)
                if method is None:
                    replica.subscribers.pop(ref, None)
                else:
                    replica.subscribers[ref] = _method_of(self.node, ref, method)
            except Exception as error:
                problem = str(error)
        if problem is not None and method is not None:
            replica.unreachable[number] = Unreachable(label, method, problem)


class ReplicatedTopic(Topic):
    """A topic on a reader. It subscribes through the primary, and publishes from the replica."""

    def __init__(self, replicas: TopicReplicas, name: Hashable) -> None:
        super().__init__(replicas.node.thread, replicas.node.host.subscriptions, name)
        self._replicas = replicas

    @property
    def subscribers(self) -> int:
        replica = self._refresh()
        return len(replica.subscribers) + len(replica.unreachable)

    def _subscribe(self, ref: Ref[object], method: Callable[..., object]) -> None:
        cell: Cell = address_in(self._thread, ref)[0]
        name = cell.kind.resolve(method).name
        self._replicas.node.call(self._replicas.primary, "subscribe", self._name, ref, name)

    def _unsubscribe(self, ref: Ref[object]) -> None:
        self._replicas.node.call(self._replicas.primary, "unsubscribe", self._name, ref)

    def publish(self, /, *args: object, **keywords: object) -> int:
        args = with_keywords(args, keywords)
        replica, dead_letters = self._refresh(), self._thread.dead_letters
        for each in replica.unreachable.copy().values():
            dead_letters.record(each.label, each.method, args, each.reason)
        return tell_all(replica.subscribers.copy(), args, dead_letters)

    def _audience(self) -> dict[Ref[object], Callable[..., object]]:
        return self._refresh().subscribers

    def _refresh(self) -> TopicReplica:
        return calls.wait_for_call(self._thread, partial(self._replicas.refresh, self._name))


def _method_of(node: Node, ref: object, name: str) -> Any:
    return getattr(address_in(node.thread, ref)[0].kind.cls, name)
