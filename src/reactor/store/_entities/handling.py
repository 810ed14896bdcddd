"""The fast path of a message to an entity whose state is loaded.

Everything that may wait is in `entity`. That module is not compiled, because a plain handler may
return only a native coroutine.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from reactor._base.keywords import KeywordNames, call_with, with_keywords
from reactor.extension import defer_outcome, defer_reply
from reactor.store._commit.inputs import save_attributes, submit_plain
from reactor.store._commit.transactions import CURRENT, IMMUTABLE, Transaction, is_store_failure
from reactor.store._redo.method_profiles import MethodProfile, Usage, profile_of

if TYPE_CHECKING:
    from reactor import Actor
    from reactor.store._entities.actor import DurableActor
    from reactor.store._entities.entity import Entity

S = TypeVar("S")

set_current = CURRENT.set
PLAIN = Usage.PLAIN


def finish_message(actor: Actor, transaction: Transaction) -> object:
    """Return the handler's result, or defer the answer if the transaction is still pending.

    An asker hears only once the transaction has been settled. A tell that the store fails, now or
    at the commit, becomes a dead letter. Any other exception of a tell is raised here at once, as a
    crash.
    """
    error = transaction.error
    if transaction.is_pending:
        is_crash = error is not None and not is_store_failure(error)
        transaction.answer = defer_reply(actor) if is_crash else defer_outcome(actor)
        if transaction.answer is not None:
            return None
    elif error is not None:
        refuse(actor, error)
        return None
    return transaction.outcome()


def refuse(actor: Actor, error: BaseException) -> None:
    """End the message with this error. A failure of the store does not crash the actor."""
    answer = defer_outcome(actor) if is_store_failure(error) else None
    if answer is None:
        raise error
    answer.refuse(error)


class PlainHandler:
    """Wraps a method that is not async. It needs a Task only to load or to wait for room."""

    def __init__(self, method: Callable[..., object], entity_of: Callable[..., Entity]) -> None:
        self.method = method
        self.entity_of = entity_of
        self.profile: MethodProfile | None = None  # for the calls that are given no function

    def call(self, actor: DurableActor[S], /, *args: object, **keywords: object) -> object:
        return self.run(actor, with_keywords(args, keywords) if keywords else args)

    def run(self, actor: DurableActor[S], args: tuple[object, ...]) -> object:
        entity = actor._reactor_entity
        if entity is None:
            entity = self.entity_of(actor)
        if not entity.is_ready():
            return entity.handle(actor, self.method, args)
        transaction = Transaction.__new__(Transaction)
        transaction.prepare(entity.waiters, entity, actor)
        if self.profile is None:
            self.profile = profile_of(actor, self.method, ())
        must_save = self.profile.usage is not PLAIN
        for argument in args:
            if type(argument) not in IMMUTABLE and type(argument) is not KeywordNames:
                transaction.may_share = True
                must_save = must_save or callable(argument)
        set_current(transaction)  # the context is this message's own
        saved = None
        try:
            if must_save:
                saved = save_attributes(transaction, self.method, args)
            # Unpacking builds a second tuple, and most messages have one argument.
            if len(args) == 1:
                value = self.method(actor, args[0])
            elif args and type(args[-1]) is KeywordNames:
                value = call_with(self.method, actor, args)
            else:
                value = self.method(actor, *args)
            transaction.value = value
        except Exception as error:
            transaction.error = error
        except BaseException as error:
            transaction.abandon(error)
            raise
        else:
            is_awaitable: bool = type(value) not in IMMUTABLE and inspect.isawaitable(value)
            if is_awaitable or transaction.clearing is not None:
                return entity.resume(actor, self.method, args, transaction)
        if saved is None:
            transaction.submit()
        else:
            submit_plain(transaction, saved)
        return finish_message(actor, transaction)
