"""Actors that serve and open TCP connections."""

from reactor._errors import ChannelClosed, CodecError, WriteLimitExceeded
from reactor.net._actor import ChannelsActor
from reactor.net._channel import Channel
from reactor.net._codec import Codec
from reactor.net._pages import PageStats
from reactor.net._server import Server

__all__ = [
    "Channel",
    "ChannelClosed",
    "ChannelsActor",
    "Codec",
    "CodecError",
    "PageStats",
    "Server",
    "WriteLimitExceeded",
]
