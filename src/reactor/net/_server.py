"""Listening: the acceptor that deals connections to workers, and the `Server` that users hold."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import socket
from asyncio import TimerHandle
from typing import Any, Generic, Self, TypeVar

from reactor._core import calls, lifecycle, spawning
from reactor._core.log import logger
from reactor._core.message import ReplyCore
from reactor._core.ref import Ref
from reactor._core.refcore import address_in
from reactor._core.reply import Reply
from reactor.net import _sockets
from reactor.net._actor import ChannelsActor
from reactor.net._cell import ChannelsCell
from reactor.net._connection import Connection
from reactor.net._options import ChannelOptions, check_count
from reactor.net._runtime import NetRuntime

C_co = TypeVar("C_co", covariant=True)

ACCEPT_PAUSE = 0.1
QUIET_AFTER_ERROR = 60.0
BIND_ATTEMPTS = 8


class Server(Generic[C_co]):
    """What `listen` gives. `async with` closes it."""

    __module__ = "reactor.net"

    def __init__(self, acceptor: Acceptor, host: str, port: int, workers: list[Ref[C_co]]) -> None:
        self._acceptor = acceptor
        self.port = port
        self.address = _sockets.format_address(host, port)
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
    def __init__(self, runtime: NetRuntime, options: ChannelOptions) -> None:
        self.runtime = runtime
        self.options = options
        self.context = contextvars.copy_context()
        self.workers: list[ChannelsCell] = []
        self.listeners: list[Listener] = []
        self.turn = 0

    def deal(self, sock: socket.socket) -> None:
        worker = self.next_worker()
        try:
            sock.setblocking(False)
            peer = sock.getpeername()[:2]
        except OSError:  # reset before we came to it
            worker = None
        if worker is None:
            sock.close()
            return
        try:
            codec = self.options.new_codec()
        except Exception:
            logger.exception("the codec factory of %s failed", worker)
            sock.close()
            return
        connection = Connection(self.runtime.thread, self.runtime.pages, sock, peer, self.options)
        worker.adopt(connection, codec, self.context, True)

    def next_worker(self) -> ChannelsCell | None:
        for _ in self.workers:
            worker = self.workers[self.turn]
            self.turn = (self.turn + 1) % len(self.workers)
            if not worker.stopping:
                return worker
        return None

    def worker_gone(self) -> None:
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
        self.address = _sockets.format_address(*sock.getsockname()[:2])
        self.retry: TimerHandle | None = None
        self.quiet_until = 0.0
        handle: Any = self  # it lacks the callbacks of a connection
        self.registration = acceptor.runtime.thread.io.register(sock, handle)
        self.registration.accept()

    def accepted(self, descriptor: int) -> None:
        self.acceptor.deal(socket.socket(self.family, socket.SOCK_STREAM, 0, descriptor))

    def failed(self, error: OSError) -> None:
        """Usually out of descriptors. Clients wait in the backlog until some are free."""
        loop = self.acceptor.runtime.thread.loop
        if loop.time() >= self.quiet_until:
            self.quiet_until = loop.time() + QUIET_AFTER_ERROR
            logger.error("cannot accept on %s, and will keep trying: %s", self.address, error)
        self.retry = loop.call_later(ACCEPT_PAUSE, self.registration.accept)

    def close(self) -> None:
        if self.retry is not None:
            self.retry.cancel()
        self.registration.close()

    def closed(self) -> None:
        pass


async def listen(
    runtime: NetRuntime,
    cls: Any,
    address: str,
    args: tuple[Any, ...],
    workers: int,
    options: ChannelOptions,
    spawn_options: spawning.SpawnOptions,
) -> Server[Any]:
    if not (isinstance(cls, type) and issubclass(cls, ChannelsActor)):
        raise TypeError(f"listen needs a subclass of reactor.net.ChannelsActor, got {cls!r}")
    check_count("workers", workers)
    host, port = _sockets.parse_address(address)
    endpoints = await _sockets.resolve(host, port)
    if runtime.root.stopping:
        raise calls.system_stopped()
    try:
        sockets = _bind(endpoints, port, options.fast_open)
    except OSError as error:
        raise OSError(error.errno, f"cannot listen on {address}: {error.strerror}") from None

    acceptor = Acceptor(runtime, options)
    acceptor.listeners = [Listener(acceptor, sock) for sock in sockets]
    runtime.listeners.add(acceptor.stop_listening)
    refs = []
    try:
        for _ in range(workers):
            refs.append(spawning.spawn(runtime.root, cls, args, None, spawn_options))
            worker: Any = address_in(runtime.thread, refs[-1])[0]
            worker.on_gone = acceptor.worker_gone
            acceptor.workers.append(worker)
    except BaseException:
        acceptor.stop(runtime.grace, ReplyCore(runtime.thread))
        raise
    return Server(acceptor, host, sockets[0].getsockname()[1], refs)


def _bind(endpoints: list[_sockets.Endpoint], port: int, fast_open: bool) -> list[socket.socket]:
    # The free port of a name's first address may be taken on its second.
    for _ in range(BIND_ATTEMPTS if port == 0 else 0):
        try:
            return _bind_all(endpoints, port, fast_open)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return _bind_all(endpoints, port, fast_open)


def _bind_all(
    endpoints: list[_sockets.Endpoint], port: int, fast_open: bool
) -> list[socket.socket]:
    """Bind one port on every address of a name that this machine has."""
    sockets: list[socket.socket] = []
    with contextlib.ExitStack() as on_error:
        for index, (family, address) in enumerate(endpoints, 1):
            endpoint = _sockets.Endpoint(family, (address[0], port, *address[2:]))
            try:
                sock = on_error.enter_context(_sockets.listening_socket(endpoint, fast_open))
            except OSError as error:
                absent = error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
                if not absent or (index == len(endpoints) and not sockets):
                    raise
            else:
                sockets.append(sock)
                port = sock.getsockname()[1]
        on_error.pop_all()
    return sockets
