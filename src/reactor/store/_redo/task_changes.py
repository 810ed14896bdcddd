"""Keeping, through a redo, what the entity's background tasks change while a call is under way.

Each step of such a task is compared with a snapshot from just before it, and its changes are merged
into the call's saved data. The redo then starts as if the task had run first. A change that cannot
be separated from the try's is a clash, and the call is refused if it needs a redo.

Only the entity's loop uses these.
"""

from __future__ import annotations

import functools
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Generator
from itertools import compress, count
from operator import is_not
from types import CodeType
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from reactor.store._commit.copies import IMMUTABLE
from reactor.store._commit.native_state import save_native
from reactor.store._commit.parts import are_identical, contents_of
from reactor.store._redo.ignored_references import references_from
from reactor.store._redo.item_access import assignments
from reactor.store._redo.large_attributes import (
    WORTH_DEFERRING,
    large_values,
    note_large_attributes,
)
from reactor.store._redo.private_data import PrivateData

R = TypeVar("R")
Held = tuple[object, ...]

ABSENT = object()
SETTING_UP = ("__init__", "on_start")


class ObservedTask(Generic[R]):
    """The awaitable of an entity's background task, which runs each step as a `TaskStep`."""

    def __init__(self, actor: Any, awaitable: Awaitable[R]) -> None:
        self.actor = actor
        self.awaitable = awaitable
        self.steps = awaitable.__await__()
        vars(actor).setdefault("_reactor_tasks", WeakSet()).add(self)  # for `task_references`

    def __getattr__(self, name: str) -> object:
        """Show the awaitable's `cr_frame` and `cr_await` to code that reads a task's stack."""
        return getattr(self.awaitable, name)

    def __await__(self) -> Generator[Any, Any, R]:
        return self  # type: ignore[return-value]

    def __next__(self) -> object:
        return self.send(None)

    def send(self, value: object) -> object:
        return self.step(self.steps.send, value)

    def throw(self, *error: object) -> object:
        return self.step(self.steps.throw, *error)

    def close(self) -> None:
        self.steps.close()

    def step(self, resume: Callable[..., object], *args: object) -> object:
        entity = self.actor._reactor_entity
        call = None if entity is None else entity.call
        data = None if call is None else call.private_data()
        if call is None or data is None:
            return resume(*args)
        step = TaskStep(data, self.awaitable)
        entity.deferred = step.before.deferred
        try:
            return resume(*args)
        finally:
            entity.deferred = data.deferred
            step.merge()
            step.before.close()
            del step  # an exception's traceback keeps this frame
            if data.clashes:
                call.avoid_conflicts()


class TaskStep:
    """One step of the task that awaits `awaitable`."""

    def __init__(self, data: PrivateData, awaitable: object) -> None:
        self.data = data
        self.code: CodeType | None = getattr(awaitable, "cr_code", None)
        self.before = data.snapshot(references_from([awaitable]), large_values(data.actor))
        if self.before.size > WORTH_DEFERRING:
            note_large_attributes(data.actor)
        self.tried: set[int] = set()  # the ids of the objects that the try had changed
        self.attribute: object = None  # the key of the last clash

    def merge(self) -> None:
        data, before = self.data, self.before
        for deferred in before.deferred.values():
            deferred.end_step()
        saved_states = {id(each.target): each for each in data.natives}
        for state in before.natives:
            if state.has_changed():
                saved = saved_states.get(id(state.target))
                renewed = save_native(state.target)
                if saved is not None and renewed is not None and saved.matches(state.state):
                    data.natives[data.natives.index(saved)] = renewed
                else:
                    data.clashes += state.target, None
        changed = {id(each) for each in before.parts.changed_objects()}
        if changed:
            data.save_more(self.arrivals(changed), False)
            self.merge_parts(changed)

    def arrivals(self, changed: set[int]) -> list[object]:
        """Return the objects that the step has put into the changed parts."""
        found: list[object] = []
        for kind, target, held in self.before.parts.all_parts():
            if id(target) in changed:
                known = set(map(id, held))
                now = contents_of(kind, target)
                found += [e for e in now if type(e) not in IMMUTABLE and id(e) not in known]
        return found

    def merge_parts(self, changed: set[int]) -> None:
        data = self.data
        before = {(kind, id(each)): held for kind, each, held in self.before.parts.all_parts()}
        parts = data.parts.find_parts({address for _, address in before})
        for _, kind, target, saved in parts:
            if not are_identical(saved, before.get((kind, id(target)), saved)):
                self.tried.add(id(target))
        for start, kind, target, saved in reversed(parts):
            if id(target) in changed and (kind, id(target)) in before:
                merged = self.merged(kind, target, saved, before[kind, id(target)])
                if merged is not None:
                    data.parts.set_held(start, merged)
                else:
                    data.clashes += target, self.attribute if target is vars(data.actor) else None
        # The redo drops an object that the try has made, and the task's change along with it.
        made = changed - data.seen
        for target, _ in self.before.parts.all_held():
            if id(target) in made:
                data.clashes += target, None

    def merged(self, kind: object, target: object, saved: Held, before: Held) -> Held | None:
        """Return what the part would hold with the step's change alone, or None after a clash."""
        after = contents_of(kind, target)
        if kind is dict or kind is OrderedDict:
            items = self.merged_items(target, *map(_as_dict, (saved, before, after)))
            if items is None:
                return None
            if not are_identical(saved, before):
                return (*items, *items.values())
        elif type(kind) is tuple:
            items = self.merged_items(target, *[dict(enumerate(e)) for e in (saved, before, after)])
            return None if items is None else tuple(items.values())
        if are_identical(saved, before) or (kind is bytearray and saved == before):
            return after
        if kind is set:
            removed, added = set(before) - set(after), set(after) - set(before)
            return tuple(set(saved) - removed | added) if removed <= set(saved) else None
        if kind in (list, deque) and len(after) >= len(before):
            result = list(saved)
            for index in compress(count(), map(is_not, before, after)):
                if index >= len(saved) or saved[index] is not before[index]:
                    return None
                result[index] = after[index]
            return (*result, *after[len(before) :])
        return None

    def merged_items(
        self, target: object, saved: dict[Any, Any], before: dict[Any, Any], after: dict[Any, Any]
    ) -> dict[Any, Any] | None:
        for key in {**before, **after}:
            first, old, new = (
                saved.get(key, ABSENT),
                before.get(key, ABSENT),
                after.get(key, ABSENT),
            )
            if new is old:
                continue
            if first is not old or id(old) in self.tried:
                are_integers = type(first) is type(old) is type(new) is int
                cls: type = type(self.data.actor)
                is_attribute = target is vars(self.data.actor)
                if are_integers and is_attribute and _is_counter(cls, self.code, key):
                    new += first - old
                elif not (first is ABSENT and new is ABSENT):
                    self.attribute = key
                    return None
            if new is ABSENT:
                saved.pop(key, None)
            else:
                saved[key] = new
        return saved


@functools.lru_cache(1024)
def _is_counter(cls: type, task: CodeType | None, name: str) -> bool:
    """Whether the task and the class's methods only add to the attribute, or subtract from it."""
    members = [each for base in cls.__mro__ for each in vars(base).items()]
    codes = [getattr(each, "__code__", None) for key, each in members if key not in SETTING_UP]
    known = [code for code in (task, *codes) if isinstance(code, CodeType)]
    found = [each for code in known for each in assignments(code, name)]
    return bool(found) and all(found)


def _as_dict(held: Held) -> dict[object, object]:
    return dict(zip(held[: len(held) // 2], held[len(held) // 2 :], strict=True))
