"""Cancelling a `cancellable` handler once no one waits for its result.

Every way of giving an ask up ends in `ReplyCore.give_up` on the actor's thread: a cancelled waiter,
`Reply.cancel`, a timeout, and the loss of the asker's process or node. So a handler is *abandoned*
when its reply has failed while it still runs. A batch is abandoned when all its members are, and a
tell never is.

Only the actor's thread may call these functions.
"""

from __future__ import annotations

from asyncio import Task

from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.messaging.system_messages import MessageBatch

GIVEN_UP = "the asker has given up"  # the argument of the handler's `CancelledError`


class AskerWatch:
    """The callback of each ask that one suspended handler is to answer."""

    def __init__(self, message: Message, askers: int) -> None:
        self.message = message
        self.askers = askers  # those that still wait

    def __call__(self) -> None:
        self.askers -= 1
        if not self.askers and self.message.task is not None and is_abandoned(self.message):
            self.message.task.cancel(GIVEN_UP)


def watch_askers(message: Message) -> None:
    """Have a handler that has just suspended cancelled when its last asker gives up."""
    asks = _asks_of(message)
    if not asks or not isinstance(message.task, Task):  # a call on another thread cannot be
        return
    watch = AskerWatch(message, len(asks))
    for reply in asks:
        if reply.callbacks is not None:  # a stashed message has been watched before
            reply.callbacks = [each for each in reply.callbacks if type(each) is not AskerWatch]
        if not reply.done():
            reply.start_timer()  # so the timeout holds though no one awaits the reply
        reply.subscribe(watch)


def is_abandoned(message: Message) -> bool:
    asks = _asks_of(message) if message.handler.cancellable else []
    for reply in asks:
        if not reply.done() or reply.has_succeeded():
            return False
    return len(asks) > 0


def _asks_of(message: Message) -> list[ReplyCore]:
    """Return the asks that the message stands for, or none if a tell or a send is among them."""
    members = [message]
    if type(message) is MessageBatch:
        batch = message
        members = batch.members
    asks = []
    for member in members:
        if type(member) is not ReplyCore:
            return []
        reply = member
        if not reply.is_ask:
            return []
        asks.append(reply)
    return asks
