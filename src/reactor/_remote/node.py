"""`Node`: one system among several, with its peers and the services that they may call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from reactor._core.actors import lifecycle
from reactor._core.actors.cell import Cell
from reactor._core.actors.runtime import Runtime
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls
from reactor._remote import pool_refs
from reactor._remote.deadlock import DeadlockDetector
from reactor._remote.directory import Directory
from reactor._remote.link import Encoding, Record
from reactor._remote.peer import Peer
from reactor._remote.proxy import Proxy


class Node:
    """The base of a worker process, of its parent, and of a member of a cluster.

    A service is a function in `services`. It takes the calling `Peer` and the request's arguments,
    and returns a result, or a `ReplyCore` in order to answer later.

    A subclass makes the links and gives each an `Inbound`. If it sets `entities_move`, it also
    implements `take_back`, `forward`, `find_shard` and `after_shard`.
    """

    entities_move = False

    def __init__(self, host: Runtime, name: Hashable, encoding: Encoding, first_ident: int) -> None:
        self.host = host
        self.thread = host.thread
        self.name = name
        self.label = self.label_of(name)
        self.encoding = encoding
        self.directory = Directory(self, first_ident)
        self.peers: dict[Hashable, Peer] = {}
        self.services: dict[str, Callable[..., object]] = {
            "watch": self.watch,
            "stop": self.stop,
            "ended": self.ended,
            "closed": self.closed,
            "keys": self.keys,
            "members": partial(pool_refs.members, self),
        }
        self.on_loss: list[Callable[[Peer], object]] = []
        self.deadlock_detector = DeadlockDetector(self)
        assert host.quiescence is not None
        self.quiescence = host.quiescence
        self.quiescence.proxies, self.quiescence.has_successors = self.proxies, self.has_successors

    def label_of(self, name: Hashable) -> str:
        raise NotImplementedError

    def block_until(self, reply: ReplyCore) -> None:
        """Block until the reply has ended, and meanwhile serve the links and nothing else."""
        raise NotImplementedError

    def catch_up(self, peer: Peer) -> None:
        """Process the records that the peer has sent so far."""
        raise NotImplementedError

    def proxies(self) -> Iterator[Cell]:
        """Yield the proxies that have messages, watches or stops under way."""
        for peer in list(self.peers.values()):
            yield from peer.flows.values()

    def has_successors(self) -> bool:
        """Return whether other nodes will take over this one's entities when it shuts down."""
        others = [peer for peer in list(self.peers.values()) if peer.name != self.name]
        return self.entities_move and any(peer.ready for peer in others)

    def find_new(self, peer: Peer, ident: Hashable) -> Cell | None:
        """Look again for a cell that a peer has named,
        on a node where a name can precede its cell.
        """
        return None

    def peer(self, name: Hashable) -> Peer:
        """Return the peer of this name, making it if need be. Any thread may call this."""
        known = self.peers.get(name)
        if known is not None:
            return known
        return self.peers.setdefault(name, self.new_peer(name))

    def new_peer(self, name: Hashable) -> Peer:
        return Peer(
            self.thread, self.encoding, name, self.label_of(name), self.deadlock_detector.arm
        )

    def call(self, peer: Peer, service: str, *args: object) -> Any:
        """Call a peer's service and block for the result, for parts of the API that are not
        awaited.

        Any thread may call this. A node that blocks here still serves requests, so two nodes may
        call each other.
        """
        return calls.wait_for_call(self.thread, lambda: self.result(peer.request(service, *args)))

    def result(self, reply: ReplyCore) -> object:
        self.block_until(reply)
        return reply.outcome()

    def lose(self, peer: Peer, cause: BaseException, for_good: bool) -> None:
        """Handle the end of the peer's link. `for_good` says that the peer will not be back."""
        peer.lose(cause, for_good)
        for callback in self.on_loss:
            callback(peer)

    def announce_end(self, ident: Hashable, cell: Cell) -> None:
        """Tell every peer that a cell has ended, since any of them may have a `Ref` to it.

        The notice precedes, on each link, whatever happens because of that end.
        """
        failure = self.packed_failure(cell)
        for peer in list(self.peers.values()):
            peer.notify("closed", ident, failure)

    # Only where `entities_move`

    def take_back(self, peer: Peer, call: Record) -> None:
        """Send a call again that the peer has returned, because its entity has moved."""
        raise NotImplementedError

    def forward(self, call: Record) -> bool:
        """Pass on a tell that cannot be returned to its sender. Return whether that worked."""
        raise NotImplementedError

    def find_shard(self, ident: Any) -> Cell | None:
        """Return the local shard with this ident, if it takes messages."""
        raise NotImplementedError

    def after_shard(self, ident: Any, then: Callable[[], object]) -> None:
        """Call `then` once the shard has sent back the calls that reached it earlier."""
        raise NotImplementedError

    # Services

    def watch(self, peer: Peer, ident: Hashable, key: object) -> ReplyCore | bool | None:
        """Answer when the actor has ended, with the exception that ended it, if any."""
        cell = self.directory.find(ident) or self.find_new(peer, ident)
        if cell is None:
            return None
        reply: ReplyCore = calls.call_on(cell.thread, partial(self._watch, cell, key))
        return reply

    def stop(
        self, peer: Peer, ident: Hashable, key: object, grace: float
    ) -> ReplyCore | bool | None:
        """Stop the actor, and answer as `watch` does."""
        cell = self.directory.find(ident) or self.find_new(peer, ident)
        if cell is None:
            return None
        reply: ReplyCore = calls.call_on(cell.thread, partial(self._stop, cell, key, grace))
        return reply

    def ended(self, peer: Peer, ident: Hashable, failure: object) -> None:
        """End the proxy for a peer's actor, which also notifies its watchers."""
        proxy = self.directory.proxies.get((peer.name, ident))
        if proxy is not None:
            proxy.end(None if failure is None else self.encoding.unpack_error(failure))

    def closed(self, peer: Peer, ident: Hashable, failure: object) -> None:
        """Make the proxy for a peer's actor refuse messages. Its watchers get their own answer."""
        proxy = self.directory.proxies.get((peer.name, ident))
        if isinstance(proxy, Proxy):
            proxy.close(None if failure is None else self.encoding.unpack_error(failure))

    def keys(self, peer: Peer | None, ident: Hashable, question: str, key: object) -> object:
        """Answer "has", "count" or "list" about the running entities of a group."""
        awake = getattr(self.directory.find(ident), "entities", {})
        if question == "has":
            return key in awake
        return len(awake) if question == "count" else list(awake.copy())

    def packed_failure(self, cell: Cell | None) -> object:
        failure = (
            None
            if cell is None or cell.supervision_state is None
            else cell.supervision_state.failure
        )
        return None if failure is None else self.encoding.pack_error(failure)

    def _watch(self, cell: Cell, key: object, reply: ReplyCore) -> None:
        self._answer_at_end(cell.route(key), reply)

    def _stop(self, cell: Cell, key: object, grace: float, reply: ReplyCore) -> None:
        target = cell if key is None else cell.find(key)
        if target is None:
            reply.succeed(None)
        else:
            reply.recipient, reply.is_stop = target, True
            self._answer_at_end(target, reply)
            lifecycle.stop(target, grace)

    def _answer_at_end(self, cell: Cell, reply: ReplyCore) -> None:
        supervision_state = supervision_of(cell)
        supervision_state.observe(reply, partial(self.answer_ended, cell, reply))
        reply.subscribe(partial(supervision_state.forget, reply))

    def answer_ended(self, cell: Cell, reply: ReplyCore) -> None:
        reply.succeed(self.packed_failure(cell))
