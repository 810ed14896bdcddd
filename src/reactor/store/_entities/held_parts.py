"""Catching a generator that changes a part of the state which it has kept across a `yield`.

A commit goes on with a copy of the state and of each record. So a variable that a generator set
before a `yield` may name an object that is no longer stored, and a change to that would be lost.
Reading it is harmless: it shows the state as it was then.

A *part* is a container, a record or an array. After each stretch the generator's variables are
searched for parts of what the transaction stores. The contents of those are then read before and
after each later stretch, for as long as the generator holds them.
"""

from __future__ import annotations

import gc
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, MappingView
from functools import cache
from operator import attrgetter
from types import CellType, FrameType, FunctionType
from typing import Any

from reactor._values import arrays
from reactor.store._commit.copies import CONTAINERS, IMMUTABLE, field_names
from reactor.store._commit.transactions import Transaction
from reactor.store._errors import StoreError
from reactor.store._tables.records import Record

Read = Callable[[Any], tuple[object, ...]]  # gives what a part holds directly
Parts = dict[int, tuple[Read, object]]  # by `id`

HOLDERS = (Iterator, AsyncIterator, MappingView, CellType, FrameType)


class HeldParts:
    """The parts of the state, and of tables' records, that one generator refers to."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.trees: list[PartTree] = []
        self.tree_of: dict[int, PartTree] = {}  # by the `id` of each of its parts

    def begin_stretch(self, transaction: Transaction) -> None:
        for tree in self.trees:
            tree.before = tree.contents()

    def end_stretch(self, transaction: Transaction, generator: object) -> None:
        """Raise if the stretch has made a change that would be lost. Then find the parts anew."""
        assert transaction.owner is not None
        records = [transaction.owner.record, *(transaction.records or {}).values()]
        stored = cache(lambda: parts_within([each and each.value for each in records]))
        for tree in self.trees:
            for part in tree.changed_parts():
                if id(part) not in stored():
                    raise StoreError(
                        f"{self.label} changes a {type(part).__name__} that it took from the state"
                        " or from a table before a yield, so the change would be lost. Read"
                        " self.state or the record again after each yield, or change a copy"
                    )
                # It is still stored, and may have gained parts, so its tree is made again.
                tree.is_outdated = True
        trees = self.trees_held_by(generator, stored)
        if trees != self.trees:
            self.trees, self.tree_of = trees, {}
            for tree in trees:
                self.tree_of |= dict.fromkeys(tree.parts, tree)

    def trees_held_by(self, generator: object, stored: Callable[[], Parts]) -> list[PartTree]:
        """Follow the generator's variables, iterators and own data to the parts that they hold."""
        trees: dict[PartTree, None] = {}
        seen: dict[int, object] = {}
        pending = [generator]
        while pending:
            value = pending.pop()
            if type(value) in IMMUTABLE or id(value) in seen:
                continue
            seen[id(value)] = value
            if id(value) in self.tree_of and not self.tree_of[id(value)].is_outdated:
                trees[self.tree_of[id(value)]] = None
            elif isinstance(value, Record):
                pending.append(value.value)
            elif isinstance(value, FunctionType):
                pending += value.__closure__ or ()
            elif isinstance(value, HOLDERS):
                pending += gc.get_referents(value)
            elif (read := reader_of(value)) is None:
                continue
            elif isinstance(value, tuple) or not (
                id(value) in self.tree_of or id(value) in stored()
            ):
                pending += mutable_among(read(value))
            else:
                trees[PartTree(value)] = None
        return list(trees)


class PartTree:
    """One held part, with all the parts within it."""

    def __init__(self, root: object) -> None:
        self.parts = parts_within([root])
        self.mutable = [each for each in self.parts.values() if not is_frozen(each[1])]
        self.is_outdated = False
        self.before: list[tuple[object, ...]] = []  # the contents as the stretch began

    def contents(self) -> list[tuple[object, ...]]:
        return [read(part) for read, part in self.mutable]

    def changed_parts(self) -> list[object]:
        before, after, self.before = self.before, self.contents(), []
        if is_equal(before, after):
            return []
        rows = zip(self.mutable, before, after, strict=True)
        return [part for (_, part), old, new in rows if not is_equal(old, new)]


def is_equal(before: object, after: object) -> bool:
    """Compare contents. That is quick, since an item that is the same object is not looked into."""
    try:
        return before == after
    except ValueError:  # an array has been replaced, and comparing two has no truth value
        return False


def parts_within(roots: Iterable[object]) -> Parts:
    parts: Parts = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in parts and (read := reader_of(value)) is not None:
            parts[id(value)] = read, value
            pending += mutable_among(read(value))
    return parts


def mutable_among(items: tuple[object, ...]) -> list[object]:
    return [item for item in items if type(item) not in IMMUTABLE]


def reader_of(value: object) -> Read | None:
    """Return the function that reads a part, or None if the value is no part."""
    if isinstance(value, CONTAINERS):
        if isinstance(value, dict):
            return read_dict
        return read_bytes if isinstance(value, bytearray) else tuple
    names = field_names(value)
    if names:
        return fields_reader(names)
    kind: type = type(value)
    return None if arrays.numpy_base(kind) is None else read_bytes


def read_dict(part: dict[object, object]) -> tuple[object, ...]:
    return *part, *part.values()


def read_bytes(part: Any) -> tuple[object, ...]:
    return (bytes(part) if isinstance(part, bytearray) else part.tobytes(),)


@cache
def fields_reader(names: tuple[str, ...]) -> Read:
    get_all = attrgetter(names[0], *names)  # with one name it would give no tuple

    def read(part: object) -> tuple[object, ...]:
        try:
            return get_all(part)
        except AttributeError:  # a field that has not been set
            return tuple(getattr(part, name, None) for name in names)

    return read


def is_frozen(part: object) -> bool:
    options = getattr(part, "__struct_config__", None) or getattr(
        part, "__dataclass_params__", None
    )
    return isinstance(part, tuple) or getattr(options, "frozen", False)
