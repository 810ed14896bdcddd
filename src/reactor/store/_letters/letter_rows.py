"""The rows of letters: encoding a call as a row, and decoding a row for delivery or for display.

A row's key begins with the key of the recipient. A tell's key continues with a number that rises in
commit order, and a reminder's key continues with the reminder's name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import msgspec
from msgspec import msgpack

from reactor._base.keywords import KeywordNames
from reactor._values import keys
from reactor._values.calls import CallCodecs
from reactor._values.codec import ValueCodec, is_exact, tree_of, without_type
from reactor._values.keywords import KeywordCodecs, decode_head
from reactor._values.refusal import Refusal
from reactor.store._backends.base import APPEND, FAILED, TELLS, Change, ScannedRow
from reactor.store._tables import key_encoding
from reactor.store._tables.records import LIMITS, PLAIN, UNTYPED, encode, first_version

AT_ONCE = 0.0  # the due time of a new tell, which is in the past whatever the clock says


class LetterContent(msgspec.Struct, omit_defaults=True):
    """The data of a letter's row. The names of its fields are stored, so they must not change."""

    method: str
    args: msgspec.Raw
    attempts: int = 0  # how many it has used up
    error: str | None = None  # of the last attempt
    name: str | None = None  # of a reminder
    trace: str = ""  # the sender's trace context; an older reader skips this field
    # The `keys.typed_tree` of the recipient's key. It is unset in a letter from Reactor 0.2.0,
    # which did not keep the key's type.
    key: Any = msgspec.UNSET
    keywords: bytes | None = None  # the head that says which of the arguments are keywords


class TraceCarrier(Protocol):
    """The part of a tracer that puts the sender's trace context into a letter."""

    def carry(self, context: Context, /) -> str: ...


_decode_content = msgpack.Decoder(LetterContent).decode
_split = msgpack.Decoder(list[msgspec.Raw]).decode


@dataclass(frozen=True)
class Letter:
    """A durable tell or a reminder that has not taken effect yet.

    `due` is a time on the clock of `time.time()`.
    """

    __module__ = "reactor.store"

    kind: Literal["tell", "reminder", "failed"]
    table: str
    key: Any
    name: str | None
    method: str
    args: list[Any]
    due: float | None
    attempts: int
    error: str | None
    _row: ScannedRow = field(repr=False, compare=False)
    keywords: dict[str, Any] = field(default_factory=dict)


def content_of(data: bytes) -> LetterContent:
    try:
        return _decode_content(data)
    except msgspec.DecodeError:  # the letter then fails like any other, and its bytes are kept
        return LetterContent("<corrupt>", msgspec.Raw(encode([data])))


def letter_from(table: str, row: ScannedRow) -> Letter:
    kind: Any
    kind, _, name = table.partition(":")
    content = content_of(row[3])
    key = key_of_recipient(row[0], content)
    args, keywords = _arguments_in(content)
    return Letter(
        *(kind, name, key, content.name, content.method, args),
        *(row[4] or None, content.attempts, content.error, row, keywords),
    )


def key_of_recipient(row_key: bytes, content: LetterContent) -> object:
    """Return the recipient's key, with the type that the sender used."""
    key = key_encoding.decode(row_key)[0]
    return key if content.key is msgspec.UNSET else keys.restored(key, content.key)


def _arguments_in(content: LetterContent) -> tuple[list[object], dict[str, object]]:
    """Return the arguments for display. Corrupt ones come as bytes, so a listing goes on."""
    try:
        args = without_type(bytes(content.args), UNTYPED)
        if type(args) is list:
            names = () if content.keywords is None else decode_head(content.keywords).names
            count = len(args) - len(names)
            return args[:count], dict(zip(names, args[count:], strict=True))
    except Exception:
        pass
    return [bytes(content.args)], {}


def written(
    table: str, key: bytes, expected: int, content: LetterContent, due: float | None
) -> Change:
    """Return the change that writes a letter's row."""
    return [table, key, expected, first_version(), 1, encode(content), due]


def removed(table: str, key: bytes, expected: int) -> Change:
    """Return the change that deletes a row."""
    return [table, key, expected, 0, 1, None, None]


def posted_again(name: str, row: ScannedRow) -> list[Change]:
    """Return the changes that delete a failed letter and send it again as a new tell."""
    content = content_of(row[3])
    fresh = msgspec.structs.replace(content, attempts=0, error=None)
    tell = written(f"{TELLS}:{name}", recipient_in(row[0]), APPEND, fresh, AT_ONCE)
    return [removed(f"{FAILED}:{name}", row[0], row[1]), tell]


def recipient_in(key: bytes) -> bytes:
    """Return the part of a letter's key that is the key of its recipient."""
    return key[: key_encoding.decode(key)[1]]


def pack_call(
    cls: type,
    key: object,
    method: Callable[..., object],
    name: str,
    args: tuple[object, ...],
    tracer: TraceCarrier | None,
) -> LetterContent:
    """Encode a call to an entity. Raise `TypeError` if an argument would not arrive unchanged."""
    head = None
    try:
        if args and type(args[-1]) is KeywordNames:
            head, data = _keywords_of(cls, method, name).encode(args)
        else:
            data = _codec_of(cls, method, name, len(args)).encode(args)
    except Refusal as refusal:
        raise _call_of(cls, method, name).blame(args, refusal, "stored") from refusal
    content = LetterContent(name, msgspec.Raw(data))
    content.keywords = head
    content.key = None if type(key) is str or type(key) is int else keys.typed_tree(key)
    if tracer is not None:
        content.trace = tracer.carry(copy_context())
    return content


def unpack_arguments(
    cls: type, method: Callable[..., object], content: LetterContent
) -> tuple[object, ...]:
    data = bytes(content.args)
    if content.keywords is not None:
        return _keywords_of(cls, method, content.method).decode(content.keywords, data)
    count = len(tree_of(data) if is_exact(data) else _split(data))
    args: tuple[object, ...] = _codec_of(cls, method, content.method, count).decode(data)
    return args


@functools.lru_cache(4096)
def _call_of(cls: type, method: Callable[..., object], name: str) -> CallCodecs:
    return CallCodecs(method, cls, name, False, PLAIN, LIMITS)


@functools.lru_cache(4096)
def _keywords_of(cls: type, method: Callable[..., object], name: str) -> KeywordCodecs:
    return KeywordCodecs(_call_of(cls, method, name), "stored")


@functools.lru_cache(4096)
def _codec_of(cls: type, method: Callable[..., object], name: str, count: int) -> ValueCodec:
    call = _call_of(cls, method, name)
    try:
        call.signature.bind(*range(count + 1))
    except TypeError as error:
        raise TypeError(f"the arguments of {call.label} cannot be stored: {error}") from None
    return call.codec_of_arguments(count)
