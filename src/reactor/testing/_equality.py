"""Comparing the arguments of calls, which may hold NumPy's arrays at any depth."""

from __future__ import annotations

from typing import Any

from reactor._values.arrays import is_array
from reactor._values.classes import layout_of


def are_equal(first: Any, second: Any) -> bool:
    """Return `first == second`. Two arrays are equal if their shapes and all their items are."""
    try:
        return bool(first == second)
    except ValueError:  # `==` on an array gives an array, which has no truth value
        pass
    if is_array(first) and is_array(second):
        return first.shape == second.shape and bool((first == second).all())
    if is_array(first) or is_array(second):  # the other may be a matcher, such as `mock.ANY`
        matcher, array = (second, first) if is_array(first) else (first, second)
        return matcher.__eq__(array) is True
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(are_equal(first[k], second[k]) for k in first)
    layout = layout_of(type(first))
    if layout is not None:
        first, second = layout.items_of(first), layout.items_of(second)
    first, second = list(first), list(second)
    return len(first) == len(second) and all(map(are_equal, first, second))
