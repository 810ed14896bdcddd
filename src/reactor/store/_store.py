"""`Store`: a system's tables and transactions."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from reactor._base.keywords import with_keywords
from reactor._base.redefinition import is_redefinition
from reactor.store._backends.base import FAILED, PAGE, RECORDS, ScannedRow
from reactor.store._clock import StoreClock
from reactor.store._commit import outboxes, procedures, savepoints, transactions
from reactor.store._commit.asks import REPEATABLE_IN
from reactor.store._commit.checkpoints import Checkpoints
from reactor.store._commit.engine import Engine, Source
from reactor.store._commit.transactions import Transaction
from reactor.store._commit.waiters import CommitWaiters
from reactor.store._commit.workers import SERVER_NAME, RemoteSource, StoreServer
from reactor.store._entities import listing
from reactor.store._entities.actor import DurableActor
from reactor.store._errors import StoreError, copy_of
from reactor.store._expiry.expirer import Expirer
from reactor.store._expiry.lifetimes import Lifetime
from reactor.store._letters import failed, letter_listing
from reactor.store._letters.letter_rows import Letter
from reactor.store._letters.scheduler import LetterScheduler
from reactor.store._storage import POSTGRESQL, Storage
from reactor.store._tables import key_encoding
from reactor.store._tables.key_ranges import Prefix, scanned_range
from reactor.store._tables.records import Migration, TableSchema
from reactor.store._tables.table import Table

if TYPE_CHECKING:
    from reactor import Ref, System
    from reactor.store._commit.shared.claims import OwnedShards
    from reactor.store._letters.delivery import LetterTracer

R = TypeVar("R")
T = TypeVar("T")
P = ParamSpec("P")

HAND_OVER_WAIT = 0.5  # seconds for which handing over a shard waits during an outage


class WorkerStorage(Storage):
    """The settings that a worker process gets. They tell it that its parent has the database."""


class Store:
    """A system's tables and transactions, as `system.store`. Any loop may await its coroutines."""

    __module__ = "reactor.store"

    def __init__(
        self, system: System, storage: str | Storage, tracer: LetterTracer | None = None
    ) -> None:
        self._system = system
        self._tracer = tracer
        self._storage = storage if isinstance(storage, Storage) else Storage(storage)
        self._cluster = system.cluster
        self._clock = StoreClock()
        self._engine = None if isinstance(storage, WorkerStorage) else self._new_engine()
        self._checkpoints: Checkpoints | None = None
        self._scheduler: LetterScheduler | None = None
        self._server: Ref[StoreServer] | None = None  # in a worker, once it has been looked up
        self._classes: dict[str, type] = {}  # the classes of entities, by table
        self._lifetimes: dict[type, Lifetime] = {}  # of the classes that have `expire_after`
        self._expirer: Expirer | None = None
        self._local = threading.local()  # has each thread's `CommitWaiters`

    def table(
        self, name: str, record_type: type[T], *, version: int = 1, migrate: Migration | None = None
    ) -> Table[T]:
        """Return the table of this name.

        `migrate(data, version)` makes a stored record one version newer.
        """
        return Table(self, TableSchema(RECORDS, name, record_type, version, migrate))

    @overload
    async def call(
        self, procedure: Callable[P, Awaitable[R]], /, *args: P.args, **keywords: P.kwargs
    ) -> R: ...

    @overload
    async def call(
        self, procedure: Callable[P, R], /, *args: P.args, **keywords: P.kwargs
    ) -> R: ...

    async def call(
        self, procedure: Callable[..., object], /, *args: object, **keywords: object
    ) -> object:
        """Run a procedure as a transaction, and again if it meets a conflict. Returns its result.

        Within another transaction, the call is a savepoint.
        """
        if (child := outboxes.child_outbox(self)) is not None:
            with child.joining():
                return await self.call(procedure, *args, **keywords)
        outer = transactions.current(self)
        if outer is not None and not outer.is_running():  # this task has outlived its handler
            await outer.wait_for_commit()
        elif outer is not None:
            with savepoints.savepoint(outer):
                value = procedure(*args, **keywords)
                return await value if inspect.isawaitable(value) else value

        async def begin() -> Transaction:
            return Transaction(self._waiters(), None, None)

        if keywords:
            args = with_keywords(args, keywords)
        transaction = await procedures.transact(begin, procedure, args)
        if transaction.is_pending:
            await transaction.settled()
        if transaction.outgoing is not None:
            await transaction.outgoing.wait_for_long_backlogs()
        if transaction.actions:
            await asyncio.wait(transaction.actions)
        return transaction.outcome()

    def savepoint(self) -> AbstractContextManager[None]:
        """Return a context manager whose block is undone if an exception leaves it."""
        return savepoints.savepoint(self._required("savepoint"))

    def after_commit(
        self, action: Callable[P, object], /, *args: P.args, **keywords: P.kwargs
    ) -> None:
        """Call a plain or async action once this transaction has committed.

        An exception from the action is logged.
        """
        self._required("after_commit").hold(partial(action, *args, **keywords))

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """Declare that the asks in the block change nothing, so that a redo sends them again."""
        token = REPEATABLE_IN.set(self._joined())
        try:
            yield
        finally:
            REPEATABLE_IN.reset(token)

    def now(self) -> datetime:
        """Return the time that reminders go by, in UTC. A test's virtual clock moves it."""
        return datetime.fromtimestamp(self._clock.time(), UTC)

    async def checkpoint(self) -> None:
        """Wait until all that has been committed is on disk. Only the periodic mode needs this."""
        waiters = self._waiters()
        await waiters.wait_until_stored(waiters.source.request_flush())

    def scan(
        self,
        cls: type[DurableActor[T]],
        prefix: Prefix | None = None,
        start: object = None,
        stop: object = None,
        limit: int | None = None,
    ) -> AsyncIterator[tuple[Any, T]]:
        """Yield the keys and committed states of a class's entities in key order, waking none.

        The keys are those from `start` up to but without `stop`, and with `prefix` only the
        strings, bytes or tuples that begin with it. Each state is a copy.
        """
        if not (isinstance(cls, type) and issubclass(cls, DurableActor)):
            raise TypeError(f"scan takes a subclass of DurableActor, got {cls!r}")
        schema = cls.__extension__.schema_of(cls)
        low, high = scanned_range(prefix, start, stop, limit)
        return listing.states_between(self, schema, self._lifetime_of(cls), low, high, limit)

    def letters(self, cls: type[DurableActor[Any]]) -> AsyncIterator[Letter]:
        """Yield the pending tells and reminders of the class's entities, then the failed ones.

        A letter that is set aside meanwhile may come twice, first as pending. One that is retried
        meanwhile may come last.
        """
        return letter_listing.letters_of(self, cls._reactor_table)

    async def _page_of_letters(self, table: str, start: bytes) -> list[ScannedRow]:
        transaction = self._required("letters")
        transaction.use_tables()
        source = transaction.waiters.source
        rows: list[ScannedRow] = await source.scan(
            table, start, key_encoding.PAST, PAGE, transaction.ticket
        )
        return rows

    async def retry(self, letter: Letter) -> bool:
        """Send a failed letter again, as a tell. Returns False if it is no longer there."""
        return await self.call(self._take_failed, letter, True)

    async def discard(self, letter: Letter) -> bool:
        """Delete a failed letter. Returns False if it is no longer there."""
        return await self.call(self._take_failed, letter, False)

    async def _take_failed(self, letter: Letter, again: bool) -> bool:
        if letter.kind != FAILED:
            raise ValueError(f"this letter has not failed; it is a pending {letter.kind}")
        transaction = self._required("retry")
        return await failed.take(transaction, letter.table, letter._row[0], again) is not None

    # For the rest of the package

    def _waiters(self) -> CommitWaiters:
        """Return the running loop's `CommitWaiters`, which is made at first use."""
        loop = asyncio.get_running_loop()
        waiters: CommitWaiters | None = getattr(self._local, "waiters", None)
        if waiters is None or waiters.loop is not loop:
            source: Source = self._engine or RemoteSource(self._find_server(), loop)
            waiters = self._local.waiters = CommitWaiters(self, source, loop)
        return waiters

    def _joined(self) -> Transaction | None:
        """Return the calling task's transaction if its code is still running, or else None."""
        transaction = transactions.current(self)
        return transaction if transaction is not None and transaction.is_running() else None

    def _required(self, what: str) -> Transaction:
        """Return the running transaction, or raise an error that names the call `what`."""
        transaction = self._joined()
        if transaction is None:
            raise RuntimeError(f"{what} is for a procedure, or a handler of a DurableActor")
        return transaction

    def _table_of(self, cls: type, system: object) -> str | None:
        """Return the table of a class of entities, if they are durable and in this system."""
        if issubclass(cls, DurableActor) and system is self._system:
            return cls._reactor_table
        return None

    def _lifetime_of(self, cls: type[DurableActor[Any]]) -> Lifetime | None:
        seconds = cls._reactor_expire_after
        if seconds is not None and cls not in self._lifetimes:
            lifetime = Lifetime(self._clock, seconds, self._cluster is not None)
            self._lifetimes.setdefault(cls, lifetime)
        return self._lifetimes.get(cls)

    def _time_of_write(self, table: str) -> float:
        """Return the time for a row that will expire. In virtual time, tell the expirer of it."""
        if self._clock.loop is not None and self._expirer is not None:
            self._expirer.scheduler.post(self._expirer.note_write, table)
        return self._clock.time()

    def _register(self, cls: type[DurableActor[Any]], table: str) -> None:
        """Reserve a table for a class of entities, and begin to deliver their letters."""
        other = self._classes.setdefault(table, cls)
        if is_redefinition(other, cls):  # the system has stopped the earlier one's entities
            self._classes[table] = cls
        elif other is not cls:
            raise ValueError(
                f"{other.__module__}.{other.__qualname__} has the table {table!r} already;"
                f' give {cls.__name__} another, as class {cls.__name__}(..., table="name")'
            )
        lifetime = self._lifetime_of(cls)
        if self._scheduler is not None and self._expirer is not None:
            self._scheduler.post(self._scheduler.register, table, self._system, cls)
            self._scheduler.post(self._expirer.register, table, cls, lifetime)
        else:
            Context().run(self._find_server().tell, StoreServer.register, cls)

    def _find_server(self) -> Ref[StoreServer]:
        if self._server is None:
            self._server = self._system.lookup(SERVER_NAME)
            if self._server is None:
                raise StoreError("the store is closed")
        return self._server

    # For a cluster

    def _identity(self) -> str:
        """Return a name for the store, which is the same on all nodes that have it open."""
        from reactor.store._commit.shared.checkpoints import SharedCheckpoints

        assert isinstance(self._checkpoints, SharedCheckpoints)
        return str(self._checkpoints.backend.identity)

    async def _take_shards(
        self, table: str, shards: list[int], token: int, spared: list[int]
    ) -> None:
        """Record in the database that this node owns the shards, and deliver their letters."""
        engine = self._engine
        assert engine is not None
        abandoned = await engine.request("take", table, list(shards), token, list(spared))
        for cls, lifetime in self._lifetimes.copy().items():
            if cls is self._classes.get(table):
                lifetime.undated = self._clock.time()
        self._claims().add(table, shards, token, spared)
        if self._expirer is not None:
            own = {claim.token for claim in self._claims().held(table)}
            self._expirer.take_over(table, shards, own.issuperset(spared))
        if self._scheduler is not None:
            self._scheduler.take_over(table, set(shards), set(abandoned))

    def _drop_shards(self, table: str, shards: list[int]) -> None:
        self._claims().remove(table, shards)

    def _claims(self) -> OwnedShards:
        assert self._engine is not None and self._engine.claims is not None
        return self._engine.claims

    async def _hand_over(self) -> None:
        """Wait until each commit so far is decided for good, so that another node can take over.

        That is so once any later write has gone through. So if the first write fails, one more is
        tried.
        """
        try:
            await self._checkpoint_unless_down()
        except StoreError:
            await self._checkpoint_unless_down()
        if self._scheduler is not None:
            await self._scheduler.finish_counting()

    async def _checkpoint_unless_down(self) -> None:
        """Flush, but wait only briefly in an outage, so that a node can give up shards or leave."""
        assert self._checkpoints is not None
        waiters = self._waiters()
        turn = waiters.when_settled(waiters.source.request_flush())
        while not (await asyncio.wait([turn], timeout=HAND_OVER_WAIT / 5))[0]:
            if self._checkpoints.backend.budget.age() > HAND_OVER_WAIT:
                raise StoreError("the database cannot be reached")
        if (failure := turn.result()) is not None:
            raise copy_of(failure)

    # For `StoreService`, which the system calls as it starts and stops

    def _new_engine(self) -> Engine:
        if self._cluster is None:
            return Engine(self._storage)
        if not self._storage.url.startswith(POSTGRESQL):
            raise ValueError("the nodes of a cluster share their store, so it must be PostgreSQL")
        if self._storage.periodic:
            raise ValueError(
                "a cluster cannot have a periodic store: a node that is lost would take back what"
                " the others have built on"
            )
        from reactor.store._commit.shared.engine import SharedEngine

        return SharedEngine(self._storage, self._cluster)

    def _new_checkpoints(self, engine: Engine, scheduler: LetterScheduler) -> Checkpoints:
        if self._cluster is None:
            return Checkpoints(engine, self._storage)
        from reactor.store._commit.shared.checkpoints import SharedCheckpoints
        from reactor.store._commit.shared.engine import SharedEngine

        assert isinstance(engine, SharedEngine)
        engine.on_reconnect = partial(scheduler.post, scheduler.sweep)
        return SharedCheckpoints(engine, self._storage, self._cluster)

    async def _open(self) -> None:
        if self._engine is not None:
            self._scheduler = LetterScheduler(self._engine, asyncio.get_running_loop())
            self._checkpoints = self._new_checkpoints(self._engine, self._scheduler)
            self._expirer = Expirer(self, self._engine, self._scheduler)
            self._checkpoints.meter.report_to(self._system.monitor)
            if self._cluster is None and not self._system.processes:  # else time is not ours alone
                self._clock.attach(self._scheduler.loop, self._checkpoints.is_busy)
            self._checkpoints.now = self._clock.time
            await self._checkpoints.start()
            self._scheduler.was_left_open = self._checkpoints.backend.was_left_open
            self._scheduler.start(failed.serve_requests(self))

    def _for_worker(self) -> Storage:
        return WorkerStorage(**dataclasses.asdict(self._storage))

    def _serve(self) -> None:
        """Start the actor that serves the workers.

        It starts after the workers and before any other actor, so that it also stops between them.
        """
        if self._engine is not None and self._system.processes:
            self._system.spawn(StoreServer, self._waiters(), name=SERVER_NAME, thread=0)

    def _pending_commits(self) -> asyncio.Future[StoreError | None] | None:
        """Return a future that is done when this loop's commits so far are settled, or None.

        Their tells have left by then.
        """
        waiters: CommitWaiters | None = getattr(self._local, "waiters", None)
        return None if waiters is None else waiters.when_all_settled()

    def _stop_delivering(self) -> None:
        if self._scheduler is not None:
            self._scheduler.stop()

    async def _close(self) -> None:
        if self._checkpoints is None or self._scheduler is None:
            return
        try:
            await self._scheduler.close()
        finally:
            try:
                await self._checkpoints.stop(self._scheduler.cleared_classes())
            finally:
                self._clock.detach(self._checkpoints.is_busy)
