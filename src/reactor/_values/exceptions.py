"""One exception as a tree: the name of its class, its arguments and its attributes.

No annotation describes an exception's values, so an enum or a record among them also carries the
name of its class. A name is looked up only among the classes that the receiving process has already
defined. Decoding runs no `__init__`, and no hook except a Struct's `__post_init__`, which msgspec
always calls.
"""

from __future__ import annotations

import contextlib
import enum
from typing import Any

from msgspec import UNSET, Struct

from reactor._values import validation_errors
from reactor._values.class_names import class_in_module, class_named, name_of
from reactor._values.classes import layout_of, other_attributes
from reactor._values.compare import difference, room_after
from reactor._values.models import model_base
from reactor._values.plain import INSTANCE, TAGS, PlainForm, References
from reactor._values.refusal import Refusal
from reactor._values.trees import Tree

MAX_SIZE = 2**20  # bytes of a packed error, whatever `max_message` is
MAX_DEPTH = 100
MAX_TEXT = 16 * 1024  # characters of a message, or of a `repr` that replaces a value
OS_FIELDS = ("errno", "strerror", "filename", "filename2")


class NamedClassForm(PlainForm):
    """A plain form that also writes enums and records, with the names of their classes."""

    def instance_to_tree(self, value: object) -> Tree:
        layout = layout_of(type(value))
        if isinstance(value, enum.Enum):
            state = [value.value]
        elif layout is not None:
            others = other_attributes(value, layout.known_attributes)
            _check_unnested(others)
            state = [{k: v for k, _, v in layout.items_of(value) if v is not UNSET}, others]
        else:
            return PlainForm.instance_to_tree(self, value)
        trees = self.to_tree(state)
        assert type(trees) is list
        return [TAGS[INSTANCE], *name_of(type(value)), *trees]

    def instance_from_tree(self, code: int, items: list[Any]) -> object:
        if code != INSTANCE:
            return PlainForm.instance_from_tree(self, code, items)
        module, name, *state = items
        is_member = len(state) == 1
        cls = class_named(module, name, enum.Enum if is_member else Struct)
        if cls is None and (base := model_base()) is not None:
            cls = class_named(module, name, base)
        if cls is not None and is_member and issubclass(cls, enum.Enum):
            return cls(state[0])
        layout = None if cls is None else layout_of(cls)
        if layout is None:
            raise Refusal(f"this process has not defined the class {module}.{name}")
        fields, others = state
        made = layout.restored(fields)
        if others:
            vars(made).update(others)
        return made


class ExceptionCodec:
    """Converts exceptions to trees and back. Any thread may use it.

    An application may rely on the attributes of its own exceptions, so such an exception arrives
    whole or not at all. In a builtin exception, one of Reactor's or Pydantic's `ValidationError`, a
    value that cannot be sent is replaced by its `repr`.

    Each value is sent as a list of *forms*: its tree, a fallback text, or both in that order.
    """

    def __init__(self, references: References) -> None:
        self.plain = NamedClassForm(references)

    def to_tree(self, error: BaseException, attributes: dict[str, object], is_shell: bool) -> Tree:
        """Return the exception's tree, or raise `TypeError` if it cannot be sent.

        `is_shell` is set for an exception group whose members are sent separately.
        """
        cls = type(error)
        may_fall_back = is_known_to_all(cls) or validation_errors.is_validation_error(cls)
        forms_of = self.forms_with_fallback if may_fall_back else self.checked_forms
        try:
            args, attributes = _state_of(error, attributes, is_shell)
            pairs: list[Tree] = [[name, forms_of(value)] for name, value in attributes.items()]
            return [str(cls.__module__), cls.__qualname__, list(map(forms_of, args)), pairs]
        except Exception as problem:
            raise TypeError(str(problem)) from problem

    def message_to_tree(self, cls: type, message: str) -> Tree:
        """Return the tree of an exception of this class that has only a message."""
        return [str(cls.__module__), cls.__qualname__, [self.forms_with_fallback(message)], []]

    def checked_forms(self, value: object) -> list[Tree]:
        """Return the value's tree as its only form. Raise `Refusal` if the value would change."""
        if room_after(value, MAX_SIZE, MAX_DEPTH) < 0:
            raise Refusal(f"it takes more than {MAX_SIZE} bytes")
        tree = self.plain.to_tree(value)
        refusal = difference(value, self.plain.from_tree(tree, 0), self.plain.reference)
        if refusal is not None:
            raise refusal
        return [tree]

    def forms_with_fallback(self, value: object) -> list[Tree]:
        """Return the value's tree, if it has one, and a text in case that cannot be read."""
        forms: list[Tree] = []
        with contextlib.suppress(Exception):
            forms = self.checked_forms(value)
        if not forms or type(forms[0]) in (list, dict):
            forms.append(
                self.plain.to_tree(clipped(value if type(value) is str else _repr_of(value)))
            )
        return forms

    def from_tree(
        self, tree: Any
    ) -> tuple[type[BaseException], tuple[object, ...], dict[str, object]] | None:
        """Return the class, arguments and attributes, or None if the class is not defined here."""
        module, name, args, attributes = tree
        cls = class_in_module(module, name)
        if cls is None or not issubclass(cls, BaseException):
            return None
        values = {key: self.value_from_forms(each) for key, each in attributes}
        return cls, tuple(map(self.value_from_forms, args)), values

    def value_from_forms(self, forms: list[Tree]) -> object:
        try:
            return self.plain.from_tree(forms[0], 0)
        except Exception:
            if len(forms) == 1:
                raise
            return self.plain.from_tree(forms[1], 0)


def is_known_to_all(cls: type) -> bool:
    """Return whether every node has this class, because it is a builtin or one of Reactor's."""
    return str(cls.__module__).partition(".")[0] in ("builtins", "reactor")


def clipped(text: str) -> str:
    text = str.__str__(text)
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "..."


def _state_of(
    error: Any, attributes: dict[str, object], is_shell: bool
) -> tuple[tuple[object, ...], dict[str, object]]:
    """Return the exception's arguments and attributes, without running code of its class."""
    if is_shell:
        return (error.message,), attributes
    if validation_errors.is_validation_error(type(error)):
        return validation_errors.values_of(error), attributes
    base: Any = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
    _, args, *state = base.__reduce__(error)
    attributes = (state[0] if state else {}) | attributes
    if isinstance(error, OSError):  # `__reduce__` misses fields that were set after `__init__`
        fields = {name: vars(OSError)[name].__get__(error) for name in OS_FIELDS}
        attributes |= {name: value for name, value in fields.items() if value is not None}
    if isinstance(error, AttributeError):
        attributes.pop("args", None)
    return args, attributes


def _check_unnested(attributes: dict[str, object]) -> None:
    """Refuse a record within attributes that are not fields, as it may lead back to their owner."""
    if room_after(attributes, MAX_SIZE, MAX_DEPTH) < 0:
        raise Refusal(f"it takes more than {MAX_SIZE} bytes")
    PlainForm().to_tree(attributes)


def _repr_of(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__qualname__}>"
