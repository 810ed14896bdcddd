"""Routes: the tree of fields, keys and indexes that leads from a state to its large containers.

A route can be followed through the state's objects and through its encoding. Each node stands for
one value within its *holder*. The root's holder is a list that has only the state.
"""

from __future__ import annotations

from typing import Any

from msgspec import Raw, Struct, structs

from reactor._values.classes import Layout
from reactor.store._blocks.containers import LargeContainer
from reactor.store._blocks.elements import Elements
from reactor.store._blocks.watches import ATTRIBUTES, traits_of
from reactor.store._commit import primitives

# Where a value is in its holder's encoding: under a key with these bytes, at an index, or for None
# in the same position as in the dict that holds it.
Place = bytes | int | None
# The offsets at which a large container's encoding begins and ends, its node, and its elements.
Span = tuple[int, int, "Route", Elements]


class Route:
    """A node of the tree. A leaf stands for a large container, which is its `container`.

    `step` is the value's key or index, or the name of its field if the holder has a `layout`.
    """

    def __init__(self, step: Any, layout: Layout | None, place: Place, cls: type) -> None:
        self.step = step
        self.layout = layout
        self.place = place
        self.cls = cls
        self.children: list[Route] = []
        self.container: LargeContainer = None  # type: ignore[assignment]
        # An empty container would be left out of its holder's encoding.
        self.needs_item = layout is not None and layout.omits_defaults

    def get(self, holder: Any) -> Any:
        """Return the value, or None if the holder no longer has one here."""
        if self.layout is not None:
            return getattr(holder, self.step, None)
        if type(holder) is list:
            return holder[self.step] if self.step < len(holder) else None
        return holder.get(self.step)

    def put(self, holder: Any, value: object) -> None:
        if self.layout is None:
            holder[self.step] = value
        else:
            self.layout.assign(holder, self.step, value)

    def pruned(self, holder: object) -> Route | None:
        """Return the part of the tree that still leads to containers. It may be `self`."""
        value = self.get(holder)
        if not self.children:
            return self if self.container.tracker.suits(value) else None
        if type(value) is not self.cls:
            return None
        children = []
        for child in self.children:
            kept = child.pruned(value)
            if kept is not None:
                children.append(kept)
        if children == self.children:
            return self
        route = Route(self.step, self.layout, self.place, self.cls)
        route.children = children
        return route if children else None

    def find_leaves(self, holder: object, copies: bool, found: list[tuple[Route, object]]) -> None:
        """Append each leaf with its holder. With `copies`, each holder is shallowly copied."""
        if not self.children:
            found.append((self, holder))
            return
        value = self.get(holder)
        if copies:
            value = value.copy() if self.children[0].layout is None else _copy_of(value)
            self.put(holder, value)
        for child in self.children:
            child.find_leaves(value, copies, found)

    def find_spans(self, value: Any, data: bytes | Raw, offset: int, found: list[Span]) -> None:
        """Append the span of each leaf. `data` is the value's encoding, and begins at `offset`.

        Raises `LookupError` if the encoding lacks one.
        """
        encoded = Elements(data)
        if not self.children:
            found.append((offset, offset + len(data), self, encoded))
            return
        offsets = []
        offset += encoded.header_size
        for element in encoded.all:
            offsets.append(offset)
            offset += len(element)
        child = self.children[0]
        indexes = indexes_in(encoded, value, child.place)
        for child in self.children:
            index = child.index_among(indexes)
            child.find_spans(child.get(value), encoded.all[index], offsets[index], found)

    def index_among(self, indexes: dict[object, int]) -> int:
        """Return the index of this value's element, given what `indexes_in` has for its holder."""
        if type(self.place) is int:
            return self.place
        return indexes[self.step if self.place is None else self.place]


def can_copy(record: object) -> bool:
    """Whether an instance of a record class has all its data in its members, with no descriptor."""
    cls: type = type(record)
    traits = traits_of(cls)
    return not traits.is_opaque


def _copy_of(record: object) -> object:
    """Return a shallow copy. `copy.copy` would run the class's hooks, which may leave data out."""
    if isinstance(record, Struct):
        return structs.replace(record)
    cls: type = type(record)
    made: object = object.__new__(cls)
    traits = traits_of(cls)
    for member in traits.members:
        held: Any = primitives.read_member(record, member, made)
        if held is not made:  # else the slot has no value
            member.__set__(made, held.copy() if member.__name__ == ATTRIBUTES else held)
    return made


def indexes_in(encoded: Elements, holder: Any, place: Place) -> dict[object, int]:
    """Return the index of each value's element by its key, for this kind of place."""
    indexes: dict[object, int] = {}
    if place is None:
        index = len(encoded.all) - 2 * len(holder) + 1
        for key in holder:
            indexes[key] = index
            index += 2
    elif type(place) is bytes and encoded.is_map:
        for index in range(0, len(encoded.all), 2):
            indexes[bytes(encoded.all[index])] = index + 1
    return indexes
