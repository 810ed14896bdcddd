"""`System`: the public object that owns the actors, in the caller's loop or on its own thread."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, TypeVarTuple, Unpack, overload

from reactor._core.actors import provisional, spawning
from reactor._core.actors.actor import POOL_OPTIONS, Actor
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.constructors import ACTOR_OPTIONS, class_and_arguments, named
from reactor._core.actors.naming import Namer
from reactor._core.actors.spawning import DEFAULT_OPTIONS, SpawnOptions
from reactor._core.actors.supervision import Restart
from reactor._core.actors.supervision_state import Crash
from reactor._core.groups.entities import Entities
from reactor._core.groups.pool_ref import Pool
from reactor._core.groups.topics import Topic
from reactor._core.messaging import waiting
from reactor._core.messaging.dead_letters import DeadLetters
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.reply import Reply
from reactor._core.scheduling import affinity, forking
from reactor._core.scheduling.forked_exit import LoopGuard
from reactor._core.scheduling.survey import Job, SurveyResult
from reactor._placement import Placement
from reactor._system.entity_classes import EntityClasses
from reactor._system.hosting import Hosting
from reactor._system.services import Services, membership_of
from reactor._threads.executors import is_executor_thread_of
from reactor.locks import Locks
from reactor.tasks import Tasks
from reactor.transport import TransportFactory

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from reactor._core.actors.actor import ActorOptions
    from reactor._inspection.pending import PendingSnapshot
    from reactor._system.lifetime import BackgroundRun
    from reactor.cluster import Cluster
    from reactor.metrics import Exporter, Metrics
    from reactor.monitor import Monitor
    from reactor.net import ChannelsActor, PageStats, Server, _options
    from reactor.net._runtime import NetRuntime
    from reactor.overload import Overload, OverloadControl
    from reactor.store import Storage, Store

    class PlacedOptions(ActorOptions, total=False):
        thread: int | None
        process: int | None


A = TypeVar("A", bound=Actor)
C = TypeVar("C", bound="ChannelsActor")
Ts = TypeVarTuple("Ts")

SPAWN_OPTIONS = ("name", *ACTOR_OPTIONS, "thread", "process")
ENTITY_OPTIONS = ("idle", *ACTOR_OPTIONS)


class System:
    """A tree of actors. Enter it with `async with` inside a loop, or `with` in threaded code.

    Where no block fits, as in a notebook, call `start` and `close`.

    - `transport` forces a transport by name, or gives a configured one.
    - `threads` is the number of threads that run actors. A thread with fewer than `steal_below`
      ready actors steals work, and `pin` gives each thread a core.
    - `processes` is the number of worker processes. `process_restart` limits how often a worker
      that dies is replaced.
    - `store` is where durable actors and tables are kept.
    - `metrics` is the address at which Prometheus can scrape the system.
    - `overload` turns on overload control.
    - `cluster` makes this one of several nodes that share the entities, topics and locks.
    - `io_ratio` is the percentage of a busy thread's time that goes to I/O and channel actors.
    - `grace` is how many seconds a stop may take before it cancels what is left.
    - `on_crash` is called for every crash, on the system's first thread.
    - `tracing` gives each handler an OpenTelemetry span.
    - `top=False` keeps `reactor top` out.
    """

    __module__ = "reactor"

    def __init__(
        self,
        *,
        transport: str | TransportFactory | None = None,
        threads: int = 1,
        steal_below: int = 8,
        pin: bool = False,
        processes: int = 0,
        process_restart: Restart | None = None,
        store: str | Storage | None = None,
        metrics: str | int | Metrics | None = None,
        overload: bool | Overload | None = None,
        cluster: Cluster | None = None,
        io_ratio: int = 50,
        grace: float = 10.0,
        on_crash: Callable[[Crash], object] | None = None,
        tracing: bool | TracerProvider = False,
        top: bool = True,
    ) -> None:
        self._hosting = Hosting(
            transport=transport,
            threads=threads,
            steal_below=steal_below,
            pin=pin,
            processes=processes,
            process_restart=process_restart,
            io_ratio=io_ratio,
            grace=grace,
            on_crash=on_crash,
        )
        self.threads = threads
        """How many threads run actors."""
        self.processes = processes
        """How many worker processes there are."""
        self.process: int | None = None
        """Which worker this is, from 0; None in the parent."""
        self.locks = Locks(lambda: Namer(self._started().thread).caller)
        """Named mutexes, semaphores and read-write locks."""
        self._runtimes: list[NetRuntime] = []
        self._runtime: NetRuntime | None = None  # that of the first thread
        self._placement: Placement | None = None
        # Set if every top-level actor is a direct child of this cell, so `spawn` need not place it.
        self._only_root: BaseCell | None = None
        self._tasks: Tasks | None = None
        self._entity_classes = EntityClasses()
        self._background: BackgroundRun | None = None  # set by `with` and by `start`
        self.cluster = membership_of(cluster, processes)
        """This node and its view of the others, or None outside a cluster."""
        self._services = Services(
            self, store=store, metrics=metrics, overload=overload, tracing=tracing, top=top
        )

    @property
    def transport(self) -> str:
        """The name of the transport in use."""
        return self._hosting.transport.name

    @property
    def dead_letters(self) -> DeadLetters:
        """The messages and writes that were not delivered. Its `count` is their number."""
        return self._started().thread.dead_letters

    @property
    def tasks(self) -> Tasks:
        """Runs functions on pools of threads, and coroutines as tasks."""
        if self._tasks is None:
            raise _not_running()
        return self._tasks

    @property
    def store(self) -> Store:
        """The tables, and transactions over them."""
        service = self._services.store
        if service is None:
            raise RuntimeError('this System has no store; pass one, as store="sqlite:///app.db"')
        store: Store = service.interface
        return store

    @property
    def metrics(self) -> Exporter:
        """The exporter of metrics. It serves them on its `port`, and `render()` returns them."""
        if self._services.metrics is None:
            raise RuntimeError('this System has no metrics; pass metrics="127.0.0.1:9464"')
        exporter: Exporter = self._services.metrics.interface
        return exporter

    @property
    def overload_control(self) -> OverloadControl:
        """Overload control, with counts of the actions that it has `taken` and `undone`."""
        if self._services.overload is None:
            raise RuntimeError("this System has no overload control; pass overload=True")
        control: OverloadControl = self._services.overload.interface
        return control

    @cached_property
    def monitor(self) -> Monitor:
        """Takes further metrics and readiness checks, and announces overload."""
        from reactor.monitor import Monitor

        made: Monitor = vars(self).setdefault("monitor", Monitor())  # two threads may be here
        return made

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The loop that hosts the actors."""
        return self._started().thread.loop

    @property
    def busy_threads(self) -> int:
        """How many blocking handlers and tasks are under way off the loop."""
        return (
            sum(each.thread.handler_tasks.offloaded for each in self._runtimes)
            + self.tasks.busy_threads
        )

    def page_stats(self) -> PageStats:
        """Count the pages that gather writes: in use, free on a thread, shared, and allocated."""
        from reactor.net import PageStats

        shared = self._started().pages.stats().shared
        in_use, local, _, allocated = map(
            sum, zip(*[each.pages.stats() for each in self._runtimes], strict=True)
        )
        return PageStats(in_use, local, shared, allocated)

    def snapshot(self, limit: int = 20) -> PendingSnapshot:
        """Collect what `reactor top` shows, with `limit` rows in each list, from any thread."""
        from reactor._inspection.pending import PendingSnapshot

        self._started()
        return PendingSnapshot(self, self._services.inspection, limit)

    def spawn(
        self,
        cls: Callable[[Unpack[Ts]], A],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        **options: Unpack[PlacedOptions],
    ) -> Ref[A]:
        """Make a top-level actor from `cls(*args)`. An exception in `__init__` is raised here."""
        checked, thread = DEFAULT_OPTIONS, None
        given: tuple[object, ...] = args
        if options or name is not None or not isinstance(cls, type):
            cls, given = class_and_arguments(
                cls, args, "spawn", named(name, options), SPAWN_OPTIONS
            )
        # As parameters of their own, `thread` and `process` would slow down every spawn.
        if options:
            rest: Any = options
            thread, process = rest.pop("thread", None), rest.pop("process", None)
            checked = SpawnOptions(**rest)
            if process is not None:
                return provisional.place(
                    partial(self._spawn_in, process, cls, given, name, checked, thread)
                )
        ref: Ref[A] = (
            spawning.spawn(self._only_root, cls, given, name, checked)
            if thread is None and self._only_root is not None
            else provisional.place(partial(self._placed().spawn, cls, given, name, checked, thread))
        )
        return ref

    def pool(
        self,
        cls: Callable[[Unpack[Ts]], A],
        /,
        *args: Unpack[Ts],
        size: int,
        name: str | None = None,
        **options: Unpack[ActorOptions],
    ) -> Pool[A]:
        """Make `size` actors that share a mailbox and a `Ref`. Each message goes to a free one."""
        chosen = named(name, ("size", *options))
        cls, given = class_and_arguments(cls, args, "pool", chosen, POOL_OPTIONS)
        checked = SpawnOptions(**options)
        make = partial(self._placed().pool, cls, given, size, name, checked)
        pool: Pool[A] = provisional.place(make)
        return pool

    @overload
    def entities(
        self,
        cls: Callable[[Unpack[Ts]], A],
        /,
        *args: Unpack[Ts],
        idle: float | None = None,
        **options: Unpack[ActorOptions],
    ) -> Entities[A]: ...

    @overload
    def entities(self, cls: type[A], /) -> Entities[A]: ...

    def entities(
        self, cls: Any, /, *args: object, idle: float | None = None, **options: Any
    ) -> Entities[Any]:
        """Return one actor per key, each made from `cls(*args)` by its first message.

        With `idle`, an entity that has had no message for that many seconds is stopped. The first
        call for a class decides. Later calls pass the same arguments and options, or none.
        """
        if options or idle is not None or not isinstance(cls, type):
            chosen = options if idle is None else ("idle", *options)
            cls, args = class_and_arguments(cls, args, "entities", chosen, ENTITY_OPTIONS)
        known = self._entity_classes.known.get(cls)
        if known is None or args or options or idle is not None:
            return self._entity_classes.find_or_add(self, cls, (args, idle, options))
        return known[0]

    def replace_entities(self, cls: type[A], stand_in: type[A], /) -> None:
        """Have `entities(cls)` give entities of the subclass `stand_in`, which takes no arguments.

        This is for tests, and `reactor.testing.EntityProbe` uses it.
        """
        if self.processes or self.cluster is not None:
            raise TypeError("entities can be replaced only without processes= and cluster=")
        self._entity_classes.replace(self, cls, stand_in)

    def topic(self, name: Hashable) -> Topic:
        """Return the topic of this name, to subscribe or publish to."""
        return self._placed().topic(name)

    def lookup(self, name: str) -> Ref[Any] | None:
        """Return the top-level actor of this name, if there is one."""
        if isinstance(name, type):
            raise TypeError(f"lookup takes the name= that spawn was given, not {name.__name__}")
        ref: Ref[Any] | None = self._placed().lookup(name)
        return ref

    def listen(
        self,
        cls: Callable[[Unpack[Ts]], C],
        address: str,
        /,
        *args: Unpack[Ts],
        workers: int = 1,
        max_connections: int | None = None,
        restart: Restart | None = None,
        **options: Unpack[_options.SocketOptions],
    ) -> Reply[Server[C]]:
        """Serve a `tcp://`, `udp://` or `unix://` address with `workers` actors of `cls(*args)`."""
        from reactor.net import _options, _sockets

        own = {"workers": workers != 1, "max_connections": max_connections, "restart": restart}
        chosen = [*filter(own.get, own), *options]
        known = (*own, *_options.SocketOptions.__annotations__)
        cls, given = class_and_arguments(cls, args, "listen", chosen, known)
        checked = _options.ChannelOptions(_sockets.parse_address(address), True, options)
        reply: Reply[Server[C]] = self._placed().listen(
            cls, given, workers, max_connections, checked, SpawnOptions(restart=restart)
        )
        return reply

    async def __aenter__(self) -> Self:
        if self._runtime is not None:
            raise RuntimeError("a System is entered once; make a new one")
        cores = os.sched_getaffinity(0) if self._hosting.pin and sys.platform == "linux" else None
        self._runtimes = runtimes = await self._hosting.start_threads(self)
        self._runtime = runtimes[0]
        self._placement = Placement(runtimes)
        self._only_root = runtimes[0].root if self.threads == 1 else None
        self._tasks = Tasks(runtimes[0].thread, self._share, partial(affinity.restore, cores))
        forking.in_child.add(self._tasks._dispatcher.abandon)
        self._loop_guard = LoopGuard(self.loop)
        try:
            await self._services.open([each.thread for each in runtimes])
            if self.cluster is not None:
                store = "" if self._services.store is None else self.store._identity()
                self._placement = await self.cluster._join(
                    runtimes, self.locks, self.monitor, store
                )
            if self.processes:
                await self._start_workers(cores)
            self._services.serve()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(
        self, kind: object = None, error: BaseException | None = None, traceback: object = None
    ) -> None:
        runtime = self._started()
        if runtime.thread.forked:
            self._loop_guard.leave_child(error)
            return
        end = runtime.thread.clock() + self._hosting.grace

        async def close_tasks() -> None:
            await self.tasks._close(max(end - runtime.thread.clock(), 0))
            forking.in_child.discard(self.tasks._dispatcher.abandon)
            self._loop_guard.close()

        self.tasks._stop_scheduling()
        async with self._services.stopping(close_tasks):
            try:
                await runtime.shut_down()
            except BaseException:
                end = 0
                raise

    def __enter__(self) -> Self:
        self._run_in_background()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._background is not None:
            self._background.close()

    def start(self) -> Self:
        """Start the system on a thread of its own, and return it. `close` stops it.

        This is for notebooks and for frameworks with start and stop hooks. The caller may have a
        running loop. A system that is still open when the main thread ends is closed then.
        """
        self._run_in_background().outlive_caller([each.thread for each in self._runtimes])
        return self

    def close(self) -> None:
        """Stop the system as the end of a `with` block does, and wait for that.

        Any thread but the system's own may call this, any number of times.
        """
        if self._runtime is None:
            return
        if self._is_own_thread():
            raise RuntimeError(
                "close() waits for every actor and task, so none of them can call it. Tell the code"
                " that started the system, or use threading.Thread(target=system.close).start()"
            )
        if self._background is None:
            raise RuntimeError(
                "close() is for a system that was begun with start(). This one stops at the end of"
                " its `async with` block, or when its main function returns"
            )
        self._background.close()

    def _run_in_background(self) -> BackgroundRun:
        from reactor._system.lifetime import BackgroundRun

        if self._runtime is not None:
            raise RuntimeError("a System is entered once; make a new one")
        self._background = BackgroundRun(self, self._services.wants_inspection)
        return self._background

    def _is_own_thread(self) -> bool:
        """Whether the caller runs an actor or a task of this system, which a stop waits for."""
        first, blocking = self._started().thread, waiting.on_this_thread.thread
        if first.is_current() or first.calling_member() is not None:
            return True
        if blocking is not None and (blocking is first or blocking.shares_group_with(first)):
            return True
        return self.tasks._is_own_thread() or is_executor_thread_of(
            [each.thread.loop for each in self._runtimes]
        )

    def _survey(self, job: Job) -> list[SurveyResult]:
        """From any thread: run the job on each thread of this process and of its workers."""
        return self._placed().survey(job)

    def _started(self) -> NetRuntime:
        if self._runtime is None:
            raise _not_running()
        return self._runtime

    def _placed(self) -> Placement:
        if self._placement is None:
            raise _not_running()
        return self._placement

    async def _start_workers(self, cores: set[int] | None) -> None:
        from reactor._processes.placement import ProcessPlacement  # slow to import

        options = self._hosting.for_worker() | self._services.for_worker()
        self._placement = placement = ProcessPlacement(self._runtimes, self.locks, self.processes)
        await placement.start(options, self._hosting.process_restart, cores)

    def _spawn_in(
        self,
        process: int,
        cls: Callable[..., A],
        args: tuple[object, ...],
        name: str | None,
        options: SpawnOptions,
        thread: int | None,
    ) -> Ref[A]:
        if type(process) is not int or not 0 <= process < self.processes:
            raise ValueError(f"there is no process {process!r} in a System of {self.processes}")
        ref: Ref[A] = self._placed().spawn_in(process, cls, args, name, options, thread)
        return ref

    def _share(self, function: Callable[[], object]) -> bool:
        """Offer a task's function to the actor threads' steal queue.

        Return whether it was taken.
        """
        first = self._started().thread
        group = (first.calling_member() or first).group
        return group is not None and group.steal_queue.submit(function)


def _not_running() -> RuntimeError:
    return RuntimeError(
        "the System is not running; enter it with `async with` or `with`, or start() it"
    )
