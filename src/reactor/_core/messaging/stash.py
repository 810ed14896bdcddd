"""`Actor.stash`: marking the message being handled to be kept for later.

The message joins the cell's stash only when its handler returns.
"""

from __future__ import annotations

from asyncio import Task
from functools import partial

from reactor._base.errors import MailboxFull
from reactor._core.actors.actor_cell import ActorCell
from reactor._core.messaging import outboxes, system_messages
from reactor._core.messaging.message import Message
from reactor._core.messaging.system_messages import MessageBatch


def own_message(cell: ActorCell) -> Message | None:
    """Return the message whose handler is calling, if that handler is this actor's."""
    message = cell.current
    if message is None or (
        message.runner is not None and (message.task is None or isinstance(message.task, Task))
    ):
        message = cell.thread.handler_tasks.running_message()
        if message is not None and message.runner is not cell:
            message = None
    return message


def stash_current_message(cell: ActorCell) -> None:
    """Mark the caller's message as stashed. Raise `MailboxFull` if the stash has no room."""
    message = own_message(cell)
    if message is None or message.handler.is_hook or type(message) is MessageBatch:
        raise RuntimeError("only a handler can stash, and only its own single message")
    if message.handler.is_stream:
        raise RuntimeError("a generator cannot stash its message, as its items would be repeated")
    if cell.stash is not None and len(cell.stash) >= cell.mailbox.bound():
        cell.own_extras().stash = system_messages.still_wanted(cell.stash)
    if cell.stash is not None and len(cell.stash) >= cell.mailbox.bound():
        cell.thread.dead_letters.record(
            cell, message.handler.name, message.arguments(), "the stash is full"
        )
        raise MailboxFull(f"the stash of {cell} holds {len(cell.stash)} messages")
    message.stashed = True
    if outboxes.open_outbox() is not None:
        outboxes.open_outbox().track(partial(_do_not_keep, cell, message), None)


def _do_not_keep(cell: ActorCell, message: Message) -> None:
    """Undo `stash_current_message`, unless the handler has returned since."""
    if cell.current is message:
        message.stashed = False
