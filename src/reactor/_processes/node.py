"""A process as a `Node`: the parent, or a worker.

A call that must wait for another process, such as `spawn`, blocks the first thread and polls the
transport itself. Polls must not nest, so such a call is refused within a transport's callback.

A `Ref` can travel through a third process, and so arrive after the notice of its actor's end.
`ends` and `deaths` remember those notices, so that the new proxy is closed at once.
"""

from __future__ import annotations

import contextlib
import math
import select
import socket
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from reactor._base.errors import ActorStopped
from reactor._core.actors.cell import Cell
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls, forking
from reactor._processes import launching
from reactor._processes.definitions import DefinitionEntry
from reactor._processes.pickling import Pickling
from reactor._processes.socket_link import SOCKET_BUFFER, Poller, SocketLink
from reactor._remote.address import ActorAddress
from reactor._remote.inbound import Inbound
from reactor._remote.node import Node
from reactor._remote.peer import Peer
from reactor._remote.pool import hand_back
from reactor._remote.proxy import Proxy
from reactor._remote.refs import ref_to
from reactor.net._runtime import NetRuntime

PARENT = -1  # the workers are 0, 1, ...
# Each process has its own range of idents, so no actor gets the address of one that has died.
IDENTS_PER_GENERATION = 2**40
ENDS_KEPT = 4096  # for `Ref`s that are still on their way from a third process
POLLS_TO_CATCH_UP = 256  # the peer may never stop sending
IN_A_POLL = (
    "a call that waits for another process cannot be made while the transport is polled, as from"
    " a codec factory or a TLS callback; make it beforehand, or in a handler"
)


class ProcessNode(Node):
    """A process's links to the other processes of its system."""

    host: NetRuntime
    encoding: Pickling

    def __init__(self, host: NetRuntime, index: int, generation: int) -> None:
        encoding = Pickling(self.label_of(index), index == PARENT and not launching.imports_main())
        super().__init__(host, index, encoding, generation * IDENTS_PER_GENERATION)
        encoding.directory = self.directory
        # An address of this node gets a proxy only when its actor is gone and forgotten.
        self.peer(index).lose(ActorStopped(f"the actor in {self.label} has stopped"), True)
        self.links: dict[Peer, SocketLink] = {}
        self.sockets: set[socket.socket] = set()  # others that a forked child must close
        self.poller = Poller(self.thread)
        self.services["hand_back"] = partial(hand_back, self)
        self.services["define"] = self.define
        self.services["died"] = self.died
        self.services["drain"] = lambda peer, tracks: self.quiescence.survey(tracks)
        self.ends: OrderedDict[Hashable, None] = OrderedDict()  # the latest, by node and ident
        # For each worker's latest death: its generation, and the parent's next ident at that time.
        self.deaths: dict[Hashable, tuple[int, int]] = {}
        self.host.connects.add(self.finish)
        forking.in_child.add(self.abandon)

    def label_of(self, name: Hashable) -> str:
        return "the parent process" if name == PARENT else f"process {name}"

    def connect(self, peer: Peer, sock: socket.socket, on_end: Callable[[], object]) -> None:
        """Link to the peer over this socket. `on_end` is called if the other end closes it."""

        def ended() -> None:
            del self.links[peer]
            on_end()

        with contextlib.suppress(OSError):  # macOS refuses what Linux lowers
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER)
        link = peer.link = self.links[peer] = SocketLink(self.thread, self.host.pages, sock, ended)
        if peer.name != PARENT:
            link.encoding = self.encoding
        link.start(Inbound(self, peer, link))

    def define(self, peer: Peer, version: int, entries: list[DefinitionEntry]) -> None:
        """In a worker: take code and globals of the parent's `__main__`."""
        self.encoding.use_definitions(False).take(version, entries)

    def closed(self, peer: Peer, ident: Hashable, failure: object) -> None:
        self.ends[peer.name, ident] = None
        if len(self.ends) > ENDS_KEPT:
            self.ends.popitem(last=False)
        super().closed(peer, ident, failure)

    def died(self, parent: Peer, index: int, generation: int, next_ident: int) -> None:
        """Close the proxies for a dead worker's actors that will not be rebuilt.

        Those are the actors that it spawned itself, and those that the parent placed there with an
        ident below `next_ident`.
        """
        self.deaths[index] = generation, next_ident
        cause = ChildProcessError(f"{self.peer(index)} has ended")
        for proxy in self.directory.proxies_to(index):
            if self.has_died(proxy.address) and not proxy.stopping:
                proxy.close(cause)

    def has_died(self, address: ActorAddress) -> bool:
        """Return whether the actor ended for good with a worker process that has died."""
        generation, next_ident = self.deaths.get(address.node, (0, 0))
        ident: Any = address.ident
        is_older = ident < next_ident or 0 < ident // IDENTS_PER_GENERATION <= generation
        return is_older and not address.is_rebuilt

    def ref_at(self, address: ActorAddress, key: object, has_ended: bool) -> object:
        """Return the `Ref` for an address that has arrived. Any thread may call this."""
        cell = self.directory.cell_at(address)
        has_ended = has_ended or address[:2] in self.ends or self.has_died(address)
        if has_ended and isinstance(cell, Proxy) and not cell.stopping:
            calls.run_on(self.thread, partial(cell.close, None))
        return ref_to(cell, key)

    def block_until(self, reply: ReplyCore, seconds: float | None = None) -> None:
        """Serve the links until the reply has ended, or `seconds` have passed.

        Other sockets are polled too, but their callbacks only buffer and schedule.
        """
        end = None if seconds is None else time.monotonic() + seconds
        if self.poller.polling and not reply.done():
            raise RuntimeError(IN_A_POLL)
        while True:
            for link in list(self.links.values()):
                link.dispatch()
            for link in self.links.values():
                # Including answers to peers that called meanwhile, and are blocked too.
                link.flush()
                link.push()
            left = None if end is None else math.ceil((end - time.monotonic()) * 1000)
            if reply.done() or (left is not None and left <= 0):
                return
            descriptor = self.poller.descriptor()
            if not any(link.has_input() for link in self.links.values()):
                is_readable(descriptor, left)
                self.poller.poll()

    def catch_up(self, peer: Peer) -> None:
        link = self.links.get(peer)
        if link is None:
            return
        for _ in range(0 if self.poller.polling else POLLS_TO_CATCH_UP):
            if link.closed or link.has_ended() or not is_readable(link.connection.sock.fileno(), 0):
                break
            if is_readable(self.poller.descriptor(), 0):
                self.poller.poll()
        link.dispatch()

    def find_new(self, peer: Peer, ident: Hashable) -> Cell | None:
        """Read the parent's orders first: another worker's message may overtake an
        order to build.
        """
        if PARENT not in (self.name, peer.name):
            self.catch_up(self.peer(PARENT))
        return self.directory.cells.get(ident)

    def finish(self) -> None:
        """Close the links, just before the transport closes.

        A worker first sends all its output.
        """
        self.thread.drain_inbox()
        link = self.links.get(self.peer(PARENT))
        if link is not None:
            self.send_all(link)
        self.close()

    def send_all(self, link: SocketLink) -> None:
        """Block until the kernel has taken all of the link's output."""
        link.flush()
        while link.push():
            is_readable(self.poller.descriptor(), None)
            self.poller.poll()

    def close(self) -> None:
        forking.in_child.discard(self.abandon)
        while self.links:
            self.links.popitem()[1].close()

    def abandon(self) -> None:
        """In a forked child: give up the sockets, or they would hide this process's death from
        peers.

        The transport closes the sockets of the links.
        """
        for link in self.links.values():
            link.closed = True
        for sock in self.sockets:
            sock.close()


def is_readable(descriptor: int, milliseconds: int | None) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(milliseconds))
