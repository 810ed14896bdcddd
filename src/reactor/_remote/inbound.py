"""The receiving side of a link: records become messages, results and calls of services.

Each call returns exactly one credit to its sender. When it does so depends on the call:

| Call | Credited when |
|---|---|
| a tell | it leaves the mailbox, or enters one that sheds |
| an ask, or a stream of a pool | it enters the mailbox |
| any other job of a pool | its handler has ended |
| one that is refused | it is refused |

`Inbound` runs on the system's first thread. `RemoteDelivery` and `RemoteTell` run on the
recipient's thread, and post their credits and answers to the first.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Hashable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from reactor._base.errors import ActorStopped
from reactor._base.log import logger
from reactor._core.actors.cell import Cell
from reactor._core.actors.fallback_members import held_by
from reactor._core.actors.handlers import ABSENT, STREAM_MARK, Handler
from reactor._core.actors.states import STOP_PENDING
from reactor._core.messaging import waiting
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.scheduling import calls, primitives
from reactor._core.scheduling.scheduler import ActorThread
from reactor._core.streams.opening import stream_handler
from reactor._remote import link as records
from reactor._remote import streams
from reactor._remote.link import PeerLink, Record
from reactor._remote.peer import Peer
from reactor._remote.proxy import Forwarder, Proxy

if TYPE_CHECKING:
    from reactor._remote.node import Node

CALL, JOB, RESULT, FAILURE = records.CALL, records.JOB, records.RESULT, records.FAILURE
CREDIT, CANCEL, RETURNED = records.CREDIT, records.CANCEL, records.RETURNED
ITEMS, MORE = records.ITEMS, records.MORE
# A message that is refused with this in place of an error is sent back to its sender.
MOVED: Any = object()
CALL_FIELDS = 8  # the length of a call's record, without its optional fields


class Inbound:
    """Takes the records of one link. It queues messages and ends replies, but runs no handler."""

    def __init__(self, node: Node, peer: Peer, link: PeerLink) -> None:
        self.node = node
        self.peer = peer
        self.link = link
        self.thread = peer.thread
        self.encoding = peer.encoding
        self.cells: dict[Hashable, Cell] = node.directory.cells
        self.context = node.host.context
        # The peer's unanswered asks and requests, by number.
        self.serving: dict[int, ReplyCore] = {}
        self.peer.serving = self.serving
        self.keeps_calls: bool = node.entities_move

    def receive(self, record: Record) -> None:
        operation: int = record[0]
        if operation == RESULT:
            self.take_result(record[1], record[2])
        elif operation in (CALL, JOB):
            self.take_call(record, operation == JOB)
        elif operation == CREDIT:
            for flow, count in record[1].items():
                proxy: Proxy | None = self.peer.flows.get(flow & ~1)
                if proxy is not None:  # else it has followed its entity to another peer
                    proxy.credited(count, flow & 1)
        elif operation == FAILURE:
            self.take_failure(record[1], self.encoding.unpack_error(record[2]), record[3])
        elif operation == CANCEL:
            if len(record) > 2:
                self.cancel_quietly(record[1])
            self.cancel(record[1])
        elif operation == ITEMS:
            streams.take_items(self.peer.asks.get(record[1]), record, self.link, self.encoding)
        elif operation == MORE:
            streams.take_more(self.serving.get(record[1]))
        elif operation == RETURNED:
            self.node.take_back(self.peer, record)
        else:
            self.take_request(record[1], record[2], record[3])

    def close(self) -> None:
        """Cancel every ask and request of the peer's, because the link has ended."""
        for number in list(self.serving):
            self.cancel(number)

    def cancel(self, number: int) -> None:
        reply = self.serving.pop(number, None)
        if reply is not None:
            waiting.give_up(reply, CancelledError())

    def cancel_quietly(self, number: int) -> None:
        """Before `cancel`: keep the ask's failure from being logged, and let the peer forget it."""
        reply = self.serving.get(number)
        if reply is not None:
            reply.is_quiet = True
            self.link.send((RESULT, number, None))

    # Answers

    def take_result(self, number: int, payload: object) -> None:
        reply: ReplyCore | None = self.peer.asks.pop(number, None)
        if reply is not None and not reply.done():
            try:
                if reply.handler is None or reply.stream is not None:  # a service, or a stream
                    value = self.encoding.unpack(payload)
                else:
                    value = self.encoding.unpack_result(reply.handler, payload)
            except Exception as error:
                reply.fail(error)
            else:
                reply.succeed(value)

    def take_failure(self, number: int, error: BaseException, is_unreported: bool) -> None:
        """Fail an ask.

        `is_unreported` says that the error is to be logged if no one receives it.
        """
        reply: ReplyCore | None = self.peer.asks.pop(number, None)
        if reply is not None and is_unreported:
            reply.fail(error)
        elif reply is not None:
            reply.refused(error)
        elif is_unreported:
            logger.error("an ask to %s failed after the asker had gone", self.peer, exc_info=error)

    def answer(self, record: Record) -> None:
        """Send a result or a failure, unless the peer has cancelled the ask."""
        if self.serving.pop(record[1], None) is not None:
            self.link.send(record)

    def answer_posted(self, record: Record) -> None:
        """Call `answer` from the inbox, which cannot call a compiled-only method."""
        self.answer(record)

    def send_back(self, call: Record) -> None:
        """Return a call to its sender, because its entity has moved. Any thread may call this."""
        if not self.thread.is_current():
            self.thread.inbox.post(self.send_back, call)
        elif self.link.closed and not call[6]:
            # Over a newer link, the sender's later messages could get ahead of a forwarded one.
            if self.peer.link is None and self.node.forward(call):
                return
            reason = f"it has moved, and the link to {self.peer}, which sent this, was lost"
            self.thread.dead_letters.record("an entity", call[4], (), reason)
        elif not call[6] or self.serving.pop(call[6], None) is not None:
            self.return_call(call)

    def credit(self, flow: int) -> None:
        """Return one credit of this flow. Any thread may call this."""
        if self.thread.is_current():
            self.link.credit(flow)
        else:
            self.thread.inbox.post(self.credit_posted, flow)

    def credit_posted(self, flow: int) -> None:
        self.link.credit(flow)

    # Messages

    def take_call(self, record: Record, is_job: bool) -> None:
        """Unpack a `CALL` or `JOB` record, and queue it for its recipient or refuse it."""
        _, flow, ident, key, name, payload, number, deadline = (
            record if len(record) == CALL_FIELDS else record[:CALL_FIELDS]
        )
        cell: Cell | None = self.cells.get(ident)
        if cell is None:
            cell = self.node.find_new(self.peer, ident)
        if cell is None:
            if key is None or not self.keeps_calls:
                self.refuse_for_ended(record)
                return
            cell = self.node.find_shard(ident)
            if cell is None:
                self.link.credit(flow)
                self.node.after_shard(ident, partial(self.return_call, record))
                return
        kept = record if self.keeps_calls else ()
        try:
            handler = handler_named(cell, name)
            if handler.is_stream and not number:
                raise TypeError(f"the stream of {handler.name} has no reader")
            if key is not None:
                key = self.encoding.unpack(key)
            args = self.encoding.unpack_arguments(handler, payload)
            if isinstance(cell, Forwarder):
                args = (self.encoding.pack_arguments(handler, args),)
        except Exception as error:
            self.refuse(record, cell, (), error)
            return
        is_here = cell.thread is self.thread
        context = context_for(self.thread, self.context, record)
        if self.thread.drain is not None:
            self.thread.drain.resume(context, record[-1], self.link.shuts_down_too())
        if not number:
            tell: RemoteTell = RemoteTell.__new__(RemoteTell)
            tell.prepare(handler, ABSENT, ABSENT, args, context)
            tell.inbound, tell.flow, tell.is_job, tell.call = self, flow, is_job, kept
            if is_here:
                _queue(tell, cell, key)
            else:
                calls.run_on(cell.thread, partial(_queue, tell, cell, key))
            return
        delivery: RemoteDelivery = RemoteDelivery.__new__(RemoteDelivery)
        delivery.prepare(self, flow, number, is_job)
        delivery.call = kept
        reply: ReplyCore = ReplyCore.__new__(ReplyCore)
        reply.prepare(handler, ABSENT, ABSENT, args, context)
        reply.thread = cell.thread
        delivery.reply = reply
        reply.callbacks = [delivery]
        reply.is_ask = True
        if handler.is_stream:
            reply.stream = streams.RemoteReceiver(self.link, self.encoding, handler, number)
        self.serving[number] = reply
        if deadline:
            reply.set_timeout(self.link.time_left(deadline))
        if is_here:
            delivery.offer(cell, key)
        else:
            calls.run_on(cell.thread, partial(_offer, delivery, cell, key))

    def return_call(self, call: Record) -> None:
        self.link.send((RETURNED, *call[1:]))

    def refuse_for_ended(self, record: Record) -> None:
        """Refuse a call whose actor has ended, and tell the peer's proxy of that end."""
        cell = self.node.directory.find(record[2])
        if cell is None:
            error = ActorStopped(f"the actor in {self.node.label} has stopped")
        else:
            error = cell.stopped_error()
        try:
            args = self.encoding.unpack(record[5])
        except Exception:
            args = ()
        self.refuse(record, cell or f"an actor in {self.node.label}", args, error)
        self.peer.notify("ended", record[2], self.node.packed_failure(cell))

    def refuse(
        self, record: Record, recipient: object, args: tuple[object, ...], error: BaseException
    ) -> None:
        """Make the call a dead letter, return its credit, and fail it if it is an ask."""
        reason = "the actor has stopped" if isinstance(error, ActorStopped) else str(error)
        self.thread.dead_letters.record(recipient, record[4], args, reason)
        self.link.credit(record[1])
        if record[6]:
            self.link.send((FAILURE, record[6], self.encoding.pack_error(error), False))

    # Requests

    def take_request(self, number: int, service: str, payload: object) -> None:
        """Call a service. If it returns a `ReplyCore`, answer when that reply ends."""
        reply = ReplyCore(self.thread)
        if number:
            self.serving[number] = reply
        try:
            value = self.node.services[service](self.peer, *self.encoding.unpack(payload))
        except Exception as error:
            reply.fail(error)
        else:
            if type(value) is not ReplyCore:
                reply.succeed(value)
            elif number in self.serving:
                reply = self.serving[number] = value
        if number:
            delivery: RemoteDelivery = RemoteDelivery.__new__(RemoteDelivery)
            delivery.prepare(self, None, number, False)
            delivery.reply = reply
            calls.run_on(reply.thread, partial(reply.subscribe, delivery))


class RemoteDelivery:
    """Returns the credit and the answer of a peer's ask or request, on the recipient's thread."""

    reply: ReplyCore | None
    call: Record  # kept only where entities move, as the call may have to be sent back

    def prepare(self, inbound: Inbound, flow: int | None, number: int, is_job: bool) -> None:
        self.inbound = inbound
        self.flow = flow  # None once it has been credited
        self.number = number
        self.is_job = is_job
        self.is_request = flow is None

    def offer(self, cell: Cell, key: object) -> None:
        """Put the ask in its recipient's mailbox, or in line for room there."""
        reply: ReplyCore = self.reply  # type: ignore[assignment]
        target: Cell = cell if key is None else cell.route(key)
        # A job has been queued by its pool already, so it is not shed.
        if self.is_job and target.lifecycle_state < STOP_PENDING:
            reply.recipient = target
            target.mailbox.offer(reply)
            target.wake_for_message()
        else:
            target.accept(reply)
        # A stream may never end, and must not keep its pool from sending the member other jobs.
        is_credited_on_entry = not self.is_job or reply.stream is not None
        if is_credited_on_entry and not target.mailbox.call_when_admitted(reply, self):
            self.credit()

    def credit(self) -> None:
        flow, self.flow = self.flow, None
        if flow is not None:
            self.inbound.credit(flow)

    def __call__(self) -> None:
        """Called when the ask has entered the mailbox, and when its reply has ended."""
        reply, inbound = self.reply, self.inbound
        if reply is not None and reply.value is MOVED:
            self.reply = reply = None
            # This goes ahead of the credit, on which the sender may drop its proxy.
            inbound.send_back(self.call)
        self.credit()
        if reply is None or not reply.done():
            return
        self.reply = None
        is_unreported = reply.unclaimed is not None  # else it is a refusal, or a timeout
        try:
            value = reply.outcome()
            is_unreported = True
            if self.is_request or reply.stream is not None:
                payload = inbound.encoding.pack(value)
            else:
                payload = inbound.encoding.pack_result(reply.handler, value)
            record: Record = (RESULT, self.number, payload)
        except BaseException as error:
            record = (FAILURE, self.number, inbound.encoding.pack_error(error), is_unreported)
        if inbound.thread.is_current():
            inbound.answer(record)
        else:
            inbound.thread.inbox.post(inbound.answer_posted, record)


class RemoteTell(Message):
    """A peer's tell. It is credited when it leaves the mailbox, or as a job once it is handled."""

    inbound: Inbound
    flow: int | None  # None once it has been credited
    is_job: bool
    call: Record  # kept only where entities move, as the call may have to be sent back

    def credit(self) -> None:
        flow, self.flow = self.flow, None
        if flow is not None:
            self.inbound.credit(flow)

    def is_unwanted(self) -> bool:
        """Return the credit. Whoever takes a message out of a mailbox calls this method."""
        if not self.is_job:
            self.credit()
        return False

    def left_mailbox(self) -> None:
        """Return the credit, as the send that waited in line for this tell has left the mailbox."""
        self.credit()

    def returned(self, value: object) -> None:
        self.credit()

    def raised(self, error: BaseException) -> bool:
        self.credit()
        return False

    def refused(self, error: BaseException) -> bool:
        if error is MOVED:
            self.inbound.send_back(self.call)
        return self.raised(error)


def _offer(delivery: RemoteDelivery, cell: Cell, key: object) -> None:
    delivery.offer(cell, key)


def _queue(tell: RemoteTell, cell: Cell, key: object) -> None:
    """On the recipient's thread: put a peer's tell in the mailbox, or in line if that is full."""
    target: Cell = cell if key is None else cell.route(key)
    if target.lifecycle_state >= STOP_PENDING:
        target.refuse(tell)
    elif tell.handler.priority < target.thread.shed_below and not tell.is_job:
        target.shed_under_pressure(tell)
    elif tell.is_job or target.mailbox.size < target.mailbox.capacity:
        if target.thread.drain is not None and not target.thread.drain.admits(target, tell):
            return
        target.mailbox.push(tell)
        if target.mailbox.sheds() and not tell.is_job:
            tell.credit()
        target.wake_for_message()
    else:  # it waits in line as a send does
        reply: ReplyCore = ReplyCore(target.thread)
        reply.prepare(tell.handler, ABSENT, ABSENT, tell.rest, tell.context)
        reply.origin = tell
        reply.subscribe(partial(_credit_after_wait, tell, reply, target.mailbox.sheds()))
        target.accept(reply)


def _credit_after_wait(tell: RemoteTell, reply: ReplyCore, sheds: bool) -> None:
    """Credit a tell that waited in line, if it was refused or has entered a mailbox that sheds."""
    if sheds or reply.value is not None:  # a value means that it was refused
        tell.credit()


def context_for(thread: ActorThread, base: Context, call: Record) -> Context:
    """Return the context for a call's handler, with the sender's trace if this system traces."""
    context = primitives.copy_of(base)
    if thread.tracer is not None and len(call) > CALL_FIELDS and type(call[CALL_FIELDS]) is str:
        thread.tracer.resume(context, call[CALL_FIELDS])
    return context


def handler_named(cell: Cell, name: str) -> Handler:
    """Return the handler that a peer has named. `resolve` refuses hooks and private methods."""
    known: Handler | None = cell.kind.by_name.get(name)
    if (known is None or known.is_stream) and name.endswith(STREAM_MARK):
        return stream_handler(cell.kind, getattr(cell.kind.cls, name.removesuffix(STREAM_MARK)))
    method = held_by(cell.kind.cls, name) if known is None else known.method
    return cell.kind.resolve(method)
