"""Shapes, each of which checks, writes and reads the values of one annotation.

This module has the base class `Shape`, which documents the methods, and the shapes that have no
items. The others are in `containers`, `records` and `unions`. `schemas` builds the shapes of a type
once. They do not change after that, so any thread may use them.
"""

from __future__ import annotations

import datetime
import enum
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import msgspec

from reactor._values.arrays import scalars_below
from reactor._values.derived import derived_value, plain_value_of
from reactor._values.plain import CLASS_KEY, DERIVED, FORMS, VALUE_KEY, PlainForm, tag_of
from reactor._values.refusal import Refusal, shown
from reactor._values.trees import Tree

ATOMS = (type(None), bool, int, float, str, bytes)  # msgpack keeps these under any annotation
CLOCKS = (datetime.datetime, datetime.time)
SCALARS = (*ATOMS, *CLOCKS, bytearray, datetime.date, datetime.timedelta, Decimal, UUID)
_UTC = datetime.UTC


class Shape:
    """The base class of shapes."""

    def __init__(self, plain: PlainForm, kinds: tuple[type, ...], label: str) -> None:
        self.plain = plain
        self.kinds = kinds  # the exact classes of its values
        self.label = label  # its name in messages

    def room_if_natural(self, value: object, room: int, levels: int) -> int:
        """Check that msgspec's own encoding is certain to keep the value.

        Return how many of `room` bytes are left after the value. Return a negative number if there
        is any doubt, or if the value is too large or has more than `levels` levels. This check runs
        for every message and every commit, so it only compares classes.
        """
        return -1

    def write(self, value: object) -> Tree:
        """Return the value's tree in the exact form.

        The tree has msgspec's layout wherever that keeps the value, and the plain form elsewhere. A
        value that does not suit the annotation is written too; reading it back refuses it.
        """
        return self.plain.to_tree(value)

    def read(self, tree: Tree) -> object:
        """Return the value for a tree of either form, and raise if it does not suit the annotation.

        Code of another version may have had a union here, so a named member of this class is
        accepted.
        """
        if isinstance(tree, dict) and CLASS_KEY in tree:
            name = class_in(tree)
            if not self.is_called(name):
                raise Refusal(f"Expected `{self.label}`, got `{name}`")
            tree = content_of(tree)
        if type(tree) is list and tag_of(tree) == DERIVED:
            return derived_value(tree[1], tree[2], self.read_content(tree[3]))
        return self.read_content(tree)

    def read_content(self, tree: Tree) -> object:
        """Read a tree from which `read` has removed the name of any union member or subclass."""
        raise NotImplementedError

    def is_called(self, name: str) -> bool:
        """Return whether one of the classes of this shape's values has that name."""
        for kind in self.kinds:  # noqa: SIM110  (a closure here would not compile)
            if kind.__name__ == name:
                return True
        return False

    def parts(self) -> Iterator[tuple[str, Shape]]:
        """Return the shapes within this one, each with a label for its place."""
        return iter(())


class AnyShape(Shape):
    """The shape for `Any`, `object` or no annotation. It accepts all that has a plain form."""

    def room_if_natural(self, value: object, room: int, levels: int) -> int:
        if type(value) is str or type(value) is bytes:
            return room - 1 - len(value)
        if type(value) is int or type(value) is float or type(value) is bool or value is None:
            return room - 1
        room -= 1
        if levels < 0:
            return -1
        if type(value) is list:
            for item in value:
                room = self.room_if_natural(item, room, levels - 1)
                if room < 0:
                    break
            return room
        if type(value) is not dict:
            return -1
        for key, item in value.items():
            room = self.room_if_natural(key, room, -1)
            room = room if room < 0 else self.room_if_natural(item, room, levels - 1)
            if room < 0:
                break
        return room

    def read(self, tree: Tree) -> object:
        return self.plain.from_tree(tree, 0)


class ScalarShape(Shape):
    """A class that msgspec encodes as one msgpack value."""

    def __init__(self, plain: PlainForm, cls: type[Any]) -> None:
        Shape.__init__(self, plain, (cls,), "None" if cls is type(None) else cls.__name__)
        self.cls = cls
        self.is_sized = cls in (str, bytes, bytearray)
        self.is_clock = cls in CLOCKS

    def room_if_natural(self, value: Any, room: int, levels: int) -> int:
        if type(value) is not self.cls:
            return -1
        if self.is_sized:
            return room - 1 - len(value)
        if self.is_clock and (value.fold or not (value.tzinfo is None or value.tzinfo is _UTC)):
            return -1
        return room - 1

    def write(self, value: Any) -> Any:
        cls = self.cls
        if cls is int or cls is str or self.room_if_natural(value, 1 << 30, 0) < 0:
            return self.plain.to_tree(value)
        return value

    def read_content(self, tree: Tree) -> object:
        value = self.plain.from_tree(tree, 0)
        kind = type(value)
        if kind is self.cls or (kind is int and self.cls is Decimal):  # `sum([])` is an int
            return value
        return msgspec.convert(value, self.cls, builtin_types=(bytes, bytearray))


class InstanceShape(Shape):
    """A class that no other shape covers. Its values need a plain form, like `Path` or `Ref`."""

    def __init__(self, plain: PlainForm, cls: type) -> None:
        known = (*ATOMS, list, tuple, dict, *FORMS, *scalars_below(cls))
        kinds = [each for each in known if issubclass(each, cls)]
        Shape.__init__(self, plain, (*kinds, cls), cls.__name__)
        self.cls = cls

    def read(self, tree: Tree) -> object:
        """Read a derived value whole, as the annotation may name its class and not its base."""
        if isinstance(tree, dict) and CLASS_KEY in tree and self.is_called(class_in(tree)):
            tree = content_of(tree)
        return self.read_content(tree) if tag_of(tree) == DERIVED else Shape.read(self, tree)

    def read_content(self, tree: Tree) -> object:
        value = self.plain.from_tree(tree, 0)
        if isinstance(value, self.cls):
            return value
        problem = f"Expected `{self.label}`, got `{type(value).__name__}`"
        if type(value) is dict:  # which is what becomes of a record under `BaseModel` or an ABC
            problem += "; a model, Struct or dataclass needs its own class in the annotation"
        raise Refusal(problem)


class ChoiceShape(Shape):
    """An enum, or those values of a `Literal` that share one class.

    `allowed` lists the values of the `Literal`, and is None for a whole enum.
    """

    def __init__(self, plain: PlainForm, cls: type[Any], allowed: list[object] | None) -> None:
        Shape.__init__(self, plain, (cls,), cls.__name__)
        self.cls = cls
        self.is_enum = issubclass(cls, enum.Enum)
        self.allowed = allowed

    def room_if_natural(self, value: object, room: int, levels: int) -> int:
        if type(value) is not self.cls or (self.allowed is not None and value not in self.allowed):
            return -1
        return room - 1

    def write(self, value: Any) -> Tree:
        return self.plain.to_tree(
            value.value if self.is_enum and type(value) is self.cls else value
        )

    def read_content(self, tree: Tree) -> object:
        value = self.plain.from_tree(tree, 0)
        if self.is_enum:
            kind, value = type(value), self.cls(value)
            if (kind is bool or kind is float) and type(value.value) is not kind:  # True == 1
                raise Refusal(f"Expected `{self.label}`, got `{kind.__name__}`")
        if self.room_if_natural(value, 1, 0) < 0:
            raise Refusal(f"{shown(value)} fits no member of Literal{shown(self.allowed)}")
        return value


class ConstrainedShape(Shape):
    """`Annotated` with a `msgspec.Meta`. Only reading checks the constraints."""

    def __init__(self, inner: Shape, constraints: tuple[msgspec.Meta, ...]) -> None:
        Shape.__init__(self, inner.plain, inner.kinds, inner.label)
        self.inner = inner
        self.constraints = constraints

    def room_if_natural(self, value: object, room: int, levels: int) -> int:
        return self.inner.room_if_natural(value, room, levels)

    def write(self, value: object) -> Tree:
        return self.inner.write(value)

    def read(self, tree: Tree) -> object:
        value = self.inner.read(tree)
        base = value if type(value) in SCALARS else plain_value_of(value)
        if type(base) in SCALARS and base is not None:
            msgspec.convert(base, Annotated[(type(base), *self.constraints)])
        elif hasattr(value, "__len__"):
            msgspec.convert([None] * len(value), Annotated[(list, *self.constraints)])
        return value

    def parts(self) -> Iterator[tuple[str, Shape]]:
        return iter([("", self.inner)])


def class_in(tree: dict[Tree, Tree]) -> str:
    """Return the class's name from the map of a union's member, without any mark after it."""
    return str(tree[CLASS_KEY]).partition(" ")[0]


def content_of(tree: dict[Tree, Tree]) -> Tree:
    """Return the tree of a union's member without the name of its class."""
    if VALUE_KEY in tree:
        return tree[VALUE_KEY]
    content = dict(tree)
    del content[CLASS_KEY]
    return content
