"""Fails the messages that wait too long for an owner or a link, with `Unavailable`.

The same task drops peers that a `Ref` has named but that etcd does not list. It runs on the node's
first thread.
"""

from __future__ import annotations

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from reactor._remote.peer import Peer
from reactor._remote.proxy import Proxy
from reactor.cluster import Unavailable
from reactor.cluster._sharding.route import ShardRoute

if TYPE_CHECKING:
    from reactor.cluster._node import ClusterNode

TIMEOUT_LEASES = 3  # one for a dead owner's lease to end, and time for etcd to elect a leader
CHECK_INTERVAL = 0.25


async def expire_undeliverable(node: ClusterNode) -> None:
    waiting: dict[Proxy | Peer, float] = {}  # when each was first seen waiting
    while True:
        await asyncio.sleep(CHECK_INTERVAL)
        now, earlier, waiting = monotonic(), waiting, {}
        for peer in [node.no_owner, *node.peers.copy().values()]:
            if peer.ready:
                continue
            for proxy in list(peer.flows.values()):
                if proxy.mailbox.size or proxy.stopping:
                    waiting[proxy] = earlier.get(proxy, now)
                    _expire_if_overdue(node, proxy, now - waiting[proxy])
            if peer is not node.no_owner and peer.name not in node.view.members:
                # A `Ref` can arrive before etcd's event for the node's join, so wait a while.
                waiting[peer] = earlier.get(peer, now)
                if now - waiting[peer] > node.settings.lease / 2 and peer.name != node.name:
                    node.drop_peer(node.peers.pop(peer.name))


def _expire_if_overdue(node: ClusterNode, proxy: Proxy, waited: float) -> None:
    """Fail the proxy's messages if they are overdue, or if no node can ever take them."""
    is_overdue = waited > TIMEOUT_LEASES * node.settings.lease
    if proxy.peer is not node.no_owner:
        if is_overdue:
            proxy.turn_away(Unavailable(f"{proxy.peer} has been out of reach for {waited:.0f} s"))
        return
    assert isinstance(proxy.group, ShardRoute)  # only a route's proxies can lack an owner
    name = proxy.group.router.name
    if node.view.servers(name):
        if is_overdue:
            proxy.turn_away(Unavailable(f"{proxy} has had no owner for {waited:.0f} s"))
    elif is_overdue or (node.host.root.stopping and not node.may_still_serve(name)):
        proxy.turn_away(Unavailable(f"no node of the cluster serves {name}"))
