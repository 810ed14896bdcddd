"""Trackers, each of which finds the changes to one large container of a state.

The container is an ordinary list, dict or the like, so nothing reports a change. Its tracker keeps
the objects that it held at the last commit, and compares identities. A mutable item has a watch.

Invariants, between transactions:

- `container` has exactly `items`, under `keys` if it is a mapping, and only the state holds it.
- Each mutable item is the container's alone, and its watch is intact.
- `items` is in the order of the container's chain.

Only the entity's loop uses a tracker.
"""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from reactor._values.compare import difference
from reactor.store._blocks import primitives
from reactor.store._blocks.edits import Edit, add_edit, edited, edits_between
from reactor.store._blocks.watches import Watch, is_immutable, is_intact, watch_of

STATE_REFERENCES = 2  # to a container: one from the state, and one from the state's watch
FEW_ITEMS = 16  # up to which a deque is changed in place, and a set's members are sought one by one


class Tracker:
    """The base class of trackers. `items` and `keys` are the container's, in the chain's order."""

    def __init__(self, container: Any, items: list[object], keys: list[object] | None) -> None:
        self.container = container
        self.cls = type(container)
        self.option = _option_of(container)
        self.items = items
        self.keys = keys
        self.watches = _watches_for(items, keys)  # of each item, or None while all are immutable
        self.mark()

    # What a subclass implements

    def has_same_objects(self) -> bool:
        """Whether the container is certain to hold the objects that it did at the last `mark`."""
        raise NotImplementedError

    def compare(self) -> list[Edit]:
        """Return the edits for the objects that have come, gone or moved."""
        raise NotImplementedError

    def build(self, items: list[object], keys: list[object] | None) -> Any:
        """Return a new container of the same kind."""
        raise NotImplementedError

    def accept(self, edits: list[Edit], decoded: Any) -> None:
        """Take the edits as committed, and go on with `decoded`, a copy of their items."""
        raise NotImplementedError

    def mark(self) -> None:
        """Note that the container has the tracker's items now."""

    def unmark(self) -> None:
        """Forget what `mark` has noted about a container that is no longer the tracked one."""

    # For all kinds

    def suits(self, container: object) -> bool:
        """Whether a value differs from the tracked container in nothing but its items."""
        return type(container) is self.cls and _option_of(container) == self.option

    def is_unchanged(self) -> bool:
        """Whether the invariants still hold."""
        if _references(self) - _COUNTING != STATE_REFERENCES or not self.has_same_objects():
            return False
        if not self.suits(self.container):
            return False
        return self.watches is None or self.next_suspect(0) == len(self.items)

    def next_suspect(self, index: int) -> int:
        """Return the first index from this one whose item is changed or shared, or the length."""
        watches = self.watches
        assert watches is not None
        while True:
            index = primitives.skip_watches(watches, index)
            if index == len(watches) or not is_intact(watches[index]):  # type: ignore[arg-type]
                return index
            index += 1

    def follow(self, container: object) -> None:
        """Track the container that the state has now, which may be another."""
        if container is not self.container:
            self.container = container
            self.unmark()

    def find_edits(self) -> list[Edit]:
        """Return the edits since the last commit. The state must have let go of the container.

        An item that other code holds is among the edits too, so that it is replaced by a copy.
        """
        if _references(self) != _COUNTING:
            self.follow((*self.container,) if self.cls is tuple else self.container.copy())
        edits = [] if self.has_same_objects() else self.compare()
        return self.including(edits, self.suspects())

    def revert(self) -> list[Edit]:
        """Give the container its committed objects. Return edits for those to be decoded again."""
        is_own = _references(self) == _COUNTING and self.suits(self.container)
        if not (is_own and self.has_same_objects()):
            self.container = self.build(self.items, self.keys)
            self.mark()
        return self.including([], self.suspects())

    def suspects(self) -> list[int]:
        found: list[int] = []
        if self.watches is not None:
            index = self.next_suspect(0)
            while index < len(self.items):
                found.append(index)
                index = self.next_suspect(index + 1)
        return found

    def including(self, edits: list[Edit], indexes: list[int]) -> list[Edit]:
        """Return the edits, and one that keeps each of these rising indexes that none covers."""
        if not indexes:
            return edits
        merged: list[Edit] = []
        done = covered = 0
        for index in indexes:
            while done < len(edits):
                edit = edits[done]
                if edit.start > index:
                    break
                covered, done = edit.stop, done + 1
                add_edit(merged, edit)
            if covered <= index < len(self.items):
                keys = [] if self.keys is None else [self.keys[index]]
                add_edit(merged, Edit(index, index + 1, [self.items[index]], keys))
                covered = index + 1
        for edit in edits[done:]:
            add_edit(merged, edit)
        return merged

    def excerpt(self, edits: list[Edit]) -> object:
        """Return a container of the same kind with only the edits' new items."""
        items: list[object] = []
        keys: list[object] = []
        for edit in edits:
            items += edit.items
            keys += edit.keys
        return self.build(items, keys)

    def remember(self, edits: list[Edit], items: list[object], keys: list[object] | None) -> None:
        """Apply the edits to the tracker's own lists, with these items in place of theirs."""
        watches = _watches_for(items, keys)
        if watches is not None or self.watches is not None:
            before = self.watches or _no_watches(len(self.items))
            self.watches = edited(before, edits, watches or _no_watches(len(items)))
        self.items = edited(self.items, edits, items)
        if self.keys is not None and keys is not None:
            self.keys = edited(self.keys, edits, keys)


class SequenceTracker(Tracker):
    """Tracks a list, a tuple or a deque."""

    def has_same_objects(self) -> bool:
        return primitives.holds(self.container, self.items)

    def compare(self) -> list[Edit]:
        now = self.container if self.cls is list else list(self.container)
        return edits_between(self.items, now)

    def build(self, items: list[object], keys: list[object] | None) -> Any:
        return deque(items, self.option) if self.cls is deque else self.cls(items)

    def accept(self, edits: list[Edit], decoded: Any) -> None:
        items = list(decoded)
        self.remember(edits, items, None)
        if self.cls is tuple or (self.cls is deque and len(items) > FEW_ITEMS):
            self.container = self.build(self.items, None)
            return
        used = shift = 0
        for edit in edits:
            count = len(edit.items)
            for offset in range(count):
                self.container[edit.start + shift + offset] = items[used + offset]
            used, shift = used + count, shift + count - (edit.stop - edit.start)


class MappingTracker(Tracker):
    """Tracks a dict, a `Counter`, an `OrderedDict` or a `defaultdict`."""

    def mark(self) -> None:
        # An `OrderedDict` changes its order without changing the dict within it.
        self.stamp = 0 if self.cls is OrderedDict else primitives.stamp(self.container)

    def unmark(self) -> None:
        self.stamp = 0

    def has_same_objects(self) -> bool:
        if self.stamp:
            return primitives.has_stamp(self.container, self.stamp)
        return not self.compare()

    def compare(self) -> list[Edit]:
        now = dict(self.container.items()) if self.cls is OrderedDict else self.container
        edits: list[Edit] = []
        for change in primitives.changed_pairs(now, self.keys or [], self.items):
            add_edit(edits, Edit(change[0], change[1], list(change[3:]), list(change[2:3])))
        return edits

    def build(self, items: list[object], keys: list[object] | None) -> Any:
        pairs = dict(zip(keys or (), items, strict=True))
        if self.cls is defaultdict:
            return defaultdict(self.option, pairs)
        return pairs if self.cls is dict else self.cls(pairs)

    def accept(self, edits: list[Edit], decoded: Any) -> None:
        items, copies = list(decoded.values()), list(decoded)
        keys: list[object] = []
        for edit in edits:
            keys += edit.keys
        # A key can only be replaced by making the dict again, so keep those that need no copy.
        for index in range(len(keys)):
            if not is_immutable(keys[index]) or difference(copies[index], keys[index], ()):
                self.remember(edits, items, copies)
                self.container = self.build(self.items, self.keys)
                break
        else:
            self.remember(edits, items, keys)
            for index in range(len(keys)):
                self.container[keys[index]] = items[index]
        self.mark()


class SetTracker(Tracker):
    """Tracks a set of immutable members. Its chain has them in the order in which they came."""

    def mark(self) -> None:
        self.order = list(self.container)

    def has_same_objects(self) -> bool:
        return primitives.holds(self.container, self.order)

    def compare(self) -> list[Edit]:
        gone: dict[int, object] = {}
        come = []
        for edit in edits_between(self.order, list(self.container)):
            for member in self.order[edit.start : edit.stop]:
                gone[id(member)] = member
            come += edit.items
        added = []
        for member in come:
            if id(member) in gone:  # it has only moved within the set's table
                del gone[id(member)]
            else:
                added.append(member)
        size = len(self.items)
        if len(gone) <= FEW_ITEMS:
            indexes = sorted([primitives.find(self.items, each, 0, size) for each in gone.values()])
        else:
            indexes = [index for index in range(size) if id(self.items[index]) in gone]
        edits: list[Edit] = []
        for index in indexes:
            add_edit(edits, Edit(index, index + 1, [], []))
        if added:
            add_edit(edits, Edit(size, size, added, []))
        return edits

    def build(self, items: list[object], keys: list[object] | None) -> Any:
        return set(items)

    def accept(self, edits: list[Edit], decoded: Any) -> None:
        for edit in edits:
            for member in edit.items:
                self.container.discard(member)
        members = list(decoded)
        for member in members:
            self.container.add(member)
        self.remember(edits, members, None)
        if not self.has_same_objects():
            self.mark()


SEQUENCES = (list, tuple, deque)
MAPPINGS = (dict, Counter, OrderedDict, defaultdict)


def tracker_for(container: Any, items: list[object] | None = None) -> Tracker:
    """Return a new tracker. `items` has a set's members if its chain has another order."""
    if type(container) in MAPPINGS:
        return MappingTracker(container, list(container.values()), list(container))
    kind = SetTracker if type(container) is set else SequenceTracker
    return kind(container, items or list(container), None)


def _option_of(container: Any) -> Any:
    """Return what a container has besides its items."""
    if type(container) is deque:
        return container.maxlen
    return container.default_factory if type(container) is defaultdict else None


def _watches_for(items: list[object], keys: list[object] | None) -> list[Watch | None] | None:
    watches = None
    for index in range(len(items)):
        watch = watch_of(items[index], None if keys is None else keys[index], ())
        if watch is not None:
            watches = watches or _no_watches(len(items))
            watches[index] = watch
    return watches


def _no_watches(count: int) -> list[Watch | None]:
    return [None] * count


def _references(tracker: Tracker) -> int:
    return sys.getrefcount(tracker.container)


_COUNTING = _references(tracker_for([]))  # what the tracker and the counting itself add
