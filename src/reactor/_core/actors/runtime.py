"""`Runtime`, one thread's share of a running system: its `ActorThread`, its root and its timers."""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from reactor._base.log import logger
from reactor._core.actors import lifecycle, spawning
from reactor._core.actors.actor import Actor
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.quiescence import Quiescence
from reactor._core.actors.supervision_state import Crash, Grace
from reactor._core.groups.topics import Subscriptions, Topic
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls, forking, signals
from reactor._core.scheduling.scheduler import ActorThread
from reactor._core.scheduling.timers import Timers

if TYPE_CHECKING:
    from reactor._core.actors.owned_tasks import OwnedTask
    from reactor.transport import TransportFactory


class RuntimeGroup(Protocol):
    """The first runtime's interface to the group that runs a system's further threads."""

    root_type: type[BaseCell]  # for the root cell of each further thread

    @property
    def runtimes(self) -> Sequence[Runtime]: ...

    async def end(self, grace: float) -> asyncio.CancelledError | None: ...


class Runtime:
    """The `Host` of one thread's cells. It is made, and shut down, on that thread's loop."""

    def __init__(
        self,
        system: object,
        transport: TransportFactory,
        io_ratio: int,
        grace: float,
        first: Runtime | None = None,
    ) -> None:
        """For a further thread, `first` is the first thread's runtime.

        The two share the topics and the dead letters.
        """
        self.first = first or self
        self.system = system
        self.grace = grace
        self.context = contextvars.copy_context()
        self.failure: BaseException | None = None
        self.on_crash: Callable[[Crash], object] | None = None
        self.on_failure: Callable[[], object] | None = None
        self.thread: ActorThread = ActorThread(
            self, asyncio.get_running_loop(), transport.open_io_handler(), io_ratio
        )
        group = None if first is None else first.thread_group
        root_type = BaseCell if group is None else group.root_type
        self.root = root_type(self.thread, None, spawning.kind_of(Actor), None)
        self.timers = Timers(self.thread)
        self.owned_tasks: dict[OwnedTask[Any], None] = {}
        self.subscriptions: Subscriptions = (
            Subscriptions() if first is None else first.subscriptions
        )
        self.quiescence = Quiescence(self) if first is None else None
        self.thread_group: RuntimeGroup | None = None
        self.surveys: set[Callable[[], None]] = set()  # a way to abandon each running survey
        self.began, self.python_thread = time.monotonic(), threading.get_ident()
        self.marks: Any = None  # the last snapshot's counters, for the rates of the next
        if first is None:
            self.thread.dead_letters.topic = Topic(self.thread, self.subscriptions, object())
        else:
            self.thread.dead_letters = first.thread.dead_letters
        forking.in_child.add(self.abandon)

    def crashed(self, crash: Crash) -> None:
        """Call the user's `on_crash`, on the first thread."""
        if self.first is not self:
            calls.run_on(self.first.thread, partial(self.first.crashed, crash))
        elif self.on_crash is not None:
            try:
                self.on_crash(crash)
            except Exception:
                logger.exception("on_crash failed")

    def top_level_failed(self, error: BaseException) -> None:
        """Record the first failure of a top-level actor, and call `on_failure`."""
        if self.failure is None:
            self.failure = error
            if self.on_failure is not None:
                self.on_failure()

    def await_quiet(self, grace: Grace) -> Iterable[None]:
        """Return steps for the root's stop. The first thread waits for the work of all threads."""
        return () if self.quiescence is None else self.quiescence.wait(grace)

    async def shut_down(self) -> None:
        """Stop every actor. Cancelling this ends the grace, but the stop is still completed."""
        self.stop_accepting()
        grace = self.grace
        cancelled: asyncio.CancelledError | None = None
        while not self.root.has_stopped:
            stopped = ReplyCore(self.thread)
            lifecycle.stop(self.root, grace, stopped)
            try:
                await stopped
            except asyncio.CancelledError as error:
                cancelled, grace = error, 0
        self.stop_accepting()
        if self.thread_group is not None:
            cancelled = await self.thread_group.end(grace) or cancelled
        self.close()
        if self.thread.operations:
            await asyncio.wait(list(self.thread.operations))
        if cancelled is not None:
            raise cancelled

    def close(self) -> None:
        """Release the thread's timers and transport, once no actor is left."""
        forking.in_child.discard(self.abandon)
        self.timers.close()
        self.thread.close()
        while self.surveys:
            self.surveys.pop()()

    def abandon(self) -> None:
        """In a forked child: give up the parent's signal handlers and descriptors."""
        signals.leave_loop()
        self.thread.abandon()

    def stop_accepting(self) -> None:
        """Take in no more work from outside. A subclass closes its listeners here.

        This is called before the actors stop, and again after.
        """
