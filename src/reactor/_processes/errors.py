"""Carrying an exception to another process, with its causes and the text of its traceback."""

from __future__ import annotations

import contextlib
import traceback
from types import FunctionType, TracebackType
from typing import Any

from reactor._errors import RemoteError
from reactor._remote.link import Encoding

MAX_CHAIN = 16
HINT = (
    "A class or function that another process uses must be at the top level of a module or of"
    " the main script: not in a function, under the `__main__` guard, or in a notebook"
)


def is_failed_import(error: Exception) -> bool:
    """Whether unpickling failed for want of a class or a function."""
    if isinstance(error, ImportError):
        return True
    return str(error).startswith(("Can't get attribute", "Can't resolve path", "module '"))


def pack(encoding: Encoding, origin: str, error: BaseException) -> Any:
    """The exception, then what caused it, and so on."""
    chain: list[Any] = []
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen and len(chain) < MAX_CHAIN:
        seen.add(id(link))
        try:
            payload = encoding.pack(_Whole(link))
        except TypeError:
            payload = None
        start = _past_our_frames(link.__traceback__)
        frames = "".join(traceback.format_tb(start))
        text = "".join(traceback.format_exception(type(link), link, start, chain=False))
        note = frames and f"Traceback in {origin} (most recent call last):\n{frames.rstrip()}"
        is_cause = link.__suppress_context__
        chain.append((payload, type(link).__qualname__, _message_of(link), text, note, is_cause))
        link = link.__cause__ if is_cause else link.__context__
    return chain


def unpack(encoding: Encoding, chain: Any) -> BaseException:
    earlier: Any = None
    for payload, name, message, text, note, is_cause in reversed(chain):
        error = None
        with contextlib.suppress(Exception):
            error = encoding.unpack(payload)
        if not isinstance(error, BaseException):
            error = RemoteError(name, message, text)
        # Past `__setattr__`, which a frozen dataclass refuses.
        if note:
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]
        object.__setattr__(error, "__cause__" if is_cause else "__context__", earlier)
        earlier = error
    return earlier  # type: ignore[no-any-return]


class _Whole:
    """Pickle calls a class with the exception's `args`, which few `__init__` methods expect."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> Any:
        error, cls = self.error, type(self.error)
        if isinstance(cls.__reduce__, FunctionType) or not isinstance(cls.__init__, FunctionType):
            return _itself, (error,)
        reduced: Any = error.__reduce__()
        return _rebuild, (cls, reduced[1], vars(error))


def _itself(error: BaseException) -> BaseException:
    return error


def _rebuild(cls: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    base = next(each for each in cls.__mro__ if not isinstance(each.__init__, FunctionType))
    error = base.__new__(cls, *args)
    base.__init__(error, *args)
    vars(error).update(attributes)
    return error


def _past_our_frames(start: TracebackType | None) -> TracebackType | None:
    while start is not None and start.tb_frame.f_globals.get("__name__", "").startswith(
        "reactor._"
    ):
        start = start.tb_next
    return start


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<unprintable>"
