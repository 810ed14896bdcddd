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
from types import MethodType

from reactor import Actor, Deadlock
from reactor._base import keywords
from reactor.store._backends.base import Address
from reactor.store._commit.contention import ContentionQueues, Turn, TurnState
from reactor.store._commit.copies import copy_data, is_same
from reactor.store._commit.transactions import CURRENT, IMMUTABLE, TableUse, Transaction
from reactor.store._entities.attributes import SavedAttributes
from reactor.store._entities.owner import STALE
from reactor.store._entities.sharing import shared_containers
from reactor.store._errors import Conflict

FREE_TRIES = 2  # then a transaction queues for the right of way, so that it cannot starve
MAX_TRIES = 100
# Seconds between the tries in one turn. The pauses of `MAX_TRIES` add up to more than `TURN_WAIT`.
FIRST_PAUSE, LONGEST_PAUSE = 0.001, 0.25
SAVEPOINT_WAIT = 10.0  # seconds for which a commit waits for a savepoint of another task

Begin = Callable[[], Awaitable[Transaction]]  # makes the transaction for one try
SavedInputs = tuple[tuple[object, ...], SavedAttributes | None]  # arguments and attributes


async def transact(
    begin: Begin, function: Callable[..., object], args: tuple[object, ...]
) -> Transaction:
    """Run the function as a transaction, and return its last try, which has been submitted.

    A try that has used tables could conflict, so this also waits until it has been settled.
    """
    transaction = await begin()
    saved = await attempt(transaction, function, args, is_first=True)
    if transaction.ticket is None or not await _has_conflicted(transaction):
        return transaction
    return await Redo(begin, function, args, saved).after(transaction)


def save_inputs(
    transaction: Transaction, function: object, args: tuple[object, ...], awaitable: object
) -> SavedInputs:
    """Save the arguments and attributes before the first try, so that a redo gets them too.

    `awaitable` is what the function has returned.
    """
    if transaction.owner is None:
        if type(function) is MethodType and isinstance(function.__self__, Actor):
            _save_attributes(transaction, function.__self__, awaitable)
        return copy_data(args), transaction.attributes
    _save_attributes(transaction, transaction.actor, awaitable).save_items()
    return args[:1] + copy_data(args[1:]), transaction.attributes  # the first is the actor


def _save_attributes(
    transaction: Transaction, actor: Actor | None, awaitable: object
) -> SavedAttributes:
    saved = transaction.attributes = transaction.attributes or SavedAttributes(actor)
    if saved.holders:
        saved.mark_shared(shared_containers(saved, awaitable))
    return saved


async def attempt(
    transaction: Transaction,
    function: Callable[..., object],
    args: tuple[object, ...],
    is_first: bool = False,
) -> SavedInputs | None:
    """Make one try and submit it. A first try returns its saved inputs if it can be redone."""
    saved, outer = None, CURRENT.get()
    CURRENT.set(transaction)
    transaction.may_share = True
    try:
        value = keywords.call(function, args)
        if type(value) not in IMMUTABLE and inspect.isawaitable(value):
            if is_first:  # only async code can use tables, and its body has not begun yet
                saved = save_inputs(transaction, function, args, value)
            value = await value
        transaction.value = value
        if transaction.waiters.source.is_congested():
            await transaction.waiters.wait_for_capacity()
        if transaction.child_calls or transaction.journal is not None:
            await _wait_for_nested_calls(transaction)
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
    transaction.submit()
    return saved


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
        saved: SavedInputs | None,
    ) -> None:
        self.begin = begin
        self.function = function
        self.args = args
        self.saved_args, self.attributes = saved or (args, None)
        self.tries = 1
        self.earlier: TableUse | None = None  # of the try before the last

    async def after(self, transaction: Transaction) -> Transaction:
        """Redo the transaction for as long as it conflicts, and return the last try, settled."""
        while await self.is_needed(transaction):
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
        """Restore the inputs, and make the try that follows `failed`."""
        self.tries += 1
        self.earlier = failed.tables
        for reply in failed.undoing or ():  # so that the names of its children are free
            with contextlib.suppress(Deadlock):
                await reply
        if self.attributes is not None and failed.owner is not None:  # no other handler has run
            self.attributes.restore_all()
        transaction = await self.begin()
        transaction.turn, transaction.asks = turn, failed.asks
        transaction.attributes = self.attributes
        if failed.asks is not None:
            failed.asks.begin_try()
        # An argument is replaced and never changed back, as its caller or others may share it.
        self.args = tuple(
            given if is_same(given, saved) else copy_data(saved)
            for given, saved in zip(self.args, self.saved_args, strict=True)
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
