"""Listening: the acceptor that deals connections to workers, and the `Server` that users hold."""

from __future__ import annotations

import contextvars
import logging
import socket
from asyncio import TimerHandle
from functools import partial
from typing import Any, Generic, Self, TypeVar

from reactor._core import calls, lifecycle, spawning
from reactor._core.log import logger
from reactor._core.message import ReplyCore
from reactor._core.ref import Ref
from reactor._core.refcore import address_in
from reactor._core.reply import Reply
from reactor.net import _binding, _sockets
from reactor.net._actor import ChannelsActor
from reactor.net._cell import ChannelsCell
from reactor.net._connection import Connection
from reactor.net._options import ChannelOptions, check_count
from reactor.net._pipeline import Pipeline
from reactor.net._runtime import NetRuntime
from reactor.net._tls import Tls
from reactor.net._udp import DatagramLink

C_co = TypeVar("C_co", covariant=True)

ACCEPT_PAUSE = 0.1
QUIET_AFTER_ERROR = 60.0


class Server(Generic[C_co]):
    """What `listen` gives. `async with` closes it."""

    __module__ = "reactor.net"

    def __init__(self, acceptor: Acceptor, workers: list[Ref[C_co]]) -> None:
        self._acceptor = acceptor
        self.port = acceptor.address.port
        self.address = str(acceptor.address)
        self.workers = tuple(workers)

    def close(self, *, grace: float | None = None) -> Reply[None]:
        """Stop listening, then stop the workers, which closes their channels. Safe to repeat."""
        runtime = self._acceptor.runtime
        seconds = runtime.grace if grace is None else calls.check_seconds("grace", grace)
        reply: Reply[None] = calls.call_on(
            runtime.thread, lambda done: self._acceptor.stop(seconds, done), calls.succeed
        )
        return reply

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<Server {self.address}>"


class Acceptor:
    def __init__(
        self,
        runtime: NetRuntime,
        address: _sockets.Address,
        options: ChannelOptions,
        max_connections: int | None,
    ) -> None:
        self.runtime = runtime
        self.address = address
        self.max_connections = max_connections
        self.quiet_until = 0.0
        self.options = options
        self.context = contextvars.copy_context()
        self.workers: list[ChannelsCell] = []
        self.listeners: list[Listener | Port] = []
        self.turn = 0

    def serve(self, sock: socket.socket) -> None:
        if self.address.scheme != "udp":
            self.listeners.append(Listener(self, sock))
            return
        shares = _binding.share_port(sock, len(self.workers))
        for worker, share in zip(self.workers, shares, strict=True):
            port = Port(self, worker, share)
            self.listeners.append(port)
            worker.on_started = partial(self.open_ports, worker)
            if worker.serving:
                port.open()

    def open_ports(self, worker: ChannelsCell) -> None:
        for port in self.listeners:
            if isinstance(port, Port) and port.worker is worker:
                port.open()

    def complain(self, level: int, text: str, *args: object) -> None:
        now = self.runtime.thread.clock()
        if now >= self.quiet_until:
            self.quiet_until = now + QUIET_AFTER_ERROR
            logger.log(level, text, self.address, *args)

    def is_full(self) -> bool:
        if self.max_connections is None:
            return False
        return sum(worker.served() for worker in self.workers) >= self.max_connections

    def deal(self, sock: socket.socket) -> None:
        if self.is_full():
            limit = self.max_connections
            self.complain(logging.WARNING, "%s refuses connections past its %d", limit)
            _sockets.reset_on_close(sock)
            sock.close()
            return
        worker = self.next_worker()
        options = self.options
        try:
            sock.setblocking(False)
            peer = self.address[1:] if self.address.scheme == "unix" else sock.getpeername()[:2]
        except OSError:  # reset before we came to it
            worker = None
        if worker is None:
            sock.close()
            return
        try:
            pipeline = options.new_pipeline(None)
            tls = None if options.ssl is None else Tls(options.ssl, None)
        except Exception:
            logger.exception("the codec factory of %s failed", worker)
            sock.close()
            return
        connection = Connection(self.runtime.thread, self.runtime.pages, sock, peer, options)
        worker.adopt(connection, pipeline, tls, self.context, True, None)

    def next_worker(self) -> ChannelsCell | None:
        for _ in self.workers:
            worker = self.workers[self.turn]
            self.turn = (self.turn + 1) % len(self.workers)
            if not worker.stopping:
                return worker
        return None

    def worker_gone(self) -> None:
        for port in self.listeners:
            if isinstance(port, Port) and port.worker.stopping:
                port.close()  # so that its peers go to the other workers
        if self.listeners and all(worker.stopping for worker in self.workers):
            self.stop_listening()

    def stop_listening(self) -> None:
        self.runtime.listeners.discard(self.stop_listening)
        while self.listeners:
            self.listeners.pop().close()

    def stop(self, grace: float, done: ReplyCore) -> None:
        self.stop_listening()
        left = len(self.workers)

        def count_down() -> None:
            nonlocal left
            left -= 1
            if not left:
                done.succeed(None)

        for worker in self.workers:
            stopped = ReplyCore(self.runtime.thread)
            stopped.subscribe(count_down)
            lifecycle.stop(worker, grace, stopped)


class Listener:
    """The `IoHandle` of one listening socket."""

    def __init__(self, acceptor: Acceptor, sock: socket.socket) -> None:
        self.acceptor = acceptor
        self.family = sock.family
        self.remove_path = _binding.path_remover(sock)
        self.retry: TimerHandle | None = None
        handle: Any = self  # it lacks the callbacks of a connection
        self.registration = acceptor.runtime.thread.io.register(sock, handle)
        self.registration.accept()

    def accepted(self, descriptor: int) -> None:
        self.acceptor.deal(socket.socket(self.family, socket.SOCK_STREAM, 0, descriptor))

    def failed(self, error: OSError) -> None:
        """Usually out of descriptors. Clients wait in the backlog until some are free."""
        loop = self.acceptor.runtime.thread.loop
        self.acceptor.complain(
            logging.ERROR, "cannot accept on %s, and will keep trying: %s", error
        )
        self.retry = loop.call_later(ACCEPT_PAUSE, self.registration.accept)

    def close(self) -> None:
        if self.retry is not None:
            self.retry.cancel()
        if self.remove_path is not None:
            self.remove_path()
        self.registration.close()

    def closed(self) -> None:
        pass


class Port:
    """A worker's UDP socket. It outlives restarts, so each instance is given a duplicate."""

    def __init__(self, acceptor: Acceptor, worker: ChannelsCell, sock: socket.socket) -> None:
        self.acceptor = acceptor
        self.worker = worker
        self.sock = sock

    def open(self) -> None:
        if self.sock.fileno() < 0:
            return
        acceptor = self.acceptor
        own = self.sock.getsockname()[:2]
        link = DatagramLink(acceptor.runtime.thread, self.sock.dup(), own, acceptor.options)
        session: Any = self.worker.adopt(link, Pipeline([]), None, acceptor.context, True, None)
        session.on_gone = self.channel_gone

    def channel_gone(self) -> None:
        if self.worker.serving:  # the actor closed it, and this is no restart
            self.close()

    def close(self) -> None:
        self.sock.close()


async def listen(
    runtime: NetRuntime,
    cls: Any,
    args: tuple[Any, ...],
    workers: int,
    max_connections: int | None,
    options: ChannelOptions,
    spawn_options: spawning.SpawnOptions,
) -> Server[Any]:
    if not (isinstance(cls, type) and issubclass(cls, ChannelsActor)):
        raise TypeError(f"listen needs a subclass of reactor.net.ChannelsActor, got {cls!r}")
    check_count("workers", workers)
    if max_connections is not None:
        check_count("max_connections", max_connections)
    address = options.address
    if address.scheme == "udp":
        runtime.require_datagrams()
    endpoints = await _sockets.resolve(address)
    if runtime.root.stopping:
        raise calls.system_stopped()
    try:
        sockets = _binding.bind(endpoints, options.fast_open)
    except OSError as error:
        raise _sockets.reworded(error, f"cannot listen on {address}") from None
    if address.scheme != "unix":
        address = address._replace(port=sockets[0].getsockname()[1])

    acceptor = Acceptor(runtime, address, options, max_connections)
    runtime.listeners.add(acceptor.stop_listening)
    refs = []
    try:
        for _ in range(workers):
            refs.append(spawning.spawn(runtime.root, cls, args, None, spawn_options))
            worker: Any = address_in(runtime.thread, refs[-1])[0]
            worker.on_gone = acceptor.worker_gone
            acceptor.workers.append(worker)
        while sockets:
            acceptor.serve(sockets.pop(0))
    except BaseException:
        for sock in sockets:
            sock.close()
        acceptor.stop(runtime.grace, ReplyCore(runtime.thread))
        raise
    return Server(acceptor, refs)
