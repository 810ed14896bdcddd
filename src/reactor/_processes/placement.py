"""In the parent: which worker gets an actor, a pool's members, a key or a connection."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from reactor._core.actors import lifecycle, spawning
from reactor._core.actors.actor import Actor
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.spawning import SpawnOptions
from reactor._core.actors.supervision import Restart
from reactor._core.groups import pool, resizing
from reactor._core.groups.entities import Entities
from reactor._core.groups.topics import Topic
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls
from reactor._core.scheduling.survey import Job, SurveyResult
from reactor._placement import Placement, Settings
from reactor._placement.placement import check_not_replacing
from reactor._processes import errors, reporting, surveying
from reactor._processes.construction import Construction
from reactor._processes.hosted_actors import SpawnPlan
from reactor._processes.node import PARENT, ProcessNode
from reactor._processes.part_resizer import RemotePartResizer
from reactor._processes.supervisor import HostedActor, ProcessSupervisor, WorkerProcess
from reactor._processes.topic_counters import offer_counters
from reactor._processes.worker_slots import RemoteSlot, RemoteSlots
from reactor._remote.address import ActorAddress
from reactor._remote.entities import Partitioned
from reactor._remote.locks import LockServer
from reactor._remote.peer import Peer
from reactor._remote.pool import RemotePool
from reactor._remote.pool_refs import pool_at
from reactor._remote.refs import ref_to
from reactor._remote.topics import TopicRegistry
from reactor.locks import Locks
from reactor.net import _server
from reactor.net._options import ChannelOptions
from reactor.net._runtime import NetRuntime

Slot = tuple[WorkerProcess, int]  # a worker, and the index of one of its threads
# The addresses of a class's groups, and the settings of the call that made them, if an earlier one.
Groups = tuple[list[ActorAddress], Settings | None]


class ProcessPlacement(Placement):
    """Spreads pools, entities and servers over the workers' threads.

    The workers build side by side, and a `Construction` decides how long a caller waits for them. A
    worker's own calls arrive as services, so the parent decides every placement that spreads.
    """

    supervisor: ProcessSupervisor

    def __init__(self, runtimes: list[NetRuntime], locks: Locks, processes: int) -> None:
        super().__init__(runtimes)
        node = self.node = ProcessNode(self.first, PARENT, 0)
        self.registry = TopicRegistry(node)
        self.processes = processes
        offer_counters(
            node, self.registry, processes, lambda peer: self.supervisor.worker_at(peer).descriptors
        )
        self.remote_slots = RemoteSlots(node)
        self.slots: list[Slot] = []
        self.slot_turns = itertools.count()
        self.thread_turns = itertools.cycle(range(len(runtimes)))
        self.groups: dict[object, Groups] = {}
        LockServer(node, locks)
        reporting.receive_reports(node)
        self.first.thread.dead_letters.topic = self.topic(reporting.DEAD_LETTERS)
        node.services.update(
            spawn=self._spawn_for,
            pool=self._pool_for,
            entities=self._entities_for,
            lookup=lambda peer, name: self.lookup(name),
            adopt=self._adopt,
        )

    async def start(
        self, options: dict[str, object], policy: Restart, cores: set[int] | None
    ) -> None:
        """Start the workers, and wait until each is ready."""
        self.supervisor = ProcessSupervisor(self.node, options, policy, cores)
        self.supervisor.launch(self.processes)
        threads = range(len(self.roots))
        self.slots = [(worker, index) for index in threads for worker in self.supervisor.workers]
        for worker in self.supervisor.workers:
            await worker.first_start

    def spawn_in(
        self,
        process: int,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        name: str | None,
        options: SpawnOptions,
        thread: int | None,
    ) -> object:
        self.node.encoding.refresh_definitions()
        return self._on_first(self._begin_spawn, process, cls, args, name, options, thread).wait()

    def pool(
        self,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        size: int,
        name: str | None,
        options: SpawnOptions,
    ) -> Any:
        self.node.encoding.refresh_definitions()
        return self._on_first(self._begin_pool, cls, args, size, name, options).wait()

    def topic(self, name: Hashable) -> Topic:
        return self.registry.topic(name)

    def entities(self, cls: type[Actor], settings: Settings) -> tuple[Entities[Any], Settings]:
        self.node.encoding.refresh_definitions()
        addresses, earlier = self._begin_groups(cls, settings).wait()
        return Partitioned(self.node, addresses), earlier or settings

    def forget_entities(self, cls: type) -> None:
        self.groups.pop(cls, None)

    def survey(self, job: Job) -> list[SurveyResult]:
        remote = [surveying.ask(worker.peer, index, job) for worker, index in self.slots]
        return super().survey(job) + sorted(remote, key=lambda result: result.process or 0)

    def listen(
        self,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        workers: int,
        max_connections: int | None,
        options: ChannelOptions,
        spawn_options: SpawnOptions,
    ) -> Any:
        if workers == 1:
            return super().listen(cls, args, workers, max_connections, options, spawn_options)
        self.node.encoding.refresh_definitions()
        settings = self.remote_slots.pack_settings(options, max_connections is not None)
        construction = Construction(self.node, None)

        def spawn_worker() -> HostedActor:
            slot = self._next_slots(1)[0]
            hosted, plan = self._place_in(slot, self.first.root, cls, args, None, spawn_options)
            construction.add(hosted, plan, None)
            return hosted

        async def start() -> object:
            new_slot: Any = lambda hosted, *_: RemoteSlot(self.remote_slots, hosted, settings)  # noqa: E731
            server = await _server.listen(
                self.first, cls, spawn_worker, workers, max_connections, options, new_slot
            )
            try:
                await construction.outcome
            except BaseException:
                server.close()
                raise
            return server

        return calls.run_task(self.first.thread, start)

    def _begin_spawn(
        self,
        process: int,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        name: str | None,
        options: SpawnOptions,
        thread: int | None,
    ) -> Construction[object]:
        self.check_thread(thread)
        index = next(self.thread_turns) if thread is None else thread
        slot = self.supervisor.workers[process], index
        hosted, plan = self._place_in(slot, self.first.root, cls, args, name, options)
        construction: Construction[object] = Construction(self.node, hosted.ref)
        construction.add(hosted, plan, None)
        return construction

    def _begin_pool(
        self,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        size: int,
        name: str | None,
        options: SpawnOptions,
    ) -> Construction[object]:
        root = self.first.root
        kind = pool.check_pool(root, cls, size, name, options)
        together = options.restart is not None and options.restart.takes_siblings()
        slots = self._next_slots(1 if together else size)
        remote_pool = spawning.new_child(root, RemotePool, kind, (), name, options)
        remote_pool.encoding, remote_pool.blocking = self.node.encoding, options.blocking
        remote_pool.ref = pool_at(remote_pool, size)
        construction: Construction[object] = Construction(self.node, remote_pool.ref)
        construction.undo = partial(_discard, remote_pool)
        try:
            # A worker's first thread reads its orders, so that thread gets its own part last.
            for index, slot in sorted(enumerate(slots), key=lambda each: each[1][1] == 0):
                members = len(range(index, size, len(slots)))
                part, plan = self._place_in(slot, remote_pool, cls, args, None, options, members)
                part.on_rebuilt = remote_pool.wake
                construction.add(part, plan, remote_pool.add_part(part.proxy, members))
        except BaseException as error:
            construction.abort(error)
            raise
        resizing.register_resizer(
            remote_pool,
            size,
            options,
            [RemotePartResizer(remote_pool, part) for part in remote_pool.parts],
        )
        return construction

    def _begin_groups(self, cls: type[Actor], settings: Settings) -> Construction[Groups]:
        """Build a group on each slot. The result is their addresses, and an earlier call's
        settings.
        """
        addresses: list[ActorAddress] = []
        construction: Construction[Groups] = Construction(self.node, (addresses, None))
        if cls in self.groups:
            construction.outcome.succeed(self.groups[cls])
            return construction
        check_not_replacing(cls, self.groups)
        args, idle, given = settings
        options = SpawnOptions(**given)
        hosted_actors: list[HostedActor] = []

        def undo() -> None:
            self.groups.pop(cls, None)
            for hosted in hosted_actors:
                lifecycle.stop(hosted, 0)

        construction.undo = undo
        try:
            for worker, thread in self.slots:
                addresses.append(self._new_address(worker, cls, None, options, True))
                plan = SpawnPlan(addresses[-1], thread, args, None, options.values(), idle=idle)
                payload = self.node.encoding.pack(plan)
                hosted_actors.append(
                    self._new_hosted_actor(worker, self.first.root, addresses[-1], None)
                )
                construction.add(hosted_actors[-1], payload, None)
        except BaseException as error:
            construction.abort(error)
            raise
        self.groups[cls] = addresses, settings
        return construction

    def _next_slots(self, most: int) -> list[Slot]:
        """Return up to `most` slots, round robin, skipping workers that have ended for good."""
        slots = [slot for slot in self.slots if not slot[0].gone] or self.slots
        return [slots[next(self.slot_turns) % len(slots)] for _ in slots[:most]]

    def _place_in(
        self,
        slot: Slot,
        parent: BaseCell,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        name: str | None,
        options: SpawnOptions,
        members: int = 0,
    ) -> tuple[HostedActor, object]:
        """Return a `HostedActor` that has yet to be built, and its packed plan."""
        address = self._new_address(slot[0], cls, name, options, False)
        plan = SpawnPlan(address, slot[1], args, name, options.values(), members)
        payload = self.node.encoding.pack(plan)
        return self._new_hosted_actor(slot[0], parent, address, name), payload

    def _new_address(
        self,
        worker: WorkerProcess,
        cls: Callable[..., Actor],
        name: str | None,
        options: SpawnOptions,
        is_group: bool,
    ) -> ActorAddress:
        kind = spawning.kind_of(cls)
        options.check(kind)
        is_by_value = self.node.encoding.sends_main and cls.__module__ == "__main__"
        if "<locals>" in cls.__qualname__ and not is_by_value:
            raise TypeError(f"a worker process cannot import {cls.__qualname__}. {errors.HINT}")
        is_rebuilt = is_group or options.restart is None or options.restart.strategy != "stop"
        return ActorAddress(
            worker.peer.name,
            self.node.directory.new_ident(),
            kind.cls,
            f"{cls.__name__} {'' if name is None else f'{name!r} '}in {worker}",
            options.mailbox,
            options.shed_below,
            is_group,
            is_rebuilt,
        )

    def _new_hosted_actor(
        self, worker: WorkerProcess, parent: BaseCell, address: ActorAddress, name: str | None
    ) -> HostedActor:
        spawning.check_can_spawn(parent, name)
        kind = spawning.kind_of(address.cls)
        hosted = spawning.new_base_cell(parent, HostedActor, kind, name)
        hosted.worker_process, hosted.proxy = worker, self.node.directory.cell_at(address)
        hosted.ref = ref_to(hosted.proxy, None)
        worker.hosted_actors[address.ident] = hosted
        return hosted

    # Services

    def _spawn_for(
        self,
        peer: Peer,
        process: int,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        name: str | None,
        values: tuple[Any, ...],
        thread: int | None,
    ) -> ReplyCore:
        return self._begin_spawn(process, cls, args, name, SpawnOptions(*values), thread).answer()

    def _pool_for(
        self,
        peer: Peer,
        cls: Callable[..., Actor],
        args: tuple[object, ...],
        size: int,
        name: str | None,
        values: tuple[Any, ...],
    ) -> ReplyCore:
        return self._begin_pool(cls, args, size, name, SpawnOptions(*values)).answer()

    def _adopt(self, peer: Peer, address: ActorAddress, name: str | None) -> None:
        """Supervise an actor that a worker has spawned for itself.

        Only that worker has its arguments, so the actor is not rebuilt.
        """
        root, worker = self.first.root, self.supervisor.worker_at(peer)
        if name is not None:
            self._new_hosted_actor(worker, root, address, name)
        elif not lifecycle.is_past_spawning(root):
            self._new_hosted_actor(worker, root, address, None)

    def _entities_for(self, peer: Peer, cls: type[Actor], settings: Settings) -> ReplyCore:
        return self._begin_groups(cls, settings).answer()


def _discard(remote_pool: BaseCell) -> None:
    """Stop a pool that could not be built. Its name is free at once."""
    if not remote_pool.has_stopped:
        remote_pool.free_name()
        lifecycle.stop(remote_pool, remote_pool.host.grace)
