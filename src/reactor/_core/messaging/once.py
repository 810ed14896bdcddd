"""Sending through `ref.once(token)`, and sending an ask again when its actor's process is lost.

The class's `Extension` turns each call into a message that takes effect only once. An ask to
another process gets a reply of its own, whose recipient is a `Resender`. That has one *attempt*
under way at a time, or is pausing before the next, and ends the reply with the last one's outcome.
It is the `sender` of that attempt, so a search for deadlocks can go from either reply to the other.

A `Resender` belongs to its reply's thread from `follow` on. Any thread may use a `OnceCore`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from reactor._base.errors import ActorStopped
from reactor._base.keywords import split_keywords, without_partial
from reactor._core.actors.handlers import ABSENT, Extension, extension_of
from reactor._core.messaging import outboxes
from reactor._core.messaging.message import Message, Recipient, ReplyCore
from reactor._core.messaging.refcore import RefCore
from reactor._core.scheduling import calls

MAX_LOSSES = 3  # resends after the actor's process has ended; the message may be what ends it
MAX_RESENDS = 10  # of an ask that has no timeout
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 1.0  # seconds


class OnceCore:
    """The compiled part of `Once`."""

    def __init__(self, ref: RefCore, token: object) -> None:
        self._ref = ref
        cls = self._ref._cell.kind.cls
        self._extension = extension_of(cls)
        self._token = self._extension.once_token(cls, token)

    def tell(self, method: Any, /, *args: Any, **keywords: Any) -> None:
        """Queue the call, which is skipped if one with this token has taken effect."""
        variant, args = self._message(method, args, keywords, False)
        ref: Any = self._ref
        ref.tell(variant, *args)

    def ask(self, method: Any, /, *args: Any, timeout: Any = ABSENT, **keywords: Any) -> Any:
        """Queue the call. The reply is its result, or that of an earlier one with this token."""
        variant, stamped = self._message(method, args, keywords, True)
        ref: Any = self._ref
        if timeout is ABSENT:
            first = ref.ask(variant, *stamped)
        else:
            first = ref.ask(variant, *stamped, timeout=timeout)
        if not self._ref._cell.packs_arguments():
            return first
        send = partial(self._ask_again, stamped[0], method, args, keywords)
        is_sharded = self._ref._cell.cluster_name() is not None
        return Resender(self._extension, first, send, is_sharded).reply

    def _ask_again(
        self, stamp: object, method: object, args: tuple[object, ...], keywords: dict[str, object]
    ) -> Any:
        """Return a new attempt, or None if the caller has changed the arguments meanwhile."""
        variant, stamped = self._message(method, args, keywords, True)
        ref: Any = self._ref
        return ref.ask(variant, *stamped) if stamped[0] == stamp else None

    def _message(
        self, method: object, args: tuple[object, ...], keywords: dict[str, object], is_ask: bool
    ) -> tuple[Callable[..., object], tuple[object, ...]]:
        """Return what to send: a method that has the keywords, and a stamp and the arguments."""
        if isinstance(method, partial):
            method, args = without_partial(method, args, keywords)
            args, keywords = split_keywords(args)
        kind = self._ref._cell.kind
        handler = kind.resolve(method)
        if handler.batch_limit:
            raise TypeError(f"{handler.name} is a batch handler, and cannot be sent through once()")
        variant, stamp = self._extension.once_message(
            kind.cls, self._token, handler.name, args, keywords, is_ask
        )
        return partial(variant, **keywords) if keywords else variant, (stamp, *args)


class Resender(Recipient):
    """Stands between an asker's reply and the attempts that are made for it."""

    def __init__(
        self,
        extension: Extension,
        first: ReplyCore,
        send: Callable[[], ReplyCore | None],
        is_sharded: bool,
    ) -> None:
        self.is_sharded = is_sharded  # the actor is an entity of a cluster
        self.extension = extension
        self.send = send
        self.context = copy_context()
        self.attempt = first
        self.losses = self.resends = 0
        self.reply = ReplyCore(first.thread)
        self.prepare_reply(self.reply, first)

    def prepare_reply(self, reply: ReplyCore, first: ReplyCore) -> None:
        reply.handler, reply.deadline, reply.sender = first.handler, first.deadline, first.sender
        reply.first, reply.second, reply.rest = ABSENT, ABSENT, ()
        reply.recipient, reply.is_ask = self, True
        if not calls.run_on(first.thread, self.follow):
            reply.refused(calls.system_stopped())

    def __repr__(self) -> str:
        return "an entity" if self.attempt.recipient is None else repr(self.attempt.recipient)

    def follow(self) -> None:
        self.attempt.sender = self
        self.attempt.subscribe(self.on_attempt_end)

    def on_attempt_end(self) -> None:
        attempt = self.attempt
        reply = self.reply
        if reply.done():
            if not attempt.has_succeeded():
                attempt.claim_error()
        elif attempt.has_succeeded():
            reply.succeed(attempt.value)
        elif self.may_resend():
            attempt.claim_error()
            pause = min(FIRST_PAUSE * 2 ** min(self.resends, MAX_RESENDS), LONGEST_PAUSE)
            self.resends += 1
            pausing = calls.run_task(reply.thread, partial(asyncio.sleep, pause))
            pausing.subscribe(partial(self.resend, pausing))
            return
        else:
            self.give_error()
        self.forget()

    def may_resend(self) -> bool:
        """Whether the attempt has failed because its actor's process or shard was lost."""
        attempt = self.attempt
        if self.reply.deadline == 0 and self.resends >= MAX_RESENDS:
            return False
        if not isinstance(attempt.value, ActorStopped):
            return self.extension.is_failover(attempt.value)
        if attempt.unclaimed is not None:  # the handler has raised it
            return False
        error = attempt.value
        if not error._is_lost:
            if type(error) is not ActorStopped:  # no node of the cluster takes the message for now
                return True
            # A node that leaves, or loses its lease, cancels handlers. Only a crash has a cause.
            if not self.is_sharded or error.__cause__ is not None:
                return False
        self.losses += 1
        return self.losses <= MAX_LOSSES

    def resend(self, pausing: Any) -> None:
        again: ReplyCore | None = None
        try:
            if pausing.exception() is None and not self.reply.is_unwanted():
                again = outboxes.context_with(None, self.context).run(self.send)
        except TypeError:  # the caller has changed the arguments meanwhile
            pass
        if again is None:
            self.give_error()
            self.forget()
            return
        self.attempt = again
        self.attempt.deadline = self.reply.deadline
        self.follow()

    def give_error(self) -> None:
        if self.attempt.unclaimed is None:
            self.reply.refused(self.attempt.value)
        else:
            self.reply.fail(self.attempt.claim_error())

    def forget(self) -> None:
        """Break the cycles with the reply and the attempt, which are over."""
        self.reply.recipient = self.attempt.sender = None

    # The `Recipient` interface

    def hand_off(self, reply: ReplyCore) -> None:
        """Do nothing, as the actor is in another process."""

    def withdraw(self, reply: ReplyCore) -> None:
        reply.subscribe(self.attempt.close)

    def blockers(self, reply: ReplyCore) -> list[Message]:
        return []

    def needs_all(self, reply: ReplyCore) -> bool:
        return False

    def check_for_deadlock(self, waiter: Message) -> None:
        """Do nothing, as `_remote.deadlock` checks the attempt if it lasts."""


def latest_attempt(reply: ReplyCore) -> ReplyCore:
    """Return the ask that has been sent for the reply: itself, unless it has a `Resender`."""
    recipient = reply.recipient
    return recipient.attempt if isinstance(recipient, Resender) else reply


def is_awaited_by_handler(reply: ReplyCore) -> bool:
    """Whether a handler has waited for the reply, or for the ask of which it is an attempt."""
    if isinstance(reply.sender, Resender):
        resender: Resender = reply.sender
        return resender.reply.sender is not None
    return reply.sender is not None
