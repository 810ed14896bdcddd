"""Telling the objects that only an entity can reach from those that it shares with other code.

The method is the garbage collector's. A walk from the attributes counts the references that it
meets. An object whose reference count is higher than that is also held from outside, so it is
shared, and so is all that it holds. The rest is private.

The counts are right only while no variable refers to an object of the graph, which is why the walk
and the counting are separate calls.
"""

from __future__ import annotations

from typing import Any

from reactor.store._commit.native_state import save_native
from reactor.store._commit.parts import contents_of
from reactor.store._redo import object_kinds
from reactor.store._redo.ignored_references import (
    ignored_counts,
    reference_counts,
    task_references,
)
from reactor.store._redo.object_kinds import ObjectKind, held_by_native, kind_of
from reactor.store._redo.private_queues import waiters_of

INERT, RESOURCE, CONNECTION = object_kinds.INERT, object_kinds.RESOURCE, object_kinds.CONNECTION
PARTS, TUPLE, NATIVE = object_kinds.PARTS, object_kinds.TUPLE, object_kinds.NATIVE
QUEUE = object_kinds.QUEUE
LIST_KIND, DICT_KIND = kind_of(list), kind_of(dict)

_has_state: dict[type, bool] = {}  # for each `NATIVE` class; one without a state is a resource


class ObjectGraph:
    """The objects that can be reached from an actor and further roots, which all count as private.

    The walk gives up once it has met more than `limit` references. It does not enter the objects
    whose ids are in `known_shared`, which has the number of references from within the graph that
    each had when it was found to be shared. It passes over the objects whose ids are in `stops`.
    """

    def __init__(
        self,
        actor: object,
        others: list[object],
        limit: int,
        known_shared: dict[int, int],
        stops: set[int],
    ) -> None:
        cls: type = type(actor)
        own = kind_of(cls, True)
        roots = [actor.__dict__, *others, actor] if own.members else [actor.__dict__, *others]
        if stops:
            roots = [each for each in roots if id(each) not in stops]
        self.actor = actor
        self.stops = stops
        self.stops_met = 0
        self.package = own.package  # its classes are never taken for a library's
        self.remaining = limit
        self.known_shared = known_shared
        self.root_count = len(roots)
        # These five lists have one item for each object.
        self.objects = roots
        self.kinds: list[ObjectKind] = []
        self.inner_counts: list[int] = []  # the references to it from within the graph
        self.children: list[list[int] | None] = []
        self.sizes: list[int] = []  # the references that it holds
        self.positions: dict[int, int] = {}  # in those lists, by id
        self.resource_holders: list[int] = []
        self.connection_holders: list[int] = []
        self.skipped: list[int] = []  # the positions of those in `known_shared`
        # `find_shared` fills these three. The first has the number of references from outside.
        self.held_outside: dict[int, int] = {}
        self.within_clients: set[int] = set()
        self.shared = self.within_clients
        for root in roots:
            self.positions[id(root)] = len(self.kinds)
            self.kinds.append(own if root is actor else _kind_for(root))
            self.inner_counts.append(0)

    def walk(self) -> bool:
        """Find all the objects, and return False if there are too many."""
        position = 0
        while position < len(self.objects):
            target, before = self.objects[position], self.remaining
            self.children.append(None)
            if (
                self.known_shared
                and position >= self.root_count
                and id(target) in self.known_shared
            ):
                self.skipped.append(position)
            elif not self.enter(position, target, self.kinds[position]):
                return False
            self.sizes.append(before - self.remaining)
            position += 1
        return True

    def enter(self, position: int, target: Any, kind: ObjectKind) -> bool:
        if kind.base is not None or kind.code == TUPLE:
            base: Any = kind.base or (tuple if isinstance(target, tuple) else frozenset)
            self.remaining -= len(target) if type(target) is base else base.__len__(target)
            if self.remaining < 0:
                return False
            is_tuple = kind.code == TUPLE
            self.add(position, tuple(target) if is_tuple else contents_of(base, target))
        if kind.members:
            self.add(position, contents_of(kind.members, target))
        elif kind.code == QUEUE:
            self.resource_holders.append(position)
        elif kind.code > TUPLE:
            self.remaining -= target.__sizeof__() // 64 if kind.code == NATIVE else 0
            if self.remaining >= 0:
                self.add(position, tuple(held_by_native(target)))
        self.remaining -= 1
        return self.remaining >= 0

    def add(self, parent: int, held: tuple[object, ...]) -> None:
        """Count the references from one object."""
        for each in held:
            cls = type(each)
            if cls is int or cls is str or cls is float or cls is bool or each is None:
                continue
            kind = _kind_for(each)
            if kind.code == INERT:
                continue
            if self.stops and id(each) in self.stops:
                self.stops_met += 1
                continue
            if kind.code < PARTS or (kind.code == NATIVE and not _is_readable(each)):
                self.resource_holders.append(parent)
                if kind.code == CONNECTION:
                    self.connection_holders.append(parent)
                continue
            position = self.positions.setdefault(id(each), len(self.objects))
            if position == len(self.objects):
                self.objects.append(each)
                self.kinds.append(kind)
                self.inner_counts.append(1)
            else:
                self.inner_counts[position] += 1
            children = self.children[parent]
            if children is None:
                self.children[parent] = [position]
            else:
                children.append(position)

    def find_shared(self) -> bool:
        """Find the shared objects. Returns False if `known_shared` is outdated."""
        counts, ignored = reference_counts(self.objects), ignored_counts()
        by_tasks: dict[int, int] | None = None
        for position in range(self.root_count, len(counts)):
            if ignored:
                counts[position] -= ignored.get(id(self.objects[position]), 0)
            if counts[position] > self.inner_counts[position]:
                by_tasks = task_references(self.actor) if by_tasks is None else by_tasks
                own = by_tasks.get(id(self.objects[position]), 0)
                if self.kinds[position].code == QUEUE:  # a consumer may be one of those tasks
                    own = max(own, waiters_of(self.objects[position]))
                counts[position] -= own
            if counts[position] > self.inner_counts[position]:
                self.held_outside[position] = counts[position] - self.inner_counts[position]
        for position in self.skipped:
            inner = self.known_shared.get(id(self.objects[position]), counts[position])
            if counts[position] <= max(inner, self.inner_counts[position]):
                return False
        if self.resource_holders:
            self.within_clients = self.within(self.clients())
        self.shared = self.within_clients
        if self.held_outside:
            self.shared = self.within(list(self.held_outside)) | self.within_clients
        return True

    def within(self, pending: list[int]) -> set[int]:
        """Return these positions and those of all that their objects hold, apart from the roots."""
        found: set[int] = set()
        for position in pending:  # which grows meanwhile
            if position >= self.root_count and position not in found:
                found.add(position)
                pending.extend(self.children[position] or ())
        return found

    def clients(self) -> list[int]:
        """Return the objects that speak to the outside world, whose data must agree with it."""
        if max(self.resource_holders) < self.root_count:
            return []
        parents: dict[int, list[int]] = {}
        for parent, children in enumerate(self.children):
            for child in children or ():
                parents.setdefault(child, []).append(parent)
        found = []
        for position in self.connection_holders:  # an instance, or its `__dict__`
            for holder in (position, *parents.get(position, ())):
                kind = self.kinds[holder]
                is_direct = holder == position or self.is_dict_of(position, holder)
                if kind.members and kind.base is None and is_direct:
                    found.append(holder)
        pending, seen = list(self.resource_holders), set()
        for position in pending:  # which grows meanwhile
            kind = self.kinds[position]
            is_library = kind.is_library and kind.package != self.package
            if position not in seen and (is_library or kind.base is not None or not kind.members):
                seen.add(position)
                pending.extend(parents.get(position, ()))
                if is_library:
                    found.append(position)
        return found

    def is_dict_of(self, position: int, holder: int) -> bool:
        members = self.kinds[holder].members
        held = contents_of(members, self.objects[holder])[1:]
        for index, member in enumerate(members):
            if member.__name__ == "__dict__":
                return held[index] is self.objects[position]
        return False


def shallow_containers(actor: object, limit: int) -> list[Any] | None:
    """Return the containers among the attributes, if a copy of each is all that a redo needs.

    That takes an actor without slots, and at most `limit` items, none of which a redo looks inside.
    """
    found: list[Any] = []
    for value in actor.__dict__.values():
        cls: type = type(value)
        if cls is list or cls is dict or cls is set:
            limit -= len(value)
            if (
                limit < 0
                or not _are_leaves(value)
                or (cls is dict and not _are_leaves(value.values()))
            ):
                return None
            found.append(value)
        elif not _is_leaf(value):
            return None
    own: type = type(actor)
    return None if kind_of(own, True).members else found


def has_long_container(actor: object, limit: int, known_shared: dict[int, int]) -> bool:
    """Whether one attribute alone would make a walk give up. This is quicker than the walk."""
    for value in actor.__dict__.values():
        cls: type = type(value)
        is_long = (cls is list or cls is dict or cls is set) and len(value) > limit
        if is_long and id(value) not in known_shared:
            return True
    return False


def _are_leaves(items: Any) -> bool:
    for each in items:  # noqa: SIM110  (compiled)
        if not _is_leaf(each):
            return False
    return True


def _is_leaf(target: object) -> bool:
    cls: type = type(target)
    return cls is int or cls is str or target is None or _kind_for(target).code < PARTS


def is_larger(actor: object, value: object, limit: int) -> bool:
    """Whether an attribute's value holds more than `limit` references, at any depth."""
    return not ObjectGraph(actor, [[value]], limit, {}, {id(actor), id(actor.__dict__)}).walk()


def _kind_for(target: object) -> ObjectKind:
    cls: type = type(target)
    return LIST_KIND if cls is list else DICT_KIND if cls is dict else kind_of(cls)


def _is_readable(target: object) -> bool:
    """Whether the state of such an object can be read. The first of its class decides."""
    known = _has_state.get(type(target))
    if known is None:
        known = _has_state[type(target)] = save_native(target) is not None
    return known
