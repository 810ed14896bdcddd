"""Choosing the containers of a state that get blocks, and giving each its tracker and its chain.

A commit checks a state with most items of its large containers left out. So a route never passes
through a class with a hook, a validator or a descriptor, or through a constraint, which must see
all the items.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from msgspec import Raw

from reactor._values.containers import CollectionShape, MappingShape
from reactor._values.library_shapes import ModelShape
from reactor._values.plain import CLASS_KEY
from reactor._values.records import RecordShape, TypedDictShape
from reactor._values.shapes import AnyShape, Shape
from reactor._values.unions import UnionShape
from reactor.store._blocks.chains import BlockWrites, Chain
from reactor.store._blocks.containers import LARGE, MAX_PREFIX, SMALL, LargeContainer
from reactor.store._blocks.elements import Elements, size_of
from reactor.store._blocks.routes import Route, can_copy, indexes_in
from reactor.store._blocks.rows import encode
from reactor.store._blocks.trackers import MAPPINGS, SEQUENCES, tracker_for
from reactor.store._blocks.watches import is_immutable

CONTAINER_COST = 256  # each large container costs a commit about as much as this many bytes do
CLASS_ELEMENT = Raw(encode(CLASS_KEY))
TAG_START = b"\xc7\x00"  # an empty msgpack extension


class Choice(NamedTuple):
    """A container that is to have blocks."""

    route: Route
    value: Any
    encoded: Elements
    size: int


class Planner:
    """Plans the blocks of one state.

    `current` has the state's large containers so far, and `spare` the chains that have none. What
    the plan uses is removed from those, and need not be written again.
    """

    def __init__(
        self,
        writes: BlockWrites,
        current: dict[int, LargeContainer],
        spare: list[Chain],
        has_unknown_fields: bool,
    ) -> None:
        self.writes = writes
        self.current = current  # by the id of the container
        self.spare = spare
        self.has_unknown_fields = has_unknown_fields

    def plan(self, shape: Shape, state: object, data: bytes | Raw) -> Route | None:
        """Return the routes to the state's large containers, or None if it has none."""
        root = Route(0, None, 0, type(state))
        choices = self.choose(root, shape, state, data)
        for route, value, encoded, _ in choices:
            container = self.current.pop(id(value), None) or self.new_container(value, encoded)
            container.needs_review = False
            container.review_size = max(LARGE, 2 * max(map(len, encoded.all)))
            route.container = container
        return root if choices else None

    def choose(self, route: Route, shape: Shape, value: Any, data: bytes | Raw) -> list[Choice]:
        """Choose the value itself or containers within it, and extend its route to those."""
        if len(data) < SMALL:
            return []
        shape, encoded = _member_for(shape, value), Elements(data)
        if isinstance(shape, RecordShape | ModelShape | TypedDictShape):
            return self.choose_within(route, value, encoded, _fields_of(shape, value, encoded))
        if not isinstance(shape, CollectionShape | MappingShape | AnyShape):
            return []
        if not _has_an_element_for_each(value, encoded):
            return []
        sizes = [size for size in map(len, encoded.all) if size >= SMALL]
        if CONTAINER_COST * len(sizes) < max(sizes, default=0):
            inner = self.choose_within(route, value, encoded, _items_of(shape, value))
            # Without blocks, each commit encodes the rest of this container. With them, a change
            # to an inner container encodes that one whole.
            rest = len(data) - sum([each.size - CONTAINER_COST for each in inner])
            if rest < max([each.size for each in inner], default=0):
                return inner
            route.children = []
        if len(data) < LARGE and id(value) not in self.current:
            return []
        # A set's members are matched with their elements by the order of its encoding, which data
        # with unknown fields does not have.
        if type(value) is set and (self.has_unknown_fields or not all(map(is_immutable, value))):
            return []
        return [Choice(route, value, encoded, len(data))]

    def choose_within(
        self, route: Route, value: object, encoded: Elements, parts: Iterator[tuple[Route, Shape]]
    ) -> list[Choice]:
        choices: list[Choice] = []
        indexes = None
        for child, shape in parts:
            indexes = indexes or indexes_in(encoded, value, child.place)
            try:
                data = encoded.all[child.index_among(indexes)]
            except LookupError:  # a default that was left out
                continue
            if found := self.choose(child, shape, child.get(value), data):
                route.children.append(child)
                choices += found
        return choices

    def new_container(self, value: Any, encoded: Elements) -> LargeContainer:
        """Take a spare chain that has the container's items, or else make one."""
        width = _width_of(value)
        elements = encoded.all[len(encoded.all) - width * len(value) :]
        size = size_of(elements)
        for chain in self.spare:
            if (chain.count, chain.size) != (len(elements), size):
                continue
            members = _in_order_of(chain, value, elements) if type(value) is set else None
            is_whole_items = not any(count % width for count in chain.counts)
            if members or (is_whole_items and chain.body() == b"".join(elements)):
                self.spare.remove(chain)
                chain.width = width
                return LargeContainer(tracker_for(value, members), chain, encoded)
        chain = Chain(self.writes, [], width)
        chain.replace([(0, 0, elements)])
        return LargeContainer(tracker_for(value), chain, encoded)


def _member_for(shape: Shape, value: object) -> Shape:
    """Return the member of a union that writes the value, if that is certain, or else the shape."""
    if not isinstance(shape, UnionShape):
        return shape
    members = [member for _, member in shape.parts() if type(value) in member.kinds]
    return members[0] if len(members) == 1 else shape


def _fields_of(
    shape: RecordShape | ModelShape | TypedDictShape, value: Any, encoded: Elements
) -> Iterator[tuple[Route, Shape]]:
    if type(value) not in shape.kinds:
        return
    if isinstance(shape, TypedDictShape):
        for key, item in value.items():
            yield Route(key, None, encode(key), type(item)), shape.shapes[key]
        return
    if isinstance(shape, ModelShape):
        for name, part in shape.parts():
            if shape.layout.is_plain_field(name):
                yield Route(name, shape.layout, encode(name), type(getattr(value, name))), part
        return
    layout = shape.layout
    if layout.runs_code or not can_copy(value) or layout.is_array == encoded.is_map:
        return
    for index, field in enumerate(shape.fields, 0 if layout.tag is None else 1):
        place = index if layout.is_array else encode(field.key)
        yield Route(field.name, layout, place, type(getattr(value, field.name, None))), field.shape


def _items_of(shape: Shape, value: Any) -> Iterator[tuple[Route, Shape]]:
    item_shape = dict(shape.parts()).get("", shape)  # `Any` has no parts, and stands for its items
    if type(value) is list:
        for index, item in enumerate(value):
            yield Route(index, None, index, type(item)), item_shape
    elif type(value) in MAPPINGS:
        for key, item in value.items():
            if _equals_its_copy(key):
                yield Route(key, None, None, type(item)), item_shape


def _equals_its_copy(key: object) -> bool:
    """Whether a key is certain to find its value in a decoded copy of the dict."""
    if isinstance(key, tuple):
        return all(map(_equals_its_copy, key))
    equality: object = type(key).__eq__
    is_plain = not hasattr(key, "__match_args__") and equality is not object.__eq__
    return isinstance(key, str | int) or (is_plain and is_immutable(key) and key == key)


def _width_of(container: object) -> int:
    return 2 if type(container) in MAPPINGS else 1


def _has_an_element_for_each(value: Collection[object], encoded: Elements) -> bool:
    """Whether the value is a container, and its encoding has just its items after any tag."""
    if type(value) not in (*SEQUENCES, *MAPPINGS, set) or not encoded.all or not value:
        return False
    prefix = len(encoded.all) - _width_of(value) * len(value)
    if encoded.is_map:  # the map of a union's member has the name of its class first
        return type(value) in MAPPINGS and not prefix and encoded.all[0] != CLASS_ELEMENT
    if memoryview(encoded.all[0])[:2] == TAG_START:
        return 1 <= prefix <= MAX_PREFIX
    return type(value) not in MAPPINGS and not prefix


def _in_order_of(chain: Chain, members: set[object], elements: list[Raw]) -> list[object] | None:
    """Return a set's members in the chain's order, or None if the chain has others."""
    by_element = dict(zip(map(bytes, elements), members, strict=True))
    try:
        return [by_element.pop(bytes(each)) for each in chain.between(0, chain.count)]
    except KeyError:
        return None
