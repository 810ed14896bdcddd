"""The places where an actor can live, behind one interface, so that one test covers them all."""

import asyncio
import contextlib
import functools
import types

import msgspec

from reactor import System
from reactor.store import DurableActor, Storage
from tests.cluster.support import cluster_of, keys_on


class Unused(msgspec.Struct):
    """The state of a durable twin, whose methods use ordinary attributes."""


@functools.cache
def durable_twin(cls):
    return types.new_class(f"Durable{cls.__name__}", (cls, DurableActor[Unused]))


def class_of(factory):
    return factory.func if isinstance(factory, functools.partial) else factory


class Placement:
    """`async with placement as place`, then `ref = await place.actor(cls, *args)`.

    `place.system` is the caller's system, and `place.home` the one that owns the actor. Where the
    actor is an entity, each class can have only one set of arguments.
    """

    def __init__(self, name, request):
        self.name = name
        self.is_durable = name.startswith("durable")
        self.is_remote = name.endswith(("worker", "node"))
        self.options = {}  # a test may add options of `System` before it enters the placement
        self.etcd = request.getfixturevalue("etcd") if name.endswith("node") else None
        if name == "durable":
            url = f"sqlite:///{request.getfixturevalue('tmp_path')}/test.db"
            self.options["store"] = Storage(url, backoff=0.01)
        elif name == "durable-node":
            self.options["store"] = Storage(request.getfixturevalue("server").url, backoff=0.01)
        self.stack = contextlib.AsyncExitStack()
        self.keys = {}

    async def __aenter__(self):
        if self.etcd is not None:
            cluster = cluster_of(self.etcd, 2, **self.options)
            self.nodes = await self.stack.enter_async_context(cluster)
            self.system, self.home = self.nodes
        else:
            more = {"other-thread": {"threads": 2}, "worker": {"processes": 1}}.get(self.name, {})
            system = System(**self.options, **more)
            self.system = self.home = await self.stack.enter_async_context(system)
        return self

    async def __aexit__(self, *exception):
        await self.stack.aclose()

    async def actor(self, factory, *args):
        """Make a new actor in this place. `factory` is a class, or a `partial` of one."""
        if self.name == "thread":
            return self.system.spawn(factory, *args)
        if self.name == "other-thread":
            return self.system.spawn(factory, *args, thread=1)
        if self.name == "worker":
            return self.system.spawn(factory, *args, process=0)
        cls = class_of(factory)
        if self.is_durable and not issubclass(cls, DurableActor):
            cls = durable_twin(cls)
            if isinstance(factory, functools.partial):
                factory = functools.partial(cls, *factory.args, **factory.keywords)
            else:
                factory = cls
        if cls not in self.keys:
            self.keys[cls] = await self.add_entities(cls, factory, args)
        return self.system.entities(cls)[next(self.keys[cls])]

    async def add_entities(self, cls, factory, args):
        """Return the keys that belong to `home`."""
        self.home.entities(factory, *args)
        if self.etcd is None:
            return iter(range(1000))
        self.system.entities(factory, *args)
        await asyncio.gather(*(node.cluster.settled(2) for node in self.nodes))
        return keys_on(self.home, cls)
