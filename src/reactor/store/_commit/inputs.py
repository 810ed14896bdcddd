"""What a first try starts from, saved so that a redo can start from it too.

The attributes are saved before the method is called, since a plain method may change them and then
return a coroutine. The arguments are saved once it has returned an awaitable.

Where a redo might be impossible, the first try takes the right of way before its first read, which
avoids most conflicts. Only the transaction's loop uses any of this.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from types import MethodType
from typing import Any

from reactor import Actor
from reactor.store._backends.base import Address
from reactor.store._commit.copies import copy_data
from reactor.store._commit.transactions import Transaction
from reactor.store._redo.attributes import CallAttributes, SavedAttributes
from reactor.store._redo.method_profiles import Usage, profile_of

UNKNOWN, PLAIN, ASYNC, TABLES = Usage


class SavedInputs:
    """The arguments and attributes of one call. The first try's `attempt` fills them in.

    With `has_run`, the function is a plain method that has already returned an awaitable.
    """

    def __init__(
        self, function: Callable[..., object], args: tuple[object, ...], has_run: bool = False
    ) -> None:
        self.function = function
        self.args = args
        self.method_args = args[1:]  # of an entity's method, whose first is the actor
        self.has_run = has_run
        self.is_async = False
        self.attributes: SavedAttributes | None = None
        self.first: Transaction | None = None  # once it is submitted with the right of way

    def before_call(self, first: Transaction) -> None:
        function, args = self.function, self.args
        if first.owner is not None:
            if args and not self.has_run:  # a letter has none, and uses `before_method`
                save_attributes(first, function, args[1:])
        elif type(function) is MethodType and isinstance(function.__self__, Actor):
            first.attributes = SavedAttributes(function.__self__)
            first.attributes.find_shared()

    def before_method(
        self, transaction: Any, method: Callable[..., object], args: tuple[object, ...]
    ) -> None:
        """Save the attributes from within the function, which is about to call this method."""
        self.function, self.method_args = method, args
        save_attributes(transaction, method, args)

    def before_await(self, first: Transaction) -> None:
        actor, args, self.is_async = first.actor, self.args, True
        if actor is None:
            self.args = copy_data(args)
        else:
            if len(args) > 1:  # the first is the actor
                self.args = args[:1] + copy_data(args[1:])
            earlier = first.attributes
            if type(earlier) is not CallAttributes:  # the method was taken for a plain one
                method, given = self.function, self.method_args
                late = CallAttributes(actor, profile_of(actor, method, given), method, given, True)
                first.attributes = late
                if earlier is not None:
                    late.take_handles_from(earlier)
        self.attributes = first.attributes

    def before_submit(self, first: Transaction) -> None:
        self.attributes = first.attributes
        if first.turn is not None:
            self.first = first
        if not self.is_async and first.owner is not None and self.attributes is not None:
            self.attributes.shared.clear()  # no other code has run meanwhile

    def restore_attributes(self) -> None:
        """Restore an entity's attributes. Any other actor may have handled messages meanwhile."""
        if type(self.attributes) is CallAttributes:
            self.attributes.restore_all()

    def leave_turn(self) -> None:
        """Give up the right of way that the first try has taken, if it has."""
        first, self.first = self.first, None
        if first is not None and first.turn is not None:
            first.waiters.source.contention.leave(first.turn)

    def release(self, first: Transaction) -> None:
        """End the call, however it has ended."""
        self.first = first
        self.leave_turn()
        saved, self.attributes = self.attributes or first.attributes, None
        self.args = self.method_args = ()
        if type(saved) is CallAttributes:
            saved.finish(TABLES if first.ticket is not None else ASYNC if self.is_async else PLAIN)
        if saved is not None and saved.ignored is None:
            first.attributes = None


def save_attributes(
    transaction: Any, method: Callable[..., object], args: tuple[object, ...]
) -> CallAttributes | None:
    """Before a first try, save as much of the entity's attributes as its method calls for."""
    if transaction.attributes is not None:  # this is a redo
        return None
    profile = profile_of(transaction.actor, method, args)
    if profile.usage is PLAIN:
        return None
    saved = transaction.attributes = CallAttributes(transaction.actor, profile, method, args)
    return saved


def submit_plain(transaction: Transaction, saved: CallAttributes) -> None:
    """Submit the only try of a method that has returned no awaitable."""
    saved.shared.clear()  # no other code has run meanwhile
    transaction.submit()
    saved.finish(PLAIN)
    if saved.ignored is None:
        transaction.attributes = None


def needs_right_of_way(transaction: Transaction) -> bool:
    """Whether this is a first try whose attributes might not be restored for a redo."""
    saved = transaction.attributes
    return type(saved) is CallAttributes and saved.needs_right_of_way()


async def take_right_of_way(transaction: Transaction, address: Address) -> None:
    """Wait in the queue of the first record that the try reads. Its other tasks wait too."""
    saved, queues = transaction.attributes, transaction.waiters.source.contention
    assert isinstance(saved, CallAttributes)
    saved.waiting = saved.waiting or asyncio.Lock()
    async with saved.waiting:
        if transaction.turn is None:
            turn = await queues.take(address)
            if transaction.is_running():
                transaction.turn = turn
            else:
                queues.leave(turn)
