"""The base class of actors that own connections."""

from __future__ import annotations

from typing import Any

from reactor._core.actor import Actor, cell_of
from reactor._core.calls import check_seconds
from reactor._core.handlers import built_in, hook, optional_hook
from reactor.net import _connect, _options
from reactor.net._cell import ChannelsCell
from reactor.net._channel import Channel


class ChannelsActor(Actor):
    """An actor that is also called for what happens on its channels. Each hook may be async.

    An exception in one of these hooks is logged and closes that channel; it is no crash.
    """

    __module__ = "reactor.net"

    _reactor_cell_type = ChannelsCell

    @optional_hook
    def on_open(self, channel: Channel, /) -> object:
        """The first call for a channel. It ends before the first message."""
        return None

    @hook
    def on_message(self, channel: Channel, message: Any, /) -> object:
        """Handle one message. Anything but None that it returns is written as the reply.

        While an async one is suspended the actor goes on with other channels and messages.
        """
        raise NotImplementedError(f"{type(self).__name__} has no on_message, and the peer sent one")

    @hook
    def on_eof(self, channel: Channel, /) -> object:
        """The peer has ended its stream and all of it is handled. Override to stay half open."""
        channel.close()
        return None

    @optional_hook
    def on_close(self, channel: Channel, error: BaseException | None, /) -> object:
        """The last call for a channel. `error` is None after a clean end."""
        return None

    @built_in
    async def connect(
        self,
        address: str,
        *,
        codec: _options.CodecOption = None,
        timeout: float = _options.CONNECT_TIMEOUT,
        inflight: int = 1,
        write_limit: int = _options.WRITE_LIMIT,
        close_timeout: float = _options.CLOSE_TIMEOUT,
        fast_open: bool = False,
    ) -> Channel:
        """Open a channel to `tcp://host:port`, served by this actor's hooks."""
        options = _options.ChannelOptions(codec, inflight, write_limit, close_timeout, fast_open)
        cell: Any = cell_of(self)
        seconds = check_seconds("timeout", timeout)
        return await _connect.connect(cell, self, address, options, seconds)
