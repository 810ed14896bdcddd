"""Sending the ask that opens a stream, and showing the reader's waits to the deadlock detectors."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from reactor._core.actors import own_asks
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ABSENT, ActorType, Handler
from reactor._core.messaging.message import Message, Recipient, ReplyCore
from reactor._core.messaging.refcore import RefCore
from reactor._core.scheduling import calls, primitives
from reactor._core.scheduling.scheduler import ActorThread
from reactor._core.streams.driving import as_stream_handler

if TYPE_CHECKING:
    from reactor._core.streams.buffer import StreamBuffer


def stream_handler(kind: ActorType, method: object) -> Handler:
    """Return the handler for a generator method. Raises `TypeError` for any other."""
    return kind.resolve_stream(method, as_stream_handler)


def cell_of(ref: RefCore) -> Cell:
    return ref._cell


def send_ask(
    ref: RefCore, handler: Handler, args: tuple[object, ...], buffer: StreamBuffer
) -> ReplyCore:
    """Queue a stream's ask, from any thread. Its items and its end go to `buffer`."""
    cell, key = ref._cell, ref._key
    thread = cell.thread
    if cell.packs_arguments():
        forwarder: Any = cell
        args = (forwarder.encoding.pack_arguments(handler, args),)
    ask: ReplyCore = ReplyCore(thread)
    ask.prepare(handler, ABSENT, ABSENT, args, primitives.copy_context())
    ask.recipient, ask.is_ask, ask.stream = cell, True, buffer
    ask.subscribe(buffer.end)
    refusal = own_asks.refusal(cell, key)
    if refusal is not None:
        cell.reject(ask, own_asks.REASON, refusal)
    elif thread.is_current():
        thread.drain_inbox()
        cell.collect_reply((key, ask))
    elif not thread.inbox.post(cell.collect_reply, (key, ask)):
        thread.refuse_if_forked()
        cell.refuse(ask)
    return ask


def note_reader(ask: ReplyCore, own: ActorThread, reader: Message) -> None:
    """On `own`, its thread: note that a handler waits for the stream's next item.

    Unlike a wait for a reply, this one is not logged if it lasts, as a stream may well be quiet.
    """
    if own is not ask.thread:
        calls.run_on(ask.thread, partial(_set_sender, ask, ask.note_group_waiter(own, reader)))
    elif reader.runner is not None and ask.is_awaitable() and ask.recipient is not None:
        ask.sender, ask.waited_at, reader.awaiting = reader.runner, primitives.now(), ask
        ask.recipient.check_for_deadlock(reader)


def _set_sender(ask: ReplyCore, sender: Recipient | None) -> None:
    ask.sender = sender


def forget_reader(ask: ReplyCore, reader: Message) -> None:
    """On the handler's thread: undo `note_reader`, since an item has come."""
    if reader.awaiting is ask:
        reader.awaiting = None
