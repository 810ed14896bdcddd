"""The entity's side of a delivery: handling the letters that are due.

Each letter runs in its own transaction, which also deletes the letter's row. The entity does not
wait for one commit before it starts the next letter, except in a trial. A delivery ends at the
first letter that fails or is not due yet, which keeps tells in order.

This code runs as a handler of the entity, on its thread and in its process.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sized
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from reactor import Actor
from reactor._base.keywords import call_with
from reactor.extension import defer_reply, method_named
from reactor.store._backends import paging
from reactor.store._backends.base import REMINDERS, TELLS, ScannedRow, Unread
from reactor.store._commit.inputs import SavedInputs
from reactor.store._commit.procedures import transact
from reactor.store._commit.transactions import CURRENT, Transaction
from reactor.store._entities.entity import Entity, entity_of
from reactor.store._errors import BadRecord, Conflict, StoreError, store_error
from reactor.store._letters import letter_rows, migration, reminders, retries, stored_errors
from reactor.store._letters.current import RunningLetter
from reactor.store._letters.letter_rows import AT_ONCE, LetterContent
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
    if reminder is not None and entity.lifetime is not None:
        with contextlib.suppress(BadRecord):  # the reminder's own transaction meets that again
            await entity.erase_if_expired(actor)  # which deletes its reminders too
    run = _DeliveryRun(actor, entity, reminder, is_trial)
    entity.is_delivering = True
    try:
        report = await run.handle_letters(limit, max_bytes)
    finally:
        entity.is_delivering, entity.running_letter = False, None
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

    __slots__ = (
        "actor",
        "entity",
        "epoch",
        "has_called",
        "inputs",
        "is_trial",
        "may_retry",
        "reminder",
        "source",
        "store",
        "table",
    )

    def __init__(
        self, actor: DurableActor[Any], entity: Entity, reminder: bytes | None, is_trial: bool
    ) -> None:
        self.actor, self.entity, self.is_trial = actor, entity, is_trial
        self.source, self.store = entity.waiters.source, entity.waiters.store
        self.epoch = self.source.epoch
        self.table = f"{TELLS if reminder is None else REMINDERS}:{entity.schema.name}"
        self.reminder = reminder
        # False after a conflict whose redo was refused, because it would have sent an ask twice.
        # A retry would send that ask again too, so the letter is set aside at once.
        self.may_retry = True
        self.has_called = False  # whether the present letter has got as far as its method

    async def handle_letters(self, limit: int, max_bytes: int) -> DeliveryReport:
        start = self.reminder or self.entity.key
        stop = start + (b"\0" if self.reminder else key_encoding.PAST)
        page_bytes = max_bytes if max_bytes < MAX_PAGE_BYTES else MAX_PAGE_BYTES
        rows = await self.source.scan(self.table, start, stop, limit, None, page_bytes)
        clock, end = self.store._clock, time.monotonic() + MAX_SECONDS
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
        erasures = entity.erasures
        content = letter_rows.content_of(row[3])
        run = self._call_handler if content.hook_attempts is None else self._call_hook
        self.has_called = False

        async def begin() -> Transaction:
            ending = reminders.ending(table, row, content, self.store._clock.time())
            transaction = await entity.begin(actor)
            if transaction.epoch != self.epoch:  # a rollback may have restored earlier letters
                raise StoreError("a commit has failed since the letters were read")
            if self.reminder is not None and entity.erasures != erasures:
                error = store_error("the state has expired since the reminder was read", True)
                transaction.abandon(error)
                raise error
            # End the letter first, so that the handler can set or forget a reminder of that name.
            transaction.write_letter((table, row[0]), ending)
            return transaction

        def call() -> object:
            if content.hook_attempts is not None:  # the hook is called only after an `await`
                inputs.before_method(CURRENT.get(), method_named(type(actor), retries.HOOK), ())
            return run(row, content)

        inputs = self.inputs = SavedInputs(call, ())
        try:
            transaction = await transact(begin, call, (), inputs)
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

    def _call_handler(self, row: ScannedRow, content: LetterContent) -> object:
        name, method, args = migration.call_in(type(self.actor), content)
        self.entity.running_letter = RunningLetter(self.table, row, (name, args))
        self.inputs.before_method(CURRENT.get(), method, args)
        return self._call(content, name, method, args)

    async def _call_hook(self, row: ScannedRow, content: LetterContent) -> None:
        """Call `on_letter_failed`, and set the letter aside unless that returns True."""
        entity, call = self.entity, None
        with contextlib.suppress(Exception):  # the arguments may be what has failed
            call = migration.call_in(type(self.actor), content)[::2]
        running = entity.running_letter = RunningLetter(self.table, row, call)
        if entity.last_failure is not None and entity.last_failure[0] == content.id:
            error = entity.last_failure[1]
        else:
            error = stored_errors.unpack(content.exception, content.error or "")
        hook = method_named(type(self.actor), retries.HOOK)
        result = self._call(content, retries.HOOK, hook, (running.letter, error))
        if isinstance(result, Awaitable):
            result = await result
        transaction = self.store._required(retries.HOOK)
        transaction.hold(partial(setattr, entity, "last_failure", None))
        is_erased = transaction.clearing is not None and content.name is not None
        if result is not True and not is_erased:  # `clear_state` deletes failed reminders too
            transaction.write_letter(object(), retries.set_aside(self.table, row, content))
            what = retries.label_of(self.table, row, content)
            transaction.hold(partial(retries.log_set_aside, what, content.attempts, error))

    def _call(
        self,
        content: LetterContent,
        name: str,
        method: Callable[..., object],
        args: tuple[object, ...],
    ) -> object:
        self.has_called, tracer = True, self.store._tracer
        if tracer is None:
            return call_with(method, self.actor, args)
        return tracer.deliver(content.trace, content.name is not None, name, self.actor, args)

    def _checked(self, error: BaseException) -> BaseException:
        """Return the handler's error, or raise `StoreError` if the store has caused it."""
        if self.source.epoch != self.epoch or retries.is_outage(error):
            if isinstance(error, StoreError):
                raise error
            raise StoreError("the store has failed while a letter was handled") from error
        return error

    def _commit_failure(self, row: ScannedRow, error: BaseException) -> None:
        """Commit the changes that postpone the failed letter or set it aside."""
        waiters = self.entity.waiters
        count = Transaction(waiters, None, None)
        count.epoch, count.claim = self.epoch, self.entity.claim
        cls, content = type(self.actor), letter_rows.content_of(row[3])
        is_covered = not self.has_called or retries.policy_of(self.store, cls, content).covers(
            error
        )
        is_final = not (self.may_retry and is_covered)
        changes = retries.count_failure(self.store, cls, self.table, row, error, is_final=is_final)
        if content.hook_attempts is None and cls._reactor_has_hook():
            self.entity.last_failure = letter_rows.id_of(row, content), error
        count.letters = dict(enumerate(changes))
        count.submit()
        count.outcome()  # if the commit fails later, so does the report


def _is_conflict(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Conflict) is not None
    return isinstance(error, Conflict)
