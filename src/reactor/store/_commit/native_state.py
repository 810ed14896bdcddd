"""Saving the state that an object of a C type keeps out of sight, such as an array's items.

`save_native` picks the way by the object's type. Every way can tell whether the object has changed.
Some can restore it in place, some can only make a new object as it was, and some can do neither.
"""

from __future__ import annotations

import array
import contextlib
import copy
import functools
import gc
import itertools
import struct
import sys
from operator import is_
from types import CellType, GeneratorType
from typing import Any

POINTER = struct.calcsize("P")
PLAIN = (int, float, complex, str, bytes, bytearray, range, slice, array.array)


class NativeState:
    """The state of one object at one moment. This base class can only notice a change."""

    can_rebuild = False

    def __init__(self, target: object) -> None:
        self.target: Any = target
        self.state: Any = self.read()

    def read(self) -> object:
        """Return the object's own memory, and the objects that it refers to."""
        import ctypes  # slow to import, and seldom needed

        start, cls = object.__basicsize__, type(self.target)
        if cls is GeneratorType:  # its memory also changes when a debugger looks at it
            frame = self.target.gi_frame
            place = b"" if frame is None else b"%d" % frame.f_lasti
        else:
            place = ctypes.string_at(id(self.target) + start, cls.__basicsize__ - start)
        return place, gc.get_referents(self.target)

    def has_changed(self) -> bool:
        return not self.matches(self.read())

    def matches(self, now: Any) -> bool:
        """Whether another reading shows the saved state."""
        before = self.state
        is_alike = now[0] == before[0] and len(now[1]) == len(before[1])
        return is_alike and all(map(is_, now[1], before[1]))

    def restore(self) -> bool:
        """Restore the object in place, and return whether it is now as it was."""
        if self.has_changed():
            with contextlib.suppress(Exception):
                self.write()
            return not self.has_changed()
        return True

    def write(self) -> None:
        """Try to give the object its saved state."""

    def rebuild(self) -> object:
        """Return a new object with the saved state. Only for a class with `can_rebuild`."""
        raise NotImplementedError


class ComparedState(NativeState):
    """A state that is read as a value, which is then compared item by item."""

    can_rebuild = True

    def has_changed(self) -> bool:
        try:
            return not self.matches(self.read())
        except Exception:  # it can no longer be read, like a closed `BytesIO`
            return True

    def matches(self, now: Any) -> bool:
        return _is_equal(self.state, now)


class ReducedState(ComparedState):
    """Any object that supports `pickle`, such as a `Random`, a `BytesIO` or a list's iterator."""

    def read(self) -> object:
        return _reduced(self.target)

    def write(self) -> None:
        self.target.__setstate__(self.state[2])

    def rebuild(self) -> object:
        return copy.copy(_Reduction(self.state))


class ArrayState(ComparedState):
    def read(self) -> object:
        return self.target.tobytes()

    def write(self) -> None:
        self.target[:] = array.array(self.target.typecode, self.state)

    def rebuild(self) -> object:
        return array.array.__new__(type(self.target), self.target.typecode, self.state)


class NumpyState(ComparedState):
    def read(self) -> object:
        return self.target.copy(order="K")

    def write(self) -> None:
        self.target[...] = self.state

    def rebuild(self) -> object:
        return self.state.copy(order="K")


class CountState(ComparedState):
    """An `itertools.count`, which shows its state only in its `repr`."""

    def read(self) -> object:
        return repr(self.target)

    def rebuild(self) -> object:
        numbers = self.state.removeprefix("count(").removesuffix(")").split(", ")
        return itertools.count(*[int(n) if n.lstrip("-").isdigit() else float(n) for n in numbers])


class DigestState(ComparedState):
    """A hash object of `hashlib`."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self.copy = target.copy()

    def read(self) -> object:
        return self.target.digest() if self.target.digest_size else self.target.digest(32)

    def rebuild(self) -> object:
        return self.copy.copy()


class ClosureState(NativeState):
    """A variable of a closure."""

    def write(self) -> None:
        if self.state[1]:
            self.target.cell_contents = self.state[1][0]
        else:
            del self.target.cell_contents


class _Reduction:
    """Makes `copy.copy` build an object from a saved result of `__reduce_ex__`."""

    def __init__(self, reduced: tuple[object, ...]) -> None:
        self.reduced = reduced

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return self.reduced


def save_native(target: object) -> NativeState | None:
    """Save an object of a C type. Returns None if it has no state to read, as a connection has."""
    cls: type = type(target)
    try:
        return _way_for(cls)(target)
    except Exception:
        return None


def has_native_state(cls: type) -> bool:
    """Whether the instances are larger than their slots and their `__dict__` account for."""
    pointers = (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    for base in cls.__mro__:
        slots = vars(base).get("__slots__", ())
        pointers += len({*([slots] if isinstance(slots, str) else slots)} - SPECIAL_SLOTS)
    return cls.__basicsize__ > object.__basicsize__ + pointers * POINTER


def is_numpy_array(cls: type) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(cls, numpy.ndarray)


@functools.lru_cache(1024)
def _way_for(cls: type) -> type[NativeState]:
    if issubclass(cls, array.array):
        return ArrayState
    if is_numpy_array(cls):
        return NumpyState
    if cls is itertools.count:
        return CountState
    if cls is CellType:
        return ClosureState
    if cls is GeneratorType or cls.__module__ == "itertools":  # Python 3.14 cannot pickle these
        return NativeState
    if hasattr(cls, "hexdigest") and hasattr(cls, "copy"):
        return DigestState
    return ReducedState


def _reduced(target: object) -> tuple[object, ...]:
    reduced = target.__reduce_ex__(4)
    return (reduced,) if isinstance(reduced, str) else reduced


def _is_equal(first: Any, second: Any) -> bool:
    """Compare two readings of a state. What is not the same object in both is a copy."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, PLAIN):
        return bool(first == second or (first != first and second != second))  # both are NaN
    if isinstance(first, dict):
        return _is_equal(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_is_equal, first, second))
    if is_numpy_array(type(first)):
        is_alike = first.shape == second.shape and first.dtype == second.dtype
        return bool(is_alike and first.tobytes() == second.tobytes())
    return _is_equal(_reduced(first), _reduced(second))


SPECIAL_SLOTS = frozenset({"__dict__", "__weakref__"})
