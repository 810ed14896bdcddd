"""A pool whose members are on other nodes.

The mailbox stays here. Each thread elsewhere has a part, which is an ordinary pool, and is sent a
message only when it can start it. So none waits behind a slow one while a member is free.
"""

from __future__ import annotations

from typing import Any

from reactor._core import lifecycle
from reactor._core.cell import Cell
from reactor._core.handlers import Handler
from reactor._core.life import life_of
from reactor._core.message import Message
from reactor._remote import link as records
from reactor._remote.proxy import Forwarder, Proxy


class FarPool(Forwarder):
    """Its children stand in for the parts."""

    def __init__(self, *args: Any) -> None:
        Cell.__init__(self, *args)
        self.parts: dict[Proxy, int] = {}  # with their sizes; the one used longest ago first
        self.blocking = False

    def add_part(self, part: Proxy, size: int) -> None:
        part.operation = records.JOB
        part.on_credit = self.wake
        self.parts[part] = size

    def free_part(self, handler: Handler) -> Proxy | None:
        best: Proxy | None = None
        for part, size in self.parts.items():
            if handler.reentrant or handler.batch_limit:
                room = max(part.window, size)
            else:  # a plain method keeps the other members on its thread from running too
                room = size if handler.is_async or self.blocking else 1
            is_open = part.peer.ready and not part.stopping and part.in_flight < room
            if is_open and (best is None or part.in_flight < best.in_flight):
                best = part
        return best

    def can_handle(self) -> bool:
        if not Cell.can_handle(self):
            return False
        message: Message = self.mailbox.peek()  # type: ignore[assignment]
        return self.free_part(message.handler) is not None

    def handle_next(self) -> None:
        message = self.mailbox.pop()
        part: Proxy = self.free_part(message.handler)  # type: ignore[assignment]
        self.parts[part] = self.parts.pop(part)
        part.engage()
        part.transmit(message)

    def as_sibling(self) -> list[Cell]:
        return lifecycle.children_of(self)

    def child_failed(self, child: Cell) -> None:
        if life_of(self).failure is None:
            lifecycle.fail(self, child.stopped_error(), True)

    def child_ended(self, child: Cell) -> None:
        if not self.children and self.steps is None:  # each has stopped by itself
            life = life_of(self)
            life.failure = life.failure or life_of(child).failure
            self.stopping = True
            self.refuse_queued()
            lifecycle.stop(self, self.host.grace)
        Cell.child_ended(self, child)

    def drop_resources(self) -> None:
        for part in self.parts:
            part.on_credit = None
