"""Recognising a class that has been defined again, as by a notebook's cell or a reload."""

from __future__ import annotations

import inspect
import sys
from types import CodeType, FunctionType


def is_redefinition(first: type, second: type) -> bool:
    """Whether these are two definitions under one name. A class made in a function has no name."""
    is_same_name = (first.__module__, first.__qualname__) == (
        second.__module__,
        second.__qualname__,
    )
    return first is not second and is_same_name and "<locals>" not in first.__qualname__


def is_current(cls: type) -> bool:
    """Whether the class's name still refers to it."""
    found: object = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls


def other_definition_in(cls: type, method: object) -> type | None:
    """Return the class or base that has a method of the same full name as this one, but not it."""
    if isinstance(getattr(method, "__self__", None), type):  # a class method
        method = getattr(method, "__func__", None)
    owner, _, name = getattr(method, "__qualname__", "").rpartition(".")
    if "<locals>" in owner or not isinstance(method, FunctionType):
        return None
    for base in cls.__mro__:
        if (base.__module__, base.__qualname__) == (method.__module__, owner):
            held = vars(base).get(name, method)
            return None if getattr(held, "__func__", held) is method else base
    return None


def has_same_code(first: object, second: object) -> bool:
    """Whether two functions differ in nothing but the place of their source."""
    one, other = (inspect.unwrap(getattr(each, "__func__", each)) for each in (first, second))  # type: ignore[arg-type]
    if not (isinstance(one, FunctionType) and isinstance(other, FunctionType)):
        return False
    defaults = [repr((each.__defaults__, each.__kwdefaults__)) for each in (one, other)]
    return defaults[0] == defaults[1] and _essence(one.__code__) == _essence(other.__code__)


def _essence(code: CodeType) -> tuple[object, ...]:
    constants = [
        _essence(each) if type(each) is CodeType else repr(each) for each in code.co_consts
    ]
    return code.co_code, code.co_names, code.co_varnames, constants
