"""`system.topic(name)` in a cluster."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from reactor._base.keywords import with_keywords
from reactor._core.actors.actor_cell import ActorCell
from reactor._core.actors.naming import Namer
from reactor._core.groups.topics import Topic
from reactor._core.messaging import outboxes
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import address_in, tell_all
from reactor._core.scheduling import calls
from reactor.cluster._sharding.shard import Shard
from reactor.cluster._topics.frozen_arguments import FrozenArguments, take_snapshot
from reactor.cluster._topics.protocol import ClusterTopics
from reactor.cluster._topics.subscription_table import (
    Audience,
)


class SharedTopic(Topic):
    """A topic whose subscriptions are in the cluster's table. Any thread may use it."""

    def __init__(self, cluster_topics: ClusterTopics, name: Hashable) -> None:
        super().__init__(cluster_topics.node.thread, cluster_topics.node.host.subscriptions, name)
        self._cluster_topics = cluster_topics

    def unsubscribe(self, ref: Ref[object]) -> None:
        """End a subscription, unless a durable entity ends its own while it moves.

        A move runs `on_stop`, but the entity has not ended, and must keep its subscriptions.
        """
        caller = Namer(self._thread).caller()
        if not (
            isinstance(caller, ActorCell) and _is_durable_and_moving(caller) and caller.ref == ref
        ):
            super().unsubscribe(ref)

    def _subscribe(self, ref: Ref[object], method: Callable[..., object]) -> None:
        name = address_in(self._thread, ref)[0].kind.resolve(method).name
        calls.wait_for_call(
            self._thread, partial(self._cluster_topics.subscribe, self._name, ref, name)
        )

    def _unsubscribe(self, ref: Ref[object]) -> None:
        calls.wait_for_call(
            self._thread, partial(self._cluster_topics.unsubscribe, self._name, ref)
        )

    def publish(self, /, *args: object, **keywords: object) -> int:
        self._thread.refuse_if_forked()  # a child's copy of the table's lock may be held for ever
        args = with_keywords(args, keywords)
        snapshot, outbox = take_snapshot(args), outboxes.open_outbox()
        if outbox is None:
            audience = self._cluster_topics.publish(self._name, snapshot)
        else:
            audience = self._audience().copy()
            outbox.hold(
                partial(self._commit, args, snapshot, audience, self._cluster_topics.table.now())
            )
        return tell_all(audience, args, self._thread.dead_letters)

    def _commit(
        self,
        args: tuple[object, ...],
        snapshot: FrozenArguments | None,
        told: Audience,
        called_at: int,
    ) -> None:
        """Log a transaction's publication when it commits.

        Also tell the subscribers that subscribed before `publish` was called, but that this node
        heard of only since.
        """
        cluster_topics = self._cluster_topics
        for ref, method in cluster_topics.publish(self._name, snapshot).items():
            entry = (
                None
                if ref in told
                else cluster_topics.table.entries.get(cluster_topics.key_of(self._name, ref))
            )
            if entry is not None and entry.since < called_at:
                values = args if snapshot is None else snapshot.restore()
                tell_all({ref: method}, values, self._thread.dead_letters)

    def _audience(self) -> Audience:
        return self._cluster_topics.table.audience_of(self._name)


def _is_durable_and_moving(cell: ActorCell) -> bool:
    shard = cell.parent
    if not (isinstance(shard, Shard) and shard.is_durable):
        return False
    return cell in shard.in_move or cell in shard.moved
