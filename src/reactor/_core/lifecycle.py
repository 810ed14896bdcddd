"""Starting, restarting and stopping an actor.

Each is a generator kept in `cell.steps`. It yields when it must wait, and the scheduler resumes
it after `cell.wake()`. They are not Tasks, so nothing outside can cancel a stop half way.
"""

from __future__ import annotations

import math
import time
from asyncio import TimerHandle
from collections.abc import Generator, Iterator
from contextvars import Context
from typing import TYPE_CHECKING, Protocol

from reactor._core.log import logger
from reactor._core.message import ReplyCore

if TYPE_CHECKING:
    from reactor._core.cell import Cell
    from reactor._core.handlers import Handler

RESTART_LIMIT = 3
RESTART_WINDOW = 60.0
OVERTIME = 1.0  # for a cancelled handler to unwind, and again for `on_stop`, once grace is over


class Host(Protocol):
    """What actors need of the system around them."""

    grace: float
    context: Context  # hooks run in a copy

    def top_level_failed(self, error: BaseException) -> None: ...


class Life:
    """What only a crash or a stop needs; most actors never have one."""

    def __init__(self) -> None:
        self.crashes: list[float] = []
        self.pending_crash: BaseException | None = None
        self.failure: BaseException | None = None  # the crash that ended the actor
        self.grace: Grace | None = None
        self.waiters: list[ReplyCore] = []
        self.ending = False
        self.ended = False


class Grace:
    """The time that an actor has to wind down, and the force used once it is over."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.end = math.inf
        self.rounds = 0
        self.timer: TimerHandle | None = None

    def shorten(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        if end < self.end and not self.rounds:
            self.end = end
            self.arm(seconds)

    def arm(self, seconds: float) -> None:
        self.cancel()
        thread = self.cell.thread
        self.timer = thread.loop.call_later(seconds, self.enforce, context=thread.context)

    def cancel(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None

    def enforce(self) -> None:
        cell = self.cell
        self.rounds += 1
        self.arm(OVERTIME)
        if self is life_of(cell).grace:  # a stop, not a restart
            cell.refuse_queued()
        for task in list(cell.tasks or ()):
            cell.interrupt(task)
        for child in _children(cell):
            stop(child, 0)
        if self.rounds == 1:
            cell.release_resources(TimeoutError(f"{cell} did not stop within its grace"))
        else:
            cell.drop_resources()
        cell.wake()


def life_of(cell: Cell) -> Life:
    if cell.life is None:
        cell.life = Life()
    return cell.life


def is_past_spawning(cell: Cell) -> bool:
    life = cell.life
    return life is not None and (life.ended or (life.grace is not None and life.grace.rounds > 0))


def advance(cell: Cell) -> None:
    if cell.steps is not None and next(cell.steps, True):
        cell.steps = None
        _recover_if_crashed(cell)


def start(cell: Cell) -> None:
    cell.steps = _starting(cell)
    cell.wake()


def crash(cell: Cell, where: str, error: BaseException) -> None:
    logger.error("%s crashed in %s", cell, where, exc_info=error)
    life_of(cell).pending_crash = error
    _recover_if_crashed(cell)


def stop(cell: Cell, grace: float, waiter: ReplyCore | None = None) -> None:
    """Refuse new messages; end once the queue is handled, or by force after `grace`."""
    cell.thread.catch_up()
    life = life_of(cell)
    if waiter is not None:
        life.waiters.append(waiter)
    cell.stopping = True
    if life.ended or _has_nothing_to_do(cell):
        _end(cell)
        return
    if life.grace is None:
        life.grace = Grace(cell)
    life.grace.shorten(grace)
    cell.wake()


def drained(cell: Cell) -> None:
    """The mailbox of a stopping actor is empty."""
    life = life_of(cell)
    if not life.ending:
        life.ending = True
        cell.steps = _ending(cell)
        cell.wake()


def _has_nothing_to_do(cell: Cell) -> bool:
    return not (
        cell.busy
        or cell.steps
        or cell.tasks
        or cell.children
        or cell.mailbox.size
        or (cell.kind.on_stop and cell.instance is not None)
        or cell.holds_resources()
    )


def _children(cell: Cell) -> list[Cell]:
    return list(cell.children.values()) if cell.children else []


def _recover_if_crashed(cell: Cell) -> None:
    life = cell.life
    if life is not None and life.pending_crash and cell.steps is None and not life.ending:
        cell.steps = _recovering(cell, life.pending_crash)
        cell.wake()


def _run_hook(cell: Cell, hook: Handler | None) -> Generator[None, None, Exception | None]:
    if hook is None or cell.instance is None:
        return None
    reply = cell.call_hook(hook)
    while not reply.done():
        yield
    try:
        reply.outcome()
    except Exception as error:
        return None if reply.interrupted else error  # an interrupted one is a dead letter
    return None


def _starting(cell: Cell) -> Iterator[None]:
    error = yield from _run_hook(cell, cell.kind.on_start)
    if error is None:
        cell.started()
    else:
        crash(cell, "on_start", error)


def _recovering(cell: Cell, error: BaseException) -> Iterator[None]:
    life = life_of(cell)
    now = time.monotonic()
    life.crashes = [*(at for at in life.crashes if now - at < RESTART_WINDOW), now]
    if len(life.crashes) > RESTART_LIMIT:
        logger.error("%s stops: %d crashes within %g s", cell, len(life.crashes), RESTART_WINDOW)
        life.failure = error
        stop(cell, cell.host.grace)
        cell.refuse_queued()
    grace = Grace(cell)
    grace.shorten(cell.host.grace)
    for task in list(cell.tasks or ()):
        cell.interrupt(task)
    yield from _retiring(cell, error, grace)
    grace.cancel()
    life.pending_crash = None
    if cell.stopping and not cell.mailbox.size:
        return
    try:
        cell.build()
    except Exception as build_error:
        crash(cell, "__init__", build_error)
    else:
        yield from _starting(cell)


def _ending(cell: Cell) -> Iterator[None]:
    grace = life_of(cell).grace
    assert grace is not None
    yield from _retiring(cell, None, grace)
    _end(cell)


def _retiring(cell: Cell, error: BaseException | None, grace: Grace) -> Iterator[None]:
    """Wind down the instance: its connections, its children, then `on_stop`."""
    yield from _letting_go(cell, error, grace)
    if grace.rounds:
        grace.arm(OVERTIME)
    hook_error = yield from _run_hook(cell, cell.kind.on_stop)
    if hook_error is not None:
        logger.error("on_stop of %s failed", cell, exc_info=hook_error)
    yield from _letting_go(cell, error, grace)  # of what `on_stop` opened or spawned
    cell.instance = None


def _letting_go(cell: Cell, error: BaseException | None, grace: Grace) -> Iterator[None]:
    cell.release_resources(error)
    while cell.tasks or cell.holds_resources():
        yield
    yield from _stopping_children(cell, grace)


def _stopping_children(cell: Cell, grace: Grace) -> Iterator[None]:
    """One class at a time, the last to appear first: an actor uses those spawned before it."""
    while cell.children:
        waves: dict[object, list[Cell]] = {}
        for child in _children(cell):
            waves.setdefault(child.kind, []).append(child)
        for wave in reversed(waves.values()):
            for index, child in enumerate(wave, 1):
                stop(child, max(grace.end - time.monotonic(), 0))
                if index % 256 == 0:
                    cell.wake()  # give way to the rest of the thread
                    yield
            for child in wave:
                while not life_of(child).ended:
                    yield


def _end(cell: Cell) -> None:
    life = life_of(cell)
    if not life.ended:
        life.ending = life.ended = True
        if life.grace is not None:
            life.grace.cancel()
            life.grace = None
        cell.drop_resources()
        cell.instance = cell.ref = None
        cell.args = ()
        _leave_parent(cell, life.failure)
    waiters, life.waiters = life.waiters, []
    for waiter in waiters:
        waiter.succeed(None)


def _leave_parent(cell: Cell, failure: BaseException | None) -> None:
    parent = cell.parent
    if parent is None or parent.children is None:
        return
    del parent.children[cell.name or cell]
    if parent.steps is not None:
        parent.wake()
    if failure is not None:
        if parent.parent is None:
            cell.host.top_level_failed(cell.stopped_error())
        else:
            crash(parent, "its child", cell.stopped_error())
