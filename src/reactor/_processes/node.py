"""A process as a node: the parent, or a worker."""

from __future__ import annotations

import contextlib
import select
import socket
from collections.abc import Callable, Hashable
from typing import Any

from reactor._core import forking
from reactor._core.message import ReplyCore
from reactor._core.runtime import Runtime
from reactor._processes.pickling import Pickling
from reactor._processes.wire import SOCKET_BUFFER, Wire
from reactor._remote.inbound import Inbound
from reactor._remote.node import Node
from reactor._remote.peer import Peer

PARENT = -1  # the workers are 0, 1, ...
IDENTS_PER_LIFE = 2**40  # so that no actor has the address of one that died with its process


class ProcessNode(Node):
    def __init__(self, host: Runtime, index: int, generation: int) -> None:
        encoding = Pickling(self.label_of(index))
        super().__init__(host, index, encoding, generation * IDENTS_PER_LIFE)
        encoding.directory = self.directory
        self.wires: dict[Peer, Wire] = {}
        self.sockets: set[socket.socket] = set()  # others that a forked child must not keep open
        forking.in_child.add(self.abandon)

    def label_of(self, name: Hashable) -> str:
        return "the parent process" if name == PARENT else f"process {name}"

    def connect(self, peer: Peer, sock: socket.socket, on_end: Callable[[], object]) -> None:
        def ended() -> None:
            del self.wires[peer]
            on_end()

        with contextlib.suppress(OSError):  # macOS refuses what Linux lowers
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER)
        wire = peer.link = self.wires[peer] = Wire(self.thread, sock, ended)
        wire.start(Inbound(self, peer, wire))

    def block_until(self, reply: ReplyCore) -> None:
        while not reply.done():
            for wire in list(self.wires.values()):
                wire.dispatch()
            poll = select.poll()
            wires = {wire.descriptor: wire for wire in self.wires.values()}
            for descriptor, wire in wires.items():
                wire.flush()
                poll.register(descriptor, select.POLLIN | (select.POLLOUT if wire.backlog else 0))
            for descriptor, _ in () if reply.done() else poll.poll():
                wires[descriptor].on_writable()
                wires[descriptor].receive()
        for wire in self.wires.values():
            wire.flush()  # the answers to those who called meanwhile, and who block too

    def catch_up(self, peer: Peer) -> None:
        wire = self.wires.get(peer)
        if wire is not None:
            wire.receive()

    def close(self) -> None:
        forking.in_child.discard(self.abandon)
        while self.wires:
            self.wires.popitem()[1].close()

    def abandon(self) -> None:
        """In a forked child. The end of a link is how a process's death is known."""
        each: Any
        for each in self.wires.values():
            each.closed = True
            each.sock.close()
        for each in self.sockets:
            each.close()
