"""Keeping the fields of a stored record that this code's type does not have."""

from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec.msgpack import encode


def carry_over(stored: Any, known: Any, new: Any, on_loss: Callable[[], object]) -> Any:
    """`new`, with what `stored` has beyond `known`, which is the type's view of it.

    All three are decoded without a type. Fields go when what holds them is removed from a dict
    or a struct. `on_loss` is called if that happens in a list, where it may not have been meant.
    """
    if type(stored) is type(known) is type(new) is dict:
        kept = {name: value for name, value in stored.items() if name not in known}
        merged = {
            name: carry_over(stored[name], known[name], value, on_loss)
            if name in stored and name in known
            else value
            for name, value in new.items()
        }
        return merged | {name: value for name, value in kept.items() if name not in new}
    if type(stored) is type(known) is type(new) is list:
        if len(stored) == len(known):
            return _follow_items(stored, known, new, on_loss)
        if len(new) >= len(known):  # a struct with `array_like`, of another number of fields
            pairs = zip(stored, known, new, strict=False)
            merged_items = [carry_over(*each, on_loss) for each in pairs]
            return merged_items + new[len(merged_items) :] + stored[len(new) :]
    return new


def _follow_items(
    stored: list[Any], known: list[Any], new: list[Any], on_loss: Callable[[], object]
) -> list[Any]:
    """An item is known by its content, or by its place if no other has moved."""
    places: dict[bytes, deque[int]] = {}
    in_place = [old == item for old, item in zip(known, new, strict=False)]
    for index, item in enumerate(known):
        if index >= len(new) or not in_place[index]:
            places.setdefault(encode(item), deque()).append(index)
    origins: list[int | None] = []
    for index, item in enumerate(new):
        if index < len(known) and in_place[index]:
            origins.append(index)
        else:
            candidates = places.get(encode(item))
            origins.append(candidates.popleft() if candidates else None)
    if len(new) >= len(known) and all(at in (None, index) for index, at in enumerate(origins)):
        origins[: len(known)] = range(len(known))
    for index in set(range(len(known))).difference(origins):
        whole = carry_over(stored[index], known[index], known[index], on_loss)
        if whole != known[index]:
            on_loss()
    return [
        item if at is None else carry_over(stored[at], known[at], item, on_loss)
        for at, item in zip(origins, new, strict=True)
    ]
