"""The link between two processes: a `Connection` over a Unix socket.

The stream is a series of segments. Each follows a header of eight bytes, which holds twice the
segment's size, plus one if the segment is a buffer. A batch is one pickle, and its large buffers go
ahead of it as segments of their own.

Receiving has two steps. Within the transport's callback, `SegmentReader` only turns bytes into
records. `SocketLink.dispatch` processes those afterwards, so that a service may block and poll the
transport itself. Only the first thread uses a link.
"""

from __future__ import annotations

import contextlib
import pickle
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

from reactor._base.log import logger
from reactor._core.scheduling import primitives
from reactor._core.scheduling.scheduler import ActorThread
from reactor._processes.pickling import Pickling
from reactor._remote.inbound import Inbound
from reactor._remote.link import REQUEST, PeerLink, Record
from reactor.net._connection import Connection
from reactor.net._link import Consumer
from reactor.net._options import ChannelOptions
from reactor.net._pages import PagePool
from reactor.net._sockets import SocketAddress

HEADER_SIZE = 8
# The smallest size of a read. No transport reads ahead at this size, so whatever has not been
# received is still in the socket.
READ_SIZE = 64 * 1024
SOCKET_BUFFER = 4 * 1024 * 1024  # the kernel lowers it to its own limit
SPIN_BELOW = 60e-6  # input this soon after the last is worth keeping the loop awake for
EXTRA_SPIN = 30e-6  # added to the time that a thread stays awake after other I/O
# A link has no write limit: credits bound its output, and cutting it off would look like a death.
OPTIONS = ChannelOptions(SocketAddress("unix", "link", 0), False, {"write_limit": 2**62 - 1})

header = struct.Struct("<Q")
pack_header, unpack_header = header.pack, header.unpack_from
dumps, loads = pickle.dumps, pickle.loads


class Poller:
    """Wraps a thread's `poll` to record whether one is under way, because polls must not nest."""

    def __init__(self, thread: ActorThread) -> None:
        self.thread = thread
        self.poll_transport = self.thread.poll
        self.polling = False
        self.thread.poll = self.poll

    def poll(self) -> None:
        self.polling = True
        try:
            self.poll_transport()
        finally:
            self.polling = False

    def descriptor(self) -> int:
        """Submit the transport's queued I/O. Return a descriptor that is readable when `poll` has
        work.
        """
        self.thread.submit_io()
        return self.thread.watched


class SocketLink(PeerLink):
    """A link to another process. `on_end` is called once the other end has closed it."""

    def __init__(
        self,
        thread: ActorThread,
        pages: PagePool,
        sock: socket.socket,
        on_end: Callable[[], object],
    ) -> None:
        PeerLink.__init__(self, thread)
        sock.setblocking(False)
        self.connection = Connection(thread, pages, sock, ("link", 0), OPTIONS)
        self.reader = SegmentReader(self)
        self.on_end = on_end
        self.inbound: Inbound | None = None
        self.buffers: list[pickle.PickleBuffer] = []
        self.keep_buffer = self.buffers.append
        self.arrived: list[Record] = []
        self.dispatched = 0
        self.encoding: Pickling | None = None  # set if the peer may need its definitions
        self.sent_version = 0  # of those definitions

    def start(self, inbound: Inbound) -> None:
        self.inbound = inbound
        self.connection.consumer = self.reader
        self.connection.read_size = READ_SIZE
        self.connection.set_reading(True)

    def shuts_down_too(self) -> bool:
        return True

    def deadline_for_peer(self, seconds: float) -> float:
        return time.monotonic() + seconds  # all processes of a machine share this clock

    def time_left(self, deadline: float) -> float:
        return deadline - time.monotonic()

    def transmit(self, batch: list[Record]) -> None:
        connection = self.connection
        if connection.released:
            return
        if self.encoding is not None and self.encoding.definitions is not None:
            news = self.encoding.definitions.news_since(self.sent_version)
            if news is not None:
                self.sent_version = news[0]
                batch.insert(0, (REQUEST, 0, "define", [dumps(news)]))
        data = dumps(batch, 5, buffer_callback=self.keep_buffer)
        # Mark the connection as queued, or it would schedule a flush for the next turn.
        queued, connection.queued = connection.queued, True
        is_idle = not connection.outbound.size
        for buffer in self.buffers:
            view = buffer.raw()
            connection.enqueue(pack_header(view.nbytes * 2 + 1), None)
            connection.outbound.append_view(view)
        self.buffers.clear()
        size = len(data)
        if size < READ_SIZE:
            connection.enqueue(pack_header(size * 2) + data, None)
        else:
            connection.enqueue(pack_header(size * 2), None)
            connection.enqueue(data, None)
        connection.queued = queued
        if is_idle:  # otherwise a flush is under way, or due
            connection.run()

    def flush(self) -> None:
        """Write at once, even on a transport that batches its writes."""
        # A finalizer may log in the middle of the connection's own flush.
        is_between_flushes = self.connection.flushing or not self.connection.outbound.size
        PeerLink.flush(self)
        if is_between_flushes:
            self.push()

    def push(self) -> bool:
        """Give the kernel as much output as it takes, and return whether more is left."""
        if self.closed or self.flushing:
            return False
        self.flushing = True
        try:
            self.connection.flush_all()
        finally:
            self.flushing = False
        return self.connection.outbound.size > 0

    def unsent(self) -> int:
        return self.connection.outbound.size

    def has_ended(self) -> bool:
        return self.connection.peer_ended or self.connection.released

    def has_input(self) -> bool:
        """Return whether `dispatch` has records to process, or the link's end."""
        return self.dispatched < len(self.arrived) or self.has_ended()

    def dispatch(self) -> None:
        """Process the records that have arrived. A service that blocks re-enters, at the next
        record.
        """
        while self.dispatched < len(self.arrived) and self.inbound is not None:
            record = self.arrived[self.dispatched]
            self.dispatched += 1
            try:
                self.inbound.receive(record)
            except Exception:
                logger.exception("a record from another process could not be taken in")
        self.arrived.clear()
        self.dispatched = 0
        if self.has_ended() and not self.closed:
            self.close()
            self.on_end()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.connection.consumer = None
            self.connection.abort(None)
            inbound, self.inbound = self.inbound, None
            if inbound is not None:
                inbound.close()


class SegmentReader(Consumer):
    """Parses a link's input. It always takes all of it, so a link is never paused."""

    def __init__(self, link: SocketLink) -> None:
        self.link = link
        self.queued = False
        self.partial_header = b""  # bytes left over from the previous read
        self.segment: Any = None  # a view of the segment that is still arriving
        self.segment_is_buffer = False
        self.filled = 0
        self.buffers: list[bytearray] = []

    def notify(self) -> None:
        connection, thread = self.link.connection, self.link.thread
        if connection.read_size < 2 * READ_SIZE:
            connection.small_reads = 0
        data = connection.take_input()
        if data is not None:
            self.split(self.partial_header + data if self.partial_header else data)
        if self.link.has_input():
            thread.schedule(thread.channel_actors, self)

    def before_failure(self) -> None:
        """Read what the peer sent before it ended, which a failed write would otherwise discard."""
        connection = self.link.connection
        with contextlib.suppress(OSError):
            while data := connection.sock.recv(READ_SIZE):
                connection.received(data)

    def run(self) -> None:
        link, thread = self.link, self.link.thread
        if primitives.now() - thread.spin.last_event < SPIN_BELOW and not thread.spin.backoff:
            thread.spin.event_handled(True)
            thread.loop.call_soon(self.extend_spin, context=thread.context)
        link.dispatch()
        link.took_batch()
        thread.budget.read_time()

    def extend_spin(self) -> None:
        """After the turn: keep the loop awake longer, as an answer takes two trips through a
        transport.
        """
        self.link.thread.spin.last_event = primitives.now() + EXTRA_SPIN

    def split(self, data: bytes) -> None:
        start, end = 0, len(data)
        if self.segment is not None:
            start = self.fill(data, 0)
        while end - start >= HEADER_SIZE:
            word = unpack_header(data, start)[0]
            size, is_buffer = word >> 1, word & 1
            start += HEADER_SIZE
            if is_buffer or end - start < size:
                self.segment, self.segment_is_buffer = memoryview(bytearray(size)), is_buffer
                self.filled = 0
                start = self.fill(data, start)
            else:
                self.take_batch(data[start : start + size])
                start += size
        self.partial_header = data[start:]

    def fill(self, data: bytes, start: int) -> int:
        """Copy data into the segment that is arriving. Return the offset of the first byte left
        over.
        """
        segment = self.segment
        count = min(len(data) - start, len(segment) - self.filled)
        segment[self.filled : self.filled + count] = memoryview(data)[start : start + count]
        self.filled += count
        if self.filled == len(segment):
            self.segment = None
            if self.segment_is_buffer:
                self.buffers.append(segment.obj)
            else:
                self.take_batch(segment)
        return start + count

    def take_batch(self, data: bytes | memoryview) -> None:
        if self.buffers:
            buffers, self.buffers = self.buffers, []
            self.link.arrived.extend(loads(data, buffers=buffers))
        else:
            self.link.arrived.extend(loads(data))
