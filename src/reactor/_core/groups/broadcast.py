"""`Pool.broadcast`: list a pool's members, and send each an ordinary ask.

The listing waits in the pool's queue like a message, so that everything sent before the broadcast
has begun by the time that the members are asked.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reactor._base.errors import ActorStopped
from reactor._core.messaging.message import ReplyCore

if TYPE_CHECKING:
    from reactor._core.groups.pool_ref import Pool

# Each member's `Ref`, and whether overload control has added that member.
Members = list[tuple[Any, bool]]


async def ask_members(
    pool: Pool[object],
    method: Callable[..., object],
    args: tuple[object, ...],
    keywords: dict[str, object],
) -> list[object]:
    """Return each member's result. Once all have ended, raise the first member's exception."""
    priority = pool._handler_of(method).priority
    timeout: Any = keywords.get("timeout")
    async with asyncio.timeout(timeout):
        members: Members = await pool._list_members(priority)
    if not members:
        raise pool._home.stopped_error() if pool._home.stopping else _stopped(pool)
    replies: list[ReplyCore] = []
    results: list[object] = []
    errors: list[Exception] = []
    try:
        for member, _ in members:
            replies.append(member.ask(method, *args, **keywords))
            replies[-1].is_quiet = True
        # One by one, as a deadlock is detected only through an ask that is awaited itself.
        for (member, is_extra), reply in zip(members, replies, strict=True):
            try:
                results.append(await reply)
            except Exception as error:
                may_have_left = is_extra and isinstance(error, ActorStopped)
                if not may_have_left or (member, True) in await pool._list_members(priority):
                    errors.append(error)
    finally:
        withdraw(replies)
    if errors:
        raise errors[0]
    return results


def withdraw(replies: list[ReplyCore]) -> None:
    """Give up the asks that are not over, and keep the failures of the others from being logged."""
    for reply in replies:
        if not reply.cancel() and not reply.cancelled():
            reply.exception()


async def joined_members(listings: list[ReplyCore]) -> Members:
    """Return the members of all the parts of one pool."""
    try:
        return [(ref, is_extra) for listing in listings for ref, is_extra in await listing]
    finally:
        withdraw(listings)


def _stopped(pool: Pool[object]) -> ActorStopped:
    return ActorStopped(f"{pool._home} has stopped")
