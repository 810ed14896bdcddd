"""Sending an exception together with its causes, its group members and its traceback text.

An encoding supplies two functions that encode and decode a single exception. This module walks the
chain, and holds everything else in plain values. An exception that cannot be encoded or decoded
arrives as a `RemoteError`.
"""

from __future__ import annotations

import contextlib
import itertools
import traceback
from collections.abc import Callable, Iterator
from types import FunctionType, TracebackType
from typing import Any

from reactor._base.errors import RemoteError

MAX_CHAIN = 16
# The number of exceptions in one error that get a traceback. Each takes a millisecond to format.
MAX_TRACED = 100
MAX_NESTING = 8  # of groups; deeper members lose their tracebacks

# Takes an exception, and whether it is a group whose members are sent separately. Returns a
# payload, or raises `TypeError`.
EncodeError = Callable[[BaseException, bool], object]
# Takes that payload, and the members if they were sent separately. Returns the exception.
DecodeError = Callable[[Any, list[BaseException] | None], object]
# For each exception: its payload, its members' chains, the arguments of a `RemoteError` to use in
# its place, its traceback note, and whether the next entry is its cause rather than its context.
Chain = list[tuple[object, "list[Chain] | None", tuple[str, str, str], str, bool]]


def pack(encode: EncodeError, origin: str, error: BaseException) -> Chain:
    """Return the exception's chain. `origin` names this node in the traceback notes."""
    return _pack(encode, origin, error, 0, itertools.count())


def _pack(
    encode: EncodeError, origin: str, error: BaseException, depth: int, counter: Iterator[int]
) -> Chain:
    """Pack the exception, then its cause, and so on. Each member of a group gets its own chain."""
    chain: Chain = []
    seen: set[int] = set()
    current: BaseException | None = error
    while current is not None and id(current) not in seen and len(chain) < MAX_CHAIN:
        seen.add(id(current))
        payload = members = None
        text, note = _traceback_of(current, origin) if next(counter) < MAX_TRACED else ("", "")
        if (
            isinstance(current, BaseExceptionGroup)
            and _is_plain_group(current)
            and depth < MAX_NESTING
        ):
            members = [
                _pack(encode, origin, each, depth + 1, counter) for each in current.exceptions
            ]
        with contextlib.suppress(TypeError):
            payload = encode(current, members is not None)
        is_cause = current.__suppress_context__
        described = type(current).__qualname__, message_of(current), text
        chain.append((payload, members, described, note, is_cause))
        current = current.__cause__ if is_cause else current.__context__
        # A member's cause may be the very group that holds the member.
        if depth and isinstance(current, BaseExceptionGroup):
            break
    return chain


def without_tracebacks(chain: Chain) -> Chain:
    """Return the chain without traceback texts and notes, for a sender that sends real frames."""
    return [
        (payload, members and list(map(without_tracebacks, members)), (name, message, ""), "", flag)
        for payload, members, (name, message, _), _, flag in chain
    ]


def unpack(decode: DecodeError, chain: Any) -> BaseException:
    """Rebuild the exceptions of a chain, link them again, and return the first."""
    earlier: BaseException | None = None
    for payload, members, described, note, is_cause in reversed(chain):
        error = None
        with contextlib.suppress(Exception):
            error = decode(
                payload, None if members is None else [unpack(decode, each) for each in members]
            )
        if not isinstance(error, BaseException):
            error = RemoteError(*described)
        # Bypass the class's `__getattr__`, and its `__setattr__`, which a frozen dataclass forbids.
        if note:
            notes = vars(error).get("__notes__")
            vars(error)["__notes__"] = [*notes, note] if isinstance(notes, list) else [note]
        object.__setattr__(error, "__cause__" if is_cause else "__context__", earlier)
        earlier = error
    if earlier is None:
        raise ValueError("the chain holds no exception")
    return earlier


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<unprintable>"


def _traceback_of(error: BaseException, origin: str) -> tuple[str, str]:
    """Return the traceback twice: as the text of a `RemoteError`,
    and as a note for the exception.
    """
    start = _past_our_frames(error.__traceback__)
    text = frames = "".join(traceback.format_tb(start))
    # `format_exception` reads the source of every cause, even though it shows none of them.
    if not _has_many_causes(error):
        with contextlib.suppress(Exception):  # it reads attributes, which may run the user's code
            text = "".join(traceback.format_exception(type(error), error, start, chain=False))
    return text, frames and f"Traceback in {origin} (most recent call last):\n{frames.rstrip()}"


def _has_many_causes(error: BaseException) -> bool:
    seen: set[int] = set()
    current: BaseException | None = error
    while current is not None and id(current) not in seen and len(seen) <= MAX_TRACED:
        seen.add(id(current))
        current = current.__cause__ if current.__suppress_context__ else current.__context__
    return len(seen) > MAX_TRACED


def _is_plain_group(group: BaseException) -> bool:
    """Return whether the group has no `__reduce__` of its own, and so can be taken apart."""
    return not isinstance(type(group).__reduce__, FunctionType)


def _past_our_frames(start: TracebackType | None) -> TracebackType | None:
    while start is not None and start.tb_frame.f_globals.get("__name__", "").startswith(
        ("reactor._", "reactor.cluster._")
    ):
        start = start.tb_next
    return start
