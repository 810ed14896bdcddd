"""A transaction: what a handler or a procedure has changed, and what waits for its commit.

A transaction goes from `RUNNING` to `COMMITTING`, and from there to one of the last two phases:

- `RUNNING`: its code runs, and may change records.
- `COMMITTING`: the code has returned, and the changes are on their way to the disk.
- `COMMITTED`: its effects have been confirmed.
- `ROLLED_BACK`: its code has raised or its commit has failed, and its effects have been undone.

No one learns a transaction's outcome before all that it has changed or read is on disk. That holds
for an exception too, so `is_pending` is separate from the phase: a transaction that has been rolled
back may still wait for a batch. `settle` ends the wait.

A transaction is the `Outbox` of its context, so the tasks that its code has started still find it
after that code has returned. A message from such a task waits during `COMMITTING`, leaves as usual
after a commit, and raises after a rollback.

A transaction belongs to the loop of its `CommitWaiters`. Other threads may only call the `Outbox`
methods, which read the phase and post any change to that loop.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

import reactor
from reactor import Actor, Reply
from reactor.extension import Answer, Ask, Outbox, Tell, outbox_variable
from reactor.store._backends.base import APPEND, DUE, EXPECTED, TABLE, TELLS, Address, Change
from reactor.store._commit import outboxes, side_effects
from reactor.store._commit.engine import Source
from reactor.store._commit.readers import Ticket
from reactor.store._commit.side_effects import Effect, HeldMessage, Outgoing
from reactor.store._commit.waiters import CommitWaiter, CommitWaiters
from reactor.store._entities.owner import STALE, Owner
from reactor.store._errors import BadRecord, Conflict, StoreError, copy_of
from reactor.store._letters import letter_rows
from reactor.store._redo.attributes import SavedAttributes
from reactor.store._redo.ignored_references import ignore_traceback
from reactor.store._tables import key_encoding
from reactor.store._tables.records import Record, first_version

if TYPE_CHECKING:
    from reactor.store._commit.asks import AskingTurns, AskLog
    from reactor.store._commit.contention import Turn
    from reactor.store._commit.savepoints import Journal, Savepoint
    from reactor.store._entities.erasure import Clearing
    from reactor.store._tables.order import KeyOrder

RUNNING, COMMITTING, COMMITTED, ROLLED_BACK = range(4)
CURRENT = outbox_variable()
# The savepoints that the calling task is within, or was started within.
ENTERED: ContextVar[tuple[Savepoint, ...]] = ContextVar("reactor savepoints", default=())
IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})

IS_COMPILED = reactor.compiled
running_loop = asyncio._get_running_loop


class Transaction(CommitWaiter):
    """One try of a handler or a procedure. Its outcome is `error` if that is set, or else `value`.

    `owner` and `actor` are those of the entity whose handler it runs, and None for a procedure.
    """

    def __init__(self, waiters: CommitWaiters, owner: Owner | None, actor: Actor | None) -> None:
        self.prepare(waiters, owner, actor)

    def prepare(self, waiters: CommitWaiters, owner: Owner | None, actor: Actor | None) -> None:
        """The body of `__init__`. Compiled code calls it directly, which saves a Python call."""
        self.waiters = waiters
        self.owner = owner
        self.actor = actor
        self.phase = RUNNING
        if owner is None:
            self.epoch, self.claim = waiters.source.epoch, None
        else:
            self.epoch, self.claim = owner.epoch, owner.claim
            owner.is_running = True
        if not IS_COMPILED:  # a compiled object's fields begin as None or False
            self.set_blank()

    def set_blank(self) -> None:
        """Give the other fields their first values. Most stay None in a plain transaction."""
        # What the code has done
        self.may_share = False  # other code may hold a part of the state, such as an argument
        # The changes to letter rows. A reminder's key is its address, so a later one replaces it.
        self.letters: dict[object, Change] | None = None
        self.effects: list[Effect] | None = None  # not yet confirmed or undone, oldest first
        self.actions: set[asyncio.Future[None]] | None = None  # async effects that are running
        self.child_calls: set[asyncio.Future[None]] | None = None  # see `ChildOutbox.joining`
        self.undoing: list[Reply[object]] | None = None  # the stops of children that were undone
        self.outgoing: Outgoing | None = None  # a procedure's held messages; see also `Owner`
        self.attributes: SavedAttributes | None = None  # the actor's, from before any effect
        self.asks: AskLog | None = None  # shared with the other tries of the same call
        self.journal: Journal | None = None  # from its first savepoint on
        self.has_undone_savepoint = False
        self.clearing: Clearing | None = None  # set by `clear_state`
        # `use_tables` sets these three together.
        self.tables: TableUse | None = None
        self.ticket: Ticket | None = None
        self.records: dict[Address, Record] | None = None  # all that it has read or written
        # Its places in contention queues
        self.turn: Turn | None = None  # the turn that this redo runs in
        self.asking_turns: AskingTurns | None = None  # the turns that it has taken to ask
        # Its outcome, and who waits for that
        self.value: object = None
        self.error: BaseException | None = None
        self.failure: StoreError | None = None  # set with `error` if the commit has failed
        self.is_pending = False  # submitted, and waiting for a batch
        self.answer: Answer | None = None  # the deferred end of the handler's message
        self.future: asyncio.Future[None] | None = None  # see `settled`

    def is_running(self) -> bool:
        return self.phase == RUNNING

    def check_task(self) -> None:
        """Raise if the calling task belongs to work that has been undone."""
        if self.phase == ROLLED_BACK:
            raise StoreError("this task belongs to a transaction that has been rolled back")
        if self.has_undone_savepoint and self.is_in_undone_savepoint():
            raise StoreError("this task belongs to a savepoint that has been undone")

    def is_in_undone_savepoint(self) -> bool:
        return any([each.undone_in is self for each in ENTERED.get()])  # noqa: C419  (compiled)

    # The `Outbox` interface. Any thread may call these.

    def is_open(self) -> bool:
        """Whether messages from the calling task must still go through the transaction."""
        if self.phase != COMMITTED:
            return True
        return self.has_undone_savepoint and self.is_in_undone_savepoint()

    def hold_tell(self, tell: Tell) -> Reply[None] | None:
        """Store a tell to a durable entity as a letter, and hold any other until the commit."""
        self.check_task()
        store = self.waiters.store
        table = None if tell.key is None else store._table_of(tell.cls, tell.system)
        if table is None:
            room = side_effects.admit(tell, self.waiters.backlogs)
            self.add(HeldMessage(tell))
            return room
        if tell.is_batch:
            raise TypeError(f"{tell.name} is a batch handler, and cannot take a durable tell")
        key, table = key_encoding.encode(tell.key), tell.cluster_name or table
        content = letter_rows.pack_call(
            tell.cls, tell.key, tell.method, tell.name, tell.args, store._tracer
        )
        letter = letter_rows.written(f"{TELLS}:{table}", key, APPEND, content, letter_rows.AT_ONCE)
        if running_loop() is self.waiters.loop:
            self.add_letter(letter, tell)
        else:
            self.waiters.post(partial(_add_letter, self, letter, tell))
        return None

    def hold(self, action: Callable[[], object]) -> None:
        self.add(Effect(action, None))

    def track(self, undo: Callable[[], object], confirm: Callable[[], object] | None) -> None:
        self.add(Effect(confirm, undo))

    def ask(self, ask: Ask) -> Reply[Any]:
        self.check_task()
        return outboxes.reply_to(self, ask)

    def for_child(self) -> Outbox:
        return outboxes.ChildOutbox(self)

    def add(self, effect: Effect) -> None:
        """Take an effect, or confirm it at once if the transaction has committed.

        If the calling task belongs to work that has been undone, this undoes the effect and raises.
        """
        if running_loop() is not self.waiters.loop:
            self.waiters.post(partial(_add, self, effect))
            self.check_task()
            return
        self.waiters.run_posted()  # effects from other threads were made before this one
        try:
            self.check_task()
        except StoreError:
            effect.undo(self)
            raise
        effect.accept(self)
        if self.phase == COMMITTED:
            effect.confirm(self)
            return
        if self.effects is None:
            self.effects = []
        if self.phase == RUNNING:
            if self.journal is not None:
                self.journal.note_work()
            if effect.on_rollback is not None and self.attributes is None and self.owner:
                self.attributes = SavedAttributes(self.actor)
        self.effects.append(effect)

    # While the code runs. Only the transaction's loop calls these.

    def add_letter(self, letter: Change, tell: Tell) -> None:
        self.waiters.run_posted()
        if self.phase == RUNNING:
            self.write_letter(object(), letter)
        else:  # too late to be stored with the transaction, so it is sent after the commit
            self.add(HeldMessage(tell))

    def write_letter(self, name: object, change: Change) -> None:
        """Add a change to a letter's row. It replaces an earlier change with the same `name`."""
        if self.letters is None:
            self.letters = {}
        if self.journal is not None:
            self.journal.note_letter(name, self.letters.get(name))
        self.letters[name] = change

    def use_tables(self) -> dict[Address, Record]:
        """Return the transaction's records. From the first call on, it can meet a conflict."""
        if self.records is None:
            self.records, self.tables = {}, TableUse()
            since = 0.0 if self.turn is None else self.turn.rank()
            self.ticket = (first_version() << 56 | first_version()), since
        return self.records

    def undo_effects(self, start: int, attributes: SavedAttributes | None) -> None:
        """Undo the effects from this index on, newest first."""
        undone = (self.effects or [])[start:]
        self.effects = (self.effects or [])[:start] or None
        has_changed_handles = False
        for effect in reversed(undone):
            has_changed_handles = has_changed_handles or effect.on_rollback is not None
            effect.undo(self)
        if has_changed_handles and attributes is not None:
            attributes.restore_handles()

    # Committing and rolling back. Only the transaction's loop calls these.

    def submit(self) -> None:
        """End the `RUNNING` phase: commit the changes, or roll back if `error` is set.

        Either way the transaction is settled only when all that it has read is on disk. If that
        takes a wait, `is_pending` is set when this returns.
        """
        self.waiters.run_posted()
        self.end_running()
        changes: list[Change] = []
        if self.tables is not None:
            self.tables.order = None
            if self.tables.restart is not None:
                self.abandon(self.tables.restart)
                self.settle(self.tables.restart)
                return
        if self.error is None:
            try:
                self.collect(changes)
            except StoreError as error:
                self.error, changes = error, []
        if self.error is not None:
            self.roll_back()
        owner = self.owner
        source: Source = self.waiters.source
        batch = None
        if changes or self.ticket is not None or not self.has_seen_only_stored():
            try:
                batch = source.commit(changes, self.epoch, self.ticket, self.claim)
            except StoreError as error:
                self.settle(error)
                return
        if batch is None and owner is not None and owner.pending:
            batch = owner.last_batch
        if batch is None:
            self.settle(None)
            return
        self.is_pending = True
        if owner is not None:
            owner.pending += 1
            owner.last_batch = batch
        self.waiters.wait(batch, self)
        if self.effects is not None and self.ticket is None:  # with no tables, no redo can follow
            for effect in self.effects:
                effect.on_return()
            if self.attributes is not None:
                self.attributes.keep_for_commit()
        if self.asking_turns is not None and source.decides_at_once():
            self.leave_turns()

    def end_running(self) -> None:
        if self.phase == RUNNING:
            self.phase = COMMITTING
            if self.owner is not None:
                self.owner.is_running = False

    def has_seen_only_stored(self) -> bool:
        """Whether the entity's state is known to be on disk, and still to be this program's."""
        owner, source = self.owner, self.waiters.source
        if owner is None or not owner.is_known_stored or owner.pending:
            return False
        return source.is_fresh() and (self.claim is None or not self.claim.is_lost)

    def collect(self, changes: list[Change]) -> None:
        """Append all that the commit must write. Raises `StoreError` if it cannot commit."""
        if self.journal is not None and self.journal.failure is not None:
            raise self.journal.failure
        if self.records is not None and self.tables is not None:
            for address, record in self.records.items():
                change = record.take_change()
                if change is not None:
                    changes.append(change)
                    self.tables.written[address] = change[EXPECTED]
        if self.letters is not None:
            changes.extend(self.letters.values())
        if self.owner is None or self.owner.record is None:
            return
        # The state comes last. Taking its change alters the record, which outlives the
        # transaction, so nothing may fail afterwards.
        record = self.owner.record
        if record.value is None:
            raise BadRecord(f"{record} cannot be None")
        self.journal = None  # a large state would take its snapshots for other code's references
        change = record.take_change()
        if change is not None:
            if self.owner.lifetime is not None:
                self.owner.changed_at = change[DUE] = self.waiters.store._time_of_write(
                    change[TABLE]
                )
            changes.append(change)
            record.add_block_changes(changes)
        elif self.may_share or self.effects is not None or type(self.value) not in IMMUTABLE:
            record.detach()

    def roll_back(self) -> None:
        """Undo the effects, and take the entity's state back to its last commit."""
        self.phase = ROLLED_BACK
        if self.effects is not None:
            self.undo_effects(0, self.attributes)
        if self.owner is not None and self.owner.record is not None:
            self.journal = None  # as in `collect`
            record = self.owner.record
            record.revert()
            if self.error is not None:
                ignore_traceback(self.actor, self.error)

    def abandon(self, error: BaseException) -> None:
        """Roll back without waiting for the disk, as after a cancellation."""
        self.end_running()
        self.error = error
        self.roll_back()
        self.leave_turns()
        if self.ticket is not None:
            self.waiters.source.abandon(self.ticket)

    def leave_turns(self) -> None:
        """Give up the turns that the transaction has taken in order to ask."""
        turns, self.asking_turns = self.asking_turns, None
        if turns is not None:
            turns.leave(self.phase != ROLLED_BACK)

    def settle(self, failure: StoreError | None) -> None:
        """Finish the transaction, now that its batch is stored or has failed with `failure`."""
        owner = self.owner
        if owner is not None:
            if self.is_pending:
                owner.pending -= 1
            if not owner.pending:
                owner.count_state()
            if owner.epoch == self.epoch:
                owner.is_known_stored = failure is None
                if failure is not None:
                    owner.epoch = STALE
            else:  # an earlier transaction has failed, and has restored the attributes already
                self.attributes = None
        self.is_pending = False
        if failure is not None:
            self.error = self.failure = copy_of(failure)
            self.phase = ROLLED_BACK
            self.undo_effects(0, self.attributes)
            if self.tables is not None and self.records is not None:
                self.tables.note_versions(self.records)
        elif self.phase == COMMITTING:
            self.confirm_effects()
        if self.asking_turns is not None:
            self.leave_turns()
        if self.asks is not None and not isinstance(failure, Conflict):
            self.asks.forget_sent()
        # A task may keep its context, and with it the transaction, alive for long.
        self.actor = self.records = self.letters = self.journal = self.attributes = None
        if self.answer is not None:
            self.give_answer()
        if self.future is not None and not self.future.done():
            self.future.set_result(None)

    def confirm_effects(self) -> None:
        self.waiters.run_posted()
        effects, self.effects, self.phase = self.effects, None, COMMITTED
        if effects is not None:
            for effect in effects:
                effect.confirm(self)

    def give_answer(self) -> None:
        """End the handler's message with the outcome. A failure of the store is no crash."""
        answer, value, self.answer, self.value = self.answer, self.value, None, None
        assert answer is not None
        if self.error is None:
            answer.succeed(value)
        elif is_store_failure(self.error):
            answer.refuse(self.error)
        else:
            answer.fail(self.error)

    def track_action(self, task: asyncio.Future[None]) -> None:
        """Keep the task of an async effect until it ends."""
        if self.owner is not None:
            self.actions = self.owner.actions = self.owner.actions or set()
        elif self.actions is None:
            self.actions = set()
        self.actions.add(task)
        task.add_done_callback(self.actions.discard)

    def settled(self) -> asyncio.Future[None]:
        """Return a future that is done once the submitted transaction has been settled."""
        self.future = self.waiters.loop.create_future()
        if not self.is_pending:
            self.future.set_result(None)
        return self.future

    async def wait_for_commit(self) -> None:
        """Make a task that has outlived the code wait for the commit. Raises after a rollback."""
        decided = asyncio.Event()
        self.track(decided.set, decided.set)
        await decided.wait()
        self.check_task()

    def outcome(self) -> object:
        """Return the code's result, which can be taken only once, or raise the error."""
        if self.error is not None:
            raise self.error
        value, self.value = self.value, None
        return value


class TableUse:
    """A transaction's use of tables. After a conflict it shows which record was contended."""

    def __init__(self) -> None:
        self.began_at = time.monotonic()
        self.order: KeyOrder | None = None  # the transaction's records by key, once it has scanned
        self.first_scan: Address | None = None  # the table and the start of its first scan
        self.written: dict[Address, int] = {}  # each changed record, with the version it read
        # The version that it read of every record. Filled in only if its commit fails.
        self.versions: dict[Address, int] | None = None
        self.restart: Conflict | None = None  # set if it must be redone, whatever its code does
        self.contended: Address | None = None  # the record that this redo must queue for

    def note_versions(self, records: dict[Address, Record]) -> None:
        self.versions = {}
        for address, record in records.items():
            self.versions[address] = self.written.get(address, record.version)


def is_store_failure(error: BaseException) -> bool:
    """Whether the error is a failure of the store, and so no fault of the actor."""
    return isinstance(error, StoreError) and not isinstance(error, BadRecord)


def current(store: object) -> Transaction | None:
    """Return the transaction of this context, if it is on that store and has not committed.

    Raises if the calling task belongs to work that has been undone, or runs on another loop.
    """
    transaction = CURRENT.get()
    if type(transaction) is not Transaction or transaction.waiters.store is not store:
        return None
    found: Transaction = transaction
    if not found.is_open():
        return None
    found.check_task()
    if running_loop() is not found.waiters.loop:
        raise StoreError("a transaction can use the store only on the loop that it began on")
    return found


# Other threads post these to the loop, where the transaction may have been rolled back meanwhile.


def _add(transaction: Transaction, effect: Effect) -> None:
    transaction.add(effect)


def _add_letter(transaction: Transaction, letter: Change, tell: Tell) -> None:
    transaction.check_task()
    transaction.add_letter(letter, tell)
