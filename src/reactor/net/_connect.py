"""Opening a client connection."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from functools import partial
from typing import Any

from reactor.net import _sockets
from reactor.net._cell import ChannelsCell
from reactor.net._channel import Channel
from reactor.net._connection import Connection
from reactor.net._options import ChannelOptions
from reactor.net._runtime import NetRuntime

FAST_OPEN_WAIT = 0.01


async def connect(
    cell: ChannelsCell, instance: object, address: str, options: ChannelOptions, timeout: float
) -> Channel:
    host, port = _sockets.parse_address(address)
    if not cell.thread.is_current():
        raise RuntimeError("connect() must be awaited on the actor's own thread, while it runs")
    if not cell.may_connect():
        raise cell.stopped_error()
    codec = options.new_codec()
    runtime: Any = cell.host
    deadline = cell.thread.loop.time() + timeout
    try:
        async with asyncio.timeout_at(deadline):
            endpoints = await _sockets.resolve(host, port)
        connection = await _first_to_answer(runtime, endpoints, options, deadline)
    except TimeoutError:
        raise TimeoutError(f"cannot connect to {address} within {timeout:g} s") from None
    except OSError as error:
        raise type(error)(error.errno, f"cannot connect to {address}: {error.strerror}") from None
    if cell.instance is not instance:
        connection.abort(None)
        raise cell.stopped_error()
    if options.fast_open:
        cell.thread.loop.call_later(FAST_OPEN_WAIT, _start_handshake, connection)
    return cell.adopt(connection, codec, contextvars.copy_context(), False)


async def _first_to_answer(
    runtime: NetRuntime, endpoints: list[_sockets.Endpoint], options: ChannelOptions, end: float
) -> Connection:
    """Try each address in turn. A silent one gets its share of the time left, not all of it."""
    for index, endpoint in enumerate(endpoints[:-1]):
        share = (end - runtime.thread.loop.time()) / (len(endpoints) - index)
        with contextlib.suppress(OSError):
            async with asyncio.timeout(share):
                return await _attempt(runtime, endpoint, options)
    async with asyncio.timeout_at(end):
        return await _attempt(runtime, endpoints[-1], options)


async def _attempt(
    runtime: NetRuntime, endpoint: _sockets.Endpoint, options: ChannelOptions
) -> Connection:
    if not runtime.thread.is_current():
        raise ConnectionAbortedError(0, "the System has stopped")
    sock = _sockets.connecting_socket(endpoint.family, options.fast_open)
    connection = Connection(runtime.thread, runtime.pages, sock, endpoint.address[:2], options)
    abort = partial(connection.abort, ConnectionAbortedError(0, "the System has stopped"))
    runtime.connects.add(abort)
    try:
        await connection.connect(endpoint.address)
    except BaseException:
        abort()
        raise
    finally:
        runtime.connects.discard(abort)
    if connection.error is not None:
        raise connection.error
    return connection


def _start_handshake(connection: Connection) -> None:
    """Fast Open holds the SYN back for the first write, which never comes if the server leads."""
    if not (connection.released or connection.outbound.sent or connection.outbound.size):
        try:
            connection.sock.send(b"")
        except BlockingIOError:
            pass
        except OSError as error:
            if not connection.shut:
                connection.failed(error)
