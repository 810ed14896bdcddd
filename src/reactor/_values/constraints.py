"""The constraints of a Pydantic model's fields, such as `Field(ge=0)`.

Pydantic checks a constraint when a model is made, and by default not when a field is assigned. So
they are checked again when a model is encoded or decoded, as those of `msgspec.Meta` are. That is
right only for a field that no validator may change afterwards.
"""

from __future__ import annotations

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from reactor._values.signatures import Annotation

SIZED = (str, bytes, list, tuple, set, frozenset, dict, deque)
# Metadata that changes how a type is validated, but not what becomes of a value that has passed.
HARMLESS = frozenset(
    {
        "BeforeValidator",
        "PlainSerializer",
        "WrapSerializer",
        "SerializeAsAny",
        "Discriminator",
        "Tag",
    }
)


class Constraint(NamedTuple):
    """One constraint. `test(value, operand)` is true for a value that meets it."""

    label: str
    test: Callable[[Any, Any], object]
    operand: object


def _ordering(compare: Callable[[Any, Any], object]) -> Callable[[Any, Any], object]:
    def test(value: object, bound: object) -> object:
        if type(value) is Decimal and type(bound) is float:
            bound = Decimal(str(bound))
        try:
            return compare(value, bound)
        except TypeError:  # the constraint is for another member of a union
            return True

    return test


TESTS: dict[str, Callable[[Any, Any], object]] = {
    **{name: _ordering(getattr(operator, name)) for name in ("gt", "ge", "lt", "le")},
    "min_length": lambda value, least: not isinstance(value, SIZED) or len(value) >= least,
    "max_length": lambda value, most: not isinstance(value, SIZED) or len(value) <= most,
    "multiple_of": lambda value, n: type(value) is not int or type(n) is not int or not value % n,
    "pattern": lambda value, matches: type(value) is not str or matches(value),
}


def constraints_in(metadata: Iterable[object], regex_engine: object) -> tuple[Constraint, ...]:
    """Return the constraints among the metadata of a field or of an `Annotated`."""
    found = {}  # as in Pydantic, a later constraint replaces an earlier one of its kind
    for each in _flattened(metadata):
        for name, test in TESTS.items():
            if (given := getattr(each, name, None)) is not None:
                operand = _matcher(given, regex_engine) if name == "pattern" else given
                found[name] = Constraint(f"{name}={given!r}", test, operand)
    return tuple(found.values())


def may_alter(annotation: Annotation, metadata: Iterable[object]) -> bool:
    """Return whether validation may change a value, at any depth, after a constraint is checked."""
    for each in _flattened(metadata):
        if getattr(each, "to_lower", None) or getattr(each, "to_upper", None):
            return True
        if hasattr(each, "__get_pydantic_core_schema__") and type(each).__name__ not in HARMLESS:
            return True
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return may_alter(arguments[0], arguments[1:])
    is_alias = hasattr(origin or annotation, "__value__")  # which may refer to itself
    return is_alias or any(may_alter(each, ()) for each in arguments)


def _flattened(metadata: Iterable[Any]) -> Iterator[object]:
    """Yield the metadata with the contents of each `Field(...)`, and without msgspec's."""
    for each in metadata:
        if type(each).__name__ == "FieldInfo":
            yield from each.metadata
        elif not type(each).__module__.startswith("msgspec"):
            yield each


def _matcher(pattern: object, engine: object) -> object:
    """Return Pydantic's own test for a pattern, whose syntax is not that of `re`."""
    schema = {"type": "str", "pattern": pattern, "regex_engine": engine or "rust-regex"}
    return sys.modules["pydantic_core"].SchemaValidator(schema).isinstance_python
