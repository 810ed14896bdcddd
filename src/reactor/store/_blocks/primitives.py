"""Compares large containers with the objects that they held. The `.pxd` has the C forms.

Call them as `primitives.name(...)`, because Cython resolves only that spelling to C.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import compress, count, islice, repeat
from operator import is_, is_not

# The start and the stop of a range of a dict's earlier pairs, and then any pair in its place.
PairChange = tuple[int, int] | tuple[int, int, object, object]


def holds(container: Collection[object], items: list[object]) -> bool:
    """Whether a list, a tuple, a deque or a set has exactly these objects, in this order."""
    return len(container) == len(items) and all(map(is_, container, items))


def common_run(old: list[object], start: int, new: list[object], at: int, most: int) -> int:
    """Return how many objects, up to `most`, are the same from `old[start]` and `new[at]` on."""
    most = min(most, len(old) - start, len(new) - at)
    same, step = 0, 8
    while same < most:
        stop = min(same + step, most)
        differs = map(is_not, old[start + same : start + stop], new[at + same : at + stop])
        same = next(compress(count(same), differs), stop)
        if same < stop:
            break
        step *= 2
    return same


def find(items: list[object], wanted: object, start: int, stop: int) -> int:
    """Return the first index of that very object within a range, or -1."""
    return next(compress(count(start), map(is_, items[start:stop], repeat(wanted))), -1)


def changed_pairs(
    mapping: dict[object, object], keys: list[object], values: list[object]
) -> list[PairChange]:
    """Return the changes, in order, that lead from these keys and values to the dict.

    A dict takes a new key only at its end, so a key out of turn means that others have gone.
    """
    size = len(keys)
    start = min(
        common_run(keys, 0, list(mapping), 0, size),
        common_run(values, 0, list(mapping.values()), 0, size),
    )
    changes: list[PairChange] = []
    for key, value in islice(mapping.items(), start, None):
        index = start
        while index < size and keys[index] is not key:
            index += 1
        stop = min(index + 1, size)
        if index == size or values[index] is not value:
            changes.append((start, stop, key, value))
        elif index > start:
            changes.append((start, index))
        start = stop
    return [*changes, (start, size)] if start < size else changes


def stamp(mapping: dict[object, object]) -> int:
    """Return a number for `has_stamp`, or 0 if this Python cannot tell that a dict is unchanged."""
    return 0


def has_stamp(mapping: dict[object, object], number: int) -> bool:
    """Whether the dict is certain to be unchanged since `stamp` gave that number for it."""
    return False


def skip_watches(watches: list[tuple[object, ...] | None], start: int) -> int:
    """Return the index of the first watch from `start` on that may not be intact, or the length."""
    while start < len(watches) and watches[start] is None:
        start += 1
    return start


def is_surely_intact(watch: tuple[object, ...]) -> bool:
    """Return True only for an intact watch. `watches.is_intact` judges the others."""
    return False
