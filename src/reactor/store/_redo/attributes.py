"""Restoring an actor's ordinary attributes, for a redo or after a rollback.

Attributes are not stored, and an exception leaves most of them as they are. Two cases need more:

- A rollback cancels the transaction's timers and tasks, stops its children and leaves its context
  managers. The attributes that hold such *handles* must go back too, or they would disagree with
  what exists. `SavedAttributes` does that.
- A redo must start from what the first try had. `CallAttributes` does that, with `private_data`.

While async code waits, other code may change a container that it shares with the actor. Neither
case then restores that container's items.

Saved attributes refer to the actor's objects, which would look shared to its next call. So a call
ends with `finish`, and a commit that is still pending then uses `keep_for_commit`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from reactor import Actor, Ref, Timer
from reactor.extension import is_owned
from reactor.store._commit.copies import IMMUTABLE
from reactor.store._commit.parts import SavedValue
from reactor.store._errors import Conflict
from reactor.store._redo.ignored_references import (
    IgnoredReferences,
    count_by_id,
    ignored_counts,
    reference_counts,
)
from reactor.store._redo.large_attributes import (
    WORTH_DEFERRING,
    deferrable_values,
    note_large_attributes,
)
from reactor.store._redo.method_profiles import MethodProfile, Usage
from reactor.store._redo.named_objects import named_among
from reactor.store._redo.private_data import UNLIMITED, PrivateData
from reactor.store._redo.restoration import CannotRestore
from reactor.store._redo.sharing import has_long_container, shallow_containers

ABSENT = object()
HANDLES = (Timer, Ref)
SMALL = 64  # references; so much private data is saved even for a method that uses no tables
OWN_PREFIX = "_reactor"  # of the attributes that Reactor keeps on an actor
UNKNOWN, PLAIN, ASYNC, TABLES = Usage


class SavedAttributes:
    """The objects that an actor's attributes referred to at one moment."""

    def __init__(self, actor: Actor | None) -> None:
        self.actor = actor
        self.shared: set[int] = set()  # the ids of containers whose items must not be restored
        self.ignored: IgnoredReferences | None = None
        self.save_handles()

    def save_handles(self) -> None:
        self.values: dict[str, object] = self.actor.__dict__.copy()
        # The containers that hold handles, or are empty and so may get some.
        self.containers: dict[str, SavedValue] = {}
        for name, value in self.values.items():
            cls = type(value)
            if (cls is dict or cls is list or cls is set) and (not value or self.has_handle(value)):
                saved = self.containers[name] = SavedValue(None, None)
                saved.add_part(cls, value)

    def mark_shared(self, addresses: Iterable[int]) -> None:
        """Note that other code holds these containers too, so their items must not be restored."""
        self.shared.update(addresses)

    def find_shared(self) -> None:
        """Mark the saved containers that anything holds besides the attributes and this object."""
        if self.containers:
            own, ignored = count_by_id(self.references()), ignored_counts()
            own.update(map(id, vars(self.actor).values()))
            found = list({id(self.values[n]): self.values[n] for n in self.containers}.values())
            for address, count in zip(list(map(id, found)), reference_counts(found), strict=True):
                if count > own[address] + ignored.get(address, 0):
                    self.shared.add(address)

    def references(self) -> list[object]:
        return [*self.values.values(), *[self.values[name] for name in self.containers]]

    def keep_for_commit(self) -> None:
        """Let the actor go on to other calls while this waits for the outcome of a commit."""
        self.ignored = IgnoredReferences(count_by_id(self.references()))

    def restore_handles(self) -> None:
        """Restore the attributes that hold handles, after some have been undone."""
        attributes = vars(self.actor)
        for name in attributes.keys() | self.values.keys():
            before, saved = self.values.get(name, ABSENT), self.containers.get(name)
            had_handles = self.is_handle(before) if saved is None else bool(saved.all_held()[0][1])
            now = attributes.get(name)
            if not (had_handles or self.is_handle(now) or self.has_handle(now)):
                continue
            if before is ABSENT:
                del attributes[name]
                continue
            attributes[name] = before
            if saved is not None and id(before) not in self.shared:
                saved.restore()

    def is_handle(self, value: object) -> bool:
        if type(value) in IMMUTABLE:
            return False
        return isinstance(value, HANDLES) or (
            self.actor is not None and is_owned(self.actor, value)
        )

    def has_handle(self, value: object) -> bool:
        """Whether the value is a dict, a list or a set whose first item is a handle."""
        if type(value) is dict:
            return self.is_handle(next(iter(value.values()), None))
        return (type(value) is list or type(value) is set) and self.is_handle(
            next(iter(value), None)
        )


class CallAttributes(SavedAttributes):
    """An entity's attributes from before the first try of a call, for all its tries.

    With `is_late`, a plain method has already run, and has unexpectedly returned an awaitable.
    """

    def __init__(
        self,
        actor: Actor,
        profile: MethodProfile,
        method: Callable[..., object],
        args: tuple[object, ...],
        is_late: bool = False,
    ) -> None:
        self.actor, self.profile, self.method, self.args = actor, profile, method, args
        self.ignored, self.is_redone, self.is_large = None, False, False
        self.waiting: asyncio.Lock | None = None  # held while a task waits for the right of way
        self.data: PrivateData | None = None
        self.shared = set()
        # For shallow attributes, these and `values` stand for `data` until that is needed.
        self.copies = None if is_late else _shallow_copies(actor)
        if self.copies is None and (not is_late or not _names_of(actor)):
            self.save_data(SMALL if profile.usage is ASYNC else UNLIMITED)
        self.save_handles()
        if self.data is None and self.copies is None and self.containers:
            self.find_shared()
        self.owner: Any = actor._reactor_entity  # type: ignore[attr-defined]
        self.owner.call = self
        if self.data is not None:
            self.owner.deferred = self.data.deferred

    def save_data(self, limit: int) -> None:
        """Set `data`, unless there are more than `limit` references to save."""
        if limit == SMALL and has_long_container(self.actor, limit, self.profile.known_shared):
            return
        data = PrivateData(self.actor, self.profile.known_shared)
        large = deferrable_values(self.actor) if limit == UNLIMITED else []
        if large and "__dict__" in self.names_in_code():  # it would bypass a `LargeAttribute`
            large = []
        try:
            if data.save_first(limit, large):
                self.data, self.shared = data, data.shared
                self.is_large = data.size > WORTH_DEFERRING
        except RuntimeError:  # another thread has resized a shared container meanwhile
            pass
        if self.data is None:
            data.close()

    def names_in_code(self) -> set[str]:
        if self.profile.names is None:
            self.profile.read_code(self.entity(), self.method, self.args)
        return self.profile.names or set()

    def private_data(self) -> PrivateData | None:
        """Return the saved data, or None if there was too much to save."""
        if self.copies is not None:
            self.data = PrivateData(self.actor, self.profile.known_shared)
            self.data.save_copies([(vars(self.actor), self.values), *self.copies])
            self.copies = None
        return self.data

    def avoid_conflicts(self) -> None:
        """Have the method's later calls take the right of way."""
        self.profile.has_failed_redo = True

    def take_handles_from(self, earlier: SavedAttributes) -> None:
        """Use the handles that were saved at the plain method's first effect."""
        self.values, self.containers = earlier.values, earlier.containers
        self.shared = set()  # `earlier` has made them all look shared

    def needs_right_of_way(self) -> bool:
        """Whether a redo may be impossible, so that the first try had better meet no conflict."""
        if self.is_redone:  # later tries take their turns in `Redo`
            return False
        if self.data is None:
            return self.copies is None or self.profile.has_failed_redo
        at_risk = self.data.at_risk() if self.data.natives else []
        if at_risk and not self.names_in_code().isdisjoint(at_risk):
            return True
        return self.profile.has_failed_redo

    def restore_all(self) -> None:
        """Before a redo, undo every change. Raises `Conflict` if that cannot be done."""
        self.profile.usage, self.is_redone = TABLES, True
        attributes = vars(self.actor)
        own = {name: each for name, each in attributes.items() if name.startswith(OWN_PREFIX)}
        data = self.private_data()
        if data is None:
            names = ", ".join(f"self.{name}" for name in _names_of(self.actor)) or "its attributes"
            raise self.refusal(
                f"{names} had not been saved, as the method had never used a table before. From now"
                " on they are saved, so send the message again"
            )
        self.values, self.containers = {}, {}  # their references would count as other code's
        try:
            named = partial(named_among, actor=self.actor, method=self.method)
            data.restore(self.profile.surely_shared, named)
        except CannotRestore as error:
            if error.args[1]:
                self.avoid_conflicts()
            raise self.refusal(error.args[0]) from error.__cause__
        finally:
            attributes.update(own)
            self.save_handles()

    def refusal(self, reason: str) -> Conflict:
        name = getattr(self.method, "__qualname__", "the handler")
        return Conflict(
            f"{name} met a conflict and is rolled back, but cannot be run again: {reason}"
        )

    def finish(self, usage: Usage) -> None:
        """Record what the call has done, and let go of the actor's objects."""
        profile = self.profile
        if profile.usage is UNKNOWN and usage is not TABLES:
            usage = TABLES if profile.read_code(self.entity(), self.method, self.args) else usage
        if usage is not profile.usage and usage > profile.usage:
            profile.usage = usage
        if self.is_large and profile.usage is TABLES:
            note_large_attributes(self.actor)
        if self.owner.call is self:
            self.owner.call = None
        if self.data is not None:
            self.data.close()
        self.data, self.copies, self.args = None, None, ()
        if self.ignored is None:
            self.values, self.containers = {}, {}

    def entity(self) -> Actor:
        assert self.actor is not None
        return self.actor


def _shallow_copies(actor: object) -> list[tuple[object, Any]] | None:
    """Return each container with a copy, if the attributes are shallow and all are private."""
    try:
        found = shallow_containers(actor, SMALL)
    except RuntimeError:  # another thread has resized a shared container meanwhile
        return None
    if found is None:
        return None
    if found and reference_counts(found).count(1) < len(found):
        return None
    return [(each, each.copy()) for each in found]


def _names_of(actor: object) -> list[str]:
    return [name for name in vars(actor) if not name.startswith(OWN_PREFIX)]
