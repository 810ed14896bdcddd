"""Placing a system's top-level actors on its threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, Unpack

from reactor._base.redefinition import is_redefinition
from reactor._core.actors import spawning
from reactor._core.actors.actor import Actor
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import extension_of
from reactor._core.actors.spawning import SpawnOptions
from reactor._core.groups.entities import Entities
from reactor._core.groups.pool import new_pool_ref
from reactor._core.groups.pool_ref import LocalPoolRef
from reactor._core.groups.topics import Topic
from reactor._core.messaging import outboxes
from reactor._core.messaging.refcore import address_in
from reactor._core.scheduling import calls, survey
from reactor._placement import factories
from reactor._threads import child_proxy

if TYPE_CHECKING:
    from reactor.net._options import ChannelOptions
    from reactor.net._runtime import NetRuntime

R = TypeVar("R")
Ts = TypeVarTuple("Ts")

# What `system.entities` was given: the arguments, `idle`, and the options.
Settings = tuple[tuple[object, ...], float | None, dict[str, Any]]


class Placement:
    """Spreads top-level actors, pools and entities over the threads of one process.

    Any thread may call it. The work is done on the first thread, whose root supervises every
    top-level actor, directly or through a `ChildProxy`.
    """

    def __init__(self, runtimes: list[NetRuntime]) -> None:
        self.runtimes = runtimes
        self.first = runtimes[0]
        self.roots = [runtime.root for runtime in runtimes]
        # Round robin. The first thread comes last, because it also runs `main`.
        self.turns = itertools.cycle(self.roots[1:] + self.roots[:1])

    def spawn(
        self,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        name: str | None,
        options: SpawnOptions,
        thread: int | None,
    ) -> Any:
        self.check_thread(thread)
        if thread is None and outboxes.open_outbox() is not None:
            # A transaction covers all that a new actor does only if they share a thread.
            own = (index for index, root in enumerate(self.roots) if root.thread.is_current())
            thread = next(own, None)
        return self._on_first(self._spawn, cls, args, name, options, thread)

    def spawn_in(
        self,
        process: int,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        name: str | None,
        options: SpawnOptions,
        thread: int | None,
    ) -> Any:
        """Spawn in a worker process. Only the placements of a system with workers can."""
        raise NotImplementedError

    def check_thread(self, thread: int | None) -> None:
        if thread is not None and (type(thread) is not int or not 0 <= thread < len(self.roots)):
            raise ValueError(f"thread must be from 0 to {len(self.roots) - 1}, got {thread!r}")

    def pool(
        self,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        size: int,
        name: str | None,
        options: SpawnOptions,
    ) -> Any:
        return self._on_first(self._pool, cls, args, size, name, options)

    def entities(self, cls: type[Actor], settings: Settings) -> tuple[Entities[Any], Settings]:
        """On the first thread: make a group on each thread.

        Return them with the settings in force, which in a subclass may be those of an earlier call.
        """
        args, idle, options = settings
        kind = spawning.kind_of(cls)
        make = partial(factories.make_group, cls, args, idle, SpawnOptions(**options))
        groups = [child_proxy.place(self.first.root, at, kind, None, make) for at in self.roots]
        return Entities(groups), settings

    def forget_entities(self, cls: type) -> None:
        """Note that the class's groups have been stopped."""

    def topic(self, name: Hashable) -> Topic:
        return Topic(self.first.thread, self.first.subscriptions, name)

    def lookup(self, name: str) -> Any:
        return self._on_first(child_proxy.lookup, self.first.root, name)

    def survey(self, job: survey.Job) -> list[survey.SurveyResult]:
        """Start the job on every thread."""
        return [survey.start(runtime, index, job) for index, runtime in enumerate(self.runtimes)]

    def listen(
        self,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        workers: int,
        max_connections: int | None,
        options: ChannelOptions,
        spawn_options: SpawnOptions,
    ) -> Any:
        from reactor.net import _server

        def spawn_worker() -> Cell:
            # A single worker shares the first thread with its acceptor and the program's `main`.
            ref = self._spawn(cls, args, None, spawn_options, 0 if workers == 1 else None)
            return address_in(self.first.thread, ref)[0]

        start = partial(
            _server.listen, self.first, cls, spawn_worker, workers, max_connections, options
        )
        return calls.run_task(self.first.thread, start)

    def _on_first(self, function: Callable[[Unpack[Ts]], R], *args: Unpack[Ts]) -> R:
        """Call the function on the first thread, and wait for its result."""
        if self.first.thread.is_current():
            self.first.thread.drain_inbox()  # a report that frees a name may be in the inbox
        return calls.wait_for_call(self.first.thread, partial(function, *args))

    def _spawn(
        self,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        name: str | None,
        options: SpawnOptions,
        thread: int | None,
    ) -> object:
        child_proxy.free_if_ended(self.first.root, name)
        root = next(self.turns) if thread is None else self.roots[thread]
        make = partial(factories.make_actor, cls, args, name, options)
        return spawning.ref_to(self._place(root, cls, name, make), None)

    def _pool(
        self,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        size: int,
        name: str | None,
        options: SpawnOptions,
    ) -> object:
        child_proxy.free_if_ended(self.first.root, name)
        together = options.restart is not None and options.restart.takes_siblings()
        if len(self.roots) == 1 or together or type(size) is not int or size < 2:
            make = partial(factories.make_pool, cls, args, size, name, options)
            return new_pool_ref(LocalPoolRef, self._place(next(self.turns), cls, name, make), size)
        from reactor._threads.spread_pool import spawn_spread_pool  # needed only with threads

        roots = [next(self.turns) for _ in self.roots[:size]]
        return spawn_spread_pool(self.first.root, roots, cls, args, size, name, options)

    def _place(
        self,
        root: BaseCell,
        cls: Callable[..., Actor],
        name: str | None,
        make: Callable[[BaseCell], Cell],
    ) -> Cell:
        return child_proxy.place(self.first.root, root, spawning.kind_of(cls), name, make)


def replaced_by(cls: type, classes: Iterable[object]) -> type | None:
    """Return the earlier definition of a durable class with the same table, if it is there."""
    extension = extension_of(cls)
    for each in list(classes) if extension.stores_state else ():
        if isinstance(each, type) and is_redefinition(each, cls):
            other = extension_of(each)
            if other.stores_state and other.cluster_name(each) == extension.cluster_name(cls):
                return each
    return None


def check_not_replacing(cls: type, classes: Iterable[object]) -> None:
    if replaced_by(cls, classes) is not None:
        name = cls.__name__
        raise ValueError(
            f"{name} has been defined again, and the entities of the other {name} still use its"
            f" table. To replace them, call system.entities({name}) outside the actors, on a system"
            " that was begun with start() and is in no cluster"
        )
