"""The plain form: trees that record their own types, for values that no annotation describes.

A value that msgpack cannot represent exactly becomes a list that begins with a *tag*, which is an
empty msgpack extension. Tags are stored in databases and sent between nodes: never change or reuse
one.
"""

from __future__ import annotations

import collections
import datetime
import enum
import itertools
import pathlib
import re
import uuid
import zoneinfo
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from msgspec import UNSET, Raw
from msgspec.msgpack import Ext

from reactor._values import arrays
from reactor._values.class_names import name_of
from reactor._values.classes import layout_of
from reactor._values.compare import ReferenceClass, TooDeep
from reactor._values.derived import derived_value, plain_value_of
from reactor._values.model_state import MARKERS, UNSET_KEY, marker_of, names_in
from reactor._values.refusal import Refusal, at_field, at_item
from reactor._values.trees import HashableDict, Tree, as_key
from reactor._values.wrappers import wrapped_value, wrapper_of

INTEGERS = -(2**63), 2**64 - 1  # the range of msgpack's integers
_SMALLEST, _LARGEST = INTEGERS
# The codes of tags. `FORMS` has the others.
REF, TUPLE, PAIRS, BIG_INT, SURROGATE_STR = 1, 2, 3, 4, 5
EXACT, KEYED, DERIVED, INSTANCE = 24, 25, 26, 27  # see `codec`, `keys`, `derived` and `exceptions`
ARRAY, NUMPY_SCALAR, WRAPPED = 40, 41, 42  # see `arrays` and `wrappers`
TAGS = [Ext(code, b"") for code in range(48)]
# The keys of a map that says which member of a union a value is. See `unions`.
CLASS_KEY, VALUE_KEY = "$pyclass", "$value"
RESERVED_KEYS = frozenset({CLASS_KEY, *MARKERS})  # a user's dict with one of these is not a map
# The factories that a `defaultdict` may have, by name.
FACTORIES: dict[str | None, type | None] = {None: None} | {
    each.__name__: each
    for each in (bool, int, float, str, bytes, list, tuple, set, dict, Decimal, collections.Counter)
}
MAX_NESTING = 600  # levels of a tree that is read; a tree is deeper than the value it encodes


class References(NamedTuple):
    """The class of references to actors, and the functions that encode and decode one."""

    cls: type
    export: Callable[[Any], object]
    resolve: Callable[[Any], object]


def _clock_parts(moment: datetime.datetime | datetime.time) -> tuple[object, ...]:
    """Return the parts of a datetime or a time: its text, its `fold` and its zone.

    A `ZoneInfo` is kept by its key, a `timezone` with its name, and any other zone as its offset.
    """
    text, zone = moment.replace(tzinfo=None).isoformat(), moment.tzinfo
    if isinstance(zone, zoneinfo.ZoneInfo) and zone.key:
        return text, moment.fold, zone.key
    if type(zone) is datetime.timezone:
        return text, moment.fold, *zone.__getinitargs__()  # type: ignore[attr-defined]
    return text, moment.fold, moment.utcoffset()


def _clock_maker(cls: type[datetime.datetime | datetime.time]) -> Callable[..., object]:
    def make(text: str, fold: int, zone: Any, *name: str) -> object:
        if zone is not None:
            zone = zoneinfo.ZoneInfo(zone) if type(zone) is str else datetime.timezone(zone, *name)
        return cls.fromisoformat(text).replace(fold=fold, tzinfo=zone)

    return make


def _flat(mapping: Mapping[object, object]) -> Iterable[object]:
    return itertools.chain.from_iterable(mapping.items())


def _paired(*items: object) -> dict[object, object]:
    return dict(zip(map(as_key, items[::2]), items[1::2], strict=True))


def factory_name(mapping: collections.defaultdict[object, object]) -> str | None:
    """Return the name of a `defaultdict`'s factory, which must be in `FACTORIES`."""
    for name, factory in FACTORIES.items():
        if mapping.default_factory is factory:
            return name
    raise Refusal("a defaultdict cannot be encoded unless its factory is a builtin type")


def _default_dict(name: str | None, *items: object) -> object:
    return collections.defaultdict(FACTORIES[name], _paired(*items))


# For each type: its tag, a function that returns a value's parts, and one that joins them again.
# To support another type without an annotation, add an entry here.
FORMS: dict[type, tuple[int, Callable[[Any], Iterable[object]], Callable[..., object]]] = {
    set: (6, iter, lambda *members: set(map(as_key, members))),
    frozenset: (7, iter, lambda *members: frozenset(map(as_key, members))),
    bytearray: (8, lambda data: [bytes(data)], lambda data: bytearray(memoryview(data))),
    complex: (9, lambda number: (number.real, number.imag), complex),
    Decimal: (10, lambda number: [str(number)], Decimal),
    uuid.UUID: (11, lambda name: [name.bytes], lambda data: uuid.UUID(bytes=data)),
    datetime.datetime: (12, _clock_parts, _clock_maker(datetime.datetime)),
    datetime.time: (13, _clock_parts, _clock_maker(datetime.time)),
    datetime.date: (14, lambda day: [day.toordinal()], datetime.date.fromordinal),
    datetime.timedelta: (15, lambda t: (t.days, t.seconds, t.microseconds), datetime.timedelta),
    pathlib.PurePosixPath: (16, lambda path: [str(path)], pathlib.PurePosixPath),
    pathlib.PosixPath: (17, lambda path: [str(path)], pathlib.PosixPath),
    range: (18, lambda steps: (steps.start, steps.stop, steps.step), range),
    Fraction: (19, Fraction.as_integer_ratio, Fraction),
    collections.deque: (20, lambda q: (q.maxlen, *q), lambda n, *q: collections.deque(q, n)),
    collections.Counter: (21, _flat, lambda *items: collections.Counter(_paired(*items))),
    collections.OrderedDict: (22, _flat, lambda *items: collections.OrderedDict(_paired(*items))),
    collections.defaultdict: (28, lambda each: (factory_name(each), *_flat(each)), _default_dict),
    Raw: (29, lambda raw: [bytes(raw)], Raw),
    zoneinfo.ZoneInfo: (30, lambda zone: [zone.key], zoneinfo.ZoneInfo),
    re.Pattern: (31, lambda each: (each.pattern, each.flags), re.compile),
}
CONSTRUCTORS: dict[int, Callable[..., object]] = {code: make for code, _, make in FORMS.values()}
CONSTRUCTORS[PAIRS] = _paired
CONSTRUCTORS[DERIVED] = derived_value
CONSTRUCTORS[ARRAY] = arrays.array_from
CONSTRUCTORS[NUMPY_SCALAR] = arrays.scalar_from
CONSTRUCTORS[WRAPPED] = wrapped_value
CONSTRUCTORS[BIG_INT] = lambda data: int.from_bytes(data, signed=True)
CONSTRUCTORS[SURROGATE_STR] = lambda data: data.decode("utf-8", "surrogatepass")


class PlainForm:
    """Converts values to trees in the plain form, and back.

    It accepts a `Ref` only if it was given `references`. Any thread may use it.
    """

    def __init__(self, references: References | None = None) -> None:
        self.references = references
        self.reference: ReferenceClass = () if references is None else references.cls

    def to_tree(self, value: object) -> Tree:
        """Return the tree for a value, whose depth the caller must have checked."""
        if value is None or type(value) is bool or type(value) is float or type(value) is bytes:
            return value
        if type(value) is str:
            return value if value.isascii() else _text_to_tree(value)
        if type(value) is int:
            if _SMALLEST <= value <= _LARGEST:
                return value
            return [TAGS[BIG_INT], value.to_bytes(value.bit_length() // 8 + 1, signed=True)]
        if type(value) is list:
            return self.append_trees([], value)
        if type(value) is tuple:
            return self.append_trees([TAGS[TUPLE]], value)
        if type(value) is dict:
            return self.dict_to_tree(value)
        if self.references is not None and isinstance(value, self.reference):
            return [TAGS[REF], self.to_tree(self.references.export(value))]
        form = FORMS.get(type(value))
        if form is None:
            return self.instance_to_tree(value)
        return self.append_trees([TAGS[form[0]]], form[1](value))

    def append_trees(self, trees: list[Tree], items: Iterable[object]) -> list[Tree]:
        """Append the tree of each item to `trees`, and return that list."""
        start = len(trees)
        try:
            for item in items:
                trees.append(self.to_tree(item))
        except Refusal as refusal:
            at_item(refusal, len(trees) - start)
            raise
        return trees

    def dict_to_tree(self, value: dict[object, object]) -> Tree:
        pairs: list[Tree] = [TAGS[PAIRS]]
        for key, item in value.items():
            try:
                pairs.append(self.to_tree(key))
                pairs.append(self.to_tree(item))
            except Refusal as refusal:
                at_item(refusal, key)
                raise
        return self.as_map(pairs)

    def as_map(self, pairs: list[Tree]) -> Tree:
        """Return `[tag, key, value, ...]` as a map, or unchanged if a map cannot hold its keys."""
        found: dict[Tree, Tree] = {}
        for index in range(1, len(pairs), 2):
            key = pairs[index]
            if (
                type(key) is list
                or type(key) is dict
                or (type(key) is str and key in RESERVED_KEYS)
            ):
                return pairs
            found[key] = pairs[index + 1]
        return found

    def instance_to_tree(self, value: object) -> Tree:
        """Return the tree for a value whose class has no form. Subclasses accept more classes."""
        kind: type = type(value)
        base = plain_value_of(value)
        if base is not None:
            return [TAGS[DERIVED], *name_of(kind), self.to_tree(base)]
        if arrays.is_array(value):
            return [TAGS[ARRAY], *arrays.array_parts(value)]
        if arrays.numpy_base(kind) is not None:
            return [TAGS[NUMPY_SCALAR], *arrays.scalar_parts(value)]
        wrapper = wrapper_of(kind)
        if wrapper is None:
            raise Refusal(f"values of type {kind.__qualname__} cannot be encoded")
        return [TAGS[WRAPPED], *name_of(kind), self.to_tree(wrapper.unwrap(value))]

    def from_tree(self, tree: Tree, depth: int) -> object:
        """Return the value for a tree that lies `depth` levels down. The tree is not modified."""
        if type(tree) is not list and type(tree) is not dict:
            return tree
        if depth > MAX_NESTING:
            raise TooDeep
        if type(tree) is dict:
            if CLASS_KEY in tree:
                return self.member_from_tree(tree, depth)
            found = {}
            for key, item in tree.items():
                found[key] = self.from_tree(item, depth + 1)
            return found
        items = []
        for item in tree:
            items.append(self.from_tree(item, depth + 1))
        code = tag_of(tree)
        if not code:
            return items
        del items[0]
        if code == TUPLE:
            return tuple(items)
        if code == REF and self.references is not None:
            return self.references.resolve(items[0])
        if code in CONSTRUCTORS:
            return CONSTRUCTORS[code](*items)
        return self.instance_from_tree(code, items)

    def member_from_tree(self, tree: dict[Tree, Tree], depth: int) -> object:
        """Read a value that was written as a member of a union, where this code has no union."""
        name, value = tree[CLASS_KEY], self.from_tree(tree.get(VALUE_KEY), depth + 1)
        if type(value).__name__ != name:
            raise Refusal(f"it has a `{name}` where the annotation names no class")
        return value

    def instance_from_tree(self, code: int, items: list[object]) -> object:
        """Read a tagged list whose tag has no form. Subclasses accept more tags."""
        raise Refusal(f"it has a kind of value, {code}, that this version does not know")


class FieldwiseForm(PlainForm):
    """A plain form that also writes records and enums, which only an annotation can restore."""

    def instance_to_tree(self, value: object) -> Tree:
        if isinstance(value, enum.Enum) and plain_value_of(value) is None:
            return self.to_tree(value.value)
        if type(value) is HashableDict:
            return self.dict_to_tree(value)
        layout = layout_of(type(value))
        if layout is None:
            return PlainForm.instance_to_tree(self, value)
        fields: dict[Tree, Tree] = {} if layout.tag is None else {layout.tag_field: layout.tag}
        for name, key, item in layout.items_of(value):
            try:
                if item is not UNSET:
                    fields[key] = self.to_tree(item)
            except Refusal as refusal:
                at_field(refusal, type(value), name)
                raise
        return list(fields.values()) if layout.is_array else fields


class MemberKey(str):
    """`CLASS_KEY` as `UntypedForm` returns it, distinct from the same key in a user's dict."""


class ModelFields(dict[object, object]):
    """The fields of a Pydantic model as `UntypedForm` returns them, with the markers put aside."""

    def __init__(self, fields: dict[object, object], markers: dict[Tree, Tree]) -> None:
        dict.__init__(self, fields)
        self.original = fields
        self.markers = markers

    def current_markers(self) -> dict[Tree, Tree]:
        """Return the markers. A field that has been assigned meanwhile now counts as set."""
        markers, unset = dict(self.markers), []
        for name in sorted(names_in(markers.pop(UNSET_KEY, None))):
            if self.get(name, UNSET) is self.original.get(name, UNSET):
                unset.append(name)
        return markers | {UNSET_KEY: marker_of(unset)} if unset else markers


class UnreadValue:
    """Stands for a stored value of a library that this program has not imported."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def __repr__(self) -> str:
        return "<a URL, secret or address>" if tag_of(self.tree) == WRAPPED else "<a NumPy value>"


class UntypedForm(FieldwiseForm):
    """The form for showing and migrating stored values without their annotation.

    A member of a union stays a dict that has the name of its class.
    """

    def from_tree(self, tree: Tree, depth: int) -> object:
        if type(tree) is dict and not MARKERS.isdisjoint(tree):
            content, markers = dict(tree), {}
            for key in sorted(MARKERS.intersection(tree)):
                markers[key] = content.pop(key)
            fields = PlainForm.from_tree(self, content, depth)
            return ModelFields(fields, markers)  # type: ignore[arg-type]
        try:
            return PlainForm.from_tree(self, tree, depth)
        except Refusal:
            if tag_of(tree) not in (ARRAY, NUMPY_SCALAR, WRAPPED):
                raise
            return UnreadValue(tree)

    def instance_to_tree(self, value: object) -> Tree:
        if type(value) is UnreadValue:
            return value.tree
        if type(value) is not ModelFields:
            return FieldwiseForm.instance_to_tree(self, value)
        tree = self.dict_to_tree(value)
        return tree | value.current_markers() if type(tree) is dict else tree

    def member_from_tree(self, tree: dict[Tree, Tree], depth: int) -> object:
        content = dict(tree)
        name = content.pop(CLASS_KEY)
        fields = self.from_tree(content, depth + 1)
        assert type(fields) is dict
        return {MemberKey(CLASS_KEY): name, **fields}

    def dict_to_tree(self, value: dict[object, Any]) -> Tree:
        if MemberKey not in map(type, value):
            return FieldwiseForm.dict_to_tree(self, value)
        content = dict(value)
        name = content.pop(CLASS_KEY)
        fields = FieldwiseForm.dict_to_tree(self, content)
        if type(fields) is not dict:
            raise TypeError("a member of a union has a key that cannot name a field")
        return {CLASS_KEY: name, **fields}


def tag_of(tree: object) -> int:
    """Return the code of the tag that a tree begins with, or 0 if it is not a tagged list."""
    if type(tree) is list and tree and type(tree[0]) is Ext and not tree[0].data:
        return tree[0].code
    return 0


def _text_to_tree(text: str) -> Tree:
    try:
        text.encode()
    except UnicodeEncodeError:  # a lone surrogate, as in some file names
        return [TAGS[SURROGATE_STR], text.encode("utf-8", "surrogatepass")]
    return text
