"""The classes, functions and globals of a `__main__` that workers cannot import, as in a notebook.

The parent numbers each top-level class or function when it first sends one. A message has only the
number. The *definition* itself is pickled once, by `by_value`. Such code runs with the worker's own
`__main__` as its globals, and the parent keeps the globals that the code names up to date there.

Each definition and global is an entry with a version. Versions rise in the parent, and every
process has all entries up to its own `version`. Ahead of each batch, a link sends the entries that
it has not yet sent. So they arrive before any message that needs them, also from another worker,
and a replaced worker gets them all over its new link.

Any thread may use a `Definitions`, under its `lock`.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from reactor._base.log import logger

ABSENT = object()


class DefinitionEntry(NamedTuple):
    """One definition or global, as it is sent."""

    key: int | str  # a definition's number, or a global's name
    version: int
    data: bytes | None  # None for a global that has no value


class Definitions:
    """One process's entries. `with_refs` gives a block within which `Ref`s can be pickled."""

    def __init__(
        self, is_parent: bool, with_refs: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self.is_parent = is_parent
        self.with_refs = with_refs
        self.lock = threading.RLock()
        self.version = 1  # so that a link's first batch tells its worker to expect definitions
        self.entries: dict[int | str, DefinitionEntry] = {}
        self.objects: dict[int, object] = {}  # by number; a worker loads each at its first use
        self.numbers: dict[int, int] = {}  # by the object's id
        # Only the parent uses the rest.
        self.in_progress: set[int] = set()  # the ids of the definitions that are being pickled
        self.named: dict[int, dict[str, bool]] = {}  # the globals of each; True if it needs them
        self.attributes: dict[int, list[object]] = {}  # of each class, when it was pickled
        self.globals: dict[str, object] = {}  # the value that was sent for each, or `ABSENT`
        self.digests: dict[str, bytes] = {}
        self.attribute_names: set[str] = set()  # in all the code; they may name submodules

    def number_of(self, target: Any) -> int | None:
        """Return the number of a top-level class or function, or None to have it sent in full."""
        with self.lock:
            number = self.numbers.get(id(target))
            if number is None and self.is_parent and id(target) not in self.in_progress:
                number = self.define(target, None)
            return number

    def object_for(self, number: int) -> object:
        with self.lock:
            if number not in self.objects:
                self.load(number)
            return self.objects[number]

    def load(self, number: int) -> None:
        target = self.objects[number] = pickle.loads(self.entries[number].data or b"")
        self.numbers[id(target)] = number

    # In the parent

    def define(self, target: Any, number: int | None) -> int:
        """Make the entry for a definition, and for each global that it names."""
        from reactor._processes.by_value import dump_definition

        self.in_progress.add(id(target))
        try:
            data, named = dump_definition(self, target)
        finally:
            self.in_progress.discard(id(target))
        number = self.version + 1 if number is None else number
        self.put(number, data)
        self.objects[number], self.numbers[id(target)], self.named[number] = target, number, named
        self.attributes[number] = _attributes_of(target)
        try:
            self.share_globals(named, target.__qualname__)
        except BaseException:
            del self.numbers[id(target)]  # so that the next use raises too
            raise
        return number

    def share_globals(self, named: dict[str, bool], user: str) -> None:
        """Send these globals from now on. Raises `TypeError` if a needed one cannot be sent."""
        for name, is_needed in named.items():
            if name not in self.globals:
                try:
                    self.send_global(name)
                except Exception as error:
                    del self.globals[name]
                    if is_needed:
                        raise TypeError(
                            f"{user} uses the global {name!r}, which cannot be sent to a worker:"
                            f" {error}. Make that object in the actor's __init__; an actor's system"
                            " is self.system"
                        ) from error

    def send_global(self, name: str) -> None:
        """Make an entry for the global's present value, unless the last one is the same."""
        from reactor._processes.by_value import dump_global

        value = self.globals[name] = _namespace().get(name, ABSENT)
        data = None if value is ABSENT else dump_global(self, name, value)
        digest = b"" if data is None else hashlib.sha256(data).digest()
        if self.digests.get(name, b"") != digest:
            self.digests[name] = digest
            self.put(name, data)

    def update_globals(self, finds_mutations: bool) -> None:
        """Send the globals that have been assigned, and optionally those changed in place."""
        namespace = _namespace()
        for name, sent in list(self.globals.items()):
            if finds_mutations or namespace.get(name, ABSENT) is not sent:
                try:
                    with self.with_refs():
                        self.send_global(name)
                except Exception as error:
                    if self.digests.pop(name, b""):
                        logger.error(
                            "workers lose the global %r, as it cannot be sent: %s", name, error
                        )
                        self.put(name, None)

    def refresh(self) -> None:
        """Before actors are made: send whatever has changed, which takes pickling every global."""
        with self.lock, self.with_refs():
            for number, target in list(self.objects.items()):
                before, now = self.attributes[number], _attributes_of(target)
                is_same = list(map(id, before)) == list(map(id, now))
                if not is_same and id(target) in self.numbers:
                    self.define(target, number)
            self.update_globals(True)

    def put(self, key: int | str, data: bytes | None) -> None:
        self.version += 1
        self.entries[key] = DefinitionEntry(key, self.version, data)

    # Between processes

    def news_since(self, version: int) -> tuple[int, list[DefinitionEntry]] | None:
        """Return this process's version and the entries after that one, or None if none is."""
        with self.lock:
            if self.is_parent:
                self.update_globals(False)
            if version >= self.version:
                return None
            return self.version, [each for each in self.entries.values() if each.version > version]

    def take(self, version: int, entries: list[DefinitionEntry]) -> None:
        """In a worker: take the entries that another process has sent."""
        with self.lock, self.with_refs():
            news = [each for each in entries if each.version > self.version]
            news.sort(key=lambda each: -each.version)  # code comes before the globals that it names
            self.version = max(self.version, version)
            self.entries.update({each.key: each for each in news})
            # Loading one value may run code that needs another global, so a failure is tried again.
            while news:
                failures = [(each, error) for each in news if (error := self.apply(each))]
                if len(failures) == len(news):
                    for each, error in failures:
                        logger.error("%r of __main__ cannot be loaded", each.key, exc_info=error)
                    return
                news = [each for each, _ in failures]

    def apply(self, entry: DefinitionEntry) -> Exception | None:
        try:
            if isinstance(entry.key, str):
                if entry.data is None:
                    _namespace().pop(entry.key, None)
                else:
                    _namespace()[entry.key] = pickle.loads(entry.data)
            elif entry.key in self.objects:  # cloudpickle updates a class that it has loaded before
                self.load(entry.key)
        except Exception as error:
            if isinstance(entry.key, str):  # its earlier value would give wrong results
                _namespace().pop(entry.key, None)
            return error
        return None


def _namespace() -> dict[str, object]:
    return vars(sys.modules["__main__"])


def _attributes_of(target: object) -> list[object]:
    """Return the values of a class's attributes, without the caches that appear when it is used."""
    attributes = list(vars(target).items()) if isinstance(target, type) else []
    return [each for name, each in attributes if not name.startswith(("_reactor", "__"))]
