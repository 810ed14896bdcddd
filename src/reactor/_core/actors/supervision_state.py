"""The part of a cell that only a crash, a stop or a watch needs, and that is made on first use.

It belongs to the cell's thread. Only `SupervisionState.cause` is for other threads too.
"""

from __future__ import annotations

import math
from asyncio import TimerHandle
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import Context
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from reactor._base.bounds import UNWIND_TIMEOUT

if TYPE_CHECKING:
    from reactor._core.actors.base_cell import BaseCell
    from reactor._core.actors.owned_tasks import OwnedTask
    from reactor._core.actors.restart_loops import RestartLoop
    from reactor._core.actors.watching import Watch
    from reactor._core.messaging.message import ReplyCore
    from reactor._core.messaging.outboxes import Outbox
    from reactor._core.scheduling.timers import Timers
    from reactor._core.streams.producer import OpenStreams


class Crash(NamedTuple):
    """The argument of `on_crash`: the actor that crashed, the method and the exception."""

    actor: str  # its class and path
    method: str
    error: BaseException


class Host(Protocol):
    """The cells' interface to the system around them. `Runtime` implements it."""

    grace: float
    context: Context  # hooks run in a copy
    system: Any  # the `System`, which is on a higher level
    timers: Timers
    # For snapshots, oldest first: the actors' tasks, and the managers being entered or left.
    owned_tasks: dict[OwnedTask[Any], None]

    def crashed(self, crash: Crash) -> None: ...

    def await_quiet(self, grace: Grace) -> Iterable[None]: ...

    def top_level_failed(self, error: BaseException) -> None: ...


class Grace:
    """The time limit of a stop, a restart or a passivation.

    When it runs out, `enforce` is called, and then again every `UNWIND_TIMEOUT` seconds until
    `cancel`.
    """

    def __init__(self, cell: BaseCell, enforce: Callable[[BaseCell, Grace], None]) -> None:
        self.cell = cell
        self.enforce = enforce
        self.end = math.inf
        self.deferred_until = -math.inf
        self.rounds = 0  # how often `enforce` has been called
        self.timer: TimerHandle | None = None

    def left(self) -> float:
        return max(self.end - self.cell.thread.clock(), 0)

    def shorten(self, seconds: float) -> None:
        """Make the grace end within `seconds`, unless it ends sooner or has run out already."""
        end = self.cell.thread.clock() + seconds
        if end < self.end and not self.rounds:
            self.end = end
            self.arm(seconds)

    def arm(self, seconds: float) -> None:
        self.cancel()
        thread = self.cell.thread
        self.timer = thread.loop.call_later(seconds, self.next_round, context=thread.context)

    def cancel(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None

    def defer_force(self) -> None:
        """Put off `enforce` for `UNWIND_TIMEOUT` seconds, so that `on_stop` has that long."""
        self.deferred_until = self.cell.thread.clock() + UNWIND_TIMEOUT

    def next_round(self) -> None:
        deferred = self.deferred_until - self.cell.thread.clock()
        if deferred > 0.001:
            self.arm(deferred)
            return
        self.rounds += 1
        self.arm(UNWIND_TIMEOUT)
        self.enforce(self.cell, self)


class PendingRestart(NamedTuple):
    """A restart that has been decided on. It is kept until the new instance is to be built."""

    error: BaseException
    delay: float
    grace: Grace


class SupervisionState:
    """A cell's crash history, its stop in progress, and its watches in both directions."""

    # The defaults are class attributes, so that making an instance costs little.
    crashes: deque[float] | None = None  # the times of the crashes that count toward the limit
    crash_count = 0  # all crashes, for snapshots
    restart_loop: RestartLoop | None = None
    restart: PendingRestart | None = None
    skips_backoff = False
    failure: BaseException | None = None  # the crash that stopped the actor
    escalates = False  # the parent is to be told of `failure`
    grace: Grace | None = None  # of the stop in progress
    waiters: list[ReplyCore] | None = None  # the replies of the calls of `stop`
    observers: dict[object, Callable[[], object]] | None = None  # to call when the cell stops
    end_reported = False  # it is too late to join `observers`
    watching: dict[object, list[Watch]] | None = None  # this actor's watches of others, by `Ref`
    former_name: object = None  # never read; see `BaseCell.free_name`
    outbox: Outbox | None = None  # for its hooks, if it was spawned under an open outbox
    streams: OpenStreams | None = None  # which a stop, a restart or a move must end

    def cause(self) -> BaseException | None:
        """Return the crash that is stopping or restarting the actor, if there is one."""
        restart = self.restart  # read once: a sender on another thread may be asking
        if self.failure is None and restart is not None:
            return restart.error
        return self.failure

    def count_crash(self, now: float, within: float) -> int:
        """Record a crash that counts, and return how many the last `within` seconds have had."""
        if self.crashes is None:
            self.crashes = deque()
        self.crashes.append(now)
        while now - self.crashes[0] >= within:
            self.crashes.popleft()
        return len(self.crashes)

    def observe(self, observer: object, callback: Callable[[], object]) -> None:
        """Call `callback` once the cell has stopped. `observer` is the key for `forget`."""
        if self.end_reported:
            callback()
        elif self.observers is None:
            self.observers = {observer: callback}
        else:
            self.observers[observer] = callback

    def forget(self, observer: object) -> None:
        if self.observers is not None:
            self.observers.pop(observer, None)


def supervision_of(cell: BaseCell) -> SupervisionState:
    """Return the cell's `SupervisionState`, and make it if there is none yet."""
    if cell.supervision_state is None:
        cell.supervision_state = SupervisionState()
    return cell.supervision_state
