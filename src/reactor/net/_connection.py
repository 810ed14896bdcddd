"""One socket as a stream of bytes: reading, writing, backpressure and closing.

It is the `IoHandle` that a transport calls back, and the only state machine behind any of them.

    open --write_eof--> ending --all sent--> shut --close, all confirmed--> released --> closed

`close` implies `write_eof`. A failure or `abort` goes to released from anywhere, and the
transport's last callback makes that closed.
"""

from __future__ import annotations

import socket
from asyncio import Future
from collections import deque
from typing import TYPE_CHECKING, Any

from reactor._core.message import ReplyCore
from reactor._core.scheduler import ActorThread, Runnable
from reactor._errors import ChannelClosed, WriteLimitExceeded
from reactor.net import _sockets
from reactor.net._linger import Linger
from reactor.net._outbound import Outbound
from reactor.net._pages import PagePool

if TYPE_CHECKING:
    from reactor.net._options import ChannelOptions

MIN_READ, MAX_READ = 2 * 1024, 256 * 1024
HIGH_WATER = 64 * 1024


class Consumer(Runnable):
    def notify(self) -> None:
        """There is input, or room to write, or the connection has closed."""
        raise NotImplementedError


class Connection(Runnable):
    """Its `run` is the flush at the end of a turn."""

    def __init__(
        self,
        thread: ActorThread,
        pages: PagePool,
        sock: socket.socket,
        peer: tuple[str, int],
        options: ChannelOptions,
    ) -> None:
        self.thread = thread
        self.sock = sock
        self.peer = peer
        self.options = options
        self.consumer: Consumer | None = None
        self.connecting: Future[None] | None = None
        self.error: BaseException | None = None

        self.unread: bytes | None = None
        self.read_size = MIN_READ
        self.small_reads = 0
        self.reading = self.peer_ended = False
        self.wants_input = True

        self.outbound = Outbound(pages)
        self.write_limit = options.write_limit
        self.high_water = min(HIGH_WATER, self.write_limit)
        self.senders: deque[tuple[int, ReplyCore]] | None = None  # and where their bytes end
        self.awaited = 0  # bytes whose senders are waiting: those are not piling up
        self.admitted = 0  # where the last message that found room ends; it may be of any size
        self.cut_short = False  # a reply is missing, so the peer must not see a clean end
        self.linger: Linger | None = None
        self.queued = self.flushing = self.stalled = False
        self.ending = self.shut = self.released = self.is_closed = False

        handle: Any = self  # never a listener, so it lacks `accepted`
        self.registration = thread.io.register(sock, handle)
        self.flush_batch = self.registration.flush

    def connect(self, address: Any) -> Future[None]:
        """The future is over when it has connected, or closed with `error`."""
        self.connecting = future = self.thread.loop.create_future()
        try:
            self.registration.connect(address)
        except OSError as error:
            self.failed(error)
        return future

    def connected(self) -> None:
        future, self.connecting = self.connecting, None
        if future is not None and not future.done():
            future.set_result(None)

    def notify(self) -> None:
        if self.consumer is not None:
            self.consumer.notify()

    # Reading

    def set_reading(self, reading: bool) -> None:
        if reading != self.reading and not self.peer_ended and not self.released:
            self.reading = reading
            try:
                self.registration.read(self.read_size if reading else 0)
            except OSError as error:
                self.failed(error)

    def received(self, data: bytes) -> None:
        if not data:
            self.peer_ended = True
            self.reading = False
            if self.linger is not None:
                self.linger.look()
        elif not self.wants_input:
            return
        elif self.unread is None:
            self.unread = data
            self.adapt_read_size(len(data))
        else:  # the consumer is not keeping up; pausing only now spares most system calls
            self.unread += data
            self.set_reading(False)
        self.notify()

    def adapt_read_size(self, count: int) -> None:
        size = self.read_size
        self.small_reads = self.small_reads + 1 if count * 4 < size and size > MIN_READ else 0
        if count >= size:
            size = min(size * 8, MAX_READ)
        elif self.small_reads == 4:
            size = max(size // 2, MIN_READ)
            self.small_reads = 0
        if size != self.read_size:
            self.read_size = size
            if self.reading:
                self.registration.read(size)

    def take_input(self) -> bytes | None:
        data = self.unread
        self.unread = None
        if not self.reading and self.wants_input:
            self.set_reading(True)
        return data

    def refuse_input(self) -> None:
        """Read on but discard, so that a peer that is busy writing gets to read."""
        self.wants_input = False
        self.set_reading(True)

    # Writing

    def is_full(self) -> bool:
        """If so, the consumer is notified when there is room again."""
        self.stalled = self.outbound.size >= self.high_water
        return self.stalled

    def write(self, data: bytes) -> None:
        had_room = self.outbound.size < self.high_water
        self.outbound.append(data)
        if had_room:
            self.admitted = self.outbound.sent + self.outbound.size
        if self.outbound.size > self.write_limit and self.is_over_limit():
            self.flush_all()  # the peer is not to blame for what it was never offered
            if self.is_over_limit():
                self.abort(WriteLimitExceeded(f"over {self.write_limit} bytes wait for the peer"))
        if not self.queued and not self.flushing:
            self.thread.schedule(self.thread.flushes, self)

    def is_over_limit(self) -> bool:
        outbound = self.outbound
        behind = min(outbound.behind_first(), outbound.sent + outbound.size - self.admitted)
        return behind - self.awaited > self.write_limit

    def send(self, data: bytes, reply: ReplyCore) -> None:
        """Write now, which keeps the order, and finish the reply once the bytes have room."""
        size = self.outbound.size + len(data)
        if size <= self.high_water:
            self.write(data)
            reply.succeed(None)
            return
        if self.senders is None:
            self.senders = deque()
        self.senders.append((self.outbound.sent + size, reply))
        self.awaited += len(data)
        reply.subscribe(_Discount(self, len(data)))
        self.write(data)

    def run(self) -> None:
        if self.flush_once() and self.outbound.size:
            self.thread.schedule(self.thread.flushes, self)

    def flush_once(self) -> bool:
        if self.flushing or self.released or not self.outbound.size:
            return False
        try:
            count = self.flush_batch(self.outbound.batch())
        except OSError as error:
            self.failed(error)
            return False
        if count:
            self.progress(count)
        else:
            self.flushing = True
        return count > 0

    def flush_all(self) -> None:
        """Give the kernel all that it takes without waiting."""
        sent = -1
        while sent != self.outbound.sent:
            sent = self.outbound.sent
            if not self.flush_once() and self.flushing:
                self.thread.submit_io()

    def flushed(self, count: int) -> None:
        self.flushing = False
        self.progress(count)
        if self.outbound.size:
            self.thread.schedule(self.thread.flushes, self)

    def progress(self, count: int) -> None:
        self.outbound.consume(count)
        if self.senders is not None:
            while self.senders and self.senders[0][0] - self.outbound.sent <= self.high_water:
                self.senders.popleft()[1].succeed(None)
            if not self.senders:
                self.senders = None
        if self.stalled and not self.is_full():
            self.notify()
        if self.ending:
            self.shut_if_sent()

    # Closing

    def write_eof(self) -> None:
        self.ending = True
        self.shut_if_sent()

    def shut_if_sent(self) -> None:
        if self.outbound.size or self.shut or self.released:
            return
        self.shut = True
        try:
            self.sock.shutdown(socket.SHUT_WR)
        except OSError as error:
            code = self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            self.failed(_sockets.os_error(code) if code else error)
        if self.linger is not None:
            self.linger.look()

    def close(self, error: BaseException | None) -> None:
        """Send what is queued, and close once the peer has it."""
        if self.error is None:
            self.error = error
        if self.released or self.linger is not None:
            return
        self.flush_once()
        if self.cut_short:
            self.abort(error)
        self.refuse_input()
        self.write_eof()
        if not self.released:
            self.linger = Linger(self)
            self.linger.look()

    def abort(self, error: BaseException | None) -> None:
        """Close now. If that loses bytes the peer sees a reset, never a clean end."""
        if not self.released:
            if self.outbound.size or self.cut_short:
                _sockets.reset_on_close(self.sock)
            self.release(error)

    def failed(self, error: OSError) -> None:
        self.release(error)

    def release(self, error: BaseException | None) -> None:
        if self.released:
            return
        self.released = self.ending = True
        if self.error is None:
            self.error = error
        if self.linger is not None:
            self.linger.cancel()
            self.linger = None
        senders, self.senders = self.senders, None
        for _, reply in senders or ():
            reply.fail(self.closed_error())
        self.registration.close()

    def closed(self) -> None:
        self.is_closed = True
        self.outbound.consume(self.outbound.size)  # only now are the pages ours again
        self.connected()
        self.notify()

    def closed_error(self) -> ChannelClosed:
        error = ChannelClosed(f"the channel to {_sockets.format_address(*self.peer)} is closed")
        error.__cause__ = self.error
        return error


class _Discount:
    """Called when a sender stops waiting, for whatever reason."""

    def __init__(self, connection: Connection, count: int) -> None:
        self.connection = connection
        self.count = count

    def __call__(self) -> None:
        self.connection.awaited -= self.count
