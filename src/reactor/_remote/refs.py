"""The compiled part of a `Ref` to a remote actor. It packs a message's arguments at the call."""

from __future__ import annotations

from functools import partial
from typing import Any

from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ABSENT, Handler
from reactor._core.messaging import outboxes, refcore, system_messages
from reactor._core.messaging.message import ReplyCore
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import RefCore
from reactor._core.scheduling import primitives
from reactor._remote.proxy import Forwarder


class RemoteRefCore(RefCore):
    """Packs on the sender's thread, so the sender gets any error and may then change the values."""

    def _packed(self, method: object, args: tuple[object, ...]) -> object:
        cell: Forwarder = self._cell  # type: ignore[assignment]
        handler: Handler = cell.kind.resolve(method)
        if handler.batch_limit:
            system_messages.check_batch_arguments(handler, args)
        return cell.encoding.pack_arguments(handler, args)

    def tell(self, method: object, /, *args: object) -> None:
        if outboxes.open_outbox() is not None:
            self._hold("tell", method, args)
        else:
            self._tell(method, args)

    def _tell_now(self, method: object, args: tuple[object, ...]) -> None:
        self._tell(method, args)

    def _tell(self, method: object, args: tuple[object, ...]) -> None:
        self._cell.tell(self._key, method, self._packed(method, args), ABSENT, ())

    def send(self, method: object, /, *args: object, timeout: Any = ABSENT) -> Any:
        timeout = refcore.checked_timeout(self._cell, "send", method, args, timeout)
        if outboxes.open_outbox() is not None:
            return self._hold("send", method, args)
        return self._request(method, args, timeout, False)

    def _capacity(self) -> int:
        address = getattr(self._cell, "address", None)  # a pool has its mailbox on this side
        return RefCore._capacity(self) if address is None else int(address.capacity)

    def _prepare_send(self, method: object, args: tuple[object, ...]) -> Any:
        return partial(RefCore.send, self, method, self._packed(method, args))

    def ask(self, method: object, /, *args: object, timeout: Any = ABSENT) -> Any:
        timeout = refcore.checked_timeout(self._cell, "ask", method, args, timeout)
        if outboxes.open_outbox() is not None:
            return self._ask_through_outbox(method, args, timeout)
        return self._request(method, args, timeout, True)

    def _request_now(
        self, method: object, args: tuple[object, ...], timeout: float | None, is_ask: bool
    ) -> Any:
        return self._request(method, args, timeout, is_ask)

    def _request(
        self, method: object, args: tuple[object, ...], timeout: float | None, is_ask: bool
    ) -> Any:
        payload = self._packed(method, args)
        return self._cell.request(self._key, method, payload, ABSENT, (), timeout, is_ask)

    def _stop(self, grace: float, reply: ReplyCore) -> None:
        cell: Any = self._cell
        cell.thread.drain_inbox()
        cell.stop_for(self._key, grace, reply)


RemoteRef: Any = type("Ref", (RemoteRefCore, Ref), {"__slots__": (), "__module__": "reactor"})
refcore.accept_keywords(RemoteRef)


def ref_to(cell: Cell, key: object) -> Any:
    """Return a `Ref` of the right class for the cell, whether that is local or a `Forwarder`."""
    ref: RefCore = primitives.new_instance(RemoteRef if isinstance(cell, Forwarder) else Ref, ())
    ref._cell = cell
    ref._key = key
    return ref
