"""The parts of a value that can change in place, each saved with the objects that it holds.

A part is a container, or an instance of a record class or of another class of the program. An
instance of a container's subclass is both. A value is unchanged if each of its parts still holds
the very same objects, and it is restored by giving each part those objects again.
Comparing identities tells 1 from `True` and from 1.0. It takes an equal object in another's place
for a change, which costs only a new snapshot.

The parts of a value are in one flat list, its `entries`, so that comparing them reads little
memory. The list keeps the objects alive, so no other object can take the address of one. A part has
these entries: its kind, the part itself, the number of objects that it held, and those objects.

| Kind | The objects |
|---|---|
| `list`, `set`, `deque` | the items |
| `dict` (also for `defaultdict` and `Counter`), `OrderedDict` | the keys, and then the values |
| `bytearray` | one copy of the content |
| a tuple of members, for an instance | its class, and then each member's value or `UNSET` |
"""

from __future__ import annotations

import functools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from operator import is_
from pathlib import PurePath
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID

from msgspec import Struct

from reactor import Actor
from reactor._values import arrays
from reactor._values.classes import Layout, layout_of
from reactor._values.wrappers import wrapper_of
from reactor.store._commit import primitives

NUMBERS = (int, float, complex, Decimal, Fraction)
ATOMS = (*NUMBERS, str, bytes, range, type, Enum, UUID, PurePath, date, time, timedelta, tzinfo)
CONTAINERS = (list, tuple, dict, set, frozenset, deque, bytearray)
OTHER_KINDS = frozenset({set, deque, OrderedDict, bytearray})
BASE_KINDS = (list, OrderedDict, dict, set, deque, bytearray)  # a subclass before its base
UNSET = object()  # stands for the value of a slot that has none
HEADER = 3  # the entries of a part that come before its objects


class ClassTraits:
    """Where the instances of one class keep their data."""

    def __init__(self, cls: type) -> None:
        layout = None if issubclass(cls, Enum) else layout_of(cls)
        self.is_atom = layout is None and (issubclass(cls, ATOMS) or _is_library_atom(cls))
        self.is_tuple = layout is None and issubclass(cls, tuple | frozenset)
        self.is_frozen = _is_frozen(cls)
        self.members = members_of(cls) if layout is not None or _is_programs_own(cls) else ()
        self.base_kind = None  # the container that the class extends
        for kind in reversed(BASE_KINDS):
            if issubclass(cls, kind):
                self.base_kind = kind
        self.dict_index = -1  # of `__dict__` among the members
        for index, member in enumerate(self.members):
            if member.__name__ == "__dict__":
                self.dict_index = index
        # Whether an instance may have data that its members do not show.
        self.is_opaque = (
            layout is None
            or issubclass(cls, ATOMS + CONTAINERS)
            or _has_own_getattr(cls, layout)
            or _has_descriptor(cls, layout.names)
        )


class SavedValue:
    """A value, and all its parts as they were at one moment.

    `earlier` may be what was saved of the same value before, which can spare most of the work.
    """

    def __init__(self, value: object, earlier: SavedValue | None) -> None:
        self.value = value
        self.entries: list[Any] = []  # a part comes before those that were found within it
        self.is_mutable = False  # it has a part that is not frozen, or an opaque object
        self.is_opaque = False  # it has an object whose changes `entries` would not show
        if value is not None:
            self.save_all(earlier)

    def save_all(self, earlier: SavedValue | None) -> None:
        pending: list[object] = []
        if earlier is None or earlier.value is not self.value or not self.reuse(earlier, pending):
            pending.clear()
            _add_compound(pending, (self.value,))
        seen: set[int] = set()
        for each in pending:  # which grows meanwhile
            address = id(each)
            if address not in seen:
                seen.add(address)
                _add_compound(pending, self.save(each))

    def reuse(self, earlier: SavedValue, pending: list[object]) -> bool:
        """Take the earlier entries, with the changed parts renewed. Add new parts to `pending`.

        Returns False if a part may have left the value, as an undo must not touch such a part.
        """
        entries = earlier.entries.copy()
        for start in reversed(earlier.changed_parts()):
            kind, target, held = entries[start], entries[start + 1], _held_at(entries, start)
            if type(kind) is tuple and type(target) is not held[0]:
                return False
            now = contents_of(kind, target)
            before, after = _without_atoms(held), _without_atoms(now)
            if not are_identical(before, after[: len(before)]):
                return False
            pending.extend(after[len(before) :])
            entries[start + HEADER - 1 : start + HEADER + len(held)] = (len(now), *now)
        self.entries = entries
        self.is_mutable, self.is_opaque = earlier.is_mutable, earlier.is_opaque
        return True

    def save(self, target: Any) -> tuple[object, ...]:
        """Save one object if it is a part, and return the objects within it that may be."""
        cls: type = type(target)
        if cls is defaultdict:
            self.add_part(DEFAULTDICT_MEMBERS, target)
        if cls is defaultdict or cls is Counter:
            cls = dict
        if cls is list or cls is dict or cls in OTHER_KINDS:
            self.is_mutable = True
            return self.add_part(cls, target)
        traits = _traits_of(cls)
        if traits.is_atom or target is UNSET:
            return ()
        if traits.is_tuple:
            return tuple(target)
        self.is_opaque = self.is_opaque or traits.is_opaque
        self.is_mutable = self.is_mutable or traits.is_opaque or not traits.is_frozen
        values, index = self.add_part(traits.members, target)[1:], traits.dict_index
        items = () if traits.base_kind is None else self.add_part(traits.base_kind, target)
        if index < 0 or type(values[index]) is not dict:
            return values + items
        # The `__dict__` is saved here, so that it does not make a frozen instance mutable.
        return values[:index] + values[index + 1 :] + self.add_part(dict, values[index]) + items

    def add_part(self, kind: object, target: object) -> tuple[object, ...]:
        held = contents_of(kind, target)
        self.entries.append(kind)
        self.entries.append(target)
        self.entries.append(len(held))
        self.entries.extend(held)
        return held

    def changed_parts(self) -> list[int]:
        """Return where in `entries` each part that has changed begins."""
        entries, changed = self.entries, []
        start = primitives.skip_parts(entries, 0)
        while start < len(entries):
            held = _held_at(entries, start)
            if not still_holds(entries[start], entries[start + 1], held):
                changed.append(start)
            start = primitives.skip_parts(entries, start + HEADER + len(held))
        return changed

    def changed_objects(self) -> list[object]:
        return [self.entries[start + 1] for start in self.changed_parts()]

    def all_parts(self) -> list[tuple[object, object, tuple[object, ...]]]:
        """Return each part's kind, the part, and the objects that it held."""
        entries, found, start = self.entries, [], 0
        while start < len(entries):
            held = _held_at(entries, start)
            found.append((entries[start], entries[start + 1], held))
            start += HEADER + len(held)
        return found

    def all_held(self) -> list[tuple[object, tuple[object, ...]]]:
        return [each[1:] for each in self.all_parts()]

    def find_parts(self, addresses: set[int]) -> list[tuple[int, Any, object, tuple[object, ...]]]:
        """Do as `all_parts` does for the parts with these ids, with where each begins in front."""
        entries, found, start = self.entries, [], 0
        while start < len(entries):
            if id(entries[start + 1]) in addresses:
                found.append((start, entries[start], entries[start + 1], _held_at(entries, start)))
            start += HEADER + entries[start + HEADER - 1]
        return found

    def set_held(self, start: int, held: tuple[object, ...]) -> None:
        """Replace the objects of the part that begins there. Later parts may move."""
        end = start + HEADER + self.entries[start + HEADER - 1]
        self.entries[start + HEADER - 1 : end] = (len(held), *held)

    def remove_parts(self, addresses: set[int]) -> None:
        """Forget the parts that have these ids."""
        entries, start, self.entries = self.entries, 0, []
        while start < len(entries):
            end = start + HEADER + entries[start + HEADER - 1]
            if id(entries[start + 1]) not in addresses:
                self.entries += entries[start:end]
            start = end

    def restore(self) -> None:
        """Restore the inner parts first, and last those with keys whose hash may change."""
        entries, first, last = self.entries, [], []
        for start in reversed(self.changed_parts()):
            if _has_compound_keys(entries[start], _held_at(entries, start)):
                last.append(start)
            else:
                first.append(start)
        for start in first + last:
            kind, target, held = entries[start], entries[start + 1], _held_at(entries, start)
            _refill(kind, target, held)
            if kind is set:  # it may now have another order
                now = contents_of(kind, target)
                if len(now) == len(held):
                    entries[start + HEADER : start + HEADER + len(held)] = now


def _held_at(entries: list[Any], start: int) -> tuple[Any, ...]:
    return tuple(entries[start + HEADER : start + HEADER + entries[start + HEADER - 1]])


def _has_compound_keys(kind: object, held: tuple[object, ...]) -> bool:
    keys: list[object] = []
    if kind is set or kind is dict or kind is OrderedDict:
        _add_compound(keys, held if kind is set else held[: len(held) // 2])
    return bool(keys)


def contents_of(kind: Any, target: Any) -> tuple[object, ...]:
    """Return the objects that a part holds now. No method of a container's subclass runs."""
    if type(kind) is tuple:
        contents: list[object] = [type(target)]
        for member in kind:
            contents.append(primitives.read_member(target, member, UNSET))
        return tuple(contents)
    if kind is dict or kind is OrderedDict:
        if type(target) is kind:
            return (*target, *target.values())
        return (*kind.keys(target), *kind.values(target))
    if kind is bytearray:
        return (bytes(memoryview(target)),)
    return tuple(target if type(target) is kind else kind.__iter__(target))


def still_holds(kind: object, target: Any, held: tuple[object, ...]) -> bool:
    if kind is bytearray:
        return bytearray.__eq__(target, held[0])
    if type(kind) is tuple and type(target) is not held[0]:
        return False
    return are_identical(contents_of(kind, target), held)


def are_identical(first: tuple[object, ...], second: tuple[object, ...]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


def _refill(kind: Any, target: Any, held: tuple[Any, ...]) -> None:
    """Give a part the objects that it held."""
    if type(kind) is tuple:
        _refill_instance(target, kind, held)
    elif kind is dict or kind is OrderedDict:
        _refill_dict(kind, target, held[: len(held) // 2], held[len(held) // 2 :])
    elif kind is list or kind is bytearray:
        kind.__setitem__(target, slice(None), held if kind is list else held[0])
    elif kind is deque and len(target) == len(held):  # the code may be in a loop over it
        for index, item in enumerate(contents_of(kind, target)):
            if item is not held[index]:
                kind.__setitem__(target, index, held[index])
    else:
        kind.clear(target)
        (kind.update if kind is set else kind.extend)(target, held)


def _refill_instance(
    target: object, members: tuple[primitives.Member, ...], held: tuple[object, ...]
) -> None:
    if type(target) is not held[0]:
        object.__setattr__(target, "__class__", held[0])
    for member, value in zip(members, held[1:], strict=True):
        if primitives.read_member(target, member, UNSET) is value:
            continue
        if value is UNSET:
            member.__delete__(target)
        else:
            member.__set__(target, value)


def _refill_dict(
    kind: Any,
    target: Any,
    keys: tuple[object, ...],
    values: tuple[object, ...],
) -> None:
    """Clear the dict only if its keys require that, since the code may be in a loop over it."""
    while kind.__len__(target) > len(keys):
        kind.popitem(target)
    if not are_identical(tuple(kind.keys(target)), keys):
        kind.clear(target)
    for key, value in zip(keys, values, strict=True):
        kind.__setitem__(target, key, value)


def _without_atoms(objects: tuple[object, ...]) -> tuple[object, ...]:
    compound: list[object] = []
    _add_compound(compound, objects)
    kept = []
    for each in compound:
        cls: type = type(each)
        traits = _traits_of(cls)
        if not traits.is_atom:
            kept.append(each)
    return tuple(kept)


def _add_compound(pending: list[object], objects: tuple[object, ...]) -> None:
    """Append the objects, leaving out the commonest atoms."""
    for each in objects:
        cls = type(each)
        is_number = cls is int or cls is float or cls is bool
        if not (is_number or cls is str or cls is bytes or each is None):
            pending.append(each)


def members_of(cls: type) -> tuple[primitives.Member, ...]:
    """Return the descriptors of the class's slots or Struct fields, and of its `__dict__`."""
    members: list[primitives.Member] = []
    for base in cls.__mro__:
        for name, each in vars(base).items():
            is_slot = type(each) is MemberDescriptorType and name != "__weakref__"
            is_dict = name == "__dict__" and isinstance(each, primitives.Member)
            if (is_slot or is_dict) and issubclass(cls, each.__objclass__):
                members.append(each)
    return tuple(members)


def _is_programs_own(cls: type) -> bool:
    """Whether the class may hold plain data, unlike an actor or an object of Python or Reactor."""
    package = str(cls.__module__).partition(".")[0]
    is_own = package != "reactor" and package not in sys.stdlib_module_names
    return cls is SimpleNamespace or (is_own and not issubclass(cls, Actor))


def _is_library_atom(cls: type) -> bool:
    """Whether it is an immutable class of NumPy or Pydantic, such as `float32` or `HttpUrl`."""
    wrapper = wrapper_of(cls)
    if wrapper is not None:
        return wrapper.content_type is not object
    return arrays.numpy_base(cls) == "generic" and not hasattr(cls, "__setitem__")


def _has_own_getattr(cls: type, layout: Layout) -> bool:
    """Whether the class has a `__getattr__` besides Pydantic's, which reads only the slots."""
    method = getattr(cls, "__getattr__", None)
    return method is not None and (layout.states is None or method.__module__ != "pydantic.main")


def _has_descriptor(cls: type, names: tuple[str, ...]) -> bool:
    """Whether a property or the like stands for one of these fields."""
    for base in cls.__mro__:
        for name in names:
            kind = type(vars(base).get(name))
            if kind is not MemberDescriptorType and hasattr(kind, "__get__"):
                return True
    return False


def _is_frozen(cls: type) -> bool:
    """Whether the class is a frozen Struct or a frozen dataclass."""
    if issubclass(cls, Struct):
        return cls.__struct_config__.frozen
    options = getattr(cls, "__dataclass_params__", None)
    return options is not None and options.frozen


DEFAULTDICT_MEMBERS = (vars(defaultdict)["default_factory"],)
_traits_of = functools.lru_cache(4096)(ClassTraits)
