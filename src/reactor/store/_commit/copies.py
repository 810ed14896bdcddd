"""Copies of arguments and results, so that a redo gets them as the first try did.

Only data is copied: containers, arrays, Structs, dataclasses, attrs classes, Pydantic models, and
instances of the program's own classes that hold nothing but data. Any other object, such as a
`Ref`, an `Event` or a client, stands for something outside the transaction and stays the same
object.
"""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any, TypeVar
from uuid import UUID

from msgspec import Struct, structs

from reactor import Actor
from reactor._values import arrays, models
from reactor._values.wrappers import wrapper_of

T = TypeVar("T")

IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
SCALARS = (*IMMUTABLE, Enum, Decimal, UUID, date, time, timedelta, frozenset)
CONTAINERS = (list, tuple, dict, set, deque, bytearray)


def copy_data(value: T) -> T:
    """Return a copy that shares no data with the value. Data nested too deeply is not copied."""
    if type(value) in IMMUTABLE or (isinstance(value, tuple) and _is_flat(value)):
        return value
    try:
        made: T = _copied(value, {})
    except RecursionError:
        return value
    return made


def is_same(first: object, second: object) -> bool:
    """Whether two values hold the same data, also where their classes define no equality."""
    try:
        return _is_same(first, second, set())
    except Exception:  # as from an array of objects, whose comparison has no truth value
        return False


def _copied(value: Any, copies: dict[int, object]) -> Any:
    """Copy a value. `copies` has the copies made so far by id, which keeps cycles and sharing."""
    if type(value) in IMMUTABLE:
        return value
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, tuple):
        if _is_flat(value) or not (type(value) is tuple or hasattr(value, "_fields")):
            return value
        return tuple.__new__(type(value), [_copied(each, copies) for each in value])
    names = () if isinstance(value, CONTAINERS) else field_names(value)
    if names is None:
        if arrays.is_array(value) and value.flags.writeable:
            return copies.setdefault(id(value), copy.copy(value))
        return value
    made = copies[id(value)] = copy.copy(value)
    if isinstance(value, dict) and not _is_flat(value.values()):
        for key, each in value.items():
            made[key] = _copied(each, copies)
    elif isinstance(value, list | deque) and not _is_flat(value):
        made.clear()
        made.extend([_copied(each, copies) for each in value])
    assign = structs.force_setattr if isinstance(value, Struct) else object.__setattr__
    for name in names if made is not value else ():
        field = getattr(value, name, None)
        if type(field) not in IMMUTABLE:
            assign(made, name, _copied(field, copies))
    return made


def _is_same(first: Any, second: Any, compared: set[tuple[int, int]]) -> bool:
    if first is second or (id(first), id(second)) in compared:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        pairs = [(each, second.get(key)) for key, each in first.items()]
        is_alike = first.keys() == second.keys()
    elif isinstance(first, list | tuple | deque):
        pairs, is_alike = list(zip(first, second, strict=False)), len(first) == len(second)
    elif (names := field_names(first)) is not None:
        pairs = [(getattr(first, name, None), getattr(second, name, None)) for name in names]
        is_alike = names == field_names(second)
    elif _is_numpy(first) and not first.dtype.hasobject:
        return arrays.is_same_array(first, second)
    else:
        return bool(first == second)
    compared.add((id(first), id(second)))
    return is_alike and all(_is_same(*pair, compared) for pair in pairs)


def _is_flat(items: Iterable[object]) -> bool:
    """Whether each item is a plain immutable value, so that a shallow copy is enough."""
    return IMMUTABLE.issuperset(map(type, items))


def field_names(value: object) -> tuple[str, ...] | None:
    """Return the names of the attributes that hold an object's data, or None if it is not data."""
    kind = type(value)
    if isinstance(value, Struct):
        return value.__struct_fields__
    if isinstance(value, (*SCALARS, *CONTAINERS, Actor, type)):
        return None
    if _is_numpy(value):
        return None
    if (base := models.model_base()) is not None and issubclass(kind, base):
        return models.SLOTS
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__)
    package = kind.__module__.partition(".")[0]
    is_own = package != "reactor" and package not in sys.stdlib_module_names
    attributes = getattr(value, "__dict__", None) if is_own or kind is SimpleNamespace else None
    if attributes and all(_is_data(each) for each in attributes.values()):
        return tuple(attributes)
    return None


def _is_data(value: object) -> bool:
    if isinstance(value, SCALARS + CONTAINERS) or field_names(value) is not None:
        return True
    return _is_numpy(value) or wrapper_of(type(value)) is not None


def _is_numpy(value: object) -> bool:
    kind: type = type(value)
    return arrays.numpy_base(kind) is not None
