"""`ClusterNode`: the object that joins the parts of a cluster member together.

    _coordination   the etcd session, which reports members, claims and the lease to the node
    _links          the mesh, which reports links that open and end
    _sharding       routers and shard managers, which the node tells of changes in etcd
    _topics         follows the node through its callback lists
    _locks          uses the etcd session alone

A peer outlives its links: after a lost link, its queued messages wait for the next. The peer ends
when its node is dropped from etcd. If that node joins again, it is a new peer, and the old proxies
stay dead.

A node belongs to the system's first thread, except where a method says otherwise.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable
from contextvars import Context
from functools import partial

from msgspec import json

from reactor._base.log import logger
from reactor._core.actors.cell import Cell
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls
from reactor._remote.inbound import Inbound
from reactor._remote.link import PeerLink, Record
from reactor._remote.node import Node
from reactor._remote.peer import Peer
from reactor._remote.supervision_state import ELSEWHERE
from reactor.cluster import Cluster, OutcomeUnknown
from reactor.cluster._coordination.layout import NodeRecord
from reactor.cluster._coordination.lease import Lease
from reactor.cluster._coordination.session import EtcdSession
from reactor.cluster._links import refs
from reactor.cluster._links.encoding import MsgpackEncoding
from reactor.cluster._links.keys import CurveKeys
from reactor.cluster._links.loopback import Loopback
from reactor.cluster._links.mesh import Mesh
from reactor.cluster._sharding import shard_services, store_health
from reactor.cluster._sharding.claim import ShardClaim
from reactor.cluster._sharding.cluster_view import ClusterView, Member, split_ident
from reactor.cluster._sharding.requests import RetriedRequest
from reactor.cluster._sharding.route import ShardRoute
from reactor.cluster._sharding.router import Router
from reactor.cluster._sharding.shard import ClosedTerm, Shard
from reactor.cluster._sharding.shard_moves import ShardManager
from reactor.net._runtime import NetRuntime


def new_name() -> str:
    """Return a name that no other run has, so no message for one run can reach the next."""
    return f"{re.sub(r'[^A-Za-z0-9.-]', '-', socket.gethostname())[:63]}-{secrets.token_hex(4)}"


class ClusterNode(Node):
    """This system as a member of a cluster. It is also its session's `SessionListener`."""

    entities_move = True
    host: NetRuntime
    name: str
    no_owner: Peer

    def __init__(
        self, runtimes: list[NetRuntime], settings: Cluster, name: str, keys: CurveKeys
    ) -> None:
        export, rebuild = partial(refs.export_ref, self), partial(refs.import_ref, self)
        encoding = MsgpackEncoding(self.label_of(name), settings.max_message, export, rebuild)
        super().__init__(runtimes[0], name, encoding, 1)
        self.settings = settings
        self.roots = [runtime.root for runtime in runtimes]
        self.view = ClusterView(settings.shards)
        self.store = ""  # identifies this node's store; empty if it has none
        self.no_owner = self.new_peer(None)  # never ready: it holds messages for unowned shards
        self.classes: dict[str, type] = {}  # by name: those passed to `system.entities`
        # By name, then by class: a `Ref` that arrives before its class is registered has another.
        self.routers: dict[str, dict[type, Router]] = {}
        # By the claim's node and ident.
        self.routes_by_claim: dict[tuple[Hashable, int], list[ShardRoute]] = {}
        self.managers: dict[str, ShardManager] = {}  # by name: the classes that this node serves
        self.claims: dict[int, ShardClaim] = {}  # by ident
        self.retried_requests: dict[RetriedRequest, None] = {}
        self.key_lists: dict[int, set[object]] = {}  # keys received so far, by request number
        self.shard_serials = itertools.count(1)
        self.tasks: set[asyncio.Task[None]] = set()
        self.on_link: list[Callable[[Peer], object]] = []
        self.on_departure: list[Callable[[Peer], object]] = []  # after a peer has been dropped
        self.on_members: list[Callable[[], object]] = []  # after `view.members` has changed
        self.before_leaving: list[Callable[[], Awaitable[object]]] = []
        self.on_close: list[Callable[[], object]] = []
        self.topic_buckets: set[int] = set()  # for `NodeRecord.topics`
        self.services.update(
            ready=lambda peer: None,
            farewell=self.on_peer_leaving,
            bindings=self.bindings,
            reaches_store=partial(store_health.answer, self),
        )
        shard_services.register(self)
        loopback = Loopback(self.thread)
        loopback.start(self.connected(name, loopback))
        self.session = EtcdSession(settings, name, keys.fingerprint, self)
        self.mesh = Mesh(self.thread, settings, name, keys, self.connected, self.lost)
        self.host.connects.add(self.close)

    def label_of(self, name: Hashable) -> str:
        return f"node {name}"

    def new_peer(self, name: Hashable) -> Peer:
        peer = super().new_peer(name)
        peer.outlives_links, peer.unknown_outcome = True, OutcomeUnknown
        return peer

    def start_task(self, coroutine: Coroutine[object, None, None]) -> None:
        """Start a task that is cancelled when the node closes."""
        self.tasks.add(self.thread.loop.create_task(coroutine, context=Context()))

    def close(self) -> None:
        """End the tasks and links, and fail whatever still waits for a peer. The lease remains."""
        for task in self.tasks:
            task.cancel()
        for callback in self.on_close:
            callback()
        for request in list(self.retried_requests):
            request.cancel()
        self.mesh.close()
        stopped = calls.system_stopped()
        for peer in [self.no_owner, *self.peers.values()]:
            if peer.link is not None:
                peer.link.closed = True
            peer.lose(stopped, True)

    # etcd

    def record(self) -> bytes:
        """Return the encoded `NodeRecord` that etcd should have for this node now."""
        supervisors = {
            name: each.supervisor for name, each in self.managers.items() if not each.is_withdrawn
        }
        classes = [name for name, supervisor in supervisors.items() if not supervisor.stopping]
        closing = [name for name, supervisor in supervisors.items() if supervisor.is_leaving()]
        where = self.mesh.address, socket.gethostname(), os.getpid()
        leaving, topics = self.host.root.stopping, sorted(self.topic_buckets)
        return json.encode(NodeRecord(*where, classes, leaving, self.store, closing, topics=topics))

    def announce(self) -> None:
        self.session.announce(self.record())

    def keys_changed(self, keys: Collection[str]) -> None:
        """Apply changes in etcd to the view, then to the links, routes, peers and managers."""
        if self.thread.inbox.closed:
            return
        before = dict(self.view.members)
        shards = {self.view.update(key, self.session.mirror) for key in keys}
        departed = [node for node in before if not _is_same_member(before[node], self.view, node)]
        for node in departed:  # first, so that no route waits for an answer from such a node
            if node != self.name:
                self.mesh.remove_member(node, _dropped_error(node))
        # Remove the peers before the routes follow: a node that has rejoined needs a new one.
        gone = [self.peers.pop(n) for n in departed if n != self.name and n in self.peers]
        for name, number in filter(None, shards):
            for router in list(self.routers.get(name, {}).values()):
                if number in router.routes:
                    router.routes[number].follow_claims()
        for peer in gone:
            self.drop_peer(peer)
        for node, member in self.view.members.items():
            if node != self.name and (node in departed or node not in before):
                self.mesh.add_member(node, member.record.address)
        if None in shards:
            for callback in self.on_members:
                callback()
        for name, manager in self.managers.items():
            if None in shards or any(shard and shard[0] == name for shard in shards):
                manager.wake()

    def lease_lost(self, lease: Lease) -> None:
        """Abort every shard that was claimed under that lease."""
        for claim in list(self.claims.values()):
            if claim.lease is lease:
                claim.abort()

    def lease_gained(self, lease: Lease) -> None:
        for manager in self.managers.values():
            manager.last_write_revision = 0  # etcd may have been wiped
            manager.wake()

    # Peers

    def connected(self, name: str, link: PeerLink) -> Inbound:
        """Attach a new link to its peer, and return the receiver for the link's records."""
        peer = self.peer(name)
        peer.link = link
        inbound = Inbound(self, peer, link)
        peer.open()
        for request in [each for each in self.retried_requests if each.peer == name]:
            request.send()
        for callback in self.on_link:
            callback(peer)
        return inbound

    def lost(self, name: str, cause: BaseException) -> None:
        peer = self.peer(name)
        if peer.ready and not self.mesh.closed:  # otherwise one of the two nodes is leaving
            logger.warning("%s", cause)
        self.lose(peer, cause, False)

    def drop_peer(self, peer: Peer) -> None:
        """End a peer, and its proxies, for good. The caller has removed it from `peers`."""
        cause = _dropped_error(peer.name)
        self.lose(peer, cause, True)
        self.directory.drop_proxies(peer.name, cause)
        for callback in self.on_departure:
            callback(peer)

    def deliver_to_itself(self) -> None:
        """Deliver what this node has queued for its own entities, without waiting for credit."""
        itself = self.peer(self.name)
        itself.send_starved()
        if itself.link is not None:
            itself.link.flush()

    def on_peer_leaving(self, peer: Peer) -> ReplyCore:
        """The `farewell` service: stop sending to a peer that is about to close.

        The answer waits for a round trip, so the peer has by then dealt with all that was sent to
        it.
        """
        peer.ready = False
        return peer.request("ready")

    # Routes

    def router(self, name: str, cls: type) -> Router:
        """Return the router for a class, and create it if needed. Any thread may call this."""
        routers = self.routers.setdefault(name, {})
        return routers.get(cls) or routers.setdefault(cls, Router(self, name, cls))

    def may_still_serve(self, name: str) -> bool:
        """Whether a leaving node, this or another, would still claim the class's shards.

        It does so if it finds that no other node serves the class.
        """
        if name in self.managers and not self.managers[name].supervisor.has_left:
            return True
        others = [member for node, member in self.view.members.items() if node != self.name]
        return any(name in member.record.closing for member in others)

    def bindings(self, peer: Peer, name: str) -> list[tuple[int, int]]:
        """The `bindings` service: if this node is leaving, say where its messages to a class go.

        See `Router.bindings`. Its messages for the peer that asks are sent ahead of the answer.
        """
        if not self.host.root.stopping:
            return []
        peer.send_starved()
        routers = list(self.routers.get(name, {}).values())
        return [binding for router in routers for binding in router.bindings()]

    def take_back(self, peer: Peer, call: Record) -> None:
        """Pass a call that the peer has returned to the route that sent it."""
        routes = self.routes_by_claim[peer.name, split_ident(call[2])[0]]
        # There are several routes only if a `Ref` arrived before its class was registered.
        next(each for each in routes if hasattr(each.kind.cls, call[4])).take_back(peer, call)

    def forward(self, call: Record) -> bool:
        """Forward a tell whose entity has moved and whose sender has gone, if that is possible."""
        claim = self.claims.get(split_ident(call[2])[0])
        if claim is not None:
            claim.manager.router.route(claim.number).forward(call)
        return claim is not None

    # Shards. A shard's ident is negative, and encodes the index of its thread.

    def new_shard_ident(self, thread: int) -> int:
        return -(next(self.shard_serials) * len(self.roots) + thread)

    def after_shard(self, ident: int, then: Callable[[], object]) -> None:
        """Call `then` after the shard's thread has returned the messages that it has so far."""
        thread = self.roots[-split_ident(ident)[0] % len(self.roots)].thread
        calls.run_on(thread, partial(calls.run_on, self.thread, then))

    def find_shard(self, ident: int) -> Cell | None:
        """Return the cell for the shard and term that `ident` names, or None if it has ended."""
        shard_ident, term = split_ident(ident)
        claim = self.claims.get(shard_ident)
        if claim is None:
            return None
        return self.directory.cells.get(ident) or claim.earlier_term(term)

    def is_ended_shard(self, ident: Hashable) -> bool:
        return isinstance(ident, int) and ident < 0 and self.find_shard(ident) is None

    def watch(self, peer: Peer, ident: Hashable, key: object) -> ReplyCore | bool | None:
        if self.is_ended_shard(ident):
            return ELSEWHERE
        return super().watch(peer, ident, key)

    def stop(
        self, peer: Peer, ident: Hashable, key: object, grace: float
    ) -> ReplyCore | bool | None:
        if self.is_ended_shard(ident):
            return ELSEWHERE
        return super().stop(peer, ident, key, grace)

    def _stop(self, cell: Cell, key: object, grace: float, reply: ReplyCore) -> None:
        term = cell.closed_term if isinstance(cell, Shard) else cell
        if not isinstance(term, ClosedTerm):
            super()._stop(cell, key, grace, reply)
        elif (entity := term.route(key)) is term:
            reply.succeed(ELSEWHERE)
        else:
            super()._stop(entity, None, grace, reply)

    def _answer_at_end(self, cell: Cell, reply: ReplyCore) -> None:
        if isinstance(cell, ClosedTerm):
            reply.succeed(ELSEWHERE)
        else:
            super()._answer_at_end(cell, reply)

    def answer_ended(self, cell: Cell, reply: ReplyCore) -> None:
        """Answer a watch or a stop. If the entity has only moved, tell the caller to follow it."""
        shard = cell.parent
        if isinstance(shard, Shard) and cell in shard.moved:
            reply.succeed(shard.moved[cell])
        else:
            super().answer_ended(cell, reply)


def _is_same_member(member: Member, view: ClusterView, node: str) -> bool:
    return node in view.members and view.members[node].joined == member.joined


def _dropped_error(node: Hashable) -> ConnectionError:
    return ConnectionError(f"node {node} is no longer in the cluster")
