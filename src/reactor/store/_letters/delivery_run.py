"""One delivery's progress through its letters, and every step of it that takes no wait.

`advance` handles letters for as long as the state is loaded and each handler simply returns. At
any other letter it stops, and `delivery` takes over for that letter. It finds the run in one of
these states:

- not begun: `first` is None, and nothing of the letter has run.
- begun: `first` is the letter's running transaction. Its method has raised, or has left something
  to await.
- failed: `first` has been submitted, and has an error.

Only the entity's loop uses a run.
"""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reactor._base.keywords import KeywordNames, call_with
from reactor.extension import defer_reply
from reactor.store._backends import paging
from reactor.store._backends.base import REMINDERS, TELLS, Change, ScannedRow
from reactor.store._commit.inputs import SavedInputs
from reactor.store._commit.transactions import CURRENT, IMMUTABLE, Transaction
from reactor.store._letters import letter_rows, migration
from reactor.store._letters.current import RunningLetter
from reactor.store._letters.delivery_report import DeliveryReport
from reactor.store._letters.letter_rows import AT_ONCE, LetterContent

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor
    from reactor.store._entities.entity import Entity

# The limits of one delivery. After it, the entity can take other messages, stop or move.
MAX_LETTERS, MAX_SECONDS = 512, 0.25
MAX_PAGE_BYTES = 2 * 2**20  # a larger letter is read by itself

now = time.monotonic
running_loop = asyncio._get_running_loop


class DeliveryRun:
    """The state of one delivery while the entity works through its letters."""

    def __init__(
        self,
        actor: DurableActor[Any],
        entity: Entity,
        reminder: bytes | None,
        limit: int,
        max_bytes: int,
        is_trial: bool,
    ) -> None:
        self.actor, self.entity, self.is_trial = actor, entity, is_trial
        self.source, self.store = self.entity.waiters.source, self.entity.waiters.store
        self.epoch = self.source.epoch
        self.table = f"{TELLS if reminder is None else REMINDERS}:{entity.schema.name}"
        self.reminder = reminder
        self.limit, self.max_bytes = limit, max_bytes
        self.page_bytes = max_bytes if max_bytes < MAX_PAGE_BYTES else MAX_PAGE_BYTES
        self.rows: list[ScannedRow] | None = None  # the page of letters, once it has been read
        self.deadline = 0.0  # after which no further letter of the page begins
        self.handled = 0  # which is also the index of the present letter
        self.erasures = 0  # the entity's count when the page was read
        # False after a conflict whose redo was refused, because it would have sent an ask twice.
        # A retry would send that ask again too, so the letter is set aside at once.
        self.may_retry = True
        # Of the present letter
        self.has_called = False  # whether it has got as far as its method
        self.inputs: SavedInputs | None = None
        self.first: Transaction | None = None
        self.last: Transaction | None = None  # the run's latest, if `advance` has committed it

    def take_page(self, rows: list[ScannedRow]) -> None:
        self.rows, self.deadline = rows, now() + MAX_SECONDS
        self.erasures = self.entity.erasures

    def advance_from_memory(self) -> DeliveryReport | None:
        """Do `advance` if the letters are tells that the source has in memory."""
        if self.reminder is None:
            rows = self.source.tells_in_memory(
                self.table, self.entity.key, self.limit, self.page_bytes
            )
            if rows is not None:
                self.take_page(rows)
                return self.advance()
        return None

    def advance(self) -> DeliveryReport | None:
        """Handle letters until the delivery is over, or return None at one that takes a wait."""
        rows = self.rows
        assert rows is not None
        while self.handled < len(rows):
            row = rows[self.handled]
            if row[4] and row[4] > self.store._clock.time():
                return DeliveryReport(row[4], self.handled)
            if self.handled and now() > self.deadline:
                return DeliveryReport(AT_ONCE, self.handled)
            if self.is_trial or type(row[3]) is not bytes or not self.handle_at_once(row):
                self.last = None
                return None
            self.handled += 1
        if self.reminder or not paging.is_full(rows, self.limit, self.page_bytes):
            return DeliveryReport(None, len(rows))
        return DeliveryReport(AT_ONCE, len(rows), len(rows[-1][3]) if self.limit == 1 else 0)

    def handle_at_once(self, row: ScannedRow) -> bool:
        """Begin the letter if that takes no wait, and return whether it has been committed."""
        entity = self.entity
        content = letter_rows.content_of(row[3])
        if content.hook_attempts is not None or content.repetition is not None:
            return False
        if not entity.is_ready() or entity.epoch != self.epoch or self.has_expired():
            return False
        transaction = Transaction.__new__(Transaction)
        transaction.prepare(entity.waiters, entity, self.actor)
        transaction.may_share = True
        self.end_letter(transaction, row, letter_rows.removed(self.table, row[0], row[1]))
        inputs = self.inputs = SavedInputs(call_with, ())
        self.has_called = False
        outer = CURRENT.get()
        CURRENT.set(transaction)
        try:
            transaction.value = self.call_handler(row, content)
        except BaseException as error:
            if running_loop() is not entity.waiters.loop:  # a forked child must exit
                raise
            transaction.error = error
        finally:
            CURRENT.set(outer)
        if not _can_submit(transaction):
            self.first = transaction
            return False
        inputs.before_submit(transaction)
        transaction.submit()
        inputs.release(transaction)
        if transaction.error is not None:
            self.first = transaction
            return False
        self.last = transaction
        return True

    def has_expired(self) -> bool:
        """Whether the letter is a reminder whose state has been erased since it was read."""
        return self.reminder is not None and self.entity.erasures != self.erasures

    def end_letter(self, transaction: Transaction, row: ScannedRow, ending: Change) -> None:
        """End the letter before its handler runs, which may set a reminder of the same name."""
        transaction.write_letter((self.table, row[0]), ending)

    def call_handler(self, row: ScannedRow, content: LetterContent) -> object:
        name, method, args = migration.call_in(type(self.actor), content)
        self.entity.running_letter = RunningLetter(self.table, row, (name, args))
        assert self.inputs is not None
        self.inputs.before_method(CURRENT.get(), method, args)
        return self.call(content, name, method, args)

    def call(
        self,
        content: LetterContent,
        name: str,
        method: Callable[..., object],
        args: tuple[object, ...],
    ) -> object:
        self.has_called, tracer = True, self.store._tracer
        if tracer is not None:
            return tracer.deliver(content.trace, content.name is not None, name, self.actor, args)
        if not args or type(args[-1]) is not KeywordNames:
            return method(self.actor, *args)
        return call_with(method, self.actor, args)

    def answer(self, report: DeliveryReport) -> DeliveryReport | None:
        """Return the report, or None if the reply has been deferred until the commits are stored.

        The last transaction, or else an empty one, holds the report back. If one of the commits
        fails, the dispatcher gets the error instead, and the letters are still in the database.
        """
        last = self.last
        if last is None or not last.is_pending:
            last = Transaction.__new__(Transaction)
            last.prepare(self.entity.waiters, None, None)
            last.epoch = self.epoch
            last.submit()
        last.value = report
        if last.is_pending:
            last.answer = defer_reply(self.actor)
            return None
        last.outcome()  # raises if the commit was refused at once
        return report


def _can_submit(transaction: Transaction) -> bool:
    """Whether the method has returned, and has left none of the waits that `attempt` makes."""
    value = transaction.value
    if transaction.error is not None or (
        type(value) not in IMMUTABLE and inspect.isawaitable(value)
    ):
        return False
    if transaction.child_calls or transaction.journal is not None:
        return False
    if transaction.clearing is not None or transaction.asks is not None:
        return False
    return transaction.ticket is None and not transaction.waiters.source.is_congested()
