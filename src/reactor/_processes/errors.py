"""Carrying an exception to another process, with its causes and the text of its traceback."""

from __future__ import annotations

import contextlib
import traceback
from types import FunctionType, MemberDescriptorType, TracebackType
from typing import Any

from reactor._errors import RemoteError
from reactor._remote.link import Encoding

MAX_CHAIN = 16
MAX_NESTING = 8  # of groups; deeper members lose their tracebacks
HINT = (
    "A class or function that another process uses must be at the top level of the main script"
    " or of a module that `sys.path` leads to: not in a function, under the `__main__` guard,"
    " in a package's `__main__.py`, or in a notebook"
)


def is_failed_import(error: Exception) -> bool:
    """Whether unpickling failed for want of a class or a function."""
    if isinstance(error, ImportError):
        return True
    return str(error).startswith(("Can't get attribute", "Can't resolve path", "module '"))


def pack(encoding: Encoding, origin: str, error: BaseException, depth: int = 0) -> Any:
    """The exception, then what caused it, and so on. A group's members are packed one by one."""
    chain: list[Any] = []
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen and len(chain) < MAX_CHAIN:
        seen.add(id(link))
        payload = members = None
        if isinstance(link, BaseExceptionGroup) and _is_plain_group(link) and depth < MAX_NESTING:
            members = [pack(encoding, origin, each, depth + 1) for each in link.exceptions]
        with contextlib.suppress(TypeError):
            payload = encoding.pack(_Whole(link) if members is None else _shell_of(link))
        start = _past_our_frames(link.__traceback__)
        text = frames = "".join(traceback.format_tb(start))
        with contextlib.suppress(Exception):  # it reads attributes, which may run the user's code
            text = "".join(traceback.format_exception(type(link), link, start, chain=False))
        note = frames and f"Traceback in {origin} (most recent call last):\n{frames.rstrip()}"
        is_cause = link.__suppress_context__
        described = type(link).__qualname__, _message_of(link), text
        chain.append((payload, members, described, note, is_cause))
        link = link.__cause__ if is_cause else link.__context__
        if depth and isinstance(link, BaseExceptionGroup):  # it may be the one that holds this
            break
    return chain


def unpack(encoding: Encoding, chain: Any) -> BaseException:
    earlier: Any = None
    for payload, members, described, note, is_cause in reversed(chain):
        error = None
        with contextlib.suppress(Exception):
            if members is None:
                error = encoding.unpack(payload)
            else:
                cls, message, attributes = encoding.unpack(payload)
                error = _rebuild(cls, (message, [unpack(encoding, m) for m in members]), attributes)
        if not isinstance(error, BaseException):
            error = RemoteError(*described)
        # Past `__getattr__`, and `__setattr__`, which a frozen dataclass refuses.
        if note:
            notes = vars(error).get("__notes__")
            vars(error)["__notes__"] = [*notes, note] if isinstance(notes, list) else [note]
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
        return _rebuild, (cls, reduced[1], _attributes_of(error))


def _is_plain_group(group: BaseException) -> bool:
    return not isinstance(type(group).__reduce__, FunctionType)


def _shell_of(group: Any) -> tuple[Any, ...]:
    return type(group), group.message, _attributes_of(group)


def _attributes_of(error: BaseException) -> dict[str, Any]:
    state: Any = object.__getstate__(error)  # a pair if the class has `__slots__`
    return vars(error) | (state[1] if isinstance(state, tuple) else {})


def _itself(error: BaseException) -> BaseException:
    return error


def _rebuild(cls: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    base = next(each for each in cls.__mro__ if _is_built_in(each))
    error = base.__new__(cls, *args)
    base.__init__(error, *args)
    for name, value in attributes.items():
        if isinstance(getattr(cls, name, None), MemberDescriptorType):
            object.__setattr__(error, name, value)
        else:
            vars(error)[name] = value
    return error


def _is_built_in(cls: Any) -> bool:
    return not isinstance(cls.__init__, FunctionType) and not isinstance(cls.__new__, FunctionType)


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
