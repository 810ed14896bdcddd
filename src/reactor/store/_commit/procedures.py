"""Running code as a transaction, and running it again after a conflict.

Each run is a try with its own `Transaction`. The first `FREE_TRIES` run at once. Later ones wait in
the queue of the contended record, and then have the right of way (see `contention`). After
`MAX_TRIES` the caller gets the `Conflict`.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable

from reactor import Deadlock
from reactor._base import keywords
from reactor.store._backends.base import Address
from reactor.store._commit.contention import ContentionQueues, Turn, TurnState
from reactor.store._commit.copies import copy_data, is_same
from reactor.store._commit.inputs import SavedInputs
from reactor.store._commit.transactions import CURRENT, IMMUTABLE, TableUse, Transaction
from reactor.store._entities.owner import STALE
from reactor.store._errors import Conflict

FREE_TRIES = 2  # then a transaction queues for the right of way, so that it cannot starve
MAX_TRIES = 100
# Seconds between the tries in one turn. The pauses of `MAX_TRIES` add up to more than `TURN_WAIT`.
FIRST_PAUSE, LONGEST_PAUSE = 0.001, 0.25
SAVEPOINT_WAIT = 10.0  # seconds for which a commit waits for a savepoint of another task

Begin = Callable[[], Awaitable[Transaction]]  # makes the transaction for one try


async def transact(
    begin: Begin,
    function: Callable[..., object],
    args: tuple[object, ...],
    inputs: SavedInputs | None = None,
) -> Transaction:
    """Run the function as a transaction, and return its last try, which has been submitted.

    A try that has used tables could conflict, so this also waits until it has been settled.
    """
    first, inputs = await begin(), inputs or SavedInputs(function, args)
    try:
        await attempt(first, function, args, inputs)
        if first.ticket is None or not await _has_conflicted(first):
            return first
        return await Redo(begin, function, args, inputs).after(first)
    finally:
        inputs.release(first)


async def attempt(
    transaction: Transaction,
    function: Callable[..., object],
    args: tuple[object, ...],
    inputs: SavedInputs | None = None,
) -> None:
    """Make one try and submit it. A first try is given the `inputs` to fill in."""
    outer = CURRENT.get()
    CURRENT.set(transaction)
    transaction.may_share = True
    try:
        if inputs is not None:
            inputs.before_call(transaction)
        value = keywords.call(function, args)
        if type(value) not in IMMUTABLE and inspect.isawaitable(value):
            if inputs is not None:  # only async code can use tables, and its body has not begun yet
                inputs.before_await(transaction)
            value = await value
        transaction.value = value
        if transaction.waiters.source.is_congested():
            await transaction.waiters.wait_for_capacity()
        if transaction.child_calls or transaction.journal is not None:
            await _wait_for_nested_calls(transaction)
        if transaction.clearing is not None:
            await transaction.clearing.prepare(transaction)
    except Exception as error:
        transaction.error = error
    except BaseException as error:
        transaction.abandon(error)
        raise
    finally:
        CURRENT.set(outer)
    if transaction.asks is not None and not isinstance(transaction.error, Conflict):
        missing_ask_error = transaction.asks.missing_ask_error()
        if missing_ask_error is not None:
            missing_ask_error.__cause__, transaction.error = transaction.error, missing_ask_error
    if inputs is not None:
        inputs.before_submit(transaction)
    transaction.submit()


async def _wait_for_nested_calls(transaction: Transaction) -> None:
    """Wait for the savepoints of other tasks and of children, so that none commits in part."""
    deadline = asyncio.get_running_loop().time() + SAVEPOINT_WAIT
    while True:
        if transaction.child_calls:
            await asyncio.wait(transaction.child_calls)
        elif transaction.journal is not None and transaction.journal.open:
            await transaction.journal.wait_for_an_end(deadline)
        else:
            return


class Redo:
    """The further tries of one call. Each starts with the inputs that the first try had."""

    def __init__(
        self,
        begin: Begin,
        function: Callable[..., object],
        args: tuple[object, ...],
        inputs: SavedInputs,
    ) -> None:
        self.begin = begin
        self.function = function
        self.args = args
        self.inputs = inputs
        self.tries = 1
        self.earlier: TableUse | None = None  # of the try before the last

    async def after(self, transaction: Transaction) -> Transaction:
        """Redo the transaction for as long as it conflicts, and return the last try, settled."""
        while await self.is_needed(transaction):
            self.inputs.leave_turn()
            tables = transaction.tables
            assert tables is not None
            if self.tries < FREE_TRIES and tables.contended is None:
                transaction = await self.run(transaction, None)
                continue
            queues = transaction.waiters.source.contention
            turn = await queues.take(contended_record(tables, self.earlier, queues))
            try:
                transaction = await self.run_in_turn(transaction, queues, turn)
            finally:
                queues.leave(turn)
        return transaction

    async def run_in_turn(
        self, transaction: Transaction, queues: ContentionQueues, turn: Turn
    ) -> Transaction:
        """Try until a commit is accepted. An older turn, of any queue or node, can refuse it."""
        source, pause = transaction.waiters.source, FIRST_PAUSE
        while True:
            transaction = await self.run(transaction, turn)
            if turn.state is not TurnState.RANKED:  # it has asked
                await _has_conflicted(transaction)
                return transaction
            if transaction.is_pending and source.decides_at_once():
                return transaction
            # In a cluster, leave the turn early so that the next one can join the same commit.
            is_first = pause == FIRST_PAUSE
            if is_first and source.claims is not None and queues.is_shared_with_next(turn):
                return transaction
            if not await self.is_needed(transaction):
                return transaction
            await queues.wait_for_older(turn, pause)
            pause = min(pause * 1.25, LONGEST_PAUSE)

    async def is_needed(self, transaction: Transaction) -> bool:
        """Wait until the try is settled, and return whether another must follow."""
        return await _has_conflicted(transaction) and self.tries < MAX_TRIES

    async def run(self, failed: Transaction, turn: Turn | None) -> Transaction:
        """Restore the inputs, and make the try that follows `failed`.

        If they cannot be restored, this returns `failed` with an error that says why.
        """
        self.tries += 1
        self.earlier = failed.tables
        for reply in failed.undoing or ():  # so that the names of its children are free
            with contextlib.suppress(Deadlock):
                await reply
        failed.value = None  # it may hold a part of an attribute, which would look shared
        try:
            self.inputs.restore_attributes()
        except Conflict as error:
            failed.error, self.tries = error, MAX_TRIES
            return failed
        transaction = await self.begin()
        transaction.turn, transaction.asks = turn, failed.asks
        transaction.attributes = self.inputs.attributes
        if failed.asks is not None:
            failed.asks.begin_try()
        # An argument is replaced and never changed back, as its caller or others may share it.
        self.args = tuple(
            given if is_same(given, saved) else copy_data(saved)
            for given, saved in zip(self.args, self.inputs.args, strict=True)
        )
        await attempt(transaction, self.function, self.args)
        return transaction


def contended_record(last: TableUse, earlier: TableUse | None, queues: ContentionQueues) -> Address:
    """Return the record in whose queue a transaction should wait, judged by its last two tries.

    A poor choice costs further tries and nothing else, since ranks hold across queues.
    """
    if last.contended is not None:
        return last.contended
    if last.first_scan is not None:
        return last.first_scan
    before, versions = (earlier and earlier.versions) or {}, last.versions or {}
    changed = [each for each, version in versions.items() if before.get(each, version) != version]
    candidates = sorted(changed) or sorted(last.written) or list(reversed(versions))
    queued = (each for each in candidates if each in queues.queues)
    return next(queued, candidates[0] if candidates else ("", b""))


async def _has_conflicted(transaction: Transaction) -> bool:
    """Whether the try has met a conflict. If it has used tables, this waits for its commit."""
    if transaction.ticket is None:
        return False
    if transaction.is_pending:
        try:
            await transaction.settled()
        except asyncio.CancelledError:
            if transaction.owner is not None:  # the commit may yet be refused, so read again
                transaction.owner.epoch = STALE
            raise
    return isinstance(transaction.failure, Conflict)
