"""`StreamProducer`: when a generator handler may run, and the batching of its items.

The stream's ask is one suspended handler from start to end. It is its cell's `current` message
while the generator holds the actor, and among the cell's `overlapping` ones otherwise. A reentrant
generator is always among those, and so never waits for a turn.

| State | Holds the actor | Becomes |
|---|---|---|
| `PRODUCING` | yes | `AWAITS_ROOM` or `AWAITS_TURN` by `let_go`; `CLOSING` |
| `AWAITS_ROOM` | no | `AWAITS_TURN`, when the reader catches up or the stream is over |
| `AWAITS_TURN` | no | `RESUMING`, when the actor is free |
| `RESUMING` | yes | `PRODUCING`, when the Task has woken |
| `CLOSING` | yes | nothing. The generator's cleanup runs, and is not cancelled |

A turn normally waits in a `TurnQueue`, behind the messages that came earlier. A generator that has
been cancelled goes ahead of them, through `OpenStreams.give_turn`. That also works while a stop, a
restart or a move keeps the mailbox from being read.

The stream is *over* once its ask is. That happens first when the reader leaves or the actor stops,
and the generator is closed afterwards.

Only the actor's thread may use these classes, apart from `acknowledge` and `fill_on_worker`.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Iterator
from typing import TYPE_CHECKING, Any

from reactor._base.errors import ActorStopped, MailboxFull
from reactor._core.actors.actor_cell import ActorCell, GroupCell
from reactor._core.actors.states import RUNNING
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls, primitives
from reactor._core.streams import primitives as generators
from reactor._core.streams.stepping import finish_step
from reactor._core.streams.turns import TurnQueue

if TYPE_CHECKING:
    from reactor._core.scheduling.meter import MethodMeter
    from reactor._core.streams.receiver import ItemReceiver

PRODUCING, AWAITS_ROOM, AWAITS_TURN, RESUMING, CLOSING = range(5)
END = object()  # in place of an item

WINDOW = 256  # the most items in batches that the reader has not begun
ITEM_BYTES = 16 * 2**10  # a larger item counts as one more for each so many bytes
MAX_STREAMS = 65536  # open streams of one actor
SLICE = 100e-6  # seconds; after a stretch that ends later than this, the loop gets a pass


class OpenStreams:
    """One actor's producers. The actor's `SupervisionState` holds this."""

    def __init__(self, cell: ActorCell) -> None:
        self.cell = cell
        self.producers: dict[StreamProducer, None] = {}
        self.urgent: deque[StreamProducer] = deque()  # their turns go ahead of the mailbox
        self.queues: dict[int, TurnQueue] = {}  # by priority; each has one notice in the mailbox

    def end_all(self) -> None:
        """Fail every stream, because the instance is about to retire."""
        producer: StreamProducer
        for producer in list(self.producers):
            producer.fail(retiring_error(self.cell))
        self.queues.clear()

    def queue_at(self, priority: int) -> TurnQueue:
        return self.queues.get(priority) or TurnQueue(self.cell, self.queues, priority)

    def give_turn(self) -> bool:
        """Give the free actor to a cancelled generator. Return False if none is waiting."""
        while self.urgent:
            producer: StreamProducer = self.urgent.popleft()
            producer.is_urgent = False
            if producer.state == AWAITS_TURN:
                producer.take_turn()
                self.cell.wake()  # for the next one, or the lifecycle's step that this put off
                return True
        return False


class StreamProducer:
    """The actor's end of one stream. Make it within the Task of the stream's ask."""

    def __init__(self, cell: ActorCell) -> None:
        self.cell = cell
        self.thread = self.cell.thread
        self.ask: ReplyCore = self.thread.handler_tasks.running_message()  # type: ignore[assignment]
        self.receiver: ItemReceiver = self.ask.stream  # type: ignore[assignment]
        self.streams = admit_stream(self.cell)
        self.streams.producers[self] = None
        self.state = PRODUCING
        self.is_urgent = False  # it is in `streams.urgent`
        self.is_exclusive = self.ask.handler.exclusive
        # The mailbox of the actor's pool, whose messages wait for the actor too.
        parent = self.cell.parent
        self.shared_mailbox = parent.mailbox if isinstance(parent, GroupCell) else None
        self.batch: list[object] = []
        self.batch_weight = 0
        self.unsized_type: object = None  # the last type that was found to have no `nbytes`
        self.sent_weights: deque[int] = deque()  # of the batches that are not yet acknowledged
        self.room = WINDOW
        self.is_flush_due = False  # the loop is about to call `flush_when_due`
        self.slice_end = 0.0  # past, so that the first item leaves before the second is made
        self.resumed: asyncio.Future[None] | None = None  # the Task waits on this for its turn
        self.turn: ReplyCore | None = None  # that same wait, as the deadlock detectors see it
        self.meter: MethodMeter | None = None
        if self.thread.meter is not None:
            self.meter = self.thread.meter.of(self.ask.handler)
            self.meter.streams_opened += 1
        self.ask.subscribe(self.on_over)

    def is_over(self) -> bool:
        return not self.ask.is_awaitable()

    def is_left_behind(self) -> bool:
        """Whether a stop has given up on the generator, which then has no claim on the actor."""
        return self.ask.runner is None

    # Items

    def put(self, item: object) -> bool:
        """Take an item. Return whether the generator may go on without letting go of the actor."""
        self.add(self.receiver.pack(item) if self.receiver.packs else item)
        return self.room > 0 and not self.should_give_way()

    def fill(self, items: Iterator[object]) -> bool:
        """Run a plain generator until it must let go. Return whether it has ended."""
        start = primitives.now()
        try:
            for item in items:  # noqa: SIM110  (a generator is slow, and cannot be compiled here)
                if not self.put(item):
                    return False
            return True
        finally:
            if self.ask.task is not None:  # else `deliver` is timing this
                seconds = primitives.now() - start
                self.cell.worked += seconds
                self.cell.report_if_slow(self.ask.handler, seconds)

    def fill_async(self, items: AsyncGenerator[object, None]) -> Awaitable[object] | None:
        """Run an async generator from a `yield`, for as long as it does not suspend.

        Return None if it must let go, or else what to await at once for its next item.
        """
        if not generators.can_resume(items):
            self.flush_soon()
            return anext(items)
        awaited: list[object] = [None]
        while True:
            item = generators.resume(items, awaited, END)
            if item is END:
                return anext(items)  # which reports the end
            if item is awaited:
                self.flush_soon()
                return finish_step(anext(items), awaited[0])
            if not self.put(item):
                return None

    def fill_on_worker(self, items: Iterator[object]) -> bool:
        """Do as `fill` does, on a blocking actor's own thread."""
        room = self.room
        for item in items:
            payload = self.receiver.pack(item) if self.receiver.packs else item
            room -= self.weight_of(payload)
            self.thread.inbox.post(self.add_posted, payload)
            if room <= 0 or self.should_give_way():
                return False
        return True

    def add_posted(self, payload: object) -> None:
        self.add(payload)
        self.flush_soon()

    def add(self, payload: object) -> None:
        weight = self.weight_of(payload)
        self.batch.append(payload)
        self.batch_weight += weight
        self.room -= weight

    def weight_of(self, payload: object) -> int:
        size = 0
        if type(payload) is str or type(payload) is bytes or type(payload) is bytearray:
            size = len(payload)
        elif self.receiver.packs:
            size = self.receiver.size_of(payload)
        elif type(payload) is not self.unsized_type:
            if hasattr(type(payload), "nbytes"):
                size = array_size(payload)
            else:
                self.unsized_type = type(payload)
        return 1 + size // ITEM_BYTES

    def should_give_way(self) -> bool:
        if primitives.now() >= self.slice_end or not self.ask.is_awaitable():
            return True
        if not self.is_exclusive:
            return False
        if self.shared_mailbox is not None and self.shared_mailbox.size:
            return True
        # Other streams can wait for the end of the slice. Turns of one item would be far slower.
        return self.cell.mailbox.size > len(self.streams.queues) or self.cell.step_due

    def flush_soon(self) -> None:
        """Have the loop send the batch, which must not wait for a stretch that suspends."""
        if self.batch and not self.is_flush_due:
            self.is_flush_due = True
            self.thread.call_soon(self.flush_when_due, context=self.thread.context)

    def flush_when_due(self) -> None:
        self.is_flush_due = False
        self.flush()

    def flush(self) -> None:
        if not self.batch:
            return
        batch, self.batch = self.batch, []
        self.sent_weights.append(self.batch_weight)
        self.batch_weight = 0
        if not self.ask.done():
            if self.meter is not None:
                self.meter.stream_items += len(batch)
            self.receiver.receive(batch, self.acknowledge)

    def acknowledge(self) -> None:
        """The reader has begun the oldest batch. Any thread may call this."""
        calls.run_on(self.thread, self.free_room)

    def free_room(self) -> None:
        self.room += self.sent_weights.popleft()
        if self.state == AWAITS_ROOM and self.room > 0:
            self.request_turn()

    # Letting go of the actor, and getting it back

    def let_go(self) -> None:
        """Send the items so far, and let the actor handle other messages until the next turn."""
        self.flush()
        cell, ask = self.cell, self.ask
        self.state = AWAITS_ROOM
        ask.awaiting = None
        if self.is_exclusive and not self.is_left_behind():
            cell.add_overlapping(ask)
        if self.is_over():
            self.hurry()
        elif self.room > 0:
            self.request_turn()
        if ask.task is not None:  # else this is within `deliver`, whose caller does the same
            cell.handler_ended()

    def request_turn(self) -> None:
        cell, ask = self.cell, self.ask
        self.state = AWAITS_TURN
        # A pool or a shard has a say in each turn, which it gets only through the mailbox.
        is_free = cell.is_free() and not cell.step_due and not cell.reports_to_parent
        if is_free or not self.is_exclusive:
            self.take_turn()
            return
        self.streams.queue_at(self.turn_priority()).add(self.claim_turn)
        turn = self.turn = ask.awaiting = ReplyCore(self.thread)
        turn.handler, turn.recipient, turn.waited_at = ask.handler, cell, primitives.now()
        turn.subscribe(self.on_deadlock)
        if cell.busy:  # else the wait that closes a cycle is yet to come, and checks for itself
            cell.check_for_deadlock(ask)

    def turn_priority(self) -> int:
        """Return the method's priority, lowered so that the next waiting message goes first."""
        priority = self.ask.handler.priority
        for mailbox in self.cell.mailbox, self.shared_mailbox:
            following = None if mailbox is None else mailbox.peek()
            if following is not None:
                priority = min(priority, following.handler.priority)
        return priority

    def claim_turn(self) -> bool:
        """Take the turn that a `TurnQueue` offers. Return False if `hurry` has got one already."""
        if self.state != AWAITS_TURN:
            return False
        self.take_turn()
        return True

    def on_deadlock(self) -> None:
        if self.turn is not None and self.turn.done():
            self.fail(self.turn.claim_error())

    def on_cancelled(self) -> None:
        """Take the news that the Task was cancelled while it waited."""
        # A generator that answers each timeout with an item could otherwise run ahead without end.
        if len(self.sent_weights) < 2 * WINDOW or self.is_over():
            self.hurry()

    def hurry(self) -> None:
        """Get the next turn, whatever the room and the mailbox, as the generator is cancelled."""
        if self.state == AWAITS_ROOM or self.state == AWAITS_TURN:
            self.state = AWAITS_TURN
            if self.is_left_behind() or not self.is_exclusive:
                self.take_turn()
            elif not self.is_urgent:  # anyio repeats a cancellation in each pass of the loop
                self.is_urgent = True
                self.streams.urgent.append(self)
                self.cell.wake()

    def take_turn(self) -> None:
        self.state = RESUMING
        self.turn = self.ask.awaiting = None
        if self.is_exclusive and not self.is_left_behind():
            self.cell.make_current(self.ask)
        if self.resumed is not None and not self.resumed.done():
            self.resumed.set_result(None)

    def wait(self) -> Awaitable[None]:
        """Return what to await before `resume`. It always lets the loop have a pass."""
        if self.state == RESUMING:
            return asyncio.sleep(0)
        self.resumed = self.thread.loop.create_future()
        return self.resumed

    def resume(self) -> bool:
        """Begin the turn, or return False if it has not come yet."""
        if self.state != RESUMING:
            return False
        self.state = PRODUCING
        self.slice_end = primitives.now() + SLICE
        return True

    # The end

    def fail(self, error: BaseException) -> None:
        """End the stream for its reader, who gets the items so far and then the error."""
        self.flush()
        self.ask.refused(error)

    def on_over(self) -> None:
        if self.state == PRODUCING:
            # Later, as the generator may be on the stack. It then sees the end at its next `yield`,
            # and a cancellation would interrupt its cleanup.
            self.thread.call_soon(self.cancel_stretch, context=self.thread.context)
        else:
            self.hurry()

    def cancel_stretch(self) -> None:
        if self.state == PRODUCING and self.ask.task is not None and not self.ask.interrupted:
            self.ask.task.cancel()

    def begin_closing(self) -> None:
        self.state = CLOSING
        self.flush()

    def detach(self) -> None:
        """Leave the actor's open streams, now that the generator has ended."""
        self.begin_closing()
        del self.streams.producers[self]
        if self.meter is not None:
            self.meter.streams_closed += 1


def admit_stream(cell: ActorCell) -> OpenStreams:
    """Return the actor's `OpenStreams`, or raise if it can take no further stream."""
    if cell.lifecycle_state != RUNNING:
        raise retiring_error(cell)
    supervision_state = supervision_of(cell)
    streams = supervision_state.streams = supervision_state.streams or OpenStreams(cell)
    if len(streams.producers) >= MAX_STREAMS:
        raise MailboxFull(f"{cell} has {MAX_STREAMS} open streams, and takes no more")
    return streams


def array_size(array: Any) -> int:
    """Return the bytes of an array, a tensor or a view, or 0 if it cannot tell them."""
    try:
        return max(0, min(int(array.nbytes), WINDOW * ITEM_BYTES))
    except Exception:  # as a sparse tensor or a released view does
        return 0


def retiring_error(cell: ActorCell) -> ActorStopped:
    if cell.stopping or supervision_of(cell).restart is not None:
        return cell.stopped_error()
    return ActorStopped(f"{cell} is moving to another node")
