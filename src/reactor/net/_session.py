"""One connection as its actor sees it: hooks in order, the inflight window, replies in order."""

from __future__ import annotations

import copy
from asyncio import TimerHandle
from collections.abc import Iterator
from contextvars import Context
from typing import TYPE_CHECKING, Any

from reactor._core import primitives
from reactor._core.cell import Cell
from reactor._core.handlers import ABSENT, Handler
from reactor._core.life import OVERTIME
from reactor._core.log import logger
from reactor._core.message import Message, ReplyCore
from reactor._core.scheduler import RunQueue
from reactor._errors import ActorStopped, ChannelClosed, CodecError, WriteLimitExceeded
from reactor.net._connection import Connection, Consumer

if TYPE_CHECKING:
    from reactor._core.handlers import ActorType
    from reactor.net._codec import Codec

NEW, OPEN, INPUT_ENDED, HALF_OPEN, OVER = 0, 1, 2, 3, 4
NOTHING = object()


class Hooks:
    def __init__(self, kind: ActorType) -> None:
        self.on_open = kind.hook("on_open")
        self.on_message = kind.hook("on_message", False)
        self.on_eof = kind.hook("on_eof")
        self.on_close = kind.hook("on_close")
        self.spare_call: Call | None = None  # most calls end before the next begins


class Call(Message):
    """One call of a hook. A session's calls are chained through `next` in the order begun."""

    session: Session
    value: object
    over: bool
    failed: bool

    def clear(self) -> None:
        self.forget_arguments()
        self.session = self.value = self.next = None  # type: ignore[assignment]
        self.over = self.interrupted = False

    def returned(self, value: object) -> None:
        if not self.handler.exclusive:  # only `on_message` replies
            self.value = value
        self.session.completed(self)

    def raised(self, error: BaseException) -> bool:
        self.failed = True
        self.session.hook_failed(self.handler.name, error)
        self.session.completed(self)
        return True

    def refused(self, error: BaseException) -> bool:
        self.failed = True
        self.session.close(TimeoutError(f"{self.handler.name} did not end within its grace"))
        self.session.connection.cut_short = True
        self.session.completed(self)
        return True


primitives.start_blank(Call)


class Session(Consumer):
    def __init__(
        self,
        cell: Cell,
        ready: RunQueue,
        hooks: Hooks,
        connection: Connection,
        codec: Codec | None,
        context: Context,
        accepted: bool,
    ) -> None:
        self.cell = cell
        self.ready = ready
        self.hooks = hooks
        self.connection = connection
        self.codec = codec
        self.context = context
        self.accepted = accepted
        self.channel: Any = None
        self.stage = NEW
        self.messages: Iterator[Any] | None = None
        self.upcoming: object = NOTHING
        self.window = connection.options.inflight
        self.inflight = 0
        self.first: Call | None = None
        self.last: Call | None = None
        self.error: BaseException | None = None
        self.timer: TimerHandle | None = None
        self.queued = self.running = False
        self.draining = False  # handle what has been read, then close
        self.closing = False  # start nothing more; close when the replies owed are written
        self.writes_ended = False
        self.muted = False  # a reply is missing, so the later ones would be taken for it
        self.replied = False  # since the write buffer was last empty
        self.connection.consumer = self

    def notify(self) -> None:
        if not self.running and self.channel is not None:
            self.ready.push(self)
            self.cell.wake_for_message()

    # Calling the actor

    def run(self) -> None:
        if self.channel is None:
            return
        self.running = True
        try:
            while not self.cell.busy and self.step():
                if self.cell.thread.slice_spent():
                    self.ready.push(self)
                    return
        finally:
            self.running = False

    def step(self) -> bool:
        """Do the next thing that is due. False if there is none."""
        if self.stage == NEW:
            self.stage = OPEN
            self.connection.set_reading(True)
            self.call(self.hooks.on_open, ABSENT)
            return True
        if self.closing:
            return self.step_to_close()
        if self.connection.released and self.inflight and self.timer is None:
            self.hurry_calls(self.cell.host.grace)
        if self.inflight >= self.window:
            return False
        if self.upcoming is NOTHING:
            self.upcoming = self.next_message()
        if self.upcoming is NOTHING:
            return self.step_without_input()
        if self.must_wait_for_peer():
            return False
        message, self.upcoming = self.upcoming, NOTHING
        self.call(self.hooks.on_message, message)
        return True

    def next_message(self) -> object:
        try:
            while True:
                if self.messages is not None:
                    message = next(self.messages, NOTHING)
                    if message is not NOTHING:
                        return message
                    self.messages = None
                data = self.connection.take_input()
                if data is None:
                    return NOTHING
                if self.codec is None:
                    return data
                self.messages = iter(self.codec.decode(data))
        except Exception as error:
            self.hook_failed("the codec", error)
            return NOTHING

    def must_wait_for_peer(self) -> bool:
        # A client that is only sending requests must read on, or it and its server, each with a
        # full buffer, would wait for each other.
        if not self.connection.outbound.size:
            self.replied = False
            return False
        return (self.accepted or self.replied) and self.connection.is_full()

    def step_without_input(self) -> bool:
        connection = self.connection
        if self.closing:
            return True
        if connection.peer_ended and self.stage == OPEN:
            self.stage = INPUT_ENDED
            if self.codec is not None:
                self.messages = _last_messages(self.codec)
        elif self.inflight:
            return False
        elif self.draining or connection.released:  # all that was read has been handled
            self.close(None)
        elif not connection.peer_ended:
            return False
        elif self.stage == INPUT_ENDED:
            self.stage = HALF_OPEN
            self.call(self.hooks.on_eof, ABSENT)
        elif self.writes_ended:
            self.close(None)
        else:
            return False
        return True

    def step_to_close(self) -> bool:
        if self.inflight:
            if self.timer is None:
                self.hurry_calls(self.cell.host.grace)
            return False
        if not self.connection.is_closed:
            self.connection.close(self.error)
            self.cell.thread.read_time()
            return self.connection.is_closed
        if self.stage == OVER:
            self.forget()
            return False
        self.stage = OVER
        self.cancel_timer()
        error = self.connection.error if self.error is None else self.error
        if isinstance(error, (WriteLimitExceeded, TimeoutError)) and error is not self.error:
            logger.warning("%s cut off %s: %s", self.cell, self.channel, error)
        self.call(self.hooks.on_close, error)
        return True

    def call(self, handler: Handler | None, argument: object) -> None:
        if handler is None or self.cell.instance is None:
            return
        call = self.hooks.spare_call or Call.__new__(Call)
        self.hooks.spare_call = None
        call.prepare(handler, self.channel, argument, (), primitives.copy_of(self.context))
        call.session = self
        if self.last is None:
            self.first = call
        else:
            self.last.next = call
        self.last = call
        self.inflight += 1
        self.cell.deliver(call)

    def completed(self, call: Call) -> None:
        call.over = True
        if call is not self.first:
            call.value = snapshot(call.value)
            return
        while self.first is not None and self.first.over:
            call = self.first
            self.first = call.next  # type: ignore[assignment]
            if self.first is None:
                self.last = None
            self.inflight -= 1
            self.muted = self.muted or call.failed
            if call.value is not None:
                self.reply(call.value)
            if not call.failed:
                call.clear()
                self.hooks.spare_call = call
        if self.writes_ended and not self.inflight and not self.closing:
            self.connection.write_eof()
        self.notify()

    def hook_failed(self, where: str, error: BaseException) -> None:
        if isinstance(error, CodecError):
            logger.warning("%s closes %s: %s", self.cell, self.channel, error)
        elif not self.is_expected(error):
            logger.error("%s of %s failed on %s", where, self.cell, self.channel, exc_info=error)
        self.close(error)

    def is_expected(self, error: BaseException) -> bool:
        """It only says that this channel, or its actor, is on the way out."""
        if isinstance(error, ChannelClosed):
            return self.takes_no_writes()
        return (
            isinstance(error, ActorStopped) and self.stage == OVER and self.cell.steps is not None
        )

    # Writing

    def takes_no_writes(self) -> bool:
        return self.writes_ended or self.connection.ending

    def encode(self, message: Any) -> bytes:
        if self.codec is not None:
            message = self.codec.encode(message)
        if type(message) is bytes:
            return message
        try:
            return memoryview(message).tobytes()
        except TypeError:
            raise TypeError(
                f"cannot write {type(message).__name__}: pass bytes, or use a codec such as Lines"
            ) from None

    def reply(self, message: object) -> None:
        if self.muted or self.connection.ending:
            self.drop("a reply", message)
            return
        try:
            data = self.encode(message)
        except Exception as error:
            self.muted = True
            self.hook_failed("the reply to on_message", error)
        else:
            self.replied = True
            self.connection.write(data)

    def write(self, message: object) -> None:
        if self.takes_no_writes():
            self.drop("a write", message)
        else:
            self.connection.write(self.encode(message))

    def send(self, message: object, reply: ReplyCore) -> None:
        if self.takes_no_writes():
            self.drop("a send", message)
            reply.refused(self.connection.closed_error())
        else:
            self.connection.send(self.encode(message), reply)

    def drop(self, what: str, message: object) -> None:
        peer = "{}:{}".format(*self.connection.peer)
        self.connection.thread.dead_letters.record(peer, what, (message,), "the channel is closed")

    # Closing

    def write_eof(self) -> None:
        self.writes_ended = True
        if not self.inflight:
            self.connection.write_eof()
        self.notify()

    def close(self, error: BaseException | None) -> None:
        if self.error is None and self.connection.error is None and self.stage != OVER:
            self.error = error
        self.closing = self.writes_ended = True
        self.messages = None
        self.upcoming = NOTHING
        self.connection.refuse_input()
        self.notify()

    def drain(self) -> None:
        self.draining = True
        self.connection.refuse_input()
        self.notify()

    def abort(self, error: BaseException) -> None:
        self.close(None if self.connection.released else error)
        self.connection.flush_all()
        self.connection.abort(error)

    def hurry_calls(self, seconds: float) -> None:
        """Calls that outlast their channel get the system's grace, and are then cancelled."""
        thread = self.cell.thread
        self.timer = thread.loop.call_later(seconds, self.interrupt_calls, context=thread.context)

    def interrupt_calls(self) -> None:
        self.timer = None
        if self.stage != OVER and self.inflight:
            self.hurry_calls(OVERTIME)
            calls, call = [], self.first
            while call is not None:
                calls.append(call)
                call = call.next  # type: ignore[assignment]
            for call in calls:
                self.cell.interrupt(call)

    def cancel_timer(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None

    def forget(self) -> None:
        """The end: call nothing more, and break the cycles."""
        self.stage = OVER
        self.cancel_timer()
        self.connection.consumer = None
        self.messages = self.codec = None
        self.upcoming = NOTHING
        if self.channel is not None:
            self.channel = None
            owner: Any = self.cell
            owner.forget(self)


def snapshot(message: Any) -> Any:
    """A message that is written later must not change with the buffer that it came in."""
    if message is None or isinstance(message, (bytes, str)):
        return message
    try:
        view = memoryview(message)
    except TypeError:
        return message
    try:
        return copy.copy(message)  # a codec may care for its type
    except TypeError:
        return view.tobytes()


def _last_messages(codec: Codec) -> Iterator[Any]:
    yield from codec.finish()
