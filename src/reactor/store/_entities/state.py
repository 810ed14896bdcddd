"""`self.state` of a durable actor, which only the running transaction of that actor can reach."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from reactor.store._commit.transactions import CURRENT, Transaction
from reactor.store._entities.owner import Owner
from reactor.store._errors import StoreError
from reactor.store._tables.records import Record

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor

S = TypeVar("S")

current_outbox = CURRENT.get


class StateAttribute:
    """The descriptor behind `self.state`, which reads and sets the value of the entity's record.

    It is a data descriptor, so no instance attribute can shadow the state that is stored.
    """

    def __get__(self, actor: DurableActor[S] | None, owner: object) -> object:
        return self if actor is None else _record_of(actor).value

    def __set__(self, actor: DurableActor[S], value: object) -> None:
        _record_of(actor).value = value


def _record_of(actor: DurableActor[S]) -> Record:
    """Return the actor's record, or raise if the calling task may not use its state."""
    outbox = current_outbox()
    if type(outbox) is Transaction:
        transaction: Transaction = outbox
        if transaction.actor is actor and transaction.is_running():
            if transaction.journal is not None:
                transaction.check_task()
                transaction.journal.note_state_use()
            if transaction.clearing is not None:
                transaction.clearing.is_state_used = True
            return transaction.owner.record  # type: ignore[union-attr, return-value]
    entity: Owner | None = actor._reactor_entity
    if entity is None or entity.record is None:
        raise AttributeError(
            "the state is there in handlers and hooks, and not yet in __init__;"
            " initial_state() gives that of a new key"
        )
    # Code with no transaction in its context is let through while a handler runs. It may be
    # working for that handler, since `run_in_executor` does not pass the context on.
    is_outside = type(outbox) is Transaction or (outbox is not None and not outbox.is_open())
    if is_outside or not entity.is_running:
        raise StoreError(
            f"self.state of {type(actor).__name__} is used by a task whose handler has ended, so a"
            " change would be lost. Await the task in the handler, or have it tell the entity"
        )
    return entity.record
