"""The arguments and the result of one handler, as they travel between nodes.

A payload is the output of a `ValueCodec`, preceded by up to two heads. Each head begins with
`MARK`, a byte that begins no msgpack value.

1. `MARK, TAGGED, ...` lists the places where Struct tags matter. See `tags`.
2. `MARK, REQUIRED, n` says that the receiver must take the first `n` arguments. It may ignore the
   others, because they have defaults.

In a call with keywords, the second head is `MARK, KEYWORDS`, a length of four bytes, and the head
that `keywords` describes.

A result that is None, a number or a short string is *inline*: it is its own payload, and is not
encoded.
"""

from __future__ import annotations

from typing import Any

from msgspec import Raw, msgpack

from reactor._base.keywords import KeywordNames
from reactor._values import plain, tags
from reactor._values.calls import CallCodecs
from reactor._values.codec import ValueCodec, encode_tree, is_exact, tree_of
from reactor._values.keywords import KeywordCodecs, decode_head
from reactor._values.refusal import Refusal, TooLarge
from reactor._values.shapes import ATOMS, AnyShape, ScalarShape, Shape
from reactor._values.unions import UnionShape

MARK, TAGGED, REQUIRED, KEYWORDS = tags.MARK, tags.TAGGED, 0, 4
ALL = 255  # as the number of required arguments: the receiver must take them all
SHORT = 200  # the most characters of an inline string; they fit within any `max_message`
SMALLEST, LARGEST = plain.INTEGERS
KEPT_CODECS = 64  # codecs are cached for up to this many arguments
SENT = "sent to another node"

encode = msgpack.Encoder().encode
split = msgpack.Decoder(list[Raw]).decode


class MessageCodec:
    """Packs and unpacks the payloads of one handler.

    Any thread may use it without a lock: two threads that cache a codec at once cache equal ones.
    """

    def __init__(self, call: CallCodecs) -> None:
        self.call = call
        self.label = call.label
        self.limit = call.limits.size
        self.fixed = call.fixed
        self.required = call.required
        self.codecs: dict[int, ValueCodec] = {}  # by the number of arguments
        self.result = call.codec_of(call.result)
        self.inline_results = _atoms_of(self.result.shape)
        self.keywords = KeywordCodecs(call, SENT)
        places = {str(index): each for index, each in enumerate(call.types)} | call.keyword_only
        given = tags.TagChecksums({at: call.codec_of(each).shape for at, each in places.items()})
        returned = tags.TagChecksums({"0": self.result.shape})
        self.tags_given, self.untagged_given = given.head, given.untagged
        self.tags_returned, self.untagged_returned = returned.head, returned.untagged
        self.optional_head = self.tags_given + bytes([MARK, REQUIRED, min(call.required, ALL)])

    def codec_for(self, count: int) -> ValueCodec:
        codec: ValueCodec | None = self.codecs.get(count)
        if codec is None:
            codec = self.call.codec_of_arguments(count)
            if count <= KEPT_CODECS:
                self.codecs[count] = codec
        return codec

    def pack_arguments(self, args: tuple[object, ...]) -> bytes:
        """Return the payload, or raise `TooLarge` or a `TypeError` that names the argument."""
        count = len(args)
        if count and type(args[count - 1]) is KeywordNames:
            head, data = self.keywords.encode(args)
            return self.tags_given + bytes([MARK, KEYWORDS]) + len(head).to_bytes(4) + head + data
        codec = self.codec_for(count)
        try:
            data = codec.encode(args)
        except TooLarge:
            raise
        except Refusal as refusal:
            raise self.call.blame(args, refusal, SENT) from refusal
        head = self.optional_head if self.required < count <= self.fixed else self.tags_given
        return head + data if head else data

    def unpack_arguments(self, payload: bytes) -> Any:
        """Return the arguments, without any optional ones that a newer sender has added."""
        required = ALL
        if payload[0] == MARK:
            payload = without_tags(payload, self.untagged_given)
            if payload[0] == MARK and payload[1] == KEYWORDS:
                head, payload = keyword_head_of(payload)
                if len(payload) > self.limit:
                    raise TooLarge(f"it takes more than {self.limit} bytes")
                return self.keywords.decode(head, payload)
            if payload[0] == MARK:
                required, payload = payload[2], payload[3:]
        if len(payload) > self.limit:
            raise TooLarge(f"it takes more than {self.limit} bytes")
        count = payload[0] - 0x90  # the length, if the payload is a short array
        if 0 <= count < 16 and count <= self.fixed and not is_exact(payload):
            return self.codec_for(count).decode(payload)
        exact = is_exact(payload)
        items: list[Any] = tree_of(payload) if exact else split(payload)
        if len(items) > self.fixed >= required and not self.call.takes_more:
            items = items[: self.fixed]
            payload = encode_tree(items, exact)
        codec = self.codec_for(len(items))
        return codec.shape.read(items) if exact else codec.decode(payload)

    def pack_result(self, value: object) -> object:
        if is_inline(value) and type(value) in self.inline_results:
            return value
        try:
            data = self.result.encode(value)
        except TooLarge:
            raise
        except Refusal as refusal:
            raise self.call.refusal("return", refusal, SENT) from refusal
        return self.tags_returned + data if self.tags_returned else data

    def unpack_result(self, payload: object) -> Any:
        if type(payload) is not bytes:
            if type(payload) in self.inline_results:
                return payload
            payload = encode(payload)
        payload = without_tags(payload, self.untagged_returned)
        if len(payload) > self.limit:
            raise TooLarge(f"it takes more than {self.limit} bytes")
        return self.result.decode(payload)


def without_tags(payload: bytes, untagged: frozenset[int]) -> bytes:
    if payload[0] == MARK and payload[1] == TAGGED:
        return tags.checked(payload, untagged)
    return payload


def keyword_head_of(payload: bytes) -> tuple[bytes, bytes]:
    """Split a payload that begins with the head of keywords into that head and the values."""
    end = 6 + int.from_bytes(payload[2:6])
    return payload[6:end], payload[end:]


def without_heads(payload: bytes) -> tuple[bytes, tuple[str, ...]]:
    """Return the encoded values, and the names of any keywords among them."""
    payload = without_tags(payload, frozenset())
    if payload[0] == MARK and payload[1] == KEYWORDS:
        head, payload = keyword_head_of(payload)
        return payload, decode_head(head).names
    return payload[3:] if payload[0] == MARK else payload, ()


def is_inline(value: object) -> bool:
    """Return whether a link can carry the value without encoding it."""
    if type(value) is int:
        return SMALLEST <= value <= LARGEST
    if type(value) is str:
        return len(value) <= SHORT and value.isascii()
    return value is None or type(value) is float or type(value) is bool


def _atoms_of(shape: Shape) -> frozenset[type]:
    """Return the classes of which the shape accepts every instance, and which msgpack keeps."""
    if isinstance(shape, AnyShape):
        return frozenset(ATOMS)
    members = [each for _, each in shape.parts()] if isinstance(shape, UnionShape) else [shape]
    return frozenset([each.kinds[0] for each in members if isinstance(each, ScalarShape)]) & set(
        ATOMS
    )
