"""Edits, and finding those that lead from one list to another by comparing identities."""

from __future__ import annotations

from typing import Any, TypeVar

from reactor.store._blocks import primitives

T = TypeVar("T")

# Two lists count as aligned again after this many of the same objects. One would not do, since
# small numbers and the like occur many times.
ALIGNED_AFTER = 4
FEW_EDITS = 16  # more are applied by copying the list once, as each may move all later items


class Edit:
    """New items in place of the earlier ones from `start` up to `stop`. A dict's have `keys`."""

    def __init__(self, start: int, stop: int, items: list[Any], keys: list[Any]) -> None:
        self.start = start
        self.stop = stop
        self.items = items
        self.keys = keys


def add_edit(edits: list[Edit], edit: Edit) -> None:
    """Append an edit, or merge it with the last one if they touch."""
    if edits:
        last = edits[-1]
        if last.stop == edit.start:
            last.stop = edit.stop
            last.items += edit.items
            last.keys += edit.keys
            return
    edits.append(edit)


def edits_between(old: list[object], new: list[object]) -> list[Edit]:
    """Return edits, in order, that turn `old` into `new`. They may not be the fewest."""
    edits: list[Edit] = []
    start = at = 0
    while True:
        same = primitives.common_run(old, start, new, at, len(old))
        start, at = start + same, at + same
        if start == len(old) and at >= len(new):
            return edits
        stop, end = _next_alignment(old, start, new, at)
        add_edit(edits, Edit(start, stop, new[at:end], []))
        start, at = stop, end


def _next_alignment(old: list[object], start: int, new: list[object], at: int) -> tuple[int, int]:
    """Return the indexes from which the lists agree again, or else their lengths.

    It looks for ever later items of `new` in ever wider ranges of `old`, so the search costs in
    proportion to the edit that it finds.
    """
    step = 0
    while start < len(old) and at + step < len(new):
        end = at + step
        # Try the same offset first, since an item that was replaced has moved no other.
        stop = start + step if step and _are_aligned(old, start + step, new, end) else -1
        found = start - 1
        while stop < 0:
            found = primitives.find(old, new[end], found + 1, start + 8 * step + 8)
            if found < 0:
                break
            if _are_aligned(old, found, new, end):
                stop = found
        if stop >= 0:
            while stop > start and end > at and old[stop - 1] is new[end - 1]:
                stop, end = stop - 1, end - 1
            return stop, end
        step = 2 * step or 1
    return len(old), len(new)


def _are_aligned(old: list[object], start: int, new: list[object], at: int) -> bool:
    same = primitives.common_run(old, start, new, at, ALIGNED_AFTER)
    return same == ALIGNED_AFTER or (same > 0 and start + same == len(old))


def edited(target: list[T], edits: list[Edit], new: list[T]) -> list[T]:
    """Apply the edits to a list, in place if they are few. `new` has all their items in turn."""
    used = 0
    if len(edits) <= FEW_EDITS:
        shift = 0
        for edit in edits:
            count = len(edit.items)
            target[edit.start + shift : edit.stop + shift] = new[used : used + count]
            used, shift = used + count, shift + count - (edit.stop - edit.start)
        return target
    result: list[T] = []
    copied = 0
    for edit in edits:
        count = len(edit.items)
        result += target[copied : edit.start]
        result += new[used : used + count]
        used, copied = used + count, edit.stop
    result += target[copied:]
    return result
