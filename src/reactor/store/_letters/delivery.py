"""The entity's side of a delivery: handling the letters that are due.

Each letter runs in its own transaction, which also deletes the letter's row. The entity does not
wait for one commit before it starts the next letter, except in a trial. A delivery ends at the
first letter that fails or is not due yet, which keeps tells in order.

`delivery_run` has the steps that take no wait, and this module has the others. Both run as a
handler of the entity, on its thread and in its process.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Coroutine, Sized
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from reactor import Actor
from reactor.extension import method_named
from reactor.store._backends.base import TELLS, ScannedRow, Unread
from reactor.store._commit.inputs import SavedInputs
from reactor.store._commit.procedures import Redo, attempt, transact
from reactor.store._commit.transactions import CURRENT, Transaction
from reactor.store._entities.entity import Entity, entity_of
from reactor.store._errors import BadRecord, Conflict, StoreError, TokenReused, store_error
from reactor.store._letters import letter_rows, migration, reminders, retries, stored_errors
from reactor.store._letters.current import RunningLetter
from reactor.store._letters.delivery_report import DeliveryReport
from reactor.store._letters.delivery_run import DeliveryRun
from reactor.store._letters.letter_rows import AT_ONCE, LetterContent
from reactor.store._tables import key_encoding

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor


class LetterTracer(letter_rows.TraceCarrier, Protocol):
    """The store's interface to the system's tracer."""

    def deliver(
        self, carried: str, is_reminder: bool, name: str, actor: Actor, args: tuple[object, ...], /
    ) -> object:
        """Call a letter's method in a span that continues the carried trace."""


def deliver(
    actor: DurableActor[Any], reminder: bytes | None, limit: int, max_bytes: int, is_trial: bool
) -> DeliveryReport | Coroutine[object, None, DeliveryReport | None] | None:
    """Handle the reminder with that key or, if it is None, up to `limit` tells in order.

    A `limit` of 0 only wakes the entity. The result is that of `DeliveryRun.answer`, by way of a
    coroutine if the delivery takes a wait.
    """
    entity = entity_of(actor)
    if not limit:
        return _wake(entity)
    run = DeliveryRun(actor, entity, reminder, limit, max_bytes, is_trial)
    entity.is_delivering = True
    try:
        report = run.advance_from_memory()
    except BaseException:
        _end(entity)
        raise
    if report is None:
        return _WaitingDelivery(run).finish()
    _end(entity)
    return run.answer(report)


async def _wake(entity: Entity) -> DeliveryReport:
    """In a worker, any read brings news of the commits that have failed."""
    await entity.waiters.source.read((f"{TELLS}:{entity.schema.name}", entity.key), None)
    return DeliveryReport()


def _end(entity: Entity) -> None:
    entity.is_delivering, entity.running_letter = False, None


class _WaitingDelivery:
    """The steps of a delivery that take a wait, and those for a letter that has failed."""

    __slots__ = ("actor", "entity", "run", "source", "store", "table")

    def __init__(self, run: DeliveryRun) -> None:
        self.run, self.actor, self.entity = run, run.actor, run.entity
        self.source, self.store, self.table = run.source, run.store, run.table

    async def finish(self) -> DeliveryReport | None:
        run, report = self.run, None
        try:
            if run.rows is None:
                await self._read_page()
                report = run.advance()
            while report is None:
                report = await self._handle_present() or run.advance()
        finally:
            _end(self.entity)
        return run.answer(report)

    async def _read_page(self) -> None:
        run, entity = self.run, self.entity
        if run.reminder is not None and entity.lifetime is not None:
            with contextlib.suppress(BadRecord):  # the reminder's own transaction meets that again
                await entity.erase_if_expired(self.actor)  # which deletes its reminders too
        start = run.reminder or entity.key
        stop = start + (b"\0" if run.reminder else key_encoding.PAST)
        run.epoch = self.source.epoch
        run.take_page(
            await self.source.scan(self.table, start, stop, run.limit, None, run.page_bytes)
        )

    async def _handle_present(self) -> DeliveryReport | None:
        """Handle the letter at which the run has stopped. A report ends the delivery."""
        run, handled = self.run, self.run.handled
        assert run.rows is not None
        row = run.rows[handled]
        fetched: Sized = row[3]
        if type(fetched) is Unread:
            if len(row[3]) > run.max_bytes:
                return DeliveryReport(AT_ONCE, handled, len(row[3]))
            version, schema, data = await self.source.read((self.table, row[0]), None)
            if data is None:
                return DeliveryReport(AT_ONCE, handled)
            row = row[0], version, schema, data, row[4]
        try:
            error = await self._handle(row)
            if run.is_trial and error is None:
                await self.entity.waiters.wait_until_stored(self.source.request_flush())
        except asyncio.CancelledError:
            return DeliveryReport(AT_ONCE, handled, cancelled=row[0])
        if error is not None:
            self._commit_failure(row, error)
            return DeliveryReport(AT_ONCE, handled + 1)
        run.handled += 1
        return None

    async def _handle(self, row: ScannedRow) -> BaseException | None:
        """Run one letter's transaction, and return its error if that uses up an attempt.

        An error that may not be the letter's fault is raised instead, for the dispatcher to judge.
        """
        try:
            transaction = await self._transact(row)
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            return error  # the handler has awaited something that was cancelled
        except KeyboardInterrupt:  # it may be a real Ctrl-C, so let it end the program
            # From a task's first step it would end the loop only after the dispatcher has heard.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            raise
        except BaseException as error:
            # A forked child must exit, and a coroutine that the collector closes must end.
            if asyncio._get_running_loop() is not self.entity.waiters.loop:
                raise
            return self._checked(error)
        if transaction.failure is not None and not isinstance(transaction.failure, Conflict):
            raise transaction.failure
        if transaction.error is None:
            return None
        self.run.may_retry = transaction.asks is None or not _is_conflict(transaction.error)
        return self._checked(transaction.error)

    async def _transact(self, row: ScannedRow) -> Transaction:
        """Take the letter from whichever state `DeliveryRun` has left it in to its last try."""
        run, actor, content = self.run, self.actor, letter_rows.content_of(row[3])

        async def begin() -> Transaction:
            ending = reminders.ending(self.table, row, content, self.store._clock.time())
            transaction = await self.entity.begin(actor)
            if transaction.epoch != run.epoch:  # a rollback may have restored earlier letters
                raise StoreError("a commit has failed since the letters were read")
            if run.has_expired():
                error = store_error("the state has expired since the reminder was read", True)
                transaction.abandon(error)
                raise error
            run.end_letter(transaction, row, ending)
            return transaction

        def call() -> object:
            if content.hook_attempts is None:
                return run.call_handler(row, content)
            assert run.inputs is not None  # the hook is called only after an `await`
            run.inputs.before_method(CURRENT.get(), method_named(type(actor), retries.HOOK), ())
            return self._call_hook(row, content)

        first, run.first = run.first, None
        if first is None:
            run.has_called, run.inputs = False, SavedInputs(call, ())
            return await transact(begin, call, (), run.inputs)
        if not first.is_running():
            return first
        assert run.inputs is not None
        try:
            await attempt(first, first.outcome, (), run.inputs)
            return await Redo(begin, call, (), run.inputs).after(first)
        finally:
            run.inputs.release(first)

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
        result = self.run.call(content, retries.HOOK, hook, (running.letter, error))
        if isinstance(result, Awaitable):
            result = await result
        transaction = self.store._required(retries.HOOK)
        transaction.hold(partial(setattr, entity, "last_failure", None))
        is_erased = transaction.clearing is not None and content.name is not None
        if result is not True and not is_erased:  # `clear_state` deletes failed reminders too
            transaction.write_letter(object(), retries.set_aside(self.table, row, content))
            what = retries.label_of(self.table, row, content)
            transaction.hold(partial(retries.log_set_aside, what, content.attempts, error))

    def _checked(self, error: BaseException) -> BaseException:
        """Return the handler's error, or raise `StoreError` if the store has caused it."""
        if self.source.epoch != self.run.epoch or retries.is_outage(error):
            if isinstance(error, StoreError):
                raise error
            raise StoreError("the store has failed while a letter was handled") from error
        return error

    def _commit_failure(self, row: ScannedRow, error: BaseException) -> None:
        """Commit the changes that postpone the failed letter or set it aside."""
        waiters = self.entity.waiters
        count = Transaction(waiters, None, None)
        count.epoch, count.claim = self.run.epoch, self.entity.claim
        cls, content = type(self.actor), letter_rows.content_of(row[3])
        is_covered = not self.run.has_called or retries.policy_of(self.store, cls, content).covers(
            error
        )
        is_final = not (self.run.may_retry and is_covered) or _reuses_token(content, error)
        changes = retries.count_failure(self.store, cls, self.table, row, error, is_final=is_final)
        if content.hook_attempts is None and cls._reactor_has_hook():
            self.entity.last_failure = letter_rows.id_of(row, content), error
        count.letters = dict(enumerate(changes))
        count.submit()
        count.outcome()  # if the commit fails later, so does the report


def _reuses_token(content: LetterContent, error: BaseException) -> bool:
    """Whether `once` has refused the letter. Retrying it would only hold up the later tells."""
    is_once = content.method.endswith(letter_rows.ONCE_SUFFIX)
    return is_once and content.hook_attempts is None and isinstance(error, TokenReused)


def _is_conflict(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Conflict) is not None
    return isinstance(error, Conflict)
