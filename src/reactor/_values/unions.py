"""The shape of a union. `shapes.Shape` documents its methods.

If msgspec can tell the members apart by their trees, a value is written just as its member writes
it. Otherwise it is written as a map that also has the name of its class. A record's fields are in
that same map, and any other value is under `VALUE_KEY`. The name is only compared with the names of
the members, and never looked up.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator

from reactor._values.classes import layout_of
from reactor._values.compare import difference
from reactor._values.plain import CLASS_KEY, VALUE_KEY, PlainForm
from reactor._values.refusal import Refusal
from reactor._values.shapes import Shape, class_in
from reactor._values.trees import Tree


class UnionShape(Shape):
    """A union. Its members are set afterwards, because a type alias may refer to itself."""

    def __init__(self, plain: PlainForm) -> None:
        Shape.__init__(self, plain, (), "")
        self.members: list[Shape] = []
        self.marks: list[str] = []
        self.needs_names = False
        self.only_member: Shape | None = None  # besides None, if there is just one

    def set_members(self, members: list[Shape], marks: list[str]) -> None:
        """Set the members. `marks` tell apart those of one class, as in `list[int] | list[str]`."""
        self.members, self.marks = members, marks
        self.kinds = tuple([kind for each in members for kind in each.kinds])
        self.label = " | ".join([each.label for each in members])
        others = [each for each in members if each.kinds != (type(None),)]
        self.only_member = others[0] if len(others) == 1 else None

    def use_names(self) -> None:
        """Write the name of each value's class, because the members' trees may look alike."""
        self.needs_names, self.only_member = True, None

    def room_if_natural(self, value: object, room: int, levels: int) -> int:
        for member in self.members:
            left = member.room_if_natural(value, room, levels)
            if left >= 0:
                return left
        return -1

    def write(self, value: object) -> Tree:
        kind = type(value)
        places = []
        for place in range(len(self.members)):
            if kind in self.members[place].kinds:
                places.append(place)
        if not places:
            return (
                self.plain.to_tree(value)
                if self.only_member is None
                else self.only_member.write(value)
            )
        place = places[0] if len(places) == 1 else self.place_that_keeps(value, places)
        tree = self.members[place].write(value)
        if not self.needs_names or value is None:
            return tree
        name = kind.__name__
        if "[" in name and layout_of(kind) is not None:  # a generic model, such as `Box[int]`
            name = f"{name.partition('[')[0]} {self.marks[place]}"
        elif len(places) > 1:
            name = f"{name} {self.marks[place]}"
        if type(tree) is dict and VALUE_KEY not in tree and layout_of(kind) is not None:
            return {CLASS_KEY: name, **tree}
        return {CLASS_KEY: name, VALUE_KEY: tree}

    def place_that_keeps(self, value: object, places: list[int]) -> int:
        """Return the first of these members' indexes under which the value reads back the same."""
        for place in places:
            member = self.members[place]
            try:
                if difference(value, member.read(member.write(value)), self.plain.reference):
                    continue
            except Exception:
                continue
            return place
        return places[0]

    def read(self, tree: Tree) -> object:
        if tree is None and type(None) in self.kinds:
            return None
        if self.only_member is not None:
            return self.only_member.read(tree)
        members = self.members
        if isinstance(tree, dict) and CLASS_KEY in tree:
            members = self.members_called(class_in(tree), tree[CLASS_KEY])
        values, errors = [], []
        for member in members:
            try:
                values.append(member.read(tree))
            except Exception as error:
                errors.append(error)
        if not values:
            raise self.most_specific_error(errors)
        return values[0] if len(values) == 1 else self.choose_value(values, tree)

    def members_called(self, name: str, mark: Tree) -> list[Shape]:
        """Return the member with that mark, or else all the members whose class has that name."""
        called = []
        for place in range(len(self.members)):
            member: Shape = self.members[place]
            if member.is_called(name):
                if mark == f"{name} {self.marks[place]}":
                    return [member]
                called.append(member)
        if not called:
            raise Refusal(f"Expected `{self.label}`, got a `{name}` that fits no member")
        return called

    def most_specific_error(self, errors: list[Exception]) -> Exception:
        """Return a member's own error if the tree can only have been meant for that member."""
        inner = [each for each in errors if isinstance(each, Refusal) and each.steps]
        if len(errors) == 1 or len(inner) == 1:
            return (inner or errors)[0]
        return Refusal(f"Expected `{self.label}`, got a value that fits no member")

    def choose_value(self, values: list[object], tree: Tree) -> object:
        """Choose, as msgspec would, among the values that several members have read from one tree.

        For example, an int also fits `float`, and a string also fits `UUID`.
        """
        members: list[object] = [each for each in values if isinstance(each, enum.Enum)]
        records = [each for each in values if layout_of(type(each)) is not None]
        own_kind = type(tree if isinstance(tree, dict) else self.plain.from_tree(tree, 0))
        own = [each for each in values if type(each) is own_kind]
        if not self.needs_names:
            values = members or own or values
        elif not members and not records:
            values = own or values
        for each in values[1:]:
            if difference(values[0], each, self.plain.reference) is not None:
                raise Refusal(f"Expected `{self.label}`, got what fits more than one member")
        return values[0]

    def parts(self) -> Iterator[tuple[str, Shape]]:
        return iter([("", each) for each in self.members])
