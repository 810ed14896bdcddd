"""Values whose class is derived from a plain one, such as a `NamedTuple` or a `StrEnum`.

Such a value equals a plain value, and a type checker accepts it wherever the plain class is
annotated. It is therefore encoded as the plain value together with the name of its class. A process
that has not defined a class of that name gets the plain value, which still suits the annotation
and, as a key, still finds the same entity or row.
"""

from __future__ import annotations

import contextlib
import enum
import numbers
from collections.abc import Callable
from typing import Any
from uuid import UUID

from reactor._values.class_names import class_named
from reactor._values.classes import BOOKKEEPING, other_attributes
from reactor._values.refusal import Refusal

# How to get the plain value of an instance, without running code of its class.
BASES: dict[type, Callable[..., object]] = {
    str: str.__str__,
    int: int.__int__,
    bytes: bytes.__bytes__,
    float: float.__float__,
    tuple: lambda value: tuple(tuple.__iter__(value)),
    UUID: lambda value: UUID(int=value.int),
}


def plain_value_of(value: object) -> object:
    """Return the plain value that an instance of a derived class equals, or else None."""
    for base, take in BASES.items():
        if isinstance(value, base):
            if not isinstance(value, enum.Enum) and other_attributes(value, BOOKKEEPING):
                raise Refusal(f"a {type(value).__qualname__} would lose its attributes")
            return take(value)
    if isinstance(value, numbers.Integral):  # such as NumPy's integers, but not its durations
        with contextlib.suppress(Exception):
            if repr(_instance(type(value), int(value))) == repr(value):
                return int(value)
    return None


def derived_value(module: object, name: object, plain: object) -> object:
    """Return the instance of the named class that equals `plain`, or else `plain` itself."""
    if type(plain) in BASES:
        with contextlib.suppress(Exception):  # the class may be unknown, or have changed
            return _instance(class_named(str(module), str(name), type(plain)), plain)
    return plain


def _instance(cls: Any, plain: Any) -> object:
    base = type(plain)
    if not issubclass(cls, base):
        return cls(plain) if base is int and issubclass(cls, numbers.Integral) else plain
    if issubclass(cls, enum.Enum) or cls.__module__ == "numpy":  # `float64` has its own `__new__`
        return cls(plain)
    if base is UUID:
        return cls(str(plain))
    if base is tuple and len(getattr(cls, "_fields", plain)) != len(plain):
        return plain
    return base.__new__(cls, plain)
