"""Watches, which tell without encoding a mutable value that it is unchanged and not shared.

A watch is a tuple with the entries that `parts` describes, for each part of the value. It is
*intact* if each part still holds the same objects, and if no other code has a reference to a part.
Code that has one could change the state between messages, or see later changes in a reply.

An unshared part has three references: one from the object that holds it, one from the record of
what that object held, and one from its own entry. Whoever keeps a watch must therefore keep exactly
one other reference to the value.
"""

from __future__ import annotations

import functools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection
from typing import Any

import msgspec

from reactor._values.classes import AttrsLayout, layout_of
from reactor._values.models import ModelLayout
from reactor.store._blocks import primitives
from reactor.store._commit import primitives as part_primitives
from reactor.store._commit.parts import ClassTraits, contents_of, still_holds

OWN_REFERENCES = 3
HEADER = 3  # as in `parts`
# The kind of part for each mutable container.
KINDS: dict[type, type] = {each: each for each in (list, dict, set, deque, OrderedDict, bytearray)}
KINDS |= {Counter: dict, defaultdict: defaultdict}
OPAQUE = None  # the kind of a part whose changes cannot be seen, so that it is never intact
# The members that are as frozen as their instance is, although they are a dict and a set. A model's
# extra fields are not, as `model_extra` hands out their dict.
ATTRIBUTES, GIVEN_FIELDS = "__dict__", "__pydantic_fields_set__"
_UNSET = msgspec.UNSET

Watch = tuple[Any, ...]


def _traits_for(cls: type) -> ClassTraits:
    """Return a class's traits. A Pydantic model has all its data in its members."""
    traits, layout = ClassTraits(cls), layout_of(cls)
    if isinstance(layout, ModelLayout):
        traits.is_opaque = False
        traits.is_frozen = bool(layout.config.get("frozen")) and not layout.privates
    elif isinstance(layout, AttrsLayout):
        traits.is_frozen = cls.__setattr__.__name__ == "_frozen_setattrs"
    return traits


traits_of = functools.lru_cache(4096)(_traits_for)


def is_immutable(value: object) -> bool:
    """Whether nothing within the value can change."""
    return not _needs_watch(value, ())


def _needs_watch(value: Any, left_out: Collection[int]) -> bool:
    """Whether the value has a part that can change, or one of the containers `left_out`."""
    cls: type = type(value)
    if cls is str or cls is int or cls is float or cls is bool or cls is bytes or value is None:
        return False
    if cls is tuple:
        return (bool(left_out) and id(value) in left_out) or _any_needs_watch(value, left_out)
    if cls in KINDS:
        return True
    traits = traits_of(cls)
    if traits.is_atom or value is _UNSET:
        return False
    if traits.is_tuple:
        return _any_needs_watch(tuple(value), left_out)
    if traits.is_opaque or not traits.is_frozen:
        return True
    for member in traits.members:
        held: Any = part_primitives.read_member(value, member, None)
        cls = type(held)
        if cls is dict and member.__name__ == ATTRIBUTES:
            held = tuple(held.values())
        elif cls is set and member.__name__ == GIVEN_FIELDS:
            continue
        if _needs_watch(held, left_out):
            return True
    return False


def _any_needs_watch(values: tuple[object, ...], left_out: Collection[int]) -> bool:
    for each in values:  # noqa: SIM110  (a closure here would not compile)
        if _needs_watch(each, left_out):
            return True
    return False


def watch_of(value: object, key: object, left_out: Collection[int]) -> Watch | None:
    """Return a watch for a value and for its key in a dict, or None if neither can change.

    `left_out` has the ids of containers that are watched apart.
    """
    entries: list[object] = []
    _add_parts(entries, value, left_out)
    _add_parts(entries, key, left_out)
    return tuple(entries) if entries else None


def _add_parts(entries: list[object], target: object, left_out: Collection[int]) -> None:
    if not _needs_watch(target, left_out) or (left_out and id(target) in left_out):
        return
    cls: type = type(target)
    kind: object = KINDS.get(cls)
    if kind is None:
        traits = traits_of(cls)
        if traits.is_tuple:
            kind = tuple
        elif not traits.is_opaque:
            kind = traits.members
    held = () if kind is OPAQUE else _held_by(kind, target)
    entries.append(kind)
    entries.append(target)
    entries.append(len(held))
    entries.extend(held)
    for each in held[1:] if type(kind) is tuple else held:  # an instance has its class first
        _add_parts(entries, each, left_out)


def _held_by(kind: object, target: Any) -> tuple[object, ...]:
    if kind is defaultdict:
        return (target.default_factory, *contents_of(dict, target))
    return tuple(target) if kind is tuple else contents_of(kind, target)


def is_intact(watch: Watch) -> bool:
    if primitives.is_surely_intact(watch):
        return True
    start = 0
    while start < len(watch):
        kind, stop = watch[start], start + HEADER + watch[start + 2]
        if kind is OPAQUE or _references(watch, start + 1) - _COUNTING != OWN_REFERENCES:
            return False
        held = watch[start + HEADER : stop]
        if kind is defaultdict:
            if watch[start + 1].default_factory is not held[0]:
                return False
            kind, held = dict, held[1:]
        if kind is not tuple and not still_holds(kind, watch[start + 1], held):
            return False
        start, held = stop, ()  # its references would count against the next part
    return True


def _references(watch: Watch, index: int) -> int:
    return sys.getrefcount(watch[index])


_COUNTING = _references(([],), 0) - 1  # what the counting itself adds
