"""The protocol between nodes, and the interfaces that carry it: `PeerLink` and `Encoding`.

A link carries records, in order and in batches. A record is a tuple that begins with one of the
operations below, followed by plain values and payloads.

- A *flow* is the stream of calls from one proxy. Its even number is for asks and the next odd
  number is for tells. A proxy may have only so many calls for which no credit has come back.
- A *number* identifies an ask or a request on its link. It is 0 where no answer is wanted.
- An *ident* identifies a cell on its node.
"""

from __future__ import annotations

from typing import Any

from reactor._core.actors.handlers import Handler
from reactor._core.scheduling.runnable import Runnable
from reactor._core.scheduling.scheduler import ActorThread

# Each operation, with the fields that follow it in its record.
CALL = 0  # flow, ident, key, method, arguments, number, deadline; credited once it has room
JOB = 1  # the same, but credited once it has been handled
# A node that traces adds one more field to both: the trace context, as a string.
# During a shutdown, a call within one system ends with a tuple: its mark, made by `draining`.
RESULT = 2  # number, value
FAILURE = 3  # number, error, whether to log it should no one be waiting
CREDIT = 4  # {flow: count}
CANCEL = 5  # number; then True for a quiet ask, which is answered all the same
REQUEST = 6  # number, service, arguments
RETURNED = 7  # the fields of a CALL that was not handled, because its entity has moved
# A stream is a CALL whose method is named with `STREAM_MARK`. Its RESULT or FAILURE ends it.
ITEMS = 8  # number, and then each item of one batch
MORE = 9  # number; the reader has begun the oldest batch for which no MORE has been sent

Record = tuple[Any, ...]


class PeerLink(Runnable):
    """Carries records to one peer, in order. `run` sends the records of one turn as one batch."""

    def __init__(self, thread: ActorThread) -> None:
        self.thread = thread
        self.records: list[Record] = []
        self.credits: dict[int, int] = {}
        self.closed = self.flushing = self.answers_follow = False

    def transmit(self, batch: list[Record]) -> None:
        """Send the batch, or buffer it until that is possible.

        Credits bound what can accumulate.
        """
        raise NotImplementedError

    def deadline_for_peer(self, seconds: float) -> float:
        """Return a deadline that the peer's `time_left` turns back into seconds. It is never 0."""
        raise NotImplementedError

    def time_left(self, deadline: float) -> float:
        raise NotImplementedError

    def shuts_down_too(self) -> bool:
        """Return whether the peer is a process of this system,
        and not another node of a cluster.
        """
        return False

    def send(self, record: Record) -> None:
        if not self.closed:
            self.records.append(record)
            if not self.queued:
                self.thread.schedule(self.thread.flushes, self)

    def credit(self, flow: int) -> None:
        """Let the peer send one more message of this flow."""
        self.credits[flow] = self.credits.get(flow, 0) + 1
        if not self.queued:
            self.thread.schedule(self.thread.flushes, self)

    def took_batch(self) -> None:
        """Note that a batch has been received.

        If actors are about to answer it, its credits wait for the turn's second flush, and so share
        a batch with the answers.
        """
        self.answers_follow = self.queued and self.thread.state_actors.size() > 0

    def run(self) -> None:
        if self.answers_follow:
            self.answers_follow = False
            self.thread.schedule(self.thread.flushes, self)
        else:
            PeerLink.flush(self)  # skip what a subclass adds for a flush outside a turn

    def flush(self) -> None:
        if self.flushing:  # a finalizer has logged during this flush
            return
        if self.credits:
            self.records.append((CREDIT, self.credits))
            self.credits = {}
        if self.records:
            batch, self.records = self.records, []
            self.flushing = True
            try:
                if not self.closed:
                    self.transmit(batch)
            finally:
                self.flushing = False


class Encoding:
    """Turns values into payloads and back, on any thread.

    A payload is a snapshot of a value, in a form that a link can carry. Only the encoding that made
    it knows that form.
    """

    def pack(self, value: object) -> object:
        """Return the value's payload. Raises `TypeError` for a value that cannot be sent."""
        raise NotImplementedError

    def unpack(self, payload: object) -> Any:
        raise NotImplementedError

    def pack_arguments(self, handler: Handler, args: tuple[object, ...]) -> object:
        return self.pack(args)

    def unpack_arguments(self, handler: Handler, payload: object) -> Any:
        return self.unpack(payload)

    def pack_result(self, handler: Handler, value: object) -> object:
        return self.pack(value)

    def unpack_result(self, handler: Handler, payload: object) -> object:
        return self.unpack(payload)

    def pack_key(self, key: object) -> object:
        """Pack an entity's key or a topic's name, which must unpack to an equal value."""
        return self.pack(key)

    def pack_error(self, error: BaseException) -> object:
        """Pack an exception with its causes. Neither this nor `unpack_error` ever fails."""
        raise NotImplementedError

    def unpack_error(self, payload: object) -> BaseException:
        raise NotImplementedError
