"""A `Pool` whose members are elsewhere: its class, and the listing of those members.

Whether a `Ref` is a pool's travels with each `Ref`, as the pool's size, and not with its address.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from reactor._core.actors.cell import Cell
from reactor._core.groups.broadcast import Members
from reactor._core.groups.pool import new_pool_ref
from reactor._core.groups.pool_ref import LocalPoolRef, Pool, pool_class
from reactor._core.messaging import markers
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls
from reactor._remote.peer import Peer
from reactor._remote.proxy import Forwarder, Proxy
from reactor._remote.refs import RemoteRef

if TYPE_CHECKING:
    from reactor._remote.node import Node


def _list_members(pool: Pool[object], priority: int) -> ReplyCore:
    if isinstance(pool._home, Proxy):
        return list_members_behind(pool._home, priority)
    return Pool._list_members(pool, priority)


RemotePoolRef = pool_class((RemoteRef, Pool), _list_members=_list_members)


def pool_at(cell: Cell, size: int) -> Pool[Any]:
    """Return a `Pool` of the right class for the cell, whether that is local or a `Forwarder`."""
    return new_pool_ref(RemotePoolRef if isinstance(cell, Forwarder) else LocalPoolRef, cell, size)


def size_of(ref: object) -> int:
    """Return the size of a pool, or 0 for any other `Ref`."""
    return ref.size if isinstance(ref, Pool) else 0


def list_members_behind(proxy: Proxy, priority: int) -> ReplyCore:
    """Return a reply with the members of the peer's pool. Any thread may call this."""
    listing: ReplyCore = calls.run_task(proxy.thread, partial(_request_members, proxy, priority))
    return listing


async def _request_members(proxy: Proxy, priority: int) -> Members:
    sent = ReplyCore(proxy.thread)
    markers.after_queued(proxy, priority, partial(calls.succeed, sent))
    await sent  # and the peer is ready
    if proxy.stopping:
        return []
    members: Members = await proxy.peer.request("members", proxy.ident, priority)
    return members


def members(node: Node, peer: Peer, ident: Hashable, priority: int) -> ReplyCore | Members:
    """The service that lists the members of a pool, or of one part of it."""
    pool: Any = node.directory.find(ident) or node.find_new(peer, ident)
    listing: ReplyCore | Members = [] if pool is None else pool.list_members(priority)
    return listing
