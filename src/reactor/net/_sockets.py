"""Addresses, and the socket options and queries that differ between kernels."""

import asyncio
import contextlib
import fcntl
import os
import socket
import struct
import sys
import termios
from typing import Any, NamedTuple
from urllib.parse import urlsplit

BACKLOG = 65535  # the kernel lowers it to its own limit
TCP_FASTOPEN_CONNECT = 30  # linux/tcp.h
SO_NWRITE = 0x1024  # sys/socket.h on macOS


class Endpoint(NamedTuple):
    family: socket.AddressFamily
    address: Any


def parse_address(address: str) -> tuple[str, int]:
    """The host and port of `tcp://host:port`. No host means loopback."""
    if not isinstance(address, str):
        raise TypeError(f"an address is a string such as 'tcp://127.0.0.1:8000', got {address!r}")
    try:
        parts = urlsplit(address.strip())
        if parts.scheme != "tcp":
            raise ValueError("it must start with tcp://")
        if parts.netloc.count(":") > 1 and "[" not in parts.netloc:
            raise ValueError("an IPv6 host goes in brackets, as in tcp://[::1]:8000")
        if parts.port is None:
            raise ValueError("it has no port")
        if parts.path not in ("", "/") or parts.query or parts.fragment or "@" in parts.netloc:
            raise ValueError("it may have only a host and a port")
    except ValueError as error:
        raise ValueError(f"bad address {address!r}: {error}") from None
    return parts.hostname or "127.0.0.1", parts.port


def format_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


async def resolve(host: str, port: int) -> list[Endpoint]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        try:  # a name: the loop looks it up on another thread
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            raise socket.gaierror(
                error.errno, f"cannot resolve {host!r}: {error.strerror}"
            ) from None
    return list(dict.fromkeys(Endpoint(entry[0], entry[4]) for entry in found))


def listening_socket(endpoint: Endpoint, fast_open: bool) -> socket.socket:
    """Accepted sockets inherit its options."""
    with contextlib.ExitStack() as on_error:
        sock = on_error.enter_context(_stream_socket(endpoint.family))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if endpoint.family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        sock.bind(endpoint.address)
        sock.listen(BACKLOG)
        if fast_open:
            queue = BACKLOG if sys.platform == "linux" else 1
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_FASTOPEN, queue)
        on_error.pop_all()
    return sock


def connecting_socket(family: socket.AddressFamily, fast_open: bool) -> socket.socket:
    sock = _stream_socket(family)
    if fast_open and sys.platform == "linux":
        with contextlib.suppress(OSError):  # turned off in the kernel: an ordinary handshake
            sock.setsockopt(socket.IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 1)
    return sock


def _stream_socket(family: socket.AddressFamily) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return sock


def unacknowledged(sock: socket.socket) -> int:
    """How many bytes the kernel holds that the peer has not confirmed."""
    if sys.platform == "darwin":
        return sock.getsockopt(socket.SOL_SOCKET, SO_NWRITE)
    return int.from_bytes(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)), sys.byteorder)


def reset_on_close(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):  # the peer has reset it already
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
