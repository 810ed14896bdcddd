"""`DurableActor`, and the extension that runs it."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Awaitable, Callable, Coroutine
from datetime import datetime, timedelta
from types import EllipsisType
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar

from reactor import Actor, System
from reactor._base.keywords import with_keywords
from reactor._values import variation
from reactor.extension import (
    Extension,
    built_in,
    fallback,
    hook,
    key_of,
    own_call,
    retry_of,
    system_of,
)
from reactor.store._backends.base import ANY, ENTITIES, REMINDERS
from reactor.store._commit import transactions
from reactor.store._commit.side_effects import Unstash
from reactor.store._entities import erasure
from reactor.store._entities.entity import Entity, entity_of
from reactor.store._entities.handling import PlainHandler
from reactor.store._entities.state import StateAttribute
from reactor.store._entities.streams import in_transactions
from reactor.store._errors import CommitUnknown, Fenced
from reactor.store._expiry.lifetimes import EXPIRE, check_expire_after
from reactor.store._letters import delivery, letter_rows, reminders, retries, schedules
from reactor.store._letters.current import LetterAttribute
from reactor.store._letters.delivery_report import DeliveryReport
from reactor.store._letters.failure_hook import takes_letter_and_error
from reactor.store._letters.letter_rows import Letter
from reactor.store._letters.migration import LetterCall
from reactor.store._letters.schedules import Cron, Every
from reactor.store._once import stamps, variants
from reactor.store._once.keeping import OnceHandler
from reactor.store._redo.task_changes import ObservedTask
from reactor.store._retry import Retry
from reactor.store._tables import key_encoding
from reactor.store._tables.records import TableSchema

S = TypeVar("S")
P = ParamSpec("P")

IDLE = 300.0  # seconds; the default of `idle=` for durable entities


class Durability(Extension):
    """The extension that makes each handler and hook of a `DurableActor` a transaction."""

    stores_state = True

    def schema_of(self, cls: type[DurableActor[Any]]) -> TableSchema:
        """Return the class's schema. It is made at first use, when its annotations can resolve."""
        if "_reactor_schema" not in vars(cls):
            state_type = _state_type(cls)
            if state_type is None or isinstance(state_type, TypeVar):
                name = cls.__name__
                raise TypeError(f"{name} must name its state, as class {name}(DurableActor[State])")
            migrate = None if cls.migrate is DurableActor.migrate else cls.migrate
            made = TableSchema(
                ENTITIES, cls._reactor_table, state_type, cls._reactor_version, migrate
            )
            if cls.initial_state is DurableActor.initial_state:
                made.initial_variation = variation.of_initial_state(state_type, None, None)
            cls._reactor_schema = made
        return cls._reactor_schema

    def wrap(
        self, cls: type, name: str, method: Callable[..., object], reentrant: bool
    ) -> Callable[..., object]:
        def on_stop(actor: DurableActor[S]) -> object:
            entity, own = actor._reactor_entity, None if method is DurableActor.on_stop else method
            if entity is not None and (own is not None or entity.pending or entity.actions):
                return entity.stop(actor, own)
            if entity is not None:
                entity.release()
            return None

        async def run_hook(actor: DurableActor[S], *args: object) -> object:
            return await entity_of(actor).run_hook(actor, method, args)

        async def handle(actor: DurableActor[S], /, *args: object, **keywords: object) -> object:
            if keywords:
                args = with_keywords(args, keywords)
            return await entity_of(actor).handle(actor, method, args)

        if reentrant:
            raise TypeError(f"{cls.__name__}.{name} is a transaction, so it cannot be reentrant")
        if method is DurableActor.deliver_letters:
            return delivery.deliver
        if name == EXPIRE:
            return method
        if name == "on_stop":
            return on_stop
        if name == "on_start":
            method = reminders.keeping_schedules(method)
        if name in ("on_start", "on_terminated"):
            return run_hook
        if inspect.iscoroutinefunction(method):
            return handle
        if name.endswith(letter_rows.ONCE_SUFFIX):
            return OnceHandler(method, entity_of).call
        return PlainHandler(method, entity_of).call  # a bound method is quicker than `__call__`

    def wrap_generator(
        self, cls: type, name: str, method: Callable[..., object], reentrant: bool
    ) -> Callable[..., object]:
        label = f"{cls.__name__}.{name}"
        if reentrant:
            raise TypeError(f"each stretch of {label} is a transaction, so it cannot be reentrant")
        return in_transactions(label, method)

    def wrap_task(self, actor: DurableActor[S], awaitable: Awaitable[Any]) -> Awaitable[Any]:
        return ObservedTask(actor, awaitable)

    def entity_limits(
        self, system: System, cls: type[DurableActor[Any]]
    ) -> tuple[float | None, int | None]:
        self.schema_of(cls)
        variants.add_variants(cls, DurableActor)
        groups = system.threads * max(system.processes, 1)
        return IDLE, max(system.store._storage.cache // groups, 1)

    def on_entities(self, system: System, cls: type[DurableActor[Any]]) -> None:
        system.store._register(cls, self.schema_of(cls).name)

    def cluster_name(self, cls: type[DurableActor[Any]]) -> str:
        return self.schema_of(cls).name

    async def take_shards(
        self,
        system: System,
        cls: type[DurableActor[Any]],
        shards: list[int],
        token: int,
        spared: list[int],
    ) -> None:
        await system.store._take_shards(self.cluster_name(cls), shards, token, spared)

    async def hand_over(self, system: System, cls: type) -> None:
        await system.store._hand_over()

    def drop_shards(self, system: System, cls: type[DurableActor[Any]], shards: list[int]) -> None:
        system.store._drop_shards(self.cluster_name(cls), shards)

    def once_token(self, cls: type, token: object) -> bytes:
        return stamps.encode_token(token)

    def once_message(
        self,
        cls: type,
        token: bytes,
        name: str,
        args: tuple[object, ...],
        keywords: dict[str, object],
        is_ask: bool,
    ) -> tuple[Callable[..., object], bytes]:
        variant, stamper = variants.sender_of(cls, DurableActor, name)
        return variant, stamper.stamp(token, args, keywords, is_ask)

    def is_failover(self, error: BaseException) -> bool:
        return isinstance(error, Fenced | CommitUnknown)


class DurableActor(Actor, Generic[S]):
    """An entity whose `state` is stored. Each handler is a transaction.

    A subclass takes two keywords: `table`, which is the class's own name by default, and the
    `version` of its state.
    """

    __module__ = "reactor.store"
    __extension__ = Durability()

    _reactor_table: ClassVar[str]
    _reactor_version: ClassVar[int] = 1
    _reactor_letter_version: ClassVar[int] = 1
    _reactor_expire_after: ClassVar[float | None] = None
    _reactor_schema: ClassVar[TableSchema]  # set by `Durability.schema_of`
    _reactor_entity: Entity | None = None

    state: S
    """The stored state. Change it in place or replace it, only while a handler or a hook runs."""

    letter = fallback(LetterAttribute())
    """The `Letter` that has started the running handler, or None if no letter has."""

    def __init_subclass__(
        cls,
        *,
        table: str | None = None,
        version: int | None = None,
        letter_version: int | None = None,
        expire_after: float | timedelta | EllipsisType | None = ...,
        **options: object,
    ) -> None:
        super().__init_subclass__(**options)
        if expire_after is not ...:
            cls._reactor_expire_after = check_expire_after(expire_after)
        cls.state = StateAttribute()  # type: ignore[assignment]  # hides any default
        cls._reactor_table = cls.__name__ if table is None else table
        cls._reactor_version = cls._reactor_version if version is None else version
        if letter_version is not None:
            cls._reactor_letter_version = letter_version
        _check_letter_settings(cls)

    @hook
    def initial_state(self) -> S:
        """Return the state for a key that has no record. By default that is `State()`.

        This may be called twice for one key, to see whether the result varies. A state that would
        differ the next time is stored at once.
        """
        state: S = type(self).__extension__.schema_of(type(self)).record_type()
        return state

    @staticmethod
    @hook
    def migrate(data: Any, version: int, /) -> Any:
        """Turn a state of `version`, as dicts and lists, into one of the next version."""
        raise NotImplementedError

    @fallback
    @staticmethod
    @hook
    def migrate_letter(call: LetterCall, version: int, /) -> object:
        """Change a stored call of that `letter_version`, in place, into one of the next version."""
        raise NotImplementedError

    @fallback
    @built_in
    def on_letter_failed(self, letter: Letter, error: BaseException, /) -> object:
        """Called as a transaction when a letter to this entity has used up its attempts.

        Return True if that settles the matter, and the letter is deleted. Otherwise it is kept as
        failed. If this raises, it is rolled back and tried again as a letter would be.
        """
        return None

    @built_in
    def remind(
        self,
        name: str,
        when: float | timedelta | datetime | Every | Cron,
        method: Callable[Concatenate[Self, P], object],
        /,
        *args: P.args,
        **keywords: P.kwargs,
    ) -> None:
        """Have a method, which may be private, called later, even across restarts.

        `when` is seconds or a `timedelta` from now, or an aware `datetime`; a time in the past is
        now. With an `Every` or a `Cron` the reminder repeats until it is forgotten. It replaces one
        of the same name.
        """
        store = system_of(self).store
        due, repetition = schedules.first_due(when, store._clock.time())
        call = own_call(self, method, args, keywords)
        transaction, table, key = self._reactor_reminder(name)
        content = letter_rows.pack_call(type(self), key_of(self), *call, store._tracer)
        content.name, content.id, content.repetition = name, letter_rows.new_id(), repetition
        transaction.write_letter((table, key), letter_rows.written(table, key, ANY, content, due))

    @built_in
    def forget(self, name: str, /) -> None:
        """Cancel the reminder of this name, if there is one."""
        transaction, table, key = self._reactor_reminder(name)
        transaction.write_letter((table, key), letter_rows.removed(table, key, ANY))

    @fallback
    @built_in
    def clear_state(self) -> None:
        """Delete the entity's record and its reminders at the commit.

        The state is `initial_state()` from now on, and a change to it makes a new record.
        """
        erasure.clear(self, self._reactor_transaction("clear its state"))

    @built_in
    def stash(self) -> None:
        """Stash the message as any actor does. A durable tell or a reminder cannot be stashed."""
        if entity_of(self).is_delivering:
            raise RuntimeError("a durable tell or a reminder cannot be stashed; raise to retry it")
        super().stash()
        entity_of(self).stashes += 1

    @built_in
    def unstash(self) -> None:
        """Unstash once the handler has returned. A rollback leaves the stash as it is."""
        transaction = transactions.current(system_of(self).store)
        if transaction is None:
            super().unstash()
        else:
            transaction.add(Unstash(super().unstash, None))

    @hook
    def on_stop(self) -> object:
        """Called as a transaction when the entity stops, which includes being passivated."""
        return None

    async def deliver_letters(
        self, reminder: bytes | None, limit: int, max_bytes: int, is_trial: bool, /
    ) -> DeliveryReport | None:
        """Handle the tells or the reminder that are due. Only the store sends this message.

        The annotations matter: an entity may be on another node than the owner of its shard.
        """
        result = delivery.deliver(self, reminder, limit, max_bytes, is_trial)
        return await result if isinstance(result, Coroutine) else result

    @classmethod
    def _reactor_has_hook(cls) -> bool:
        """Whether the class overrides `on_letter_failed`, and has no other use for the name."""
        if getattr(cls, retries.HOOK, None) is DurableActor.on_letter_failed:
            return False
        return takes_letter_and_error(cls, retries.HOOK)

    def _reactor_transaction(self, what: str) -> transactions.Transaction:
        """Return the entity's running transaction, or raise an error that it cannot do `what`."""
        entity, transaction = entity_of(self), transactions.current(system_of(self).store)
        if transaction is None or transaction.owner is not entity or not transaction.is_running():
            raise RuntimeError(f"only a handler or a hook of the entity can {what}")
        return transaction

    def _reactor_reminder(self, name: str) -> tuple[transactions.Transaction, str, bytes]:
        """Return the running transaction, and the table and key of the reminder's row."""
        if not isinstance(name, str):
            raise TypeError(f"a reminder's name must be a string, got {name!r}")
        entity, transaction = entity_of(self), self._reactor_transaction("change its reminders")
        return (
            transaction,
            f"{REMINDERS}:{entity.schema.name}",
            entity.key + key_encoding.encode(name),
        )


async def _expire(actor: DurableActor[S]) -> None:
    """The message `EXPIRE`. Its name is no identifier, so that no subclass can have it too."""
    await entity_of(actor).erase_if_expired(actor)


DurableActor.state = StateAttribute()  # type: ignore[misc]
setattr(DurableActor, EXPIRE, _expire)


def _check_letter_settings(cls: type[DurableActor[Any]]) -> None:
    version = cls._reactor_letter_version
    if type(version) is not int or not 1 <= version < 2**31:
        raise ValueError(f"letter_version must be a positive integer, got {version!r}")
    if version > 1 and cls.migrate_letter is DurableActor.migrate_letter:
        raise TypeError(
            f"{cls.__name__} has letter_version={version}, so it needs a static method"
            " migrate_letter(call, version)"
        )
    for name, member in vars(cls).items():
        if not isinstance(retry_of(member), Retry | None):
            raise TypeError(f"{cls.__name__}.{name} needs a policy such as retry=Retry(attempts=3)")


def _state_type(cls: type) -> Any:
    """Return the `S` of the class's `DurableActor[S]`, also through generic bases, or None."""
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = typing.get_origin(base) or base
        if isinstance(origin, type) and issubclass(origin, DurableActor):
            found = (
                vars(origin)["__parameters__"][0] if origin is DurableActor else _state_type(origin)
            )
            given = dict(zip(vars(origin)["__parameters__"], typing.get_args(base), strict=False))
            if isinstance(found, TypeVar):
                return given.get(found, found)
            if typing.get_origin(found) and getattr(found, "__parameters__", ()):
                return found[tuple(given.get(each, each) for each in found.__parameters__)]
            return found
    return None
