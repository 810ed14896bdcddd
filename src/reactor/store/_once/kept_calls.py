"""The entity's side of `once`: finding a kept result, or running the handler and keeping its own.

This code runs within the message's transaction. An entity runs one at a time, and a read sees the
commits that are still pending, so a repeat finds the row however soon it comes. Like any
transaction, the repeat is answered only once those commits are stored.
"""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from reactor.store._backends.base import PAGE, ScannedRow
from reactor.store._backends.paging import page_end
from reactor.store._errors import BadRecord, ResultDeleted, TokenReused
from reactor.store._expiry.lifetimes import cutoff
from reactor.store._once import kept_rows
from reactor.store._once.keeping import ResultKeeper
from reactor.store._once.stamps import DIGEST_END, TOKEN_END, TOLD
from reactor.store._once.token_filter import TokenFilter
from reactor.store._tables.key_encoding import PAST
from reactor.store._tables.key_ranges import row_at

if TYPE_CHECKING:
    from reactor.store._entities.entity import Entity


class KeptCalls(ResultKeeper):
    """Runs the calls of one method that come through `once`. All threads share it."""

    async def look_up_and_call(
        self, actor: Any, stamp: bytes, args: tuple[object, ...], keywords: dict[str, object]
    ) -> object:
        entity: Entity = actor._reactor_entity
        row = await _kept_row(entity, entity.key + stamp[:TOKEN_END])
        if row is not None:
            return self.repeat(actor, stamp, row[3])
        stashes = entity.stashes
        value = self.run_method(actor, args, keywords)
        return await self.await_and_keep(actor, stamp, value, stashes)

    async def await_and_keep(self, actor: Any, stamp: bytes, value: object, stashes: int) -> object:
        entity: Entity = actor._reactor_entity
        if inspect.isawaitable(value):
            value = await value
        if entity.stashes == stashes:  # else the call has been stashed, and comes again
            self.keep(actor, entity, entity.key + stamp[:TOKEN_END], stamp, value)
        return value

    def repeat(self, actor: object, stamp: bytes, data: bytes) -> object:
        """Return the kept result, or raise the reason why the repeat cannot have it."""
        call, codec = self.codecs_of(type(actor))
        try:
            digest, result = kept_rows.content_of(data)
            is_same = digest == stamp[TOKEN_END:DIGEST_END]
            if is_same and (stamp.endswith(TOLD) or result == kept_rows.NO_RESULT):
                return None
            if is_same and result is not None:
                return codec.decode(result)
        except Exception as error:
            raise BadRecord(
                f"{call.label} has run for this token, but its result does not load: {error}"
            ) from error
        if not is_same:
            raise TokenReused(
                f"{call.label} was not run: its token has been used for another method or other"
                " arguments. Give each operation a token of its own"
            )
        raise ResultDeleted(
            f"{call.label} has run for this token and is not run again, but its result has been"
            " deleted with the entity's state"
        )


async def _kept_row(entity: Entity, key: bytes) -> ScannedRow | None:
    """Return the row of a token, unless its day is over."""
    source, tokens = entity.waiters.source, entity.tokens
    if tokens is None:
        tokens = entity.tokens = TokenFilter(entity.key, entity.key + PAST)
    if tokens.may_have(key) and tokens.wants_page():
        page = await source.scan(entity.kept_table, tokens.unread_from, tokens.stop, PAGE, None)
        tokens.add_page([row[0] for row in page], page_end(page, tokens.stop, PAGE))
    row = await row_at(source, entity.kept_table, key) if tokens.may_have(key) else None
    if row is None or row[4] is None:
        return row
    return row if row[4] > cutoff(entity.waiters.store._clock, kept_rows.KEPT_FOR) else None
