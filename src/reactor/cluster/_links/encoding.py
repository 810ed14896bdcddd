"""The encoding of a cluster's links. `reactor._values` decides what can be sent, and how.

A payload is either a simple value that goes into its record as it is, or msgpack bytes. Any thread
may encode and decode.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from reactor._base.keywords import KeywordNames
from reactor._core.actors.handlers import Handler
from reactor._core.messaging.refcore import RefCore
from reactor._remote.hashing import stable_hash
from reactor._remote.link import Encoding
from reactor._values import exceptions, keys
from reactor._values.calls import CallCodecs
from reactor._values.codec import Limits, tree_of
from reactor._values.compare import room_after
from reactor._values.messages import MessageCodec, is_inline, without_heads
from reactor._values.plain import FieldwiseForm, PlainForm, References
from reactor._values.refusal import TooLarge, shown
from reactor.cluster._errors import MessageTooLarge
from reactor.cluster._links.errors import ErrorChains

# Bytes beyond `max_message`, as a service's arguments may contain a payload or an error.
SERVICE_ROOM = 2 * exceptions.MAX_SIZE
MAX_KEY = 64 * 1024
MAX_DEPTH = 100
KEY_TYPES = "strings, bytes, numbers, UUIDs, dates, paths, and tuples or frozensets of those"

encode = msgpack.Encoder().encode


class MsgpackEncoding(Encoding):
    """Encodes arguments and results by their handler's annotations, and other values without.

    `export_ref` turns a `Ref` into plain values, and `import_ref` turns those back. `label` names
    this node in errors.
    """

    def __init__(
        self,
        label: str,
        max_message: int,
        export_ref: Callable[[object], object],
        import_ref: Callable[[object], object],
    ) -> None:
        self.label = label
        self.max_message = int(max_message)
        references = References(RefCore, export_ref, import_ref)
        self.plain = PlainForm(references)
        self.by_fields = FieldwiseForm(references)
        self.errors = ErrorChains(label, references)
        self.messages: dict[Handler, MessageCodec] = {}

    # Without annotations

    def pack(self, value: object) -> object:
        if is_inline(value):
            return value
        limit = self.max_message + SERVICE_ROOM
        try:
            data = self.encoded(value, limit)
        except Exception as error:
            raise TypeError(f"this cannot be sent to another node: {error}") from error
        if data is None:
            raise MessageTooLarge(f"this takes more than the {limit} bytes that can be sent")
        return data

    def encoded(self, value: object, limit: int) -> bytes | None:
        """Return the value as msgpack, or None if that takes more than `limit` bytes."""
        if room_after(value, limit, MAX_DEPTH) < 0:
            return None
        data = encode(self.plain.to_tree(value))
        return data if len(data) <= limit else None

    def unpack(self, payload: object) -> Any:
        """Decode a payload. For a dead letter, this also reads arguments without their types."""
        if type(payload) is not bytes:
            return payload
        data, keywords = without_heads(payload)
        value: Any = self.plain.from_tree(tree_of(data), 0)
        return (
            (*value, KeywordNames(keywords)) if keywords and len(keywords) <= len(value) else value
        )

    def pack_key(self, key: object) -> object:
        """Encode a key, and check that it will arrive equal and hash to the same shard."""
        if is_inline(key) and type(key) is not float:
            return key
        try:
            payload = self.encoded(key, MAX_KEY)
            if payload is None:
                raise ValueError(f"it takes more than {MAX_KEY} bytes")
            read = self.unpack(payload)
            keys.check_same(key, read, RefCore)
            if stable_hash(read) != stable_hash(key):
                raise TypeError(f"it would arrive as {shown(read)}")
        except Exception as error:
            raise TypeError(
                f"{shown(key)} cannot be a key or a name in a cluster: {error}; use {KEY_TYPES}"
            ) from error
        return payload

    def pack_error(self, error: BaseException) -> object:
        return self.errors.pack(error)

    def unpack_error(self, payload: object) -> BaseException:
        return self.errors.unpack(payload)

    # By a handler's annotations

    def messages_of(self, handler: Handler) -> MessageCodec:
        messages: MessageCodec | None = self.messages.get(handler)
        if messages is None:
            method, cls, is_batch = handler.method, handler.cls, bool(handler.batch_limit)
            limits = Limits(self.max_message, MAX_DEPTH)
            call = CallCodecs(method, cls, handler.name, is_batch, self.by_fields, limits)
            messages = self.messages[handler] = MessageCodec(call)
        return messages

    def pack_arguments(self, handler: Handler, args: tuple[object, ...]) -> object:
        messages = self.messages_of(handler)
        try:
            return messages.pack_arguments(args)
        except TooLarge:
            raise self.too_large(f"the arguments of {messages.label} take") from None

    def unpack_arguments(self, handler: Handler, payload: Any) -> Any:
        messages = self.messages_of(handler)
        try:
            return messages.unpack_arguments(payload)
        except TooLarge:
            raise self.too_large(f"the arguments of {messages.label} take") from None
        except Exception as error:
            raise TypeError(
                f"{messages.label} in {self.label} cannot take these arguments: {error}"
            ) from error

    def pack_result(self, handler: Handler, value: object) -> object:
        messages = self.messages_of(handler)
        try:
            return messages.pack_result(value)
        except TooLarge:
            raise self.too_large(f"the result of {messages.label} takes") from None

    def unpack_result(self, handler: Handler, payload: object) -> object:
        messages = self.messages_of(handler)
        try:
            return messages.unpack_result(payload)
        except TooLarge:
            raise self.too_large(f"the result of {messages.label} takes") from None
        except Exception as error:
            raise TypeError(
                f"{messages.label} has run, but its result is refused here: {error}"
            ) from error

    def too_large(self, subject: str) -> MessageTooLarge:
        return MessageTooLarge(
            f"{subject} more than {self.max_message} bytes, the max_message of {self.label}"
        )
