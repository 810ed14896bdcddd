"""`Peer`: another node, as seen by the code that sends to it.

| State | Fields | Requests | Messages of proxies |
|---|---|---|---|
| unlinked | `link` is None | fail | wait |
| linked | `link` is set | are sent | wait |
| ready | `ready` is set too | are sent | are sent |
| gone | `gone` is set | fail | are refused |

`open` makes a linked peer ready. `lose` makes it unlinked or gone, and gone is final. A peer
outlives its links. Only the first thread changes it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING

from reactor._base.errors import ActorStopped
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling.scheduler import ActorThread
from reactor._remote.link import CANCEL, REQUEST, Encoding, PeerLink

if TYPE_CHECKING:
    from reactor._remote.proxy import Proxy


class Peer:
    """The link to another node, and the asks and proxies that are waiting for that node."""

    def __init__(
        self,
        thread: ActorThread,
        encoding: Encoding,
        name: Hashable,
        label: str,
        start_sweeps: Callable[[], object],
    ) -> None:
        self.thread = thread
        self.encoding = encoding
        self.name = name
        self.label = label
        self.link: PeerLink | None = None
        self.ready = False
        self.outlives_links = False  # whether it may keep its actors and be linked again
        self.unknown_outcome: type[ActorStopped] = ActorStopped  # the error for asks that are lost
        self.gone: BaseException | None = None  # why it will never be back
        self.asks: dict[int, ReplyCore] = {}  # sent and not answered, by number
        self.asked = 0  # the number of the latest ask or request
        self.serving: dict[int, ReplyCore] = {}  # the peer's asks that this node is serving
        self.start_sweeps = start_sweeps  # arms the deadlock detector
        self.is_swept = False
        self.flows: dict[int, Proxy] = {}  # the proxies that have something under way, by flow
        self.starved: dict[Proxy, None] = {}  # those of them that wait for credit
        self.unconfirmed_bytes = 0  # of the large messages that await the peer's credit

    def __repr__(self) -> str:
        return self.label

    def expect(self, reply: ReplyCore) -> int:
        """Register a reply that the peer is to answer, and return its number."""
        self.asked += 1
        number = self.asked
        self.asks[number] = reply
        if not self.is_swept:
            self.is_swept = True
            self.start_sweeps()
        return number

    def cancel(self, number: int) -> None:
        if self.asks.pop(number, None) is not None and self.link is not None:
            self.link.send((CANCEL, number))

    def cancel_quietly(self, number: int) -> None:
        """Cancel an ask so that neither node logs its failure.

        It stays in `asks` until the peer has answered, as a failure may already be on its way.
        """
        if self.link is not None:
            self.link.send((CANCEL, number, True))

    def notify(self, service: str, *args: object) -> None:
        """Call a service of the peer's, and expect no answer. Without a link, do nothing."""
        if self.link is not None:
            self.link.send((REQUEST, 0, service, self.encoding.pack(args)))

    def request(self, service: str, *args: object) -> ReplyCore:
        """Call a service of the peer's.

        Giving up the reply also gives up the service's own reply.
        """
        reply = ReplyCore(self.thread)
        payload = self.encoding.pack(args)
        if self.link is None:
            reply.give_up(self.lost_error(self.gone))
        else:
            number = self.expect(reply)
            reply.subscribe(partial(self.cancel, number))
            self.link.send((REQUEST, number, service, payload))
        return reply

    def send_starved(self) -> None:
        """Send the messages that wait for credit without it, so that they arrive before a stop."""
        while self.starved and self.ready:
            self.starved.popitem()[0].transmit_all()

    def open(self) -> None:
        self.ready = True
        for proxy in list(self.flows.values()):
            proxy.peer_opened()

    def lose(self, cause: BaseException, for_good: bool) -> None:
        """Handle the end of the link.

        Unless the peer `outlives_links`, its actors have ended too.
        """
        self.link = None
        self.ready = False
        if for_good:
            self.gone = cause
        asks, self.asks = self.asks, {}
        for proxy in list(self.flows.values()):
            proxy.peer_lost(cause)
        for reply in asks.values():
            reply.give_up(self.lost_error(cause))

    def lost_error(self, cause: BaseException | None) -> ActorStopped:
        what = f"the link to {self} was lost" if self.outlives_links else f"{self} has ended"
        error = self.unknown_outcome(f"{what}; the outcome is unknown: it may have handled this")
        error.__cause__ = cause
        error._is_lost = True
        return error


def when_done(reply: ReplyCore, callback: Callable[[object], object]) -> None:
    """Call the callback with the reply's result. If the reply fails, do nothing."""

    def done() -> None:
        try:
            value = reply.outcome()
        except BaseException:
            return
        callback(value)

    reply.subscribe(done)
