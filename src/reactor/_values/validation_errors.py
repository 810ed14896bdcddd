"""Pydantic's `ValidationError`, which keeps its content outside `args` and has no constructor.

Its content is turned into a flat tuple of values, so that an input that cannot be sent is replaced
by its `repr` and the rest still arrives.
"""

from __future__ import annotations

import sys
from typing import Any

HEAD, LINE = 3, 3  # the values that describe the whole error, and each of its lines


def is_validation_error(cls: type) -> bool:
    return cls is getattr(sys.modules.get("pydantic_core"), "ValidationError", None)


def values_of(error: Any) -> tuple[object, ...]:
    """Return the title and the options, and then each line's description, input and context."""
    title, _, input_type, hides_input = error.__reduce__()[1]
    values = [title, input_type, hides_input]
    for line in error.errors():
        context = line.get("ctx")
        if context is not None:
            context = {k: str(v) if isinstance(v, Exception) else v for k, v in context.items()}
        description = line["type"], line["loc"], line["msg"], "url" in line
        values += description, line["input"], context
    return tuple(values)


def error_from(cls: Any, values: tuple[Any, ...], attributes: dict[str, object]) -> BaseException:
    """Reverse `values_of`, and give the error its attributes, such as its notes."""
    title, input_type, hides_input = values[:HEAD]
    lines = [_line(cls, *values[at : at + LINE]) for at in range(HEAD, len(values), LINE)]
    error: BaseException = cls.from_exception_data(title, lines, input_type, hides_input)
    vars(error).update(attributes)
    return error


def _line(cls: Any, description: Any, given: object, context: object) -> dict[str, object]:
    """Return one line, as a custom error with the same message if Pydantic does not know it."""
    kind, place, message, is_standard = description
    line = {"type": kind, "loc": place, "input": given}
    if not isinstance(context, dict):
        context = None
    elif is_standard and kind in ("value_error", "assertion_error"):
        raised = ValueError if kind == "value_error" else AssertionError
        context["error"] = raised(context.get("error"))
    if is_standard:
        standard = line if context is None else line | {"ctx": context}
        try:
            cls.from_exception_data("", [standard])
        except (KeyError, TypeError):
            pass
        else:
            return standard
    return line | {"type": sys.modules["pydantic_core"].PydanticCustomError(kind, message, context)}
