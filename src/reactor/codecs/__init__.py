"""Codecs that turn a channel's bytes into messages."""

from reactor.codecs._framer import Framer
from reactor.codecs._http.headers import Headers
from reactor.codecs._http.messages import Request, Response
from reactor.codecs._http.server import Http
from reactor.codecs._http.status import HttpError
from reactor.codecs._length_prefixed import LengthPrefixed
from reactor.codecs._lines import Lines
from reactor.codecs._resp.server import Resp
from reactor.codecs._websocket.closing import WebSocketClosed
from reactor.codecs._websocket.codec import WebSocket, WebSocketRefused
from reactor.net import Codec, CodecError

__all__ = [
    "Codec",
    "CodecError",
    "Framer",
    "Headers",
    "Http",
    "HttpError",
    "LengthPrefixed",
    "Lines",
    "Request",
    "Resp",
    "Response",
    "WebSocket",
    "WebSocketClosed",
    "WebSocketRefused",
]
