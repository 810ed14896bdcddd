"""A running system: one ActorThread and the root of its tree of actors."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reactor._core import forking, lifecycle, ref, spawning
from reactor._core.actor import Actor
from reactor._core.cell import Cell
from reactor._core.message import ReplyCore
from reactor._core.scheduler import ActorThread

if TYPE_CHECKING:
    from reactor.transport import TransportFactory


class Runtime:
    """Made, and shut down, on the loop that hosts it."""

    def __init__(
        self, system: object, transport: TransportFactory, io_ratio: int, grace: float
    ) -> None:
        self.system = system
        self.grace = grace
        self.context = contextvars.copy_context()
        self.failure: BaseException | None = None
        self.on_failure: Callable[[], object] | None = None
        self.thread = ActorThread(asyncio.get_running_loop(), transport.open_io_handler(), io_ratio)
        self.root = Cell(self.thread, self, None, spawning.kind_of(Actor), (), None, 1)
        forking.in_child.add(self.thread.abandon)

    def top_level_failed(self, error: BaseException) -> None:
        if self.failure is None:
            self.failure = error
            if self.on_failure is not None:
                self.on_failure()

    def lookup(self, name: str) -> Any:
        cell = self.root.children.get(name) if self.root.children else None
        return None if cell is None else ref.ref_of(cell)

    async def shut_down(self) -> None:
        """Stop every actor. Cancelling this ends the grace, but the stop is still completed."""
        if self.thread.forked:
            return
        self.close_doors()
        grace = self.grace
        cancelled: asyncio.CancelledError | None = None
        while not lifecycle.life_of(self.root).ended:
            stopped = ReplyCore(self.thread)
            lifecycle.stop(self.root, grace, stopped)
            try:
                await stopped
            except asyncio.CancelledError as error:
                cancelled, grace = error, 0
        self.close_doors()
        self.close()
        if self.thread.operations:
            await asyncio.wait(list(self.thread.operations))
        if cancelled is not None:
            raise cancelled

    def close(self) -> None:
        forking.in_child.discard(self.thread.abandon)
        self.thread.close()

    def close_doors(self) -> None:
        """Take in no more work from outside. Called before the actors stop, and after."""
