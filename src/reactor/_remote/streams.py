"""A stream's items on a link: `ITEMS` records one way, and a `MORE` for each of them the other.

The producer's window bounds the items that are on their way, so a link can always be read.

`RemoteReceiver.pack` and `receive` run where the items are made. The rest is for the first thread.
"""

from __future__ import annotations

from collections import deque
from functools import partial

from reactor._core.actors.handlers import Handler
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls
from reactor._core.streams.receiver import Acknowledge, ItemReceiver
from reactor._remote import sizes
from reactor._remote.link import ITEMS, MORE, Encoding, PeerLink, Record


class RemoteReceiver(ItemReceiver):
    """Sends the batches of a stream that a peer has asked for under `number`."""

    def __init__(self, link: PeerLink, encoding: Encoding, handler: Handler, number: int) -> None:
        self.packs = True
        self.link = link
        self.encoding = encoding
        self.handler = handler
        self.number = number
        self.unacknowledged: deque[Acknowledge] = deque()

    def pack(self, item: object) -> object:
        return self.encoding.pack_result(self.handler, item)

    def size_of(self, payload: object) -> int:
        return sizes.counted_size(payload)

    def receive(self, batch: list[object], acknowledge: Acknowledge) -> None:
        calls.run_on(self.link.thread, partial(self.transmit, batch, acknowledge))

    def transmit(self, batch: list[object], acknowledge: Acknowledge) -> None:
        self.unacknowledged.append(acknowledge)
        self.link.send((ITEMS, self.number, *batch))


def take_more(ask: ReplyCore | None) -> None:
    """Take a `MORE` for an ask that this node serves, or for None if that has ended."""
    if ask is not None and type(ask.stream) is RemoteReceiver:
        receiver: RemoteReceiver = ask.stream
        if receiver.unacknowledged:
            receiver.unacknowledged.popleft()()


def take_items(ask: ReplyCore | None, record: Record, link: PeerLink, encoding: Encoding) -> None:
    """Take an `ITEMS` for an ask that this node has sent, or for None if that has been given up.

    An item that cannot be unpacked ends the stream, after the items before it.
    """
    if ask is None or ask.stream is None:
        return
    receiver: ItemReceiver = ask.stream
    batch, failure = [], None
    try:
        for payload in record[2:]:
            item = encoding.unpack_result(ask.handler, payload)
            # A receiver that packs is another link: this node only passes the stream on.
            batch.append(receiver.pack(item) if receiver.packs else item)
    except Exception as error:
        failure = error
    if batch:
        receiver.receive(
            batch, partial(calls.run_on, link.thread, partial(_ask_for_more, link, record[1]))
        )
    if failure is not None:
        ask.give_up(failure)


def _ask_for_more(link: PeerLink, number: int) -> None:
    link.send((MORE, number))
