"""Small actors and clients that many tests share."""

import asyncio
import contextlib
import os
import socket
import struct
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from reactor import Actor
from reactor.net import ChannelsActor

ROOT = Path(__file__).parent.parent
TRANSPORTS = ["nio", "epoll"] if sys.platform == "linux" else ["nio"]


class Counter(Actor):
    def __init__(self, start=0):
        self.n = start

    def add(self, k):
        self.n += k
        return self.n


class Recorder(Actor):
    """Keeps a list of what it was sent, and runs whatever function it is given."""

    def __init__(self, seen=None):
        self.seen = [] if seen is None else seen

    def note(self, item):
        self.seen.append(item)
        return item

    def notes(self):
        return list(self.seen)

    def call(self, function, *args):
        return function(*args)

    async def run(self, function, *args):
        return await function(*args)


class Gate:
    """Call it in a handler to stand still until the test opens it."""

    def __init__(self):
        self.reached = asyncio.Event()
        self.opened = asyncio.Event()
        self.open = self.opened.set

    async def __call__(self):
        self.reached.set()
        await self.opened.wait()


async def hold(recorder):
    gate = Gate()
    recorder.tell(Recorder.run, gate)
    await gate.reached.wait()
    return gate


def fail(error):
    raise error


async def outcome(awaitable):
    """The result, or else the type of the exception."""
    try:
        return await awaitable
    except Exception as error:
        return type(error)


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


class Watch:
    """What a `Watched` actor has seen."""

    def __init__(self):
        self.opened = asyncio.Queue()
        self.messages = asyncio.Queue()
        self.closed = asyncio.Queue()  # the errors


class Watched(ChannelsActor):
    def __init__(self, watch):
        self.watch = watch

    def on_open(self, channel):
        self.watch.opened.put_nowait(channel)

    def on_message(self, channel, message):
        self.watch.messages.put_nowait(message)

    def on_close(self, channel, error):
        self.watch.closed.put_nowait(error)

    async def dial(self, address, options=None):
        return await self.connect(address, **options or {})


class Echo(Watched):
    def on_message(self, channel, message):
        return message


class Peer:
    """A raw socket, which reads only when told to."""

    def __init__(self, sock):
        self.sock = sock
        self.loop = asyncio.get_running_loop()

    async def send(self, data):
        await self.loop.sock_sendall(self.sock, data)

    async def read(self, count=sys.maxsize):
        """`count` bytes, or all up to the end of the stream."""
        data = bytearray()
        while len(data) < count:
            chunk = await self.loop.sock_recv(self.sock, min(count - len(data), 1 << 20))
            if not chunk:
                break
            data += chunk
        return bytes(data)

    async def finish(self, data=b""):
        """Send, end the stream, and read to the end."""
        await self.send(data)
        self.sock.shutdown(socket.SHUT_WR)
        return await self.read()

    async def flood(self, block):
        """Send until the other side has stopped reading. How many bytes that took."""
        total = quiet_passes = 0
        while quiet_passes < 200:
            try:
                total += self.sock.send(block[total % len(block) :])
                quiet_passes = 0
            except BlockingIOError:
                quiet_passes += 1
            assert total < 100_000_000, "reading never paused"
            await asyncio.sleep(0)
        return total

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()


@contextlib.contextmanager
def peer_of(server, host="127.0.0.1"):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.connect((host, server.port))
        sock.setblocking(False)
        yield Peer(sock)


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=50,
        env=os.environ | environment,
    )


def script(source):
    return ["-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source)]
