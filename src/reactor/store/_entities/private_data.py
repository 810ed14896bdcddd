"""Saving all that only an entity can reach through its attributes, and restoring it for a redo.

An object is restored in place if it is still private. If the try has handed it to other code, that
code keeps it as it is, and the entity gets a new object as the old one was. The same is done for an
object that cannot be changed back, such as an `itertools.count`.

An object that looks shared may be held only by garbage, or by code that is about to drop it. So it
is saved too, as doubtful, and is restored if it has become private by the time of the redo.

Only the entity's loop uses these.
"""

from __future__ import annotations

import copy
import gc
import sys
from collections import deque
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from reactor.store._commit.native_state import NativeState, save_native
from reactor.store._commit.parts import SavedValue
from reactor.store._entities.object_kinds import (
    NATIVE,
    PARTS,
    TUPLE,
    ObjectKind,
    held_by_native,
    kind_of,
)
from reactor.store._entities.sharing import ObjectGraph

UNLIMITED = sys.maxsize
WORTH_REMEMBERING = 4096  # references within shared objects; later walks then skip those
MAX_REMEMBERED = 1024


class CannotRestore(Exception):
    """An object cannot be made as it was.

    The arguments are its attribute's name, and its type's name or None if it was not saved.
    """


class PrivateData:
    """The private objects of one entity as they were at one moment."""

    def __init__(self, actor: object, graph: ObjectGraph, shared: set[int]) -> None:
        self.fill(actor, graph, shared)

    def fill(self, actor: object, graph: ObjectGraph, shared: set[int]) -> None:
        """The body of `__init__`, whose arguments compiled code cannot give types."""
        self.actor = actor
        self.parts = SavedValue(None, None)
        self.natives: list[NativeState] = []
        # Each object that has no parts, and after it the tuple of the objects that it held.
        self.fixed: list[Any] = []
        self.skipped = [graph.objects[position] for position in graph.skipped]
        self.doubtful = {id(graph.objects[e]) for e in shared if e not in graph.within_clients}
        for position in range(len(graph.objects)):
            if position not in graph.within_clients and position not in graph.skipped:
                self.save(graph.objects[position], graph.kinds[position])

    def save(self, target: Any, kind: ObjectKind) -> None:
        if kind.code == PARTS:
            if kind.members:
                self.parts.add_part(kind.members, target)
            if kind.base is not None:
                self.parts.add_part(kind.base, target)
            return
        self.fixed.append(target)
        self.fixed.append(tuple([*target] if kind.code == TUPLE else held_by_native(target)))
        state = save_native(target) if kind.code == NATIVE else None
        if state is not None:
            self.natives.append(state)

    def at_risk(self) -> list[str]:
        """Return the attributes that hold an object whose changes could not be undone."""
        risky = {id(each.target) for each in self.natives if type(each) is NativeState}
        risky -= self.doubtful
        return Restoration(self).attributes_holding(risky) if risky else []

    def restore(self, surely_shared: set[int]) -> None:
        """Make the entity's attributes as they were. Raises `CannotRestore`.

        `surely_shared` has the ids of the objects that were still shared after a collection of
        garbage. This adds to it, so that one object does not cause a collection in every redo.
        """
        private = self.private_now()
        unsure = self.maybe_changed() - private - surely_shared
        if unsure:
            gc.collect()
            private = self.private_now()
            if len(surely_shared) > MAX_REMEMBERED:
                surely_shared.clear()
            surely_shared |= unsure - private
        self.forget(self.doubtful - private)
        self.doubtful = set()
        Restoration(self).run(private)

    def maybe_changed(self) -> set[int]:
        """Return the ids of the doubtful objects that have changed, or that were not saved."""
        if not self.doubtful:
            return set()
        changed = [*self.parts.changed_objects(), *self.skipped]
        changed += [each.target for each in self.natives if each.has_changed()]
        return self.doubtful.intersection(map(id, changed))

    def forget(self, addresses: set[int]) -> None:
        if addresses:
            self.parts.remove_parts(addresses)
            self.natives = [each for each in self.natives if id(each.target) not in addresses]
            pairs = zip(self.fixed[::2], self.fixed[1::2], strict=True)
            self.fixed = [each for pair in pairs if id(pair[0]) not in addresses for each in pair]

    def private_now(self) -> set[int]:
        """Return the ids of the objects that only the entity and this saved data can reach."""
        graph = ObjectGraph(self.actor, self.roots(), UNLIMITED, {})
        graph.walk()
        shared = graph.find_shared() or set()
        return {id(each) for index, each in enumerate(graph.objects) if index not in shared}

    def roots(self) -> list[object]:
        states = [vars(each) for each in self.natives]
        return [self.parts.entries, self.fixed, self.skipped, *states]


class Restoration:
    """One restoring of some `PrivateData`. Its tables are by the id of the saved object."""

    def __init__(self, data: PrivateData) -> None:
        self.data = data
        self.natives = {id(each.target): each for each in data.natives}
        self.objects: dict[int, Any] = {}
        self.held: dict[int, tuple[object, ...]] = {}
        fixed = zip(data.fixed[::2], data.fixed[1::2], strict=True)
        for target, held in (*data.parts.all_held(), *fixed):
            self.objects[id(target)] = target
            self.held[id(target)] = self.held.get(id(target), ()) + held
        self.replacements: dict[int, object] = {}

    def run(self, private: set[int]) -> None:
        data = self.data
        for each in data.skipped:
            if id(each) in private:  # it was taken for shared, and so was not saved
                raise CannotRestore(self.failure(each).args[0], None)
        private.add(id(data.actor))
        outdated = [id(each) for each in data.parts.changed_objects() if id(each) not in private]
        for address, state in self.natives.items():
            if state.has_changed() and not (address in private and state.restore()):
                outdated.append(address)
        if outdated:
            self.replace(self.with_dependents(outdated, private))
        try:
            data.parts.restore()
        except Exception as error:  # as from a `bytearray` that a view keeps from shrinking
            raise self.failure(data.parts.changed_objects()[-1]) from error

    def with_dependents(self, outdated: list[int], private: set[int]) -> set[int]:
        """Add what must be replaced too, so that the entity and other code share no half."""
        holders = self.holders()
        replaced: set[int] = set()
        for address in outdated:  # which grows meanwhile
            if address in replaced:
                continue
            replaced.add(address)
            if not self.can_replace(address):
                raise self.failure(self.objects[address])
            for holder in holders.get(address, ()):
                target = self.objects[holder]
                has_parts = target is self.data.actor or _code_of(target) == PARTS
                if holder not in private or not has_parts:
                    outdated.append(holder)
            if address not in self.natives:
                inner = [id(each) for each in self.held[address] if id(each) not in private]
                outdated += [each for each in inner if self.can_replace(each)]
        return replaced

    def can_replace(self, address: int) -> bool:
        if address in self.natives:
            # A rebuilt object would go on sharing an array's memory, or an inner iterator.
            inner = [each for each in self.held[address] if id(each) in self.natives]
            return self.natives[address].can_rebuild and not inner
        return address in self.objects and _code_of(self.objects[address]) in (PARTS, TUPLE)

    def replace(self, replaced: set[int]) -> None:
        """Make a new object for each of these, and put it in the old one's place in the data."""
        for address in replaced:
            if address in self.natives and any(id(e) in replaced for e in self.held[address]):
                raise self.failure(self.objects[address])
            try:
                self.replacement_for(self.objects[address], replaced)
            except Exception as error:
                raise self.failure(self.objects[address]) from error
        data, new = self.data, self.replacements
        data.parts.entries[:] = [new.get(id(each), each) for each in data.parts.entries]
        for index in range(0, len(data.fixed), 2):
            if id(data.fixed[index]) in new:
                target = data.fixed[index] = new[id(data.fixed[index])]
                held = target if _code_of(target) == TUPLE else held_by_native(target)
                data.fixed[index + 1] = tuple([*held])  # type: ignore[misc]  # noqa: C409
        for state in data.natives:
            if id(state.target) in new:
                state.target = new[id(state.target)]
                state.state = state.read()

    def replacement_for(self, target: Any, replaced: set[int]) -> object:
        """Return the object to use in place of `target`. One with parts is filled in later."""
        address = id(target)
        if address not in replaced:
            return target
        if address not in self.replacements:
            if address in self.natives:
                made = self.natives[address].rebuild()
            elif isinstance(target, tuple | frozenset):
                base: Any = tuple if isinstance(target, tuple) else frozenset
                items = [self.replacement_for(each, replaced) for each in target]
                made = base.__new__(type(target), items)
            else:
                made = _blank(target)
            self.replacements[address] = made
        return self.replacements[address]

    def holders(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        known = {*self.objects, *map(id, self.data.skipped)}
        for address, held in self.held.items():
            for inner in known.intersection(map(id, held)):
                found.setdefault(inner, []).append(address)
        return found

    def attributes_holding(self, addresses: Iterable[int]) -> list[str]:
        """Return the names of the attributes from which one of these objects could be reached."""
        holders, pending, seen = self.holders(), list(addresses), set()
        for address in pending:  # which grows meanwhile
            if address not in seen:
                seen.add(address)
                pending += holders.get(address, ())
        actor = self.data.actor
        cls: type = type(actor)
        held, slots = self.held[id(vars(actor))], kind_of(cls, True).members
        names = [*held[: len(held) // 2], *(each.__name__ for each in slots)]
        values = (*held[len(held) // 2 :], *self.held.get(id(actor), ())[1:])
        return [str(name) for name, each in zip(names, values, strict=True) if id(each) in seen]

    def failure(self, target: object) -> CannotRestore:
        names = self.attributes_holding([id(target)])
        return CannotRestore(names[0] if names else "an attribute", type(target).__name__)


def save_private_data(
    actor: object, limit: int, known_shared: dict[int, int]
) -> tuple[PrivateData | None, set[int]]:
    """Save the actor's private objects, or none if they hold more than `limit` references.

    Also returns the ids of the shared objects. `known_shared` is as for `ObjectGraph`, and this
    keeps it up to date.
    """
    graph = ObjectGraph(actor, [], limit, known_shared)
    if not graph.walk():
        return None, set()
    shared = graph.find_shared()
    if shared is None:
        graph.objects.clear()  # these references would count
        known_shared.clear()
        return save_private_data(actor, limit, known_shared)
    size, addresses = 0, set()
    for position in shared:
        size += graph.sizes[position]
        addresses.add(id(graph.objects[position]))
    if size > WORTH_REMEMBERING:
        if len(known_shared) > MAX_REMEMBERED:
            known_shared.clear()
        for position in graph.held_outside[:MAX_REMEMBERED]:
            known_shared.setdefault(id(graph.objects[position]), graph.inner_counts[position])
    return PrivateData(actor, graph, shared), addresses


def _code_of(target: object) -> int:
    cls: type = type(target)
    return kind_of(cls).code


def _blank(target: Any) -> object:
    """Return a new object of the same class, without running the class's own code."""
    cls: Any = type(target)
    if isinstance(target, Struct):
        return copy.copy(target)
    base: Any = kind_of(cls).base or object
    made = base.__new__(cls) if base is not object or cls.__module__ != "types" else cls()
    if base is deque:
        deque.__init__(made, (), target.maxlen)
    return made
