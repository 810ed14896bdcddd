"""Making an entity's private objects as they were saved.

An object is restored in place if it is still private. If the try has handed it to other code, that
code keeps it as it is, and the entity gets a new object as the old one was. The same is done for an
object that cannot be changed back, such as an `itertools.count`.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from reactor.store._redo.object_kinds import (
    PARTS,
    TUPLE,
    held_by_native,
    kind_of,
)

if TYPE_CHECKING:
    from reactor.store._redo.private_data import PrivateData

# Why a redo is refused.
UNRESTORABLE = (
    "{name} holds a {cls} that cannot be made as it was. Keep plain data there, such as a list and"
    " an index"
)
NOT_SAVED = (
    "{name} had not been saved, as other code used to share it. From now on it is saved, so send"
    " the message again"
)
CLASH = (
    "both the handler and a background task have changed {name}. Have the task tell the entity to"
    " make its change"
)
UNDECIDED = (
    "other code holds a {cls} of {name}, and garbage hides whether the handler has handed it out."
    " From now on it counts as shared, so send the message again"
)


class CannotRestore(Exception):
    """An object cannot be made as it was.

    The arguments are the reason, which names its attribute, and whether that will hold again.
    """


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
                data.known_shared.clear()
                raise self.failure(each, NOT_SAVED)
        for each, name in zip(data.clashes[::2], data.clashes[1::2], strict=True):
            if id(each) in private or id(each) in self.objects:
                raise self.failure(each, CLASH, name)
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
        data.seen.difference_update(new)
        data.seen.update(map(id, new.values()))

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

    def within(self, addresses: Iterable[int]) -> set[int]:
        """Return these ids and those of all the saved objects that they held, at any depth."""
        roots = {id(self.data.actor), id(vars(self.data.actor))}
        pending, found = list(addresses), set(roots)
        for address in pending:  # which grows meanwhile
            if address not in found:
                found.add(address)
                pending += self.objects.keys() & map(id, self.held.get(address, ()))
        return found - roots

    def failure(
        self, target: object, reason: str = UNRESTORABLE, attribute: object = None
    ) -> CannotRestore:
        names = [attribute] if attribute else self.attributes_holding([id(target)])
        name = f"self.{names[0]}" if names else "an attribute"
        text = reason.format(name=name, cls=type(target).__name__)
        return CannotRestore(text, reason not in (NOT_SAVED, UNDECIDED))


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
