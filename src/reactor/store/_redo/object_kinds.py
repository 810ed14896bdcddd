"""What each object within an entity's attributes is, as far as a redo is concerned.

| Kind | Examples | A redo |
|---|---|---|
| `INERT` | numbers, classes, `Ref`s, actors, loggers | does not look inside |
| `RESOURCE` | locks, events, tasks | does not look inside |
| `CONNECTION` | sockets, files, streams | does not look inside, nor inside its direct holder |
| `PARTS` | containers, instances of Python classes | restores its parts; see `parts` |
| `TUPLE` | tuples, frozensets | restores what it holds |
| `LINK` | functions, bound methods, views | restores what it holds |
| `NATIVE` | arrays, iterators, `Random` | restores its state; see `native_state` |
| `QUEUE` | `asyncio.Queue`, `queue.Queue` | undoes the try's operations; see `private_queues` |

A library's object that holds a resource, a queue or a connection, at any depth, is a client.
`sharing` leaves it alone with all that is in it.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
import gc
import io
import logging
import re
import socket
import sys
import types
import weakref
from typing import Any

from msgspec import Struct

from reactor import Actor
from reactor._values.classes import layout_of
from reactor.store._commit.native_state import has_native_state, is_numpy_array
from reactor.store._commit.parts import ATOMS, BASE_KINDS, members_of
from reactor.store._redo.private_queues import QUEUE_TYPES

INERT, RESOURCE, CONNECTION, PARTS, TUPLE, LINK, NATIVE, QUEUE = range(8)

INERT_TYPES = (
    *ATOMS,
    *(type(None), Actor, BaseException, logging.Logger, re.Pattern, weakref.ref),
    *(types.ModuleType, types.CodeType, types.FrameType, types.TracebackType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(contextvars.ContextVar, contextvars.Context, type(functools.cache(len))),
    *weakref.ProxyTypes,
    *(weakref.WeakSet, weakref.WeakKeyDictionary, weakref.WeakValueDictionary),
)
CONNECTION_TYPES = (
    *(socket.socket, io.IOBase),
    *(asyncio.BaseTransport, asyncio.StreamReader, asyncio.StreamWriter),
)
RESOURCE_TYPES = (types.CoroutineType, types.AsyncGeneratorType)
RESOURCE_PACKAGES = frozenset(
    {"asyncio", "threading", "thread", "queue", "concurrent", "multiprocessing", "subprocess"}
    | {"ssl", "sqlite3", "selectors", "select", "mmap", "uvloop"}
)
LINK_TYPES = (
    *(types.FunctionType, types.MethodType, types.BuiltinMethodType, types.MethodWrapperType),
    *(functools.partial, types.MappingProxyType, memoryview),
    *(type({}.keys()), type({}.values()), type({}.items())),
    *map(type, gc.get_referents(memoryview(b""))),  # the buffer behind a view
)


class ObjectKind:
    """The kind of one class's instances, and where they keep what they hold.

    With `is_root` it describes the entity itself, by its slots. Any other actor is `INERT`.
    """

    def __init__(self, cls: type, is_root: bool = False) -> None:
        self.package = package_of(cls)
        self.base = next((each for each in BASE_KINDS if issubclass(cls, each)), None)
        self.code = PARTS if is_root else self.classify(cls)
        has_members = self.code == PARTS and cls is not self.base
        self.members = members_of(cls) if has_members else ()
        if is_root:
            self.members = tuple([each for each in self.members if each.__name__ != "__dict__"])
        self.is_library = (
            has_members and not is_root and self.base is None and _is_from_library(cls)
        )

    def classify(self, cls: type) -> int:
        if issubclass(cls, INERT_TYPES) or self.package == "reactor" or _is_numpy_atom(cls):
            return INERT
        if issubclass(cls, CONNECTION_TYPES) and not issubclass(cls, io.BytesIO | io.StringIO):
            return CONNECTION
        if cls in QUEUE_TYPES:
            return QUEUE
        packages = {package_of(base).lstrip("_") for base in cls.__mro__}
        if issubclass(cls, RESOURCE_TYPES) or not packages.isdisjoint(RESOURCE_PACKAGES):
            return RESOURCE
        if issubclass(cls, tuple | frozenset):
            return TUPLE
        if issubclass(cls, LINK_TYPES):
            return LINK
        is_plain = self.base is not None or issubclass(cls, Struct) or not has_native_state(cls)
        return PARTS if is_plain else NATIVE


def package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def held_by_native(target: Any) -> list[object]:
    """Return the objects that a `LINK` or a `NATIVE` refers to, apart from a module's globals."""
    if type(target) is types.FunctionType:
        return [target.__closure__, target.__defaults__, target.__kwdefaults__]
    if is_numpy_array(type(target)):
        is_owner = target.base is None and target.dtype == object
        return list(target.flat) if is_owner else [target.base]
    return gc.get_referents(target)


def _is_numpy_atom(cls: type) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(cls, (numpy.generic, numpy.dtype, numpy.ufunc))


def _is_from_library(cls: type) -> bool:
    """Whether the class is Python's or an installed package's, and is no record class."""
    if cls is types.SimpleNamespace or layout_of(cls) is not None:
        return False
    path = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return package_of(cls) in sys.stdlib_module_names or "-packages" in path


kind_of = functools.lru_cache(4096)(ObjectKind)
