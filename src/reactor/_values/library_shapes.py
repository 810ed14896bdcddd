"""The shapes of Pydantic's and NumPy's classes. `shapes.Shape` documents their methods.

msgspec knows none of these classes, so a schema that has one is always written in the exact form.
Here `room_if_natural` therefore checks that the exact form is certain to keep the value.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from reactor._values import arrays, primitives
from reactor._values.constraints import Constraint
from reactor._values.containers import pairs_in
from reactor._values.model_state import CLASS_NAME_KEY, MARKERS, RESERVED_PREFIXES
from reactor._values.models import ModelLayout
from reactor._values.plain import WRAPPED, PlainForm, tag_of
from reactor._values.refusal import WOULD_ARRIVE, Refusal, at_field, shown
from reactor._values.shapes import ScalarShape, Shape
from reactor._values.trees import Tree
from reactor._values.wrappers import Wrapper


class ModelShape(Shape):
    """A Pydantic model, whose tree is a map with the keys of its state. See `model_state`.

    `shapes` and `extra` are set afterwards, because a model may refer to itself.
    """

    def __init__(self, plain: PlainForm, layout: ModelLayout, extra: Shape) -> None:
        cls = layout.cls
        Shape.__init__(self, plain, tuple(dict.fromkeys([cls, layout.origin])), cls.__name__)
        self.cls = cls
        self.layout = layout
        self.states = layout.states
        self.shapes: dict[str, Shape] = {}
        self.extra = extra
        self.field_count = len(layout.fields)
        self.known_attributes = layout.known_attributes
        self.forbids_unknown = layout.forbids_unknown
        self.has_privates = bool(layout.privates)
        self.has_other_slots = bool(layout.other_slots)

    def room_if_natural(self, value: Any, room: int, levels: int) -> int:
        if type(value) is not self.cls or levels < 0 or self.has_other_slots:
            return -1
        state = attributes = primitives.get_attribute(value, "__dict__")
        if self.has_privates or primitives.get_attribute(value, "__pydantic_extra__"):
            state = self.states.state_of(value)
        count = 0  # of the fields that have a value
        room -= 1
        for key, item in state.items():
            shape: Shape | None = self.shapes.get(key)
            if shape is not None:
                room = shape.room_if_natural(item, room, levels - 1)
                count += state is attributes or key in attributes
            elif key not in MARKERS:
                room = self.extra.room_if_natural(item, room - len(key), levels - 1)
            if room < 0:
                return -1
        if count != self.field_count:
            return -1
        is_plain = len(attributes) == count or self.known_attributes.issuperset(attributes)
        return room if is_plain else -1

    def write(self, value: object) -> Tree:
        kind = type(value)
        if kind is dict:
            name = self.label
            raise Refusal(f"Expected `{name}`, got `dict`, which{WOULD_ARRIVE}the {name} in it")
        if kind is not self.cls and not self.layout.is_variant(kind):
            return self.plain.to_tree(value)
        tree: dict[Any, Any] = self.states.state_of(value)
        for key, item in tree.items():
            shape: Shape | None = self.shapes.get(key)
            try:
                if shape is not None:
                    tree[key] = shape.write(item)
                elif key not in MARKERS:
                    tree[key] = self.extra.write(item)
            except Exception as error:
                raise at_field(error, kind, key)  # noqa: B904
        if kind is not self.cls:
            tree[CLASS_NAME_KEY] = kind.__name__
        return tree

    def read_content(self, tree: Tree) -> object:
        """Ignore a later version's fields, unless the model allows or forbids extras."""
        state: dict[Any, object] = {}
        pairs: dict[Any, Tree] = tree if type(tree) is dict else dict(pairs_in(self, tree))
        for key, item in pairs.items():
            shape: Shape | None = self.shapes.get(key)
            try:
                if type(shape) is ScalarShape and type(item) is shape.kinds[0]:
                    state[key] = item  # as `read` would give, with fewer calls
                elif shape is not None:
                    state[key] = shape.read(item)
                elif key in MARKERS:
                    state[key] = item
                elif type(key) is str:
                    self.read_extra(state, key, item)
            except Exception as error:
                raise at_field(error, self.cls, str(key))  # noqa: B904
        return self.states.model_from(state)

    def read_extra(self, state: dict[str, object], key: str, tree: Tree) -> None:
        if self.states.extra_name(key) is not None:
            try:
                state[key] = self.extra.read(tree)
            except Refusal:
                # A later version's field may be readable only by its annotation. It is then an
                # unknown field. A writer's round trip notices if a real extra is left out.
                if self.extra.kinds:
                    raise
        elif self.forbids_unknown and not key.startswith(RESERVED_PREFIXES):
            raise Refusal(f"`{self.label}` forbids extra fields")

    def is_called(self, name: str) -> bool:
        """Ignore type arguments, which the tree itself records if they differ."""
        return name.partition("[")[0] == self.label.partition("[")[0]

    def parts(self) -> Iterator[tuple[str, Shape]]:
        return iter([*self.shapes.items(), ("*", self.extra)])


class CheckedShape(Shape):
    """A part of a Pydantic model that has constraints.

    Pydantic does not check a default, so a value that is among `defaults` is accepted.
    """

    def __init__(
        self, inner: Shape, constraints: tuple[Constraint, ...], defaults: tuple[object, ...]
    ) -> None:
        Shape.__init__(self, inner.plain, inner.kinds, inner.label)
        self.inner = inner
        self.constraints = constraints
        self.defaults = defaults

    def violation(self, value: object) -> str | None:
        for label, test, operand in self.constraints:
            if not test(value, operand) and value not in self.defaults:
                return label
        return None

    def room_if_natural(self, value: object, room: int, levels: int) -> int:
        room = self.inner.room_if_natural(value, room, levels)
        return room if room < 0 or self.violation(value) is None else -1

    def write(self, value: object) -> Tree:
        return self.inner.write(value)

    def read(self, tree: Tree) -> object:
        value = self.inner.read(tree)
        label = self.violation(value)
        if label is not None:
            raise Refusal(f"{shown(value)} does not meet the constraint {label}")
        return value

    def parts(self) -> Iterator[tuple[str, Shape]]:
        return iter([("", self.inner)])


class WrapperShape(Shape):
    """A class that wraps one plain value, such as a URL or a secret. See `wrappers`."""

    def __init__(self, plain: PlainForm, cls: type, wrapper: Wrapper) -> None:
        Shape.__init__(self, plain, (cls, *type.__subclasses__(cls)), cls.__name__)
        self.cls = cls
        self.wrapper = wrapper
        self.is_bare = wrapper.content_type is not object  # any other content could be None

    def room_if_natural(self, value: object, room: int, levels: int) -> int:
        if type(value) is not self.cls or not self.is_bare:
            return -1
        content = self.wrapper.unwrap(value)
        if type(content) is not str and type(content) is not bytes:
            return -1
        copy = self.wrapper.wrap(self.cls, content)
        is_kept = copy == value and self.wrapper.has_same_attributes(value, copy)
        return room - 1 - len(content) if is_kept else -1

    def write(self, value: object) -> Tree:
        is_bare = self.is_bare and type(value) is self.cls
        return self.plain.to_tree(self.wrapper.unwrap(value) if is_bare else value)

    def read_content(self, tree: Tree) -> object:
        value = self.plain.from_tree(tree, 0)
        if tag_of(tree) != WRAPPED:
            return self.wrapper.wrap(self.cls, value)
        if not isinstance(value, self.cls):
            raise Refusal(f"Expected `{self.label}`, got `{type(value).__name__}`")
        return value


class ArrayShape(Shape):
    """`numpy.ndarray` or `NDArray[...]`. `scalars` are the classes its items may have, if known."""

    def __init__(self, plain: PlainForm, cls: type, scalars: tuple[type, ...]) -> None:
        names = " | ".join([each.__name__ for each in scalars])
        Shape.__init__(self, plain, (cls,), f"NDArray[{names}]" if names else cls.__name__)
        self.cls: type[Any] = cls
        self.scalars = scalars

    def fits(self, array: object) -> bool:
        return not self.scalars or arrays.has_dtype(array, self.scalars)

    def room_if_natural(self, value: Any, room: int, levels: int) -> int:
        """Leave the check of the dtype to `write`, which raises unless it is kept."""
        size: int = value.nbytes if type(value) is self.cls else room
        return room - 1 - size if size < room and self.fits(value) else -1

    def read_content(self, tree: Tree) -> object:
        value: Any = self.plain.from_tree(tree, 0)
        if type(value) is not self.cls:
            raise Refusal(f"Expected `{self.label}`, got `{type(value).__name__}`")
        if not self.fits(value):
            raise Refusal(f"Expected `{self.label}`, got an array of {value.dtype}")
        return value
