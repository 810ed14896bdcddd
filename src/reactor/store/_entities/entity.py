"""Running a durable entity's handlers and hooks as transactions, where that takes a wait.

The waits are for loading the state, for backpressure, for async code and for redos. `handling` has
the fast path, for a plain handler that needs none of them.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from reactor._values import keys
from reactor.extension import key_of, system_of
from reactor.store._backends.base import KEPT
from reactor.store._blocks.rows import is_head
from reactor.store._commit.inputs import SavedInputs
from reactor.store._commit.procedures import Redo, attempt, transact
from reactor.store._commit.transactions import CURRENT, Transaction
from reactor.store._commit.waiters import CommitWaiters
from reactor.store._entities.handling import finish_message, refuse
from reactor.store._entities.owner import STALE, Owner
from reactor.store._errors import StoreError
from reactor.store._expiry.loading import prepare_to_load
from reactor.store._once.token_filter import TokenFilter
from reactor.store._tables import key_encoding
from reactor.store._tables.records import Record, TableSchema

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor
    from reactor.store._letters.current import RunningLetter
    from reactor.store._redo.attributes import CallAttributes
    from reactor.store._redo.large_attributes import DeferredValue

S = TypeVar("S")


class Entity(Owner):
    """Runs the transactions of one actor. Its methods take the actor, to avoid a cycle."""

    def __init__(self, waiters: CommitWaiters, schema: TableSchema, key: bytes) -> None:
        Owner.__init__(self, waiters)
        self.schema = schema
        self.key = key  # encoded
        self.is_delivering = False  # it is handling letters
        self.kept_table = f"{KEPT}:{schema.name}"
        self.tokens: TokenFilter | None = None  # from the first call through `once` after a load
        self.call: CallAttributes | None = None  # of the call under way, if it may be redone
        self.deferred: dict[int, DeferredValue] | None = None  # that call's large attributes
        self.stashes = 0  # how often it has stashed a message
        self.erasures = 0  # how often it has found its state expired
        self.running_letter: RunningLetter | None = None
        # The id and the exception of the letter that failed last, for `on_letter_failed`.
        self.last_failure: tuple[str, BaseException] | None = None

    async def begin(self, actor: DurableActor[S], is_hook: bool = False) -> Transaction:
        """Wait until the state is loaded and there is room, and return a new transaction."""
        if self.is_full():
            await self.wait_for_commits()
            if not is_hook:  # a full mailbox elsewhere must not keep the entity from stopping
                await self.wait_for_recipients()
        source, may_wait = self.waiters.source, True
        while True:
            if self.needs_load():
                await self.load(actor)
            elif may_wait and source.is_congested():
                # Wait only once. The state may be unloaded meanwhile, and loading and waiting
                # could then alternate for ever.
                may_wait = False
                await self.waiters.wait_for_capacity()
            else:
                return Transaction(self.waiters, self, actor)

    async def load(self, actor: DurableActor[S], may_save: bool = True) -> None:
        """Read the state, or make the initial one. Earlier commits are settled first."""
        await self.wait_for_commits()
        source = self.waiters.source
        was_stale, epoch = self.epoch != source.epoch, source.epoch
        self.epoch = STALE
        if was_stale:  # another node may have kept results meanwhile
            self.tokens = None
        # A state that was only unloaded keeps its claim, which it needs while its shard moves.
        if was_stale and source.claims is not None:
            self.claim = source.claims.claim_for(self.schema.name, self.key)
        if self.lifetime is not None:
            await prepare_to_load(self, self.lifetime, epoch)
        address = self.schema.table, self.key
        row = await source.read(address, None)
        if is_head(row[2]):
            row = await source.read_with_blocks(address)
        record = Record(self.schema, self.key, row)
        if record.value is None:
            record.start_from(actor)
        if record.typed_key is None and type(key_of(actor)) not in keys.SIMPLE:
            with contextlib.suppress(TypeError):  # a scan then gives the plain key
                record.typed_key = keys.typed_tree(key_of(actor))
        record.allow_blocks()
        self.record, self.epoch = record, epoch
        self.is_known_stored = self.is_unloaded = False
        # Store such a state in a transaction of its own, as even a handler that raises may
        # reveal a part of it.
        if record.is_unsaved and may_save:
            saving = Transaction(self.waiters, self, actor)
            saving.submit()
            saving.outcome()

    async def erase_if_expired(self, actor: DurableActor[S]) -> None:
        """Erase an expired state. Unlike a transaction, this stores no initial one in its place."""
        if self.lifetime is not None and self.needs_load():
            await self.load(actor, may_save=False)
            self.is_unloaded = self.record is not None and self.record.is_unsaved

    def release(self) -> None:
        """Give up what the store keeps for the entity, which has stopped."""
        self.waiters.idle_states.remove(self)
        if self.lifetime is not None:
            self.waiters.source.hold((self.schema.table, self.key), False)

    async def wait_for_recipients(self) -> None:
        """Wait until the entity's messages have room, unless a recipient is waiting for it."""
        outgoing = self.outgoing
        while outgoing is not None and outgoing.is_full() and outgoing.waiting:
            if not await outgoing.wait_for_room():
                break

    async def wait_for_commits(self) -> None:
        """Wait until each of the entity's commits so far has succeeded or failed."""
        if self.pending and self.last_batch is not None:
            await self.waiters.when_settled(self.last_batch)

    async def handle(
        self, actor: DurableActor[S], method: Callable[..., object], args: tuple[object, ...]
    ) -> object:
        """Run a handler as a transaction, and return what `finish_message` does."""
        try:
            transaction = await transact(partial(self.begin, actor), method, (actor, *args))
        except StoreError as error:  # the state could not be read
            refuse(actor, error)
            return None
        return finish_message(actor, transaction)

    async def resume(
        self,
        actor: DurableActor[S],
        method: Callable[..., object],
        args: tuple[object, ...],
        first: Transaction,
    ) -> object:
        """Go on with the transaction `first`, whose plain method has left something to await."""
        CURRENT.set(None)  # the context outlives this try; `attempt` sets it for each try
        args = (actor, *args)
        inputs = SavedInputs(method, args, has_run=True)
        try:
            await attempt(first, first.outcome, (), inputs)
            transaction = await Redo(partial(self.begin, actor), method, args, inputs).after(first)
        except StoreError as error:
            refuse(actor, error)
            return None
        finally:
            inputs.release(first)
        return finish_message(actor, transaction)

    async def run_hook(
        self, actor: DurableActor[S], method: Callable[..., object], args: tuple[object, ...]
    ) -> object:
        """Run a hook as a transaction. Unlike a handler, it waits for its own commit."""
        transaction = await transact(partial(self.begin, actor, True), method, (actor, *args))
        await transaction.settled()
        return transaction.outcome()

    async def stop(self, actor: DurableActor[S], on_stop: Callable[..., object] | None) -> None:
        """Run `on_stop` if the state was ever loaded, then wait for commits and async actions."""
        try:
            if on_stop is not None and self.record is not None:
                if self.needs_load():  # an initial state must not take the place of a deleted one
                    await self.load(actor, may_save=False)
                    self.record.is_unsaved = self.record.is_unsaved and self.record.version != 0
                await self.run_hook(actor, on_stop, ())
        finally:
            await self.wait_for_commits()
            self.release()
            if self.actions:
                await asyncio.wait(self.actions)


def entity_of(actor: DurableActor[S]) -> Entity:
    """Return the actor's `Entity`, which is made at first use."""
    entity: Entity | None = actor._reactor_entity
    if entity is None:
        cls = type(actor)
        try:
            key = key_of(actor)
        except AttributeError:
            name = cls.__name__
            raise TypeError(f"{name} is durable; reach it by system.entities({name})") from None
        schema = cls.__extension__.schema_of(cls)
        store = system_of(actor).store
        entity = actor._reactor_entity = Entity(store._waiters(), schema, key_encoding.encode(key))
        entity.lifetime = store._lifetime_of(cls)
    return entity
