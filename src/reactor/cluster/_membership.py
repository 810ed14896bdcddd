"""`system.cluster`: the public view of the cluster, and the node's join and leave.

Importing this module checks that the `cluster` extra is installed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Hashable
from functools import partial

from reactor._base.extras import needs_extra

with needs_extra("cluster", "a cluster"):
    import aiohttp  # noqa: F401
    import msgspec  # noqa: F401
    import zmq  # noqa: F401

from reactor._core.actors.handlers import extension_of
from reactor._core.messaging.reply import Reply
from reactor._core.scheduling import calls
from reactor.cluster import Cluster, ClusterError, _leaving
from reactor.cluster._links.keys import CurveKeys
from reactor.cluster._locks.arbiter import EtcdArbiter
from reactor.cluster._metrics import cluster_metrics
from reactor.cluster._node import ClusterNode, new_name
from reactor.cluster._placement import ClusterPlacement
from reactor.cluster._sharding import delivery_timeout
from reactor.cluster._sharding.cluster_view import shard_of
from reactor.locks import Locks
from reactor.monitor import Monitor
from reactor.net._runtime import NetRuntime

POLL_INTERVAL = 0.01


class Membership:
    """This node's view of its cluster. Any thread may use it."""

    def __init__(self, settings: Cluster, processes: int) -> None:
        if not isinstance(settings, Cluster):
            raise TypeError(
                f"cluster must be a reactor.cluster.Cluster, got {type(settings).__name__}"
            )
        if processes:
            raise ValueError(
                "a node of a cluster has no worker processes; run a node for each core instead"
            )
        self._settings = settings
        self._node: ClusterNode | None = None
        self.name = settings.name
        self.shards = settings.shards
        self.node = new_name()

    @property
    def address(self) -> str:
        """The address at which other nodes reach this one."""
        return self._joined().mesh.address

    @property
    def nodes(self) -> list[str]:
        """The names of all members, including this node."""
        node = self._joined()
        return calls.wait_for_call(node.thread, partial(sorted, node.view.members))

    def nodes_serving(self, cls: type) -> list[str]:
        """The names of the members that host entities of this class."""
        node, name = self._joined(), extension_of(cls).cluster_name(cls)
        return sorted(calls.wait_for_call(node.thread, partial(node.view.servers, name)))

    def shard_of(self, key: Hashable) -> int:
        """The number of the key's shard, which is the same for every class."""
        return shard_of(key, self.shards)

    def owner_of(self, cls: type, key: Hashable) -> str | None:
        """The node that owns the key's shard, or None if no node does.

        The entity starts there if it is not awake. An entity that was awake before that node joined
        may still be on another.
        """
        node, name = self._joined(), extension_of(cls).cluster_name(cls)
        owner = calls.wait_for_call(node.thread, partial(node.view.owner, name, self.shard_of(key)))
        return owner and owner.node

    def is_sole_host(self, cls: type, key: Hashable) -> bool:
        """Whether this is the only node on which the key's entity can be awake now.

        That is the shard's owner, except while the shard moves: an entity that has stayed on the
        former owner belongs to that node, and for a moment a key may belong to none.
        """
        node, name = self._joined(), extension_of(cls).cluster_name(cls)

        def check() -> bool:
            manager = node.managers.get(name)
            claim = None if manager is None else manager.claims.get(self.shard_of(key))
            return claim is not None and claim.is_sole_host(key)

        return calls.wait_for_call(node.thread, check)

    def settled(self, nodes: int = 1) -> Reply[None]:
        """Wait until the cluster has settled with at least `nodes` nodes.

        It has settled when that many nodes serve each class that this one has passed to
        `system.entities`, every shard has its assigned owner, and all members are linked to this
        node. Entities that stay on a shard's former owner are not waited for.
        """
        node = self._joined()

        async def wait() -> None:
            while not _is_settled(node, nodes):
                await asyncio.sleep(POLL_INTERVAL)

        reply: Reply[None] = calls.run_task(node.thread, wait)
        return reply

    def _joined(self) -> ClusterNode:
        if self._node is None:
            raise calls.system_stopped()
        return self._node

    # Called by the system

    async def _join(
        self, runtimes: list[NetRuntime], locks: Locks, monitor: Monitor, store: str
    ) -> ClusterPlacement:
        """Listen for links and join the cluster. Return the placement that the system must use.

        `store` identifies the system's store, and is empty if it has none.
        """
        keys = CurveKeys(self._settings)
        node = self._node = ClusterNode(runtimes, self._settings, self.node, keys)
        placement = ClusterPlacement(runtimes, node)
        node.store = store
        locks._use_arbiter(EtcdArbiter(node.session))
        await node.session.start(node.record())
        _check_store(node)
        _leaving.add_leave_step(node)
        node.start_task(delivery_timeout.expire_undeliverable(node))
        monitor.add_source(partial(cluster_metrics, node))
        monitor.add_check("cluster", lambda: node.session.lease.valid)
        return placement

    async def _leave(self) -> None:
        """Revoke the lease. The system has closed its runtime by now, which ended the links."""
        if self._node is not None:
            try:
                await self._node.session.close()
            finally:
                await asyncio.gather(*self._node.tasks, return_exceptions=True)


def _check_store(node: ClusterNode) -> None:
    """Refuse a member with another store, as an entity that moved there would lose its state."""
    for name, member in node.view.members.items():
        if node.store and member.record.store not in ("", node.store):
            raise ClusterError(
                f"node {name} has another store; all nodes need the same database and schema"
            )


def _is_settled(node: ClusterNode, count: int) -> bool:
    view = node.view
    # Without a lease the view is stale.
    if len(view.members) < count or not node.session.lease.valid:
        return False
    for name in node.classes:
        servers = view.servers(name)
        if len(servers) < count or (name in node.managers and node.name not in servers):
            return False
        for number, assigned in enumerate(view.assigned_nodes(name)):
            owner, ownerships = view.owner(name, number), view.ownerships(name, number)
            if (
                owner is None
                or owner.node != assigned
                or any(e.node not in servers for e in ownerships)
            ):
                return False
    is_fenced = all(each.is_settled() for each in node.claims.values())
    return is_fenced and all(node.peer(member).ready for member in view.members)
