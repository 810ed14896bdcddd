"""Turns a `Ref` into plain values for another node, and back.

A `Ref`'s class is looked up among those that this process has already defined. Nothing is imported.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from reactor._core.actors.actor import Actor
from reactor._core.messaging.refcore import address_in
from reactor._remote.address import ActorAddress
from reactor._remote.pool_refs import pool_at, size_of
from reactor._remote.refs import ref_to
from reactor.cluster._sharding.cluster_view import shard_of
from reactor.cluster._sharding.route import ShardRoute

if TYPE_CHECKING:
    from reactor.cluster._node import ClusterNode

Lineage = tuple[tuple[str, str], ...]  # the module and name of a class, then of its bases


def export_ref(node: ClusterNode, ref: object) -> tuple[object, ...]:
    """Describe an entity by its class and key, and any other actor by its address.

    A pool's size follows its address. A node of an earlier release ignores it.
    """
    cell, key = address_in(node.thread, ref)
    lineage = lineage_of(cell.kind.cls)
    if isinstance(cell, ShardRoute):
        return lineage, cell.router.name, node.encoding.pack_key(key)
    address = node.directory.export(ref)[0]
    plain = lineage, *address[:2], address.label, address.capacity, address.shed_below
    return (*plain, size_of(ref)) if size_of(ref) else plain


def import_ref(node: ClusterNode, plain: Any) -> object:
    lineage, where, what, *rest = plain
    if not rest:
        key, known = node.encoding.unpack(what), node.classes.get(where)
        router = node.router(where, known or class_of(tuple(map(tuple, lineage))))
        return ref_to(router.route(shard_of(key, node.settings.shards)), key)
    cls = class_of(tuple(map(tuple, lineage)))
    address = ActorAddress(where, what, cls, *rest[:3], False, True)  # type: ignore[call-arg]
    if len(rest) > 3 and rest[3]:
        return pool_at(node.directory.cell_at(address), rest[3])
    return node.directory.ref_at(address, None)


@functools.lru_cache(1024)
def lineage_of(cls: type) -> Lineage:
    bases = [base for base in cls.__mro__ if issubclass(base, Actor) and base is not Actor]
    return tuple((base.__module__, base.__qualname__) for base in bases)


def class_of(lineage: Lineage) -> type:
    """Return the nearest class of the lineage that is defined here.

    If there is none, return `Actor`: such a `Ref` can still be watched and passed on.
    """
    for module, name in lineage:
        try:
            return _class_named(module, name)
        except LookupError:
            continue
    return Actor


@functools.lru_cache(1024)
def _class_named(module: str, name: str) -> type:
    """Find an actor class. `__main__` matches any module, as a node may import that script."""
    found = [each for each in _subclasses(Actor) if each.__qualname__ == name]
    exact = [each for each in found if each.__module__ == module]
    return (exact or [each for each in found if "__main__" in (module, each.__module__)])[-1]


def _subclasses(cls: type) -> Iterator[type]:
    subclass: type
    for subclass in type.__subclasses__(cls):
        yield subclass
        yield from _subclasses(subclass)
