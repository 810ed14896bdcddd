"""A generator handler of a durable entity, each of whose stretches is a transaction.

A stretch runs from a resumption to the next `yield`, and its item leaves after its commit. It
cannot be redone, since the generator has moved on. So a commit that fails ends the stream.

The generator's cleanup shares the fate of the stretch that it interrupts:

| The stream ends | The cleanup |
|---|---|
| at a `yield`, or at an `await` in a stretch that has changed nothing | is committed |
| by an exception, a failed commit, or a cancellation after a change | is rolled back too |

Committing the cleanup alone could undo a change that was never committed.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from reactor.store._commit.copies import copy_data
from reactor.store._commit.procedures import attempt
from reactor.store._commit.transactions import CURRENT, Transaction
from reactor.store._entities.entity import entity_of
from reactor.store._entities.held_parts import HeldParts
from reactor.store._errors import BadRecord, Conflict, StoreError

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor

Items = Generator[object, None, object] | AsyncGenerator[object, None]

END = object()  # the result of the stretch that ends the generator


def in_transactions(label: str, method: Callable[..., Any]) -> Callable[..., Items]:
    """Return a generator function that runs each stretch of the method as a transaction."""

    async def stretches(
        actor: DurableActor[Any], /, *args: object, **keywords: object
    ) -> AsyncGenerator[object, None]:
        stream = DurableStream(label, actor, partial(method, actor, *args, **keywords))
        try:
            while (item := await stream.next_item()) is not END:
                try:
                    yield item
                except (CancelledError, GeneratorExit) as signal:
                    stream.signal = signal
        finally:
            await stream.discard()

    return stretches


class DurableStream:
    """One generator of one entity. Only the stream's Task uses it."""

    def __init__(self, label: str, actor: DurableActor[Any], start: Callable[[], Items]) -> None:
        self.label = label
        self.actor = actor
        self.entity = entity_of(actor)
        self.start = start
        self.items: Items | None = None  # the generator, once it has begun and until it has ended
        self.signal: BaseException | None = None  # to throw into it at its next resumption
        self.held = HeldParts(label)

    async def next_item(self) -> object:
        """Run a stretch, and return its item, or `END`, once it has been committed."""
        transaction = await self.begin()
        await attempt(transaction, self.run_stretch, (transaction,))
        while transaction.is_pending:
            try:
                await transaction.settled()
            except CancelledError as cancellation:  # the commit goes on, and so its item must leave
                self.signal = cancellation
        if isinstance(transaction.failure, Conflict):
            raise Conflict(
                f"a stretch of {self.label} is rolled back, because another transaction changed a"
                " record that it had read. A generator cannot be redone; to have that work redone,"
                " move it to a handler of another entity, and ask that"
            ) from transaction.failure
        item = transaction.outcome()
        if item is END and self.signal is not None:
            raise self.signal
        return item

    async def begin(self) -> Transaction:
        try:
            return await self.entity.begin(self.actor, self.signal is not None)
        except CancelledError as cancellation:
            if self.items is None or self.signal is not None:
                raise
            self.signal = cancellation
        return await self.begin()

    async def run_stretch(self, transaction: Transaction) -> object:
        signal, self.signal = self.signal, None
        self.held.begin_stretch(transaction)
        if self.items is None:
            self.items = self.start()
        items, self.items = self.items, None
        step = None
        try:
            if isinstance(items, AsyncGenerator):
                resumed = anext(items) if signal is None else items.athrow(signal)
                item = await (step := WatchedStep(resumed, transaction))
            else:
                item = next(items) if signal is None else items.throw(GeneratorExit())
        except (StopIteration, StopAsyncIteration):
            item = END
        except (CancelledError, GeneratorExit) as ended:
            if step is not None and not step.may_commit(signal):
                raise
            item, self.signal = END, signal or ended
        else:
            self.items = items
        self.held.end_stretch(transaction, self.items)
        return copy_data(item)  # the generator may go on to change it, and so may the reader

    async def discard(self) -> None:
        """Close a generator whose last stretch has failed, and roll back what that does."""
        items, self.items = self.items, None
        if items is None:
            return
        transaction = None
        with suppress(StoreError, CancelledError):
            transaction = await self.entity.begin(self.actor, True)
        token = CURRENT.set(transaction)
        try:
            if isinstance(items, AsyncGenerator):
                with suppress(StopAsyncIteration, CancelledError):
                    await items.athrow(CancelledError())
                await items.aclose()
            else:
                items.close()
        finally:
            CURRENT.reset(token)
            if transaction is not None:
                transaction.abandon(CancelledError())


class WatchedStep:
    """Awaits one step of an async generator, and notes what had changed when it was cancelled."""

    def __init__(self, step: Awaitable[object], transaction: Transaction) -> None:
        self.step = step
        self.transaction = transaction
        self.was_cancelled = self.had_changes = False

    def __await__(self) -> Generator[Any, None, object]:
        steps = self.step.__await__()
        error: BaseException | None = None
        while True:
            try:
                awaited = steps.send(None) if error is None else steps.throw(error)
            except StopIteration as end:
                return end.value
            try:
                error = None
                yield awaited
            except CancelledError as cancellation:
                error, self.was_cancelled = cancellation, True
                self.had_changes = has_changes(self.transaction)
            except BaseException as other:
                error = other

    def may_commit(self, signal: BaseException | None) -> bool:
        """Whether a step that has ended in a cancellation has done nothing but clean up."""
        return not self.had_changes if self.was_cancelled else signal is not None


def has_changes(transaction: Transaction) -> bool:
    """Whether a running transaction has done anything that its commit would make real."""
    if transaction.letters or transaction.effects:
        return True
    assert transaction.owner is not None and transaction.owner.record is not None
    records = [transaction.owner.record, *(transaction.records or {}).values()]
    try:
        return any(record.has_changed() for record in records)
    except BadRecord:
        return True
