"""Telling the hook `on_letter_failed` from a class's own message of that name."""

from __future__ import annotations

import typing

from reactor._values.signatures import Annotations
from reactor.extension import method_named
from reactor.store._letters.letter_rows import Letter


def takes_letter_and_error(cls: type, name: str) -> bool:
    """Whether the class's attribute is a method whose signature admits the hook's arguments."""
    try:
        annotations = Annotations(method_named(cls, name), cls)
        annotations.signature.bind(None, None, None)
    except (TypeError, ValueError):
        return False
    for parameter in list(annotations.signature.parameters.values())[1:2]:
        wanted = annotations.resolved(parameter.annotation)
        wanted = typing.get_origin(wanted) or wanted
        if wanted in (str, bytes, int, float, dict, list, tuple):
            return False
        if hasattr(wanted, "__struct_fields__") or hasattr(wanted, "__dataclass_fields__"):
            return wanted is Letter
    return True
