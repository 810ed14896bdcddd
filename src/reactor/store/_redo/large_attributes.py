"""Saving a large attribute only as far as a try uses it.

Once a method that uses tables has met a large attribute, the class gets a `LargeAttribute` of that
name. From then on such a call leaves the attribute's value out of its `PrivateData`, as a
`DeferredValue`, which is in one of two states:

- deferred: no code of the try has the value itself. Code that only uses single items gets the
  `DeferredValue` in its place, which notes each change and saves each item that it hands out.
- saved: it is in the `PrivateData` as it was before those changes. Any other use leads here, and so
  does a redo.

Only the entity's code uses these.
"""

from __future__ import annotations

import inspect
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from types import CodeType
from typing import Any

import reactor
from reactor.store._commit.copies import IMMUTABLE
from reactor.store._redo.ignored_references import ignored_counts, reference_counts
from reactor.store._redo.item_access import ITEM, direct_uses
from reactor.store._redo.sharing import is_larger

ABSENT = object()
LARGE = 64  # references within one attribute
WORTH_DEFERRING = 128  # references; after saving more, look for large attributes
MAX_FUNCTIONS = 1024  # whose uses one `LargeAttribute` remembers
CALLER = 0 if reactor.compiled else 1  # a compiled function has no frame
DICT_USES = (ITEM, "get", "setdefault")
# What a `DeferredValue` can do in the place of each class of container.
USES: dict[type, tuple[str, ...]] = {
    dict: DICT_USES,
    defaultdict: DICT_USES,
    Counter: DICT_USES,
    OrderedDict: DICT_USES,
    list: (ITEM, "append"),
    set: (ITEM, "add"),
}


class DeferredValue:
    """The value of a large attribute, and the changes that one call has made to its items.

    `save` adds all that a list holds to the call's private data. Its second argument tells whether
    the list's item is known to be private.

    A step of a background task has its own `DeferredValue`, whose `outer` is that of the call.
    """

    def __init__(self, value: Any, save: Callable[[list[object], bool], None]) -> None:
        self.value = value
        self.save = save
        self.outer: DeferredValue | None = None
        self.is_saved = False
        self.earlier: dict[Any, object] = {}  # by key or index: the item that was there, or ABSENT

    def save_whole(self) -> None:
        """Take the changes back, save the value, and make them again."""
        if not self.is_saved:
            self.is_saved = True
            later = self.exchange(list(reversed(self.earlier.items())))
            self.earlier.clear()  # its references would count as other code's
            try:
                if self.outer is not None:
                    self.outer.save_whole()
                self.save([self.value], True)
            finally:
                self.exchange(later[::-1])

    def end_step(self) -> None:
        """Save the whole, unless the task's changes to it leave the call's notes true."""
        outer = self.outer
        if outer is None or outer.is_saved:
            is_apart = not self.earlier
        else:
            is_apart = self.earlier.keys().isdisjoint(outer.earlier)
            if type(self.value) is list and self.has_grown() and outer.has_grown():
                is_apart = False
        if not is_apart:
            self.save_whole()

    def has_grown(self) -> bool:
        return id(ABSENT) in map(id, self.earlier.values())

    def exchange(self, items: list[tuple[Any, object]]) -> list[tuple[Any, object]]:
        """Put these items in, and return those that they replace."""
        value, replaced = self.value, []
        for key, item in items:
            replaced.append((key, self.item_at(key)))
            if type(value) is set:
                (value.discard if item is ABSENT else value.add)(key)
            elif type(value) is list:
                value[key : key + 1] = () if item is ABSENT else (item,)
            elif item is ABSENT:
                value.pop(key, None)
            else:
                value[key] = item
        return replaced

    def item_at(self, key: Any) -> object:
        value = self.value
        if type(value) is list:
            return value[key] if 0 <= key < len(value) else ABSENT
        if type(value) is set:
            return None if key in value else ABSENT
        return value.get(key, ABSENT)

    def place_of(self, key: Any) -> Any:
        """Return the key, or a list's index from its start. For a slice, save the whole list."""
        if type(self.value) is not list:
            return key
        if type(key) is int:
            return key + len(self.value) if key < 0 else key
        self.save_whole()
        return 0

    def before_change(self, place: Any) -> None:
        if not self.is_saved and place not in self.earlier:
            self.earlier[place] = self.item_at(place)

    def before_read(self, place: Any) -> None:
        if self.outer is not None and place not in self.earlier:
            self.outer.before_read(place)
        found = [self.item_at(place)]
        is_atom = type(found[0]) in IMMUTABLE or found[0] is ABSENT
        if not (is_atom or self.is_saved or place in self.earlier):
            self.save(found, False)

    # What the entity's code calls.

    def __len__(self) -> int:
        return len(self.value)

    def __contains__(self, key: object) -> bool:
        return key in self.value

    def __getitem__(self, key: Any) -> object:
        if type(self.value) is defaultdict and key not in self.value:
            item = self.value[key]
            if not self.is_saved:
                self.earlier.setdefault(key, ABSENT)
            return item
        self.before_read(self.place_of(key))
        return self.value[key]

    def __setitem__(self, key: Any, item: object) -> None:
        place = self.place_of(key)
        if type(self.value) is not list or 0 <= place < len(self.value):
            self.before_change(place)
        self.value[key] = item

    def get(self, key: object, *default: object, **keywords: object) -> object:
        self.before_read(key)
        return self.value.get(key, *default, **keywords)

    def setdefault(self, key: object, *default: object, **keywords: object) -> object:
        if key in self.value:
            self.before_read(key)
        else:
            self.before_change(key)
        return self.value.setdefault(key, *default, **keywords)

    def append(self, item: object) -> None:
        self.before_change(len(self.value))
        self.value.append(item)

    def add(self, item: object) -> None:
        self.before_change(item)
        self.value.add(item)


class LargeAttribute:
    """The descriptor of an attribute that has been large in some entity of its class.

    The value stays in the instance's `__dict__`. `default` is what the class had under the name.
    """

    def __init__(self, name: str, default: object) -> None:
        self.name = name
        self.default = default
        self.uses: dict[int, tuple[CodeType, dict[int, str]]] = {}  # by the id of the code

    def __get__(self, actor: Any, cls: object) -> object:
        if actor is None:
            return self if self.default is ABSENT else self.default
        value = actor.__dict__.get(self.name, self.default)
        if value is ABSENT:
            raise self.missing(actor)
        entity = actor._reactor_entity
        if entity is None or not entity.deferred:
            return value
        deferred: DeferredValue | None = entity.deferred.get(id(value))
        if deferred is None or deferred.is_saved:
            return value
        frame = sys._getframe(CALLER)
        if self.uses_in(frame.f_code).get(frame.f_lasti) in USES.get(type(value), ()):
            return deferred
        deferred.save_whole()
        return value

    def __set__(self, actor: object, value: object) -> None:
        actor.__dict__[self.name] = value

    def __delete__(self, actor: object) -> None:
        if actor.__dict__.pop(self.name, ABSENT) is ABSENT:
            raise self.missing(actor)

    def uses_in(self, code: CodeType) -> dict[int, str]:
        known = self.uses.get(id(code))
        if known is None:
            if len(self.uses) >= MAX_FUNCTIONS:
                self.uses.clear()
            known = self.uses[id(code)] = code, direct_uses(code, self.name)
        return known[1]

    def missing(self, actor: object) -> AttributeError:
        return AttributeError(f"{type(actor).__name__!r} object has no attribute {self.name!r}")


def note_large_attributes(actor: object) -> None:
    """Give the actor's class a `LargeAttribute` for each large one whose name is free there."""
    cls: Any = type(actor)
    names = cls.__dict__.get("_reactor_large", ())
    for name, value in list(actor.__dict__.items()):
        if name not in names and is_larger(actor, value, LARGE):
            default = inspect.getattr_static(cls, name, ABSENT)
            if type(default) is LargeAttribute:
                default = default.default
            if not (callable(default) or hasattr(type(default), "__get__")):
                setattr(cls, name, LargeAttribute(name, default))
                names = cls._reactor_large = (*names, name)


def large_values(actor: object) -> list[object]:
    """Return the values of the attributes that have a `LargeAttribute`."""
    members: Any = type(actor).__dict__
    attributes, values = actor.__dict__, []
    for name in members.get("_reactor_large", ()):
        if (
            type(members.get(name)) is LargeAttribute
            and type(attributes.get(name)) not in IMMUTABLE
        ):
            values.append(attributes[name])
    return values


def deferrable_values(actor: object) -> list[object]:
    """Return those of them that nothing else refers to."""
    values = large_values(actor)
    if not values:
        return values
    counts, ignored = reference_counts(values), ignored_counts()
    return [e for index, e in enumerate(values) if counts[index] - ignored.get(id(e), 0) == 1]
