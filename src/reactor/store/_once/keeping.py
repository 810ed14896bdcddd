"""The fast path of `once` in an entity: running a plain handler for a new token, and keeping its
result.

Everything that may wait is in `kept_calls`. That module is not compiled, because a plain handler
may return only a native coroutine.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from reactor._base.keywords import with_keywords
from reactor._values.calls import CallCodecs
from reactor._values.codec import ValueCodec
from reactor._values.refusal import Refusal
from reactor.extension import method_named
from reactor.store._backends.base import ANY
from reactor.store._commit.transactions import CURRENT, IMMUTABLE, Transaction
from reactor.store._entities.handling import PlainHandler
from reactor.store._once.kept_rows import NO_RESULT, data_of
from reactor.store._once.stamps import DIGEST_END, TOKEN_END
from reactor.store._once.token_filter import TokenFilter
from reactor.store._tables.records import LIMITS, PLAIN, first_version

if TYPE_CHECKING:
    from reactor.store._entities.entity import Entity

current_transaction = CURRENT.get


class OnceHandler:
    """Wraps the variant of a plain method, as `PlainHandler` does any other.

    A method that has ever returned a coroutine has the actor's attributes saved before each call.
    The variant does that to look a token up. So a token that is known to be new goes to a twin of
    the variant, which has a profile of its own.
    """

    def __init__(self, variant: Any, entity_of: Callable[..., Entity]) -> None:
        self.for_any_token = PlainHandler(variant, entity_of)
        self.for_new_token = PlainHandler(variant._reactor_call_anew, entity_of)

    def call(self, actor: Any, /, *args: Any, **keywords: object) -> object:
        entity = actor._reactor_entity
        tokens: TokenFilter | None = None if entity is None else entity.tokens
        handler = self.for_any_token
        if tokens is not None and not tokens.may_have(entity.key + args[0][:TOKEN_END]):
            handler = self.for_new_token
        return handler.run(actor, with_keywords(args, keywords) if keywords else args)


class ResultKeeper:
    """Calls one method and keeps its results. All threads share it."""

    def __init__(self, name: str, adapter: Callable[..., object] | None) -> None:
        self.name = name
        self.adapter = adapter  # for a method that does not take the actor first, as a static one
        self.codecs: dict[type, tuple[CallCodecs, ValueCodec]] = {}

    def call(
        self, actor: Any, stamp: bytes, args: tuple[object, ...], keywords: dict[str, object]
    ) -> object:
        """Run a plain method. The result is a coroutine if that takes a wait."""
        entity: Entity = actor._reactor_entity
        tokens: TokenFilter | None = entity.tokens
        key = entity.key + stamp[:TOKEN_END]
        if tokens is None or tokens.may_have(key):
            return self.look_up_and_call(actor, stamp, args, keywords)
        stashes = entity.stashes
        value = self.run_method(actor, args, keywords)
        if type(value) not in IMMUTABLE and inspect.isawaitable(value):
            return self.await_and_keep(actor, stamp, value, stashes)
        if entity.stashes == stashes:
            self.keep(actor, entity, key, stamp, value)
        return value

    def run_method(
        self, actor: object, args: tuple[object, ...], keywords: dict[str, object]
    ) -> object:
        method = self.adapter or getattr(type(actor), self.name)
        if len(args) == 1 and not keywords:  # unpacking builds a second tuple
            return method(actor, args[0])
        return method(actor, *args, **keywords)

    def keep(self, actor: object, entity: Entity, key: bytes, stamp: bytes, value: object) -> None:
        """Add the result's row to the running transaction. It replaces one whose day is over."""
        call, codec = self.codecs_of(type(actor))
        try:
            result = NO_RESULT if value is None else codec.encode(value)
        except Refusal as refusal:
            raise call.refusal("return", refusal, "kept for once()") from refusal
        transaction: Transaction = current_transaction()
        table, data = entity.kept_table, data_of(stamp[TOKEN_END:DIGEST_END], result)
        now = transaction.waiters.store._time_of_write(table)
        transaction.write_letter((table, key), [table, key, ANY, first_version(), 1, data, now])
        tokens: TokenFilter | None = entity.tokens
        if tokens is not None:
            tokens.add(key)

    def codecs_of(self, cls: type) -> tuple[CallCodecs, ValueCodec]:
        """Return the method's codecs in this class, and among them that of its result."""
        if cls not in self.codecs:
            call = CallCodecs(method_named(cls, self.name), cls, self.name, False, PLAIN, LIMITS)
            self.codecs[cls] = call, call.codec_of(call.result)
        return self.codecs[cls]

    def look_up_and_call(
        self, actor: Any, stamp: bytes, args: tuple[object, ...], keywords: dict[str, object]
    ) -> Awaitable[object]:
        raise NotImplementedError

    def await_and_keep(
        self, actor: Any, stamp: bytes, value: object, stashes: int
    ) -> Awaitable[object]:
        raise NotImplementedError
