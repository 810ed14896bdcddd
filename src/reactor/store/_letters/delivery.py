"""The entity's side of a delivery: handling the letters that are due.

Each letter runs in its own transaction, which also deletes the letter's row. The entity does not
wait for one commit before it starts the next letter, except in a trial. A delivery ends at the
first letter that fails or is not due yet, which keeps tells in order.

This code runs as a handler of the entity, on its thread and in its process.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sized
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from reactor import Actor
from reactor._base.keywords import call_with
from reactor.extension import defer_reply, method_named
from reactor.store._backends import paging
from reactor.store._backends.base import REMINDERS, TELLS, ScannedRow, Unread
from reactor.store._commit.procedures import transact
from reactor.store._commit.transactions import Transaction
from reactor.store._entities.entity import Entity, entity_of
from reactor.store._errors import Conflict, StoreError
from reactor.store._letters import letter_rows
from reactor.store._letters.letter_rows import AT_ONCE
from reactor.store._letters.retries import count_failure, is_outage
from reactor.store._tables import key_encoding

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor

# The limits of one delivery. After it, the entity can take other messages, stop or move.
MAX_LETTERS, MAX_SECONDS = 512, 0.25
MAX_PAGE_BYTES = 2 * 2**20  # a larger letter is read by itself


class LetterTracer(letter_rows.TraceCarrier, Protocol):
    """The store's interface to the system's tracer."""

    def deliver(
        self, carried: str, is_reminder: bool, name: str, actor: Actor, args: tuple[object, ...], /
    ) -> object:
        """Call a letter's method in a span that continues the carried trace."""


class DeliveryReport(msgspec.Struct, gc=False):
    """The outcome of a delivery, which tells the dispatcher when to send the next one."""

    again: float | None = None  # when the next letter is due, if any is left
    handled: int = 0  # the number of letters whose handler has run, successfully or not
    needed_bytes: int = 0  # the size of the next letter, if it was too large to read
    cancelled: bytes | None = None  # the key of a cancelled letter, whose attempt is uncounted


async def deliver(
    actor: DurableActor[Any], reminder: bytes | None, limit: int, max_bytes: int, is_trial: bool
) -> DeliveryReport | None:
    """Handle the reminder with that key or, if it is None, up to `limit` tells in order.

    A `limit` of 0 only wakes the entity. Returns None if the reply has been deferred until the
    commits are stored.
    """
    entity = entity_of(actor)
    if not limit:  # in a worker, any read brings news of the commits that have failed
        await entity.waiters.source.read((f"{TELLS}:{entity.schema.name}", entity.key), None)
        return DeliveryReport()
    run = _DeliveryRun(actor, entity, reminder, is_trial)
    entity.is_delivering = True
    try:
        report = await run.handle_letters(limit, max_bytes)
    finally:
        entity.is_delivering = False
    # An empty transaction holds the report back until all the commits above are stored. If one of
    # them fails, the dispatcher gets the error instead, and the letters are still in the database.
    last = Transaction(entity.waiters, None, None)
    last.epoch, last.value = run.epoch, report
    last.submit()
    if last.is_pending:
        last.answer = defer_reply(actor)
        return None
    last.outcome()  # raises if the commit was refused at once
    return report


class _DeliveryRun:
    """The state of one delivery while the entity works through its letters."""

    __slots__ = ("actor", "entity", "epoch", "is_trial", "may_retry", "reminder", "source", "table")

    def __init__(
        self, actor: DurableActor[Any], entity: Entity, reminder: bytes | None, is_trial: bool
    ) -> None:
        self.actor, self.entity, self.is_trial = actor, entity, is_trial
        self.source = entity.waiters.source
        self.epoch = self.source.epoch
        self.table = f"{TELLS if reminder is None else REMINDERS}:{entity.schema.name}"
        self.reminder = reminder
        # False after a conflict whose redo was refused, because it would have sent an ask twice.
        # A retry would send that ask again too, so the letter is set aside at once.
        self.may_retry = True

    async def handle_letters(self, limit: int, max_bytes: int) -> DeliveryReport:
        start = self.reminder or self.entity.key
        stop = start + (b"\0" if self.reminder else key_encoding.PAST)
        page_bytes = max_bytes if max_bytes < MAX_PAGE_BYTES else MAX_PAGE_BYTES
        rows = await self.source.scan(self.table, start, stop, limit, None, page_bytes)
        clock, end = self.entity.waiters.store._clock, time.monotonic() + MAX_SECONDS
        for handled, row in enumerate(rows):
            if row[4] is not None and row[4] > clock.time():
                return DeliveryReport(row[4], handled)
            if handled and time.monotonic() > end:
                return DeliveryReport(AT_ONCE, handled)
            fetched: Sized = row[3]
            if type(fetched) is Unread:
                if len(row[3]) > max_bytes:
                    return DeliveryReport(AT_ONCE, handled, len(row[3]))
                version, schema, data = await self.source.read((self.table, row[0]), None)
                if data is None:
                    return DeliveryReport(AT_ONCE, handled)
                row = row[0], version, schema, data, row[4]
            try:
                error = await self._handle(row)
                if self.is_trial and error is None:
                    await self.entity.waiters.wait_until_stored(self.source.request_flush())
            except asyncio.CancelledError:
                return DeliveryReport(AT_ONCE, handled, cancelled=row[0])
            if error is not None:
                self._commit_failure(row, error)
                return DeliveryReport(AT_ONCE, handled + 1)
        if self.reminder or not paging.is_full(rows, limit, page_bytes):
            return DeliveryReport(None, len(rows))
        return DeliveryReport(AT_ONCE, len(rows), len(rows[-1][3]) if limit == 1 else 0)

    async def _handle(self, row: ScannedRow) -> BaseException | None:
        """Run one letter's transaction, and return its error if that uses up an attempt.

        An error that may not be the letter's fault is raised instead, for the dispatcher to judge.
        """
        actor, entity, table = self.actor, self.entity, self.table

        async def begin() -> Transaction:
            transaction = await entity.begin(actor)
            if transaction.epoch != self.epoch:  # a rollback may have restored earlier letters
                raise StoreError("a commit has failed since the letters were read")
            # Delete the row first, so that the handler can set a reminder of the same name.
            transaction.write_letter((table, row[0]), letter_rows.removed(table, row[0], row[1]))
            return transaction

        def call() -> object:
            content = letter_rows.content_of(row[3])
            method = method_named(type(actor), content.method)
            args = letter_rows.unpack_arguments(type(actor), method, content)
            tracer = entity.waiters.store._tracer
            if tracer is None:
                return call_with(method, actor, args)
            is_reminder = content.name is not None
            return tracer.deliver(content.trace, is_reminder, content.method, actor, args)

        try:
            transaction = await transact(begin, call, ())
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            return error  # the handler has awaited something that was cancelled
        except KeyboardInterrupt:  # it may be a real Ctrl-C, so let it end the program
            raise
        except BaseException as error:
            # A forked child must exit, and a coroutine that the collector closes must end.
            if asyncio._get_running_loop() is not entity.waiters.loop:
                raise
            return self._checked(error)
        if transaction.failure is not None and not isinstance(transaction.failure, Conflict):
            raise transaction.failure
        if transaction.error is None:
            return None
        self.may_retry = transaction.asks is None or not _is_conflict(transaction.error)
        return self._checked(transaction.error)

    def _checked(self, error: BaseException) -> BaseException:
        """Return the handler's error, or raise `StoreError` if the store has caused it."""
        if self.source.epoch != self.epoch or is_outage(error):
            if isinstance(error, StoreError):
                raise error
            raise StoreError("the store has failed while a letter was handled") from error
        return error

    def _commit_failure(self, row: ScannedRow, error: BaseException) -> None:
        """Commit the changes that postpone the failed letter or set it aside."""
        waiters = self.entity.waiters
        count = Transaction(waiters, None, None)
        count.epoch, count.claim = self.epoch, self.entity.claim
        changes = count_failure(waiters.store, self.table, row, error, is_final=not self.may_retry)
        count.letters = dict(enumerate(changes))
        count.submit()
        count.outcome()  # if the commit fails later, so does the report


def _is_conflict(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Conflict) is not None
    return isinstance(error, Conflict)
