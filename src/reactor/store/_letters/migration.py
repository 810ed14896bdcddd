"""Reading a letter's call, and migrating one that an older version of its class has written.

This module has no state, so any thread may use it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reactor._base.keywords import KeywordNames
from reactor._values.codec import is_exact
from reactor.extension import method_named
from reactor.store._errors import BadRecord
from reactor.store._letters import letter_rows
from reactor.store._letters.letter_rows import ONCE_SUFFIX, LetterContent
from reactor.store._tables.records import encode_migrated

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor


@dataclass(slots=True)
class LetterCall:
    """A stored call, for `migrate_letter` to change in place. Records are dicts and lists in it."""

    __module__ = "reactor.store"

    method: str
    args: list[Any]
    keywords: dict[str, Any]


def call_in(
    cls: type[DurableActor[Any]], content: LetterContent
) -> tuple[str, Callable[..., object], tuple[object, ...]]:
    """Return the name of a letter's method, the method, and its arguments with any keywords."""
    if content.version == cls._reactor_letter_version:
        method = method_named(cls, content.method)
        return content.method, method, letter_rows.unpack_arguments(cls, method, content)
    call = _migrated(cls, content)
    method, names = method_named(cls, call.method), KeywordNames(call.keywords)
    owner: type = cls  # mypy does not see that a generic class is hashable
    codec = letter_rows.codec_of(owner, method, call.method, len(call.args), tuple(names))
    values = [*call.args, *call.keywords.values()]
    args = codec.decode(encode_migrated(codec, values, is_exact(bytes(content.args))))
    return call.method, method, (*args, names) if names else args


def method_name_in(cls: type[DurableActor[Any]], content: LetterContent) -> str:
    """Return what this version of the class calls the letter's method."""
    is_current = content.version == cls._reactor_letter_version
    return content.method if is_current else _migrated(cls, content).method


def _migrated(cls: type[DurableActor[Any]], content: LetterContent) -> LetterCall:
    known = cls._reactor_letter_version
    if content.version > known:
        raise BadRecord(
            f"the letter has letter_version {content.version}, and this code knows up to {known}"
        )
    call = LetterCall(content.method, *letter_rows.untyped_arguments(content))
    # The hook sees a call through `once` as a call of the handler itself.
    stamp = [call.args.pop(0)] if call.method.endswith(ONCE_SUFFIX) else []
    call.method = call.method.removesuffix(ONCE_SUFFIX)
    for version in range(content.version, known):
        returned: object = cls.migrate_letter(call, version)
        if returned is not None and returned is not call:
            raise TypeError(f"{cls.__name__}.migrate_letter must change its `call` in place")
    return LetterCall(call.method + ONCE_SUFFIX * len(stamp), [*stamp, *call.args], call.keywords)
