"""Codecs that turn a channel's bytes into messages."""

from reactor.codecs._framer import Framer
from reactor.codecs._length_prefixed import LengthPrefixed
from reactor.codecs._lines import Lines
from reactor.net import Codec, CodecError

__all__ = [
    "Codec",
    "CodecError",
    "Framer",
    "LengthPrefixed",
    "Lines",
]
