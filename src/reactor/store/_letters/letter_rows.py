"""The rows of letters: encoding a call as a row, and decoding a row for delivery or for display.

A row's key begins with the key of the recipient. A tell's key continues with a number that rises in
commit order, and a reminder's key continues with the reminder's name.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Protocol
from uuid import UUID, uuid4

import msgspec
from msgspec import msgpack

from reactor._base.keywords import KeywordNames
from reactor._values import keys
from reactor._values.calls import CallCodecs
from reactor._values.codec import ValueCodec, is_exact, tree_of, without_type
from reactor._values.keywords import KeywordCodecs, decode_head
from reactor._values.refusal import Refusal
from reactor.store._backends.base import APPEND, FAILED, TELLS, Change, ScannedRow
from reactor.store._letters.schedules import Cron, Every, Repetition
from reactor.store._tables import key_encoding
from reactor.store._tables.records import LIMITS, PLAIN, UNTYPED, encode, first_version

AT_ONCE = 0.0  # the due time of a new tell, which is in the past whatever the clock says

SHORT_ARRAYS = range(0x90, 0xA0)  # the first bytes of msgpack's arrays of 0 to 15 items

ONCE_SUFFIX = ":once"  # ends the name of a handler's variant; see `_once.variants`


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
    version: int = 1  # the `letter_version` of the recipient's class, as the sender had it
    id: str = ""  # empty in a new tell; see `id_of`
    repetition: Repetition | None = None  # of a repeating reminder
    beat: float | None = None  # of a repeating reminder's beat that has been set aside
    # These two are set while the letter waits for `on_letter_failed`.
    hook_attempts: int | None = None  # how many the hook has used up
    exception: bytes = b""  # the handler's last; see `stored_errors`


class TraceCarrier(Protocol):
    """The part of a tracer that puts the sender's trace context into a letter."""

    def carry(self, context: Context, /) -> str: ...


_decode_content = msgpack.Decoder(LetterContent).decode
_split = msgpack.Decoder(list[msgspec.Raw]).decode


@dataclass(frozen=True)
class Letter:
    """A durable tell or a reminder that has not taken effect yet.

    `due` is in seconds since 1970, and `attempts` is how many it has used up. A repeating reminder
    has a `schedule`, and its `beat` is when the schedule made it due.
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
    id: str = ""
    """A UUID that is the same in every try. Each beat of a repeating reminder has its own."""
    schedule: Every | Cron | None = None
    beat: datetime | None = None

    @property
    def attempt(self) -> int:
        """The number of the try that runs or comes next, from 1; for a failed letter, its last."""
        return self.attempts + (self.kind != FAILED)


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
    method, args = as_written(content.method, args)
    schedule, beat = None, content.beat
    if content.repetition is not None:
        beat = content.repetition.beat
        with contextlib.suppress(ValueError, ImportError):  # so that a listing goes on
            schedule = content.repetition.schedule()
    return Letter(
        *(kind, name, key, content.name, method, args),
        *(row[4] or None, content.attempts, content.error, row, keywords),
        *(
            id_of(row, content),
            schedule,
            None if beat is None else datetime.fromtimestamp(beat, UTC),
        ),
    )


def as_written(method: str, args: list[object]) -> tuple[str, list[object]]:
    """Return the call as its sender wrote it, without what `once` has added to it."""
    if method.endswith(ONCE_SUFFIX):
        return method.removesuffix(ONCE_SUFFIX), args[1:]
    return method, args


def id_of(row: ScannedRow, content: LetterContent) -> str:
    """Return a letter's id.

    A new tell stores none, to save time and space. Its key is unique, because its number begins
    with the store's generation, so its id is a digest of the row. Whoever moves or postpones such a
    row stores the id in it. The same goes for a reminder from Reactor 0.2.0.
    """
    if content.id:
        return content.id
    source = row[0] + repr(row[4] or AT_ONCE).encode() + bytes(content.args)
    digest = hashlib.blake2b(source, digest_size=16).digest()
    return str(UUID(bytes=digest, version=4))


def new_id() -> str:
    return str(uuid4())


def untried(content: LetterContent) -> LetterContent:
    """Return the content without the record of its failures."""
    return msgspec.structs.replace(
        content, attempts=0, error=None, hook_attempts=None, exception=b""
    )


def have_same_call(first: LetterContent, second: LetterContent) -> bool:
    calls = [(each.version, each.method, each.args, each.keywords) for each in (first, second)]
    return calls[0] == calls[1]


def key_of_recipient(row_key: bytes, content: LetterContent) -> object:
    """Return the recipient's key, with the type that the sender used."""
    key = key_encoding.decode(row_key)[0]
    return key if content.key is msgspec.UNSET else keys.restored(key, content.key)


def untyped_arguments(content: LetterContent) -> tuple[list[object], dict[str, object]]:
    """Return the positional and keyword arguments, decoded without their annotations."""
    args = without_type(bytes(content.args), UNTYPED)
    if type(args) is not list:
        raise ValueError("the letter's arguments are corrupt")
    names = () if content.keywords is None else decode_head(content.keywords).names
    count = len(args) - len(names)
    return args[:count], dict(zip(names, args[count:], strict=True))


def _arguments_in(content: LetterContent) -> tuple[list[object], dict[str, object]]:
    """Return the arguments for display. Corrupt ones come as bytes, so a listing goes on."""
    try:
        return untyped_arguments(content)
    except Exception:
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
    fresh = msgspec.structs.replace(untried(content), id=id_of(row, content))
    tell = written(f"{TELLS}:{name}", recipient_in(row[0]), APPEND, fresh, AT_ONCE)
    return [removed(f"{FAILED}:{name}", row[0], row[1]), tell]


def recipient_in(key: bytes) -> bytes:
    """Return the part of a letter's key that is the key of its recipient."""
    return key[: key_encoding.end_of(key)]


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
            data = codec_of(cls, method, name, len(args)).encode(args)
    except Refusal as refusal:
        raise _call_of(cls, method, name).blame(args, refusal, "stored") from refusal
    content = LetterContent(name, msgspec.Raw(data))
    content.keywords, content.version = head, getattr(cls, "_reactor_letter_version", 1)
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
    if is_exact(data):
        count = len(tree_of(data))
    elif data[0] in SHORT_ARRAYS:
        count = data[0] - SHORT_ARRAYS.start
    else:
        count = len(_split(data))
    args: tuple[object, ...] = codec_of(cls, method, content.method, count).decode(data)
    return args


@functools.lru_cache(4096)
def _call_of(cls: type, method: Callable[..., object], name: str) -> CallCodecs:
    return CallCodecs(method, cls, name, False, PLAIN, LIMITS)


@functools.lru_cache(4096)
def _keywords_of(cls: type, method: Callable[..., object], name: str) -> KeywordCodecs:
    return KeywordCodecs(_call_of(cls, method, name), "stored")


@functools.lru_cache(4096)
def codec_of(
    cls: type, method: Callable[..., object], name: str, count: int, keywords: tuple[str, ...] = ()
) -> ValueCodec:
    call = _call_of(cls, method, name)
    try:
        call.signature.bind(*range(count + 1), **dict.fromkeys(keywords))
    except TypeError as error:
        raise TypeError(f"the arguments of {call.label} cannot be stored: {error}") from None
    return call.codec_of_arguments(count, keywords)
