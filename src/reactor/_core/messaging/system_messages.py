"""Messages that the system makes: a timer's tick, a termination notice, and a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from reactor._base.keywords import keyword_names
from reactor._core.actors.handlers import ABSENT, Handler
from reactor._core.messaging.mailbox import Mailbox
from reactor._core.messaging.message import Message, ReplyCore

if TYPE_CHECKING:
    from reactor._core.messaging.tracing import MessageTracer


class SystemMessage(Message):
    """A timer's tick or a termination notice. It ignores the bound and is never shed."""

    claim: Callable[[], bool]  # called when its turn comes; False withdraws the message
    on_end: Callable[[], object] | None  # called when its handler has returned or raised

    def is_unwanted(self) -> bool:
        return not self.claim()

    def returned(self, value: object) -> None:
        if self.on_end is not None:
            self.on_end()

    def raised(self, error: BaseException) -> bool:
        self.returned(None)
        return False

    def may_be_shed(self) -> bool:
        return False


class MessageBatch(Message):
    """One call of a batch handler with the items of all `members`, in the first one's context."""

    members: list[Message]

    def is_unwanted(self) -> bool:
        return not self.members

    def raised(self, error: BaseException) -> bool:
        taken = True
        for member in self.members:
            taken = member.raised(error) and taken
        return taken

    def lost_items(self) -> list[tuple[object, ...]]:
        """Return the arguments of the tells that become dead letters when the batch crashes.

        A batch of one has none, because its only item is known to be the bad message.
        """
        items = []
        for member in self.members:
            if len(self.members) > 1 and not _is_ask(member):
                items.append(member.arguments())
        return items


def _is_ask(message: Message) -> bool:
    if type(message) is not ReplyCore:
        return False
    reply = message
    return reply.is_ask


def batch_from(first: Message, mailbox: Mailbox, tracer: MessageTracer | None) -> Message:
    """Make a batch of `first` and the messages for the same handler that directly follow it."""
    members, items = [], []
    if not first.is_unwanted():
        members.append(first)
        items.append(first.arguments()[0])
    for _ in range(first.handler.batch_limit - 1):
        member = mailbox.peek()
        if member is None or member.handler is not first.handler:
            break
        member = mailbox.pop()
        if not member.is_unwanted():
            members.append(member)
            items.append(member.arguments()[0])
    batch = MessageBatch.__new__(MessageBatch)
    batch.prepare(first.handler, items, ABSENT, (), first.context)
    batch.members = members
    batch.is_own = True
    for member in members:
        batch.is_own = batch.is_own and member.is_own
    if tracer is not None:
        contexts = []
        for member in members:
            if member is not first:
                contexts.append(member.context)
        tracer.join(first.context, contexts)
    return batch


def check_batch_arguments(handler: Handler, args: tuple[object, ...]) -> None:
    if len(args) != 1:
        if keyword_names(args):
            raise TypeError(f"{handler.name} is a batch handler; send it one item, by position")
        raise TypeError(f"{handler.name} is a batch handler; send it one item, not {len(args)}")


def still_wanted(messages: list[Message]) -> list[Message]:
    wanted = []
    for message in messages:
        if not message.is_unwanted():
            wanted.append(message)
    return wanted


def is_batch_with(running: Message, member: Message) -> bool:
    """Whether `running` is a batch that has this member."""
    if type(running) is not MessageBatch:
        return False
    batch = running
    return member in batch.members
