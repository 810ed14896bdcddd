"""Saving all that only an entity can reach through its attributes, and restoring it for a redo.

An object that looks shared may be held only by garbage, or by code that is about to drop it. So it
is saved too, and is restored if it has become private by the time of the redo.

Large attributes are added as the try uses them; see `large_attributes`. `restoration` puts the
objects back.

Only the entity's loop uses these.
"""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from reactor.store._commit.native_state import NativeState, save_native
from reactor.store._commit.parts import SavedValue, contents_of
from reactor.store._redo.large_attributes import DeferredValue
from reactor.store._redo.object_kinds import (
    NATIVE,
    PARTS,
    QUEUE,
    TUPLE,
    ObjectKind,
    held_by_native,
)
from reactor.store._redo.private_queues import QueueLog
from reactor.store._redo.restoration import UNDECIDED, Restoration
from reactor.store._redo.sharing import ObjectGraph

UNLIMITED = sys.maxsize
WORTH_REMEMBERING = 4096  # references within shared objects; later walks then skip those
MAX_REMEMBERED = 1024


class PrivateData:
    """The private objects of one entity as they were before a call. `close` ends its use.

    `known_shared` is as for `ObjectGraph`.
    """

    def __init__(self, actor: object, known_shared: dict[int, int]) -> None:
        self.actor = actor
        self.known_shared = known_shared
        self.size = 0  # the references in what has been saved
        self.parts = SavedValue(None, None)
        self.natives: list[NativeState] = []
        # Each object that has no parts, and after it the tuple of the objects that it held.
        self.fixed: list[Any] = []
        self.skipped: list[object] = []
        self.queues: list[QueueLog] = []
        self.logs_queues = True
        # Each object with a clash, and after it the attribute's name or None; see `task_changes`.
        self.clashes: list[object] = []
        # The rest are by id.
        self.deferred: dict[int, DeferredValue] = {}
        self.seen: set[int] = set()  # all that a walk has met, and the deferred values
        self.shared: set[int] = set()  # what has looked shared
        self.totals: dict[int, int] = {}  # all references to each object that was held from outside

    def save_first(self, limit: int, large: list[object]) -> bool:
        """Save all but the `large` values, or return False if that is over `limit` references."""
        for value in large:
            self.defer(value)
        graph = self.walk([], limit)
        if graph is None:
            return False
        size = 0
        for position in graph.shared:
            size += graph.sizes[position]
        if size > WORTH_REMEMBERING:
            if self.deferred:  # one of them may be what holds the objects that look shared
                graph.objects.clear()  # these references would count
                self.seen.clear()
                self.deferred.clear()
                large.clear()
                value = None
                return self.save_first(limit, large)
            if len(self.known_shared) > MAX_REMEMBERED:
                self.known_shared.clear()
            for position in list(graph.held_outside)[:MAX_REMEMBERED]:
                address = id(graph.objects[position])
                self.known_shared.setdefault(address, graph.inner_counts[position])
        self.add(graph)
        return True

    def defer(self, value: object) -> DeferredValue:
        self.seen.add(id(value))
        deferred = self.deferred[id(value)] = DeferredValue(value, self.save_more)
        return deferred

    def save_copies(self, copies: list[tuple[object, Any]]) -> None:
        """Save private containers that hold nothing else to save, each from its earlier copy."""
        for target, earlier in copies:
            held = contents_of(type(earlier), earlier)
            self.parts.entries.extend((type(earlier), target, len(held), *held))
            self.seen.add(id(target))

    def save_more(self, values: list[object], is_private: bool) -> None:
        """Save objects that the try has not reached so far, and all that they hold."""
        if is_private:
            self.seen.difference_update(map(id, values))
        elif self.seen.issuperset(map(id, values)):
            return
        graph = self.walk(values if is_private else [values], UNLIMITED)
        assert graph is not None
        self.add(graph)

    def walk(self, roots: list[object], limit: int) -> ObjectGraph | None:
        """Find the objects that have not been seen yet, and which of them are shared."""
        graph = ObjectGraph(self.actor, roots, limit, self.known_shared, self.seen)
        if not graph.walk():
            return None
        if graph.find_shared():
            return graph
        graph.objects.clear()  # these references would count
        self.known_shared.clear()
        return self.walk(roots, limit)

    def add(self, graph: ObjectGraph) -> None:
        for position in range(len(graph.objects)):
            target, kind = graph.objects[position], graph.kinds[position]
            self.seen.add(id(target))
            self.size += graph.sizes[position]
            if position in graph.shared:
                self.shared.add(id(target))
            if position in graph.skipped:
                self.skipped.append(target)
            elif kind.code == QUEUE:
                if self.logs_queues and position not in graph.shared and "_put" not in vars(target):
                    self.queues.append(QueueLog(target, self.actor))
                continue
            elif position in graph.within_clients:
                continue
            else:
                self.save(target, kind)
            if position in graph.held_outside:
                self.totals[id(target)] = (
                    graph.held_outside[position] + graph.inner_counts[position]
                )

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

    def close(self) -> None:
        self.deferred.clear()  # they refer to this
        while self.queues:
            self.queues.pop().close()

    def snapshot(self, held: dict[int, int], large: list[object]) -> PrivateData:
        """Save, as they are now, the objects that a step of a task can reach.

        `held` has the ids of those in the task's variables. The `large` values are deferred.
        """
        made = PrivateData(self.actor, self.known_shared)
        made.logs_queues = False
        for value in large:
            if id(value) not in held:
                deferred = made.defer(value)
                deferred.outer = self.deferred.get(id(value))
        for address, outer in self.deferred.items():
            if address not in made.deferred:
                outer.save_whole()
        roots: list[object] = []
        if not self.seen.isdisjoint(held):
            roots = [each[2] for each in self.parts.find_parts(set(held))]
            roots += [each for each in self.fixed[::2] if id(each) in held]
        graph = ObjectGraph(self.actor, [roots], UNLIMITED, self.known_shared, made.seen)
        graph.walk()
        if graph.stops_met > len(made.deferred):  # there is a way round a `LargeAttribute`
            made.close()
            return self.snapshot(held, [])
        graph.find_shared()
        made.add(graph)
        return made

    def at_risk(self) -> list[str]:
        """Return the attributes that hold an object whose changes could not be undone."""
        risky = {id(each.target) for each in self.natives if type(each) is NativeState}
        risky -= self.shared
        return Restoration(self).attributes_holding(risky) if risky else []

    def restore(self, surely_shared: set[int], named_among: Callable[[set[int]], set[int]]) -> None:
        """Make the entity's attributes as they were. Raises `CannotRestore`.

        `surely_shared` has the ids of the objects that were still shared after a collection of
        garbage. This adds to it, so that one object does not cause a collection in every redo.
        `named_among` picks those of some ids that are known to be shared without one.
        """
        while self.deferred:
            self.deferred.popitem()[1].save_whole()
        for log in self.queues:
            log.undo()
        outside = self.held_outside()
        private, counts = self.private_now()
        sure = outside.keys() & surely_shared
        unsure = self.changed_within(outside.keys() - private, sure)
        if unsure:
            sure |= named_among(outside.keys() - private - sure)
            unsure = self.changed_within(outside.keys() - private, sure)
        if unsure:
            for generation in (1, 2):  # the young ones are quick to collect, and mostly suffice
                gc.collect(generation)
                private, left = self.private_now()
                if not self.changed_within(outside.keys() - private, sure):
                    break
            if len(surely_shared) > MAX_REMEMBERED:
                surely_shared.clear()
            held = outside.keys() - private
            surely_shared |= held
            # Garbage may be all that held the others at the start.
            sure |= {e for e in held if counts.get(e, 0) - left.get(e, 0) < outside[e]}
            for address in self.changed_within(held, sure):
                restoration = Restoration(self)
                raise restoration.failure(restoration.objects.get(address), UNDECIDED)
        if outside.keys() - private:
            self.forget(Restoration(self).within(outside.keys() - private))
        self.totals.clear()
        Restoration(self).run(private)

    def held_outside(self) -> dict[int, int]:
        """Return, by id, the references that each object had from outside when it was saved."""
        if not self.totals:
            return {}
        inner: Counter[int] = Counter()
        for held in (*[each[2] for each in self.parts.all_parts()], *self.fixed[1::2]):
            inner.update(filter(self.totals.__contains__, map(id, held)))
        return {key: total - inner[key] for key, total in self.totals.items() if total > inner[key]}

    def changed_within(self, holders: set[int], apart_from: set[int]) -> set[int]:
        """Return the ids of what has changed, or was not saved, within only the first objects."""
        if holders <= apart_from:
            return set()
        changed = [*self.parts.changed_objects(), *self.skipped]
        changed += [each.target for each in self.natives if each.has_changed()]
        restoration = Restoration(self)
        return (restoration.within(holders) - restoration.within(apart_from)) & {*map(id, changed)}

    def forget(self, addresses: set[int]) -> None:
        if addresses:
            self.parts.remove_parts(addresses)
            self.natives = [each for each in self.natives if id(each.target) not in addresses]
            self.fixed = _pairs_without(self.fixed, addresses)
            self.clashes = _pairs_without(self.clashes, addresses)

    def private_now(self) -> tuple[set[int], dict[int, int]]:
        """Return the ids of the objects that only the entity and this saved data can reach.

        Also returns, by id, the number of references to each other object from outside.
        """
        roots = [self.parts.entries, self.fixed, self.skipped, self.clashes]
        states = [vars(each) for each in self.natives]
        graph = ObjectGraph(self.actor, [*roots, *states], UNLIMITED, {}, set())
        graph.walk()
        graph.find_shared()
        addresses = list(map(id, graph.objects))
        private = {each for index, each in enumerate(addresses) if index not in graph.shared}
        return private, {addresses[index]: count for index, count in graph.held_outside.items()}


def _pairs_without(items: list[Any], addresses: set[int]) -> list[Any]:
    pairs = zip(items[::2], items[1::2], strict=True)
    return [each for pair in pairs if id(pair[0]) not in addresses for each in pair]
