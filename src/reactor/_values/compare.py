"""Two walks over a value: measuring its size, and comparing it with a decoded copy."""

from __future__ import annotations

import datetime
from collections import deque
from collections.abc import Sequence, Set
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

from msgspec import UNSET

from reactor._values.arrays import is_same_array, numpy_base
from reactor._values.classes import BOOKKEEPING, CACHED_HASH, layout_of, other_attributes
from reactor._values.refusal import WOULD_ARRIVE, Refusal, at_field, at_item, changed, shown
from reactor._values.wrappers import wrapper_of

COLLECTIONS = (list, tuple, set, frozenset, deque)
CLOCKS = (datetime.datetime, datetime.time)
COMMON_LEAVES = frozenset({*CLOCKS, datetime.date, datetime.timedelta, Decimal, UUID})

# The class of references to actors, for `isinstance`, or `()` where a value may hold none.
ReferenceClass: TypeAlias = type | tuple[()]


class TooDeep(Refusal):
    def __init__(self) -> None:
        super().__init__("it is nested too deeply, or contains itself")


def room_after(value: Any, room: int, levels: int) -> int:
    """Return how many of `room` bytes are left after the value, or a negative number if it is
    larger.

    Each part counts as one byte plus its content, which is a lower bound of its encoding. The walk
    stops when the room is used up, so a value that holds one part very many times is refused before
    it is encoded. Raises `TooDeep` if the value has more than `levels` levels below it.
    """
    kind = type(value)
    if kind is int or kind is float or kind is bool or value is None:
        return room - 1
    if kind is str or kind is bytes or kind is bytearray:
        return room - 1 - len(value)
    if levels < 0:
        raise TooDeep
    room -= 1
    if isinstance(value, dict):
        for key, item in value.items():
            room = room_after(item, room_after(key, room, levels - 1), levels - 1)
            if room < 0:
                break
    elif kind is list or kind is tuple or isinstance(value, COLLECTIONS):
        for item in value:
            room = room_after(item, room, levels - 1)
            if room < 0:
                break
    elif kind is memoryview:
        room -= value.nbytes
    else:
        layout = layout_of(kind)
        if layout is None:
            return room if kind in COMMON_LEAVES else _room_after_leaf(value, room, levels)
        if layout.states is not None:
            return room_after(list(layout.states.state_of(value).values()), room + 1, levels)
        for name in layout.names:
            room = room_after(getattr(value, name, None), room, levels - 1)
            if room < 0:
                break
    return room


def _room_after_leaf(value: Any, room: int, levels: int) -> int:
    kind: type = type(value)
    if numpy_base(kind) is not None:
        size: int = value.nbytes
        return -1 if size > room else room - size
    wrapper = wrapper_of(kind)
    return room if wrapper is None else room_after(wrapper.unwrap(value), room, levels - 1)


def difference(given: Any, read: Any, reference: ReferenceClass) -> Refusal | None:
    """Return a `Refusal` for the first part of `given` that differs in `read`, or None.

    This function defines what "the same value" means. Any two instances of `reference` count as the
    same.
    """
    if given is read:
        return None
    kind = type(given)
    if kind is not type(read):
        if kind is int and type(read) is float and given == read:
            return None  # a type checker also accepts an int for a float
        if isinstance(given, reference) and isinstance(read, reference):
            return None
        return _other_type(given, read)
    if kind is int or kind is str or kind is bytes:
        return None if given == read else changed(given, read)
    if kind is float and given == read:
        return None
    if kind is list or kind is tuple:
        return _in_sequence(given, read, reference)
    if kind is dict:
        return _in_dict(given, read, reference)
    if kind is set or kind is frozenset:
        return _in_set(given, read, reference)
    layout = layout_of(kind)
    found = None
    if isinstance(given, dict):
        found = _in_dict(given, read, reference)
    elif isinstance(given, COLLECTIONS):
        found = _in_sequence(list(given), list(read), reference)
    elif layout is None:
        is_same = isinstance(given, reference) or _is_equal(given, read)
        return None if is_same else changed(given, read)
    if found is not None:
        return found
    if layout is None:
        return _in_attributes(given, read, BOOKKEEPING)
    states = layout.states
    if states is not None:
        found = _in_model(kind, states.state_of(given), states.state_of(read), reference)
        if found is not None:
            return found
    else:
        for name in layout.names:
            found = difference(getattr(given, name, UNSET), getattr(read, name, UNSET), reference)
            if found is not None:
                return at_field(found, kind, name)
        if not layout.suits_msgspec and hasattr(given, CACHED_HASH) != hasattr(read, CACHED_HASH):
            return changed(given, read)
    for name in layout.other_slots:
        if hasattr(given, name):
            found = _in_attribute(given, name, getattr(given, name), getattr(read, name, UNSET))
            if found is not None:
                return found
    return _in_attributes(given, read, layout.known_attributes)


def _in_model(
    cls: type, given: dict[str, object], read: dict[str, object], reference: ReferenceClass
) -> Refusal | None:
    """Compare the states of two Pydantic models."""
    for key in given if given.keys() == read.keys() else read | given:
        found = difference(given.get(key, UNSET), read.get(key, UNSET), reference)
        if found is not None:
            return at_field(found, cls, key)
    return None


def _other_type(given: object, read: object) -> Refusal | None:
    """Return the refusal for a part that has changed its class, with advice if it is a record."""
    ours, theirs = layout_of(type(given)), layout_of(type(read))
    if ours is None:
        return changed(given, read)
    name = ours.cls.__name__
    if theirs is None:
        # The fields are not shown, as the record's own `repr` may hide some of them.
        lost = f"the {name} {shown(given)}{WOULD_ARRIVE}the {type(read).__name__} of its fields"
        return Refusal(f"{lost}; annotate it as `{name}`")
    refusal = changed(given, read)
    if len(ours.names) > len(theirs.names):
        refusal.problem += "; it has fields that its type lacks"
    refusal.problem += f"; annotate it as `{theirs.cls.__name__} | {name}`"
    return refusal


def _in_attributes(given: object, read: object, known: frozenset[str]) -> Refusal | None:
    """Compare the attributes that are not fields, which `__post_init__` must have made again.

    They may contain cycles, so they are compared by `==` and not walked.
    """
    attributes = getattr(given, "__dict__", None)
    if not attributes or known.issuperset(attributes):
        return None
    for name, ours in other_attributes(given, known).items():
        found = _in_attribute(given, name, ours, vars(read).get(name, UNSET))
        if found is not None:
            return found
    return None


def _in_attribute(given: object, name: str, ours: object, theirs: object) -> Refusal | None:
    equality: object = type(ours).__eq__
    is_comparable = equality is not object.__eq__  # a lock, for example, is not
    if type(ours) is not type(theirs) or (is_comparable and not _is_equal(ours, theirs)):
        owner = type(given).__qualname__
        return Refusal(f"a {owner} would change, as its attribute {name!r} is no field")
    return None


def _in_sequence(
    given: Sequence[object], read: Sequence[object], reference: ReferenceClass
) -> Refusal | None:
    if len(given) != len(read):
        return changed(given, read)
    for index in range(len(given)):
        found = difference(given[index], read[index], reference)
        if found is not None:
            return at_item(found, index)
    return None


def _in_dict(
    given: dict[object, object], read: dict[object, object], reference: ReferenceClass
) -> Refusal | None:
    """Compare two dicts, including their order."""
    if len(given) != len(read):
        return changed(given, read)
    twins = iter(read.items())
    for key, item in given.items():
        twin_key, twin = next(twins)
        found = difference(key, twin_key, reference) or difference(item, twin, reference)
        if found is not None:
            return at_item(found, key)
    return None


def _in_set(given: Set[object], read: Set[object], reference: ReferenceClass) -> Refusal | None:
    if len(given) != len(read):
        return changed(given, read)
    twins = {member: member for member in read}
    for member in given:
        if member not in twins:
            return changed(given, read)
        found = difference(member, twins[member], reference)
        if found is not None:
            return at_item(found, member)
    return None


def _is_equal(given: object, read: Any) -> bool:
    if isinstance(given, CLOCKS):
        # `==` will not do: it ignores a change of zone, and fails within an ambiguous hour.
        is_named = type(given.tzinfo) is datetime.timezone
        if is_named and given.tzname() != read.tzname():
            return False
        return _clock_of(given) == _clock_of(read)
    kind: type = type(given)
    if kind not in COMMON_LEAVES:
        if numpy_base(kind) is not None:
            return is_same_array(given, read)
        if (wrapper := wrapper_of(kind)) is not None:  # the `repr` of a secret hides a change
            is_same = difference(wrapper.unwrap(given), wrapper.unwrap(read), ()) is None
            return is_same and wrapper.has_same_attributes(given, read)
    try:
        if given == read:
            return True
    except ArithmeticError:  # a signalling NaN
        pass
    return repr(given) == repr(read)  # NaNs are unequal, but have equal reprs


def _clock_of(moment: datetime.datetime | datetime.time) -> tuple[object, ...]:
    key = getattr(moment.tzinfo, "key", None)
    return moment.replace(tzinfo=None), moment.fold, moment.utcoffset(), key
