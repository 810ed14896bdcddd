"""A link on a Unix socket.

The stream is a series of segments, each after eight bytes that give its size and its kind. A batch
is one pickle, and its large buffers go ahead of it as segments of their own.

The host loop watches the socket, not the transport: a caller that blocks must be able to serve the
links and nothing else, and a large buffer is read straight into the memory that it will keep.
"""

from __future__ import annotations

import pickle
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from reactor._core import primitives
from reactor._core.log import logger
from reactor._core.scheduler import ActorThread
from reactor._remote.inbound import Inbound
from reactor._remote.link import Link, Record

HEADER_SIZE = 8
READ_SIZE = 64 * 1024
READS_PER_TURN = 16
SOCKET_BUFFER = 4 * 1024 * 1024  # the kernel lowers it to its own limit
BRISK = 60e-6  # an answer this soon after the last is worth staying awake for

header = struct.Struct("<Q")
pack_header, unpack_header = header.pack, header.unpack_from
dumps, loads = pickle.dumps, pickle.loads


class Wire(Link):
    def __init__(
        self, thread: ActorThread, sock: socket.socket, on_end: Callable[[], object]
    ) -> None:
        Link.__init__(self, thread)
        sock.setblocking(False)
        self.sock = sock
        self.descriptor = sock.fileno()
        self.on_end = on_end
        self.inbound: Inbound | None = None
        self.backlog: deque[Any] = deque()  # what the socket has had no room for
        self.outgoing_buffers: list[Any] = []
        self.keep_buffer = self.outgoing_buffers.append
        self.stub = b""  # the start of a header
        self.segment: bytearray | None = None  # one that is still arriving
        self.segment_is_buffer = False
        self.filled = 0
        self.incoming_buffers: list[bytearray] = []
        self.arrived: list[Record] = []
        self.dispatched = 0
        self.ended = False

    def start(self, inbound: Inbound) -> None:
        self.inbound = inbound
        self.thread.loop.add_reader(self.descriptor, self.on_readable)

    def deadline_for_peer(self, seconds: float) -> float:
        return time.monotonic() + seconds  # all processes of a machine share this clock

    def time_left(self, deadline: float) -> float:
        return deadline - time.monotonic()

    # Sending

    def transmit(self, batch: list[Record]) -> None:
        data = dumps(batch, 5, buffer_callback=self.keep_buffer)
        if self.outgoing_buffers:
            for buffer in self.outgoing_buffers:
                view = buffer.raw()
                self.write(pack_header(view.nbytes * 2 + 1))
                self.write(view)
            self.outgoing_buffers.clear()
        size = len(data)
        if size < READ_SIZE:
            self.write(pack_header(size * 2) + data)
        else:
            self.write(pack_header(size * 2))
            self.write(data)

    def write(self, data: Any) -> None:
        if self.backlog:
            self.backlog.append(data)
            return
        sent = self.offer(data)
        if sent < len(data):
            self.backlog.append(memoryview(data)[sent:])
            self.thread.loop.add_writer(self.descriptor, self.on_writable)

    def offer(self, data: Any) -> int:
        try:
            return self.sock.send(data)
        except BlockingIOError:
            return 0
        except ConnectionError:  # reading comes to the end too, after what the peer did send
            return len(data)

    def on_writable(self) -> None:
        while self.backlog:
            data = self.backlog[0]
            sent = self.offer(data)
            if sent < len(data):
                self.backlog[0] = memoryview(data)[sent:]
                return
            self.backlog.popleft()
        if not self.closed:
            self.thread.loop.remove_writer(self.descriptor)

    # Receiving

    def on_readable(self) -> None:
        thread = self.thread
        brisk = primitives.now() - thread.io_ended < BRISK
        thread.in_turn = True  # one follows, so the records need not ask for it
        try:
            self.receive()
        finally:
            thread.in_turn = False
        thread.turn(False)
        # As after other I/O. It also has a cancellation read before the next slow handler starts.
        thread.backlog_served = thread.state_actors.size() > 0
        thread.turn_ended(brisk)

    def receive(self) -> None:
        for _ in range(READS_PER_TURN):
            if self.closed or self.ended or not self.read():
                break
        self.dispatch()

    def read(self) -> bool:
        """Whether there may be more."""
        try:
            if self.segment is None:
                data = self.sock.recv(READ_SIZE)
                count = len(data)
            else:
                data = None
                count = self.sock.recv_into(memoryview(self.segment)[self.filled :])
        except BlockingIOError:
            return False
        except ConnectionError:
            count = 0
        if not count:
            self.ended = True
            return False
        if data is not None:
            self.split(self.stub + data if self.stub else data)
            return count == READ_SIZE
        self.filled += count
        segment: Any = self.segment
        if self.filled == len(segment):
            self.segment = None
            self.take_segment(segment, self.segment_is_buffer)
        return True

    def split(self, data: bytes) -> None:
        start, end = 0, len(data)
        while end - start >= HEADER_SIZE:
            word = unpack_header(data, start)[0]
            size, is_buffer = word >> 1, word & 1
            start += HEADER_SIZE
            if end - start < size:
                self.segment, self.segment_is_buffer = bytearray(size), is_buffer
                self.filled = end - start
                self.segment[: self.filled] = data[start:]
                start = end
            else:
                segment = data[start : start + size]
                self.take_segment(bytearray(segment) if is_buffer else segment, is_buffer)
                start += size
        self.stub = data[start:]

    def take_segment(self, segment: Any, is_buffer: bool) -> None:
        if is_buffer:
            self.incoming_buffers.append(segment)
        elif self.incoming_buffers:
            buffers, self.incoming_buffers = self.incoming_buffers, []
            self.arrived.extend(loads(segment, buffers=buffers))
        else:
            self.arrived.extend(loads(segment))

    def dispatch(self) -> None:
        """A service that blocks comes back in here, and goes on with the next record."""
        while self.dispatched < len(self.arrived) and self.inbound is not None:
            record = self.arrived[self.dispatched]
            self.dispatched += 1
            try:
                self.inbound.receive(record)
            except Exception:
                logger.exception("a record from another process could not be taken in")
        self.arrived.clear()
        self.dispatched = 0
        if self.ended and not self.closed:
            self.close()
            self.on_end()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.thread.loop.remove_reader(self.descriptor)
            self.thread.loop.remove_writer(self.descriptor)
            self.sock.close()
            self.backlog.clear()
            inbound, self.inbound = self.inbound, None
            if inbound is not None:
                inbound.close()
