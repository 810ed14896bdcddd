"""The protocol that keeps topic subscriptions in step across a cluster.

Every node has a copy of all subscriptions (`subscription_table`) and tells the subscribers itself,
so a publication keeps its place among the publisher's other messages. A node may hear of a
subscription only after it has published. So each subscription carries the time at which it was
made, and each node logs its publications (`publication_log`) and sends a newly known subscriber
those that it missed.

Each subscription has one *home*: the node that watches the subscriber, and announces the
subscription and its end. A spawned actor's own node adopts its subscriptions. An entity's
subscriptions stay with the node that made them, and the oldest member adopts them when that node
goes. Of two concurrent changes, the one with the higher version wins.

The services are all one-way notices:

    topics_hello   first on each link. The peer answers with the subscriptions whose home it is
    subscription   one subscription or tombstone, with its start on the recipient's clock
    topics_synced  the end of that answer. A subscription that was not in it has ended
    topics_clock   a reading of the sender's clock, taken after a publication

Any thread may call `ClusterTopics.publish`. Everything else runs on the node's first thread.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from reactor._base.errors import ActorStopped
from reactor._core.actors.cell import Cell
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.groups.topics import Topic
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import address_in
from reactor._core.scheduling import calls
from reactor._remote.peer import Peer
from reactor._remote.proxy import Proxy
from reactor.cluster._sharding.delivery_timeout import CHECK_INTERVAL, TIMEOUT_LEASES
from reactor.cluster._sharding.route import ShardRoute
from reactor.cluster._topics.frozen_arguments import FrozenArguments
from reactor.cluster._topics.peer_state import (
    PeerClock,
    PeerState,
    TokenBucket,
    bucket_of,
    clock_identity,
)
from reactor.cluster._topics.subscription_table import (
    FINAL,
    Audience,
    Subscription,
    SubscriptionKey,
    SubscriptionState,
    SubscriptionTable,
    SubscriptionVersion,
)

if TYPE_CHECKING:
    from reactor.cluster._node import ClusterNode

LOG_LEASES = TIMEOUT_LEASES + 2  # so that dead letters for a dropped node still have arguments
TOMBSTONE_LEASES = 10
ADOPTION_DELAY = 2 * CHECK_INTERVAL  # for each older member, so that the oldest adopts first
CLOCK_NOTICES = 200  # the most per second, to all peers together
POLL_INTERVAL = 0.002


class ClusterTopics:
    """Keeps this node's table of subscriptions in step with those of the other nodes."""

    def __init__(self, node: ClusterNode) -> None:
        self.node = node
        self.table = SubscriptionTable(node.thread, node.host.context)
        self.peers: dict[Hashable, PeerState] = {}
        self.orphans: dict[SubscriptionKey, float] = {}  # when each one's home was dropped
        self.lease = int(node.settings.lease * 10**9)  # in nanoseconds, as the table's times are
        self.stamp = 0  # the highest stamp in any version seen so far
        self.clock_identity = clock_identity()
        self.clock_notices = TokenBucket(CLOCK_NOTICES)
        self.has_other_clocks = False
        node.services.update(
            topics_hello=self.on_hello,
            subscription=self.on_subscription,
            topics_synced=self.on_synced,
            topics_clock=self.on_clock,
        )
        node.on_members.append(self.on_members)
        node.on_link.append(self.on_link)
        node.on_loss.append(self.on_loss)
        node.on_departure.append(self.on_departure)
        node.before_leaving.append(self.await_subscriptions)
        node.on_close.append(self.close)
        node.start_task(self.run_maintenance())

    # This node's calls

    def publish(self, topic: Hashable, snapshot: FrozenArguments | None) -> Audience:
        """Log a publication, and return the subscribers that the caller must tell."""
        audience = self.table.publish(topic, snapshot)
        if self.has_other_clocks and self.clock_notices.has_tokens():
            calls.run_on(self.node.thread, self.send_clock)
        return audience

    def subscribe(self, topic: Hashable, ref: Ref[object], method: str) -> None:
        key = self.key_of(topic, ref)
        cell = address_in(self.node.thread, ref)[0]
        if isinstance(cell, Proxy) and (cell.has_stopped or cell.peer.gone is not None):
            return
        old = self.table.entries.get(key)
        since = (
            self.table.now() if old is None or old.state is SubscriptionState.ENDED else old.since
        )
        self.change(Subscription(key, ref, method, self.new_version(), since))

    def unsubscribe(self, topic: Hashable, ref: Ref[object]) -> None:
        """End a subscription. Leave a tombstone even if none is known, as one may be on its way."""
        key, now = self.key_of(topic, ref), self.table.now()
        old = self.table.entries.get(key) or Subscription(key, ref, "", self.new_version(), now)
        until = old.until if old.state is SubscriptionState.ENDED else now
        self.change(
            replace(old, version=self.new_version(), state=SubscriptionState.ENDED, until=until)
        )

    def key_of(self, topic: Hashable, ref: Ref[object]) -> SubscriptionKey:
        cell, key = address_in(self.node.thread, ref)
        if isinstance(cell, ShardRoute):
            return SubscriptionKey(topic, None, (cell.cluster_name(), key))
        return SubscriptionKey(topic, *self.node.directory.export(ref)[0][:2])

    def new_version(self) -> SubscriptionVersion:
        self.stamp = max(time.time_ns(), self.stamp + 1)
        return SubscriptionVersion(self.stamp, self.node.name, 0, self.node.name)

    # As a subscription's home

    def change(self, new: Subscription) -> None:
        """Make a change of which this node is the home, and announce it.

        The links are flushed, since the caller may go on to block the loop.
        """
        self.put(new)
        bucket = bucket_of(new.key.topic)
        if new.state is SubscriptionState.ACTIVE and bucket not in self.node.topic_buckets:
            self.node.topic_buckets.add(bucket)
            self.node.announce()
        for peer, clock in self.peers_with_hello():
            _send(peer, clock, new)
            if peer.link is not None:
                peer.link.flush()
        if self.is_watched_here(new):
            self.watch(new)

    def put(self, new: Subscription, settled_until: int = 0) -> None:
        """Store a subscription, and stop watching its subscriber if this is no longer its home."""
        old = self.table.entries.get(new.key)
        self.table.put(new, settled_until)
        self.orphans.pop(new.key, None)
        if old is not None and self.is_watched_here(old) and not self.is_watched_here(new):
            cell, key = address_in(self.node.thread, old.ref)
            calls.run_on(cell.thread, partial(_unwatch, cell, key, old.key.topic))

    def adopt(self, old: Subscription) -> None:
        """Make this node the subscription's home."""
        version = old.version._replace(adoptions=old.version.adoptions + 1, home=self.node.name)
        self.change(replace(old, version=version))

    def is_watched_here(self, entry: Subscription) -> bool:
        """Whether this node must watch the subscriber, to end the subscription when it stops.

        Only its own node watches a spawned actor. To any other, the actor would seem to end
        whenever its node lost its lease.
        """
        name = self.node.name
        is_home = entry.state is SubscriptionState.ACTIVE and entry.version.home == name
        return is_home and entry.key.node in (None, name)

    def watch(self, entry: Subscription) -> None:
        cell, key = address_in(self.node.thread, entry.ref)
        on_end = partial(calls.run_on, self.node.thread, partial(self.on_end, entry.key))
        if isinstance(cell, Proxy):  # an actor of this node that has already ended
            on_end()
        else:
            calls.run_on(cell.thread, partial(_watch, cell, key, entry.key.topic, on_end))

    def on_end(self, key: SubscriptionKey) -> None:
        """End a subscription for good, because its subscriber has stopped."""
        old = self.table.entries.get(key)
        if old is not None and self.is_watched_here(old):
            version = old.version._replace(adoptions=FINAL)
            self.change(
                replace(old, version=version, state=SubscriptionState.ENDED, until=self.table.now())
            )

    # Links

    def peers_with_hello(self) -> list[tuple[Peer, PeerClock]]:
        """Return the peers whose hello has come. The others get every subscription after theirs."""
        peers = self.peers.items()
        return [(self.node.peer(name), state.clock) for name, state in peers if state.clock]

    def on_members(self) -> None:
        members, now = self.node.view.members, self.table.now()
        for name, member in members.items():
            if name != self.node.name:
                state = self.peers.setdefault(name, PeerState(member.record, now - self.lease))
                state.record, state.dropped_at = member.record, None
        for other, state in self.peers.items():
            if other not in members and state.dropped_at is None:
                state.dropped_at = now

    def on_link(self, peer: Peer) -> None:
        homed = self.table.homed_at(str(peer.name))
        unconfirmed = {entry.key for entry in homed if entry.state is not SubscriptionState.ENDED}
        self.peers[peer.name].unconfirmed = unconfirmed
        peer.notify("topics_hello", self.clock_identity, self.table.now())

    def on_hello(self, peer: Peer, identity: str | None, reading: int) -> None:
        is_shared = identity is not None and identity == self.clock_identity
        clock = self.peers[peer.name].clock = PeerClock(reading, is_shared)
        now = self.table.now()
        if not is_shared:
            self.has_other_clocks = True
            peer.notify("topics_clock", now)  # the hello may have waited for a busy loop
        for entry in self.table.homed_at(self.node.name):
            is_recent = (
                entry.state is SubscriptionState.ENDED
                and entry.until > now - TIMEOUT_LEASES * self.lease
            )
            if entry.state is SubscriptionState.ACTIVE or is_recent or entry.key.node == peer.name:
                _send(peer, clock, entry)
        peer.notify("topics_synced", sorted(self.node.topic_buckets))

    def on_subscription(
        self,
        peer: Peer,
        packed_topic: object,
        ref: Ref[object],
        method: str,
        version: tuple[int, str, int, str],
        since: int,
        ended_ago: int | None,
    ) -> None:
        """Apply a peer's version of a subscription. If this node's is newer, send that back."""
        topic = self.node.encoding.unpack(packed_topic)
        state, key = self.peers[peer.name], self.key_of(topic, ref)
        new = Subscription(key, ref, method, SubscriptionVersion(*version), since)
        if ended_ago is not None:
            new = replace(new, state=SubscriptionState.ENDED, until=self.table.now() - ended_ago)
        self.stamp = max(self.stamp, new.version.stamp)
        state.unconfirmed.discard(key)
        state.known_buckets.add(bucket_of(topic))
        old = self.table.entries.get(key)
        if old is not None and old.version > new.version:
            if old.state is not SubscriptionState.SUSPENDED and state.clock is not None:
                _send(peer, state.clock, old)
        elif new.state is SubscriptionState.ENDED:
            # A tombstone that is sent again on a new link may be one that has expired here.
            self.put(new, 0 if state.is_synced or old is not None else state.unsure_since)
        elif key.node == self.node.name and new.version.home != self.node.name:
            self.adopt(new)
        else:
            self.put(new)

    def on_synced(self, peer: Peer, buckets: list[int]) -> None:
        """End the subscriptions of that home which it has not sent again on this link."""
        state = self.peers[peer.name]
        unconfirmed, state.unconfirmed = state.unconfirmed, set()
        for key in unconfirmed:
            old = self.table.entries.get(key)
            if (
                old is not None
                and old.version.home == peer.name
                and old.state is not SubscriptionState.ENDED
            ):
                self.put(replace(old, state=SubscriptionState.ENDED, until=self.table.now()))
        state.known_buckets.update(buckets)
        state.is_synced = state.has_synced = True

    def send_clock(self) -> None:
        """Send a clock reading to the peers on other machines, after a publication.

        The reading goes ahead of the publisher's next message. So if that message causes a
        subscription, the subscription is known to be later than the publication.
        """
        peers = [peer for peer, clock in self.peers_with_hello() if not clock.is_shared]
        self.clock_notices.spend(len(peers) or 1)
        for peer in peers:
            peer.notify("topics_clock", self.table.now())

    def on_clock(self, peer: Peer, reading: int) -> None:
        clock = self.peers[peer.name].clock
        if clock is not None:
            clock.observe(reading)

    def on_loss(self, peer: Peer) -> None:
        state = self.peers.get(peer.name)
        if state is not None:
            if state.is_synced:  # a link can be dead for most of a lease before it is seen to be
                state.unsure_since = self.table.now() - self.lease
            state.clock, state.is_synced = None, False

    # Nodes that have gone

    def on_departure(self, peer: Peer) -> None:
        """Suspend the subscriptions of a dropped node's actors, and adopt those of entities."""
        for entry in list(self.table.entries.values()):
            if entry.state is SubscriptionState.ACTIVE and entry.key.node == peer.name:
                self.put(replace(entry, state=SubscriptionState.SUSPENDED))
            elif entry.state is SubscriptionState.ACTIVE and entry.version.home == peer.name:
                self.orphans[entry.key] = time.monotonic()
        self.adopt_orphans()

    def adopt_orphans(self) -> None:
        """Adopt the subscriptions that have no home, once each older member has had its turn."""
        node, members = self.node, self.node.view.members
        if not self.orphans or node.name not in members or node.host.root.stopping:
            return
        joined = members[node.name].joined
        older = sum(each.joined < joined and not each.record.leaving for each in members.values())
        for key, since in list(self.orphans.items()):
            if time.monotonic() - since >= older * ADOPTION_DELAY:
                self.adopt(self.table.entries[key])

    async def run_maintenance(self) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            self.adopt_orphans()
            now = self.table.now()
            overdue = now - TIMEOUT_LEASES * self.lease
            self.table.abandon_suspended(overdue)
            for name, state in list(self.peers.items()):
                if state.dropped_at is not None and state.dropped_at < overdue:
                    self.report_unknown(name, self.peers.pop(name))
            self.table.expire(now - LOG_LEASES * self.lease, now - TOMBSTONE_LEASES * self.lease)

    def report_unknown(self, name: Hashable, state: PeerState) -> None:
        """Make dead letters of the publications for which that node may have had subscribers.

        The node's record in etcd shows its topics. But a node that has been busy since this one
        joined may not have written them yet, so every topic counts while such a node is still a
        member.
        """
        was_never_synced = not state.has_synced and state.dropped_at is None
        unknown = set(state.record.topics) - state.known_buckets
        if state.is_synced or not (was_never_synced or unknown):
            return
        reason = f"node {name} has not told this node of its subscriptions"
        with self.table.lock:
            log = self.table.log
            for topic in log.topics():
                if was_never_synced or bucket_of(topic) in unknown:
                    missed = log.between(topic, state.unsure_since, log.now())
                    self.table.report(f"any subscriber of {topic!r}", "publish", missed, reason)

    # Leaving the cluster

    async def await_subscriptions(self) -> None:
        """Before leaving, wait to hear from members that may subscribe to what this node published.

        Also wait until each new member has the subscriptions of entities, which outlive this node.
        Both waits together take at most half of the remaining grace period.
        """
        node = self.node
        grace = supervision_of(node.host.root).grace
        homed = self.table.homed_at(node.name)
        has_entity_subscriptions = any(
            each.state is SubscriptionState.ACTIVE and each.key.node is None for each in homed
        )
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if grace is None else grace.left() / 2):
                while any(
                    self.is_awaited(state, has_entity_subscriptions)
                    for state in self.peers.values()
                ):
                    await asyncio.sleep(POLL_INTERVAL)
        if self.table.log.latest:
            for reply in [peer.request("ready") for peer, _ in self.peers_with_hello()]:
                with contextlib.suppress(ActorStopped):
                    await reply  # the answer follows every subscription that the peer has sent

    def is_awaited(self, state: PeerState, has_entity_subscriptions: bool) -> bool:
        if state.is_synced or state.dropped_at is not None:
            return False
        has_published = self.table.log.latest > max(state.unsure_since, 0)
        if state.has_synced:
            return has_published and bool(state.record.topics)
        return has_published or has_entity_subscriptions

    def close(self) -> None:
        self.table.abandon_suspended(self.table.now())
        while self.peers:
            self.report_unknown(*self.peers.popitem())


def _send(peer: Peer, clock: PeerClock, entry: Subscription) -> None:
    ended_ago = (
        time.monotonic_ns() - entry.until if entry.state is SubscriptionState.ENDED else None
    )
    what = peer.encoding.pack_key(entry.key.topic), entry.ref, entry.method, tuple(entry.version)
    peer.notify("subscription", *what, clock.convert(entry.since), ended_ago)


def _watch(cell: Cell, key: object, topic: Hashable, on_end: Callable[[], object]) -> None:
    supervision_of(cell.route(key)).observe((Topic, topic), on_end)


def _unwatch(cell: Cell, key: object, topic: Hashable) -> None:
    target = cell.find(key)
    if target is not None:
        supervision_of(target).forget((Topic, topic))
