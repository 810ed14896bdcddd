"""Starting, restarting, passivating and stopping a cell. The module `states` has the states.

Each of the four is a generator of *steps*, kept in `cell.steps`. It yields when it must wait, and
the scheduler resumes it after `cell.wake()`. The generators are not Tasks, so nothing outside can
cancel a stop half way.

A stop goes in this order:

1. The cell refuses new messages, ends its streams, finishes any steps in progress, and handles what
   is queued.
2. It releases its resources, such as channels, and waits for its overlapping handlers.
3. Its tasks are cancelled and awaited, its timers and watches end, and its children stop, newest
   first. The tasks end ahead of step 2 if no handler or client is left that could need them.
4. `on_stop` runs, and then its context managers are left. After each, 2 and 3 are repeated, for
   whatever that opened or spawned.
5. Its name is freed, and its watchers, its parent and the callers of `stop` are told.

A restart and a passivation *retire* the instance by 2 to 4, and keep the mailbox. All three have a
`Grace`, after which `_enforce` cancels whatever they still wait for.

Every function here is for the cell's own thread.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING

from reactor._base.log import logger
from reactor._core.actors import hook_task, supervision, watching
from reactor._core.actors.handlers import Handler
from reactor._core.actors.states import (
    DRAINING,
    PASSIVATING,
    RESTARTING,
    RUNNING,
    STARTING,
    STOPPED,
    STOPPING,
)
from reactor._core.actors.supervision_state import Grace, PendingRestart, supervision_of
from reactor._core.scheduling import metering

if TYPE_CHECKING:
    from reactor._core.actors.actor_cell import ActorCell
    from reactor._core.actors.base_cell import BaseCell
    from reactor._core.messaging.message import ReplyCore

# Building the instance as a hook lets it run on a blocking actor's thread.
CONSTRUCT = Handler("__init__", lambda _, cell: cell.construct(), is_hook=True)
CHILDREN_STOPPED_AT_ONCE = 256  # then the rest of the thread gets a turn


def is_past_spawning(cell: BaseCell) -> bool:
    """Whether the cell may have no new child: it has stopped, or its stop is past the grace."""
    grace = None if cell.supervision_state is None else cell.supervision_state.grace
    return cell.lifecycle_state == STOPPED or (grace is not None and grace.rounds > 0)


def children_of(cell: BaseCell) -> list[BaseCell]:
    return list(cell.children.values()) if cell.children else []


def advance(cell: BaseCell) -> None:
    """Take the cell's next step. After the last, begin a restart that has waited for it.

    The cleanup of a stream's generator comes first, whether or not the cell has steps.
    """
    streams = None if cell.supervision_state is None else cell.supervision_state.streams
    if streams is not None and streams.give_turn():
        return
    if cell.steps is not None and next(cell.steps, True):
        cell.end_steps()
        if cell.supervision_state is not None and (actor := cell.as_actor()) is not None:
            restart_if_due(actor)


def start(cell: ActorCell) -> None:
    """Build the instance if there is none yet, and run `on_start`."""
    if cell.thread.drain is not None:
        cell.thread.drain.note_cause(cell)
    if cell.steps is None:
        cell.begin_steps(STARTING, _starting(cell))
    else:  # an entity that has been waiting for admission to its shard
        cell.replace_steps(_starting(cell))


def restart(cell: ActorCell, error: BaseException, delay: float) -> None:
    """Replace the instance. It gets no new message, and a handler that is running has the grace."""
    supervision_state = supervision_of(cell)
    if supervision_state.restart is None and cell.lifecycle_state < STOPPING:
        metering.count_restart(cell.thread, cell.kind.cls)
        supervision_state.restart = PendingRestart(error, delay, _grace_from_now(cell))
        _end_streams(cell)
        restart_if_due(cell)


def restart_if_due(cell: ActorCell) -> None:
    """Begin the pending restart, if there is one and no other steps are in progress."""
    pending = supervision_of(cell).restart
    if pending is not None and cell.lifecycle_state in (RUNNING, DRAINING):
        cell.begin_steps(RESTARTING, _restarting(cell, pending))


def passivate(cell: ActorCell, steps: Iterator[None] | None = None) -> None:
    """End an entity that is not needed here. A message that comes meanwhile starts it again.

    A shard that moves the entity gives its own `steps`, which lead up to `passivation_steps`. They
    follow any steps that are in progress.
    """
    if steps is None:
        steps = passivation_steps(cell)
    _end_streams(cell)
    if cell.steps is not None:
        cell.replace_steps(_passivating_after(cell, cell.steps, steps))
    elif cell.lifecycle_state != STOPPED:
        cell.begin_steps(PASSIVATING, steps)


def fail(cell: BaseCell, error: BaseException, escalate: bool) -> None:
    """Stop the cell because of a crash, and refuse its queue. With `escalate`, tell its parent."""
    supervision_state = supervision_of(cell)
    supervision_state.failure, supervision_state.escalates = error, escalate
    cell.refuse_new_messages()
    cell.refuse_queued()
    stop(cell, cell.host.grace)


def stop(cell: BaseCell, grace: float, waiter: ReplyCore | None = None) -> None:
    """Refuse new messages, and end once the queue is handled, or by force after `grace` seconds.

    `waiter` succeeds when the cell has stopped. A further call can only shorten the grace.
    """
    cell.thread.inbox.expect_stops(1)
    try:
        cell.thread.drain_inbox()
        cell.refuse_new_messages()
    finally:
        cell.thread.inbox.expect_stops(-1)
    supervision_state = supervision_of(cell)
    if waiter is not None:
        waiter.recipient, waiter.is_stop = cell, True
        if supervision_state.waiters is None:
            supervision_state.waiters = []
        supervision_state.waiters.append(waiter)
    if cell.lifecycle_state == STOPPED or cell.can_end_at_once():
        _end(cell)
        return
    if supervision_state.grace is None:
        supervision_state.grace = Grace(cell, _enforce)
    supervision_state.grace.shorten(grace)
    if cell.thread.drain is not None:
        cell.thread.drain.note_cause(cell)
    _end_streams(cell)
    cell.began_to_stop()
    cell.wake()


def drained(cell: BaseCell) -> None:
    """Go on with the stop of a `DRAINING` cell whose mailbox is empty."""
    if cell.can_end_at_once():
        _end(cell)
    elif not cell.busy:  # else the handler may yet unstash, or crash
        cell.begin_steps(STOPPING, _stopping(cell))


def _end_streams(cell: BaseCell) -> None:
    """Fail the open streams at once. They may be endless, so waiting would use up the grace."""
    if cell.supervision_state is not None and cell.supervision_state.streams is not None:
        cell.supervision_state.streams.end_all()


def _grace_from_now(cell: BaseCell) -> Grace:
    grace = Grace(cell, _enforce)
    grace.shorten(cell.host.grace)
    return grace


def _enforce(cell: BaseCell, grace: Grace) -> None:
    """Use force, as the grace is over. This is called again each second until the steps end."""
    if grace is supervision_of(cell).grace:  # a stop; a restart keeps the queue
        cell.refuse_queued()
    actor = cell.as_actor()
    _interrupt_handlers(actor, spares_streams=False)
    if actor is not None and actor.owned is not None:
        actor.owned.enforce()
    for child in children_of(cell):
        stop(child, 0)
    if grace.rounds == 1:
        cell.release_resources(TimeoutError(f"{cell} did not stop within its grace"))
    else:
        cell.drop_resources()
    cell.wake()


def _interrupt_handlers(actor: ActorCell | None, spares_streams: bool) -> None:
    if actor is not None:
        for message in actor.active_handlers():
            if not spares_streams or getattr(message, "stream", None) is None:
                actor.interrupt(message)


def _calling(
    cell: ActorCell, hook: Handler, *args: object
) -> Generator[None, None, tuple[object, BaseException | None]]:
    """Call a hook, and return its result and its exception.

    Both are None if `interrupt` cancelled it, which makes it a dead letter and no crash.
    """
    reply = cell.call_hook(hook, args)
    while not reply.done():
        yield
    try:
        return reply.outcome(), None
    except BaseException as error:
        return None, None if reply.interrupted else error


def _starting(cell: ActorCell) -> Iterator[None]:
    if cell.instance is None:
        cell.instance, error = yield from _calling(cell, CONSTRUCT, cell)
        if cell.instance is None:
            if error is not None:
                supervision.crash(cell, "__init__", error)
            return
        if cell.owned is not None:
            cell.owned.on_built()
    if cell.kind.on_start is not None:
        if hook_task.is_needed_by(cell.kind) and cell.worker is None:
            cell.hook_task = hook_task.HookTask(cell)
        _, error = yield from _calling(cell, cell.kind.on_start)
        if cell.hook_task is not None:
            cell.hook_task.release_if_unused()
        if error is not None:
            supervision.crash(cell, "on_start", error)
            return
    if cell.supervision_state is not None and cell.supervision_state.restart_loop is not None:
        cell.supervision_state.restart_loop.handled_at_start = cell.handled
    cell.started()


def _restarting(cell: ActorCell, restart: PendingRestart) -> Iterator[None]:
    yield from _retiring(cell, restart.error, restart.grace)
    restart.grace.cancel()
    cell.unstash()
    if restart.delay:
        yield from _backing_off(cell, restart.delay)
    supervision_of(cell).restart = None
    if cell.mailbox.size or not cell.stopping:
        yield from _starting(cell)


def _backing_off(cell: ActorCell, seconds: float) -> Iterator[None]:
    """Wait before a restart, but not while a stop is waiting for the actor."""
    over = False

    def end() -> None:
        nonlocal over
        over = True
        cell.wake()

    timer = cell.thread.loop.call_later(seconds, end, context=cell.thread.context)
    while not (
        over
        or cell.stopping
        or supervision_of(cell).skips_backoff
        or (cell.parent is not None and cell.parent.stopping)
    ):
        yield
    timer.cancel()


def passivation_steps(
    cell: ActorCell, hand_over: Callable[[], bool] | None = None
) -> Iterator[None]:
    """Retire an entity's instance, and end the entity unless a message or a watch waits for it.

    `hand_over` is called after `on_stop`. If it returns True, it has sent the waiting messages
    elsewhere, and the entity ends in any case.
    """
    grace = _grace_from_now(cell)
    yield from _retiring(cell, supervision_of(cell).cause(), grace)
    grace.cancel()
    has_moved = hand_over is not None and hand_over()
    if not has_moved and (cell.mailbox.size or supervision_of(cell).observers):
        yield from _starting(cell)
    else:
        _end(cell)


def _passivating_after(
    cell: ActorCell, earlier: Iterator[None], steps: Iterator[None]
) -> Iterator[None]:
    yield from earlier
    if cell.lifecycle_state in (STARTING, RESTARTING):
        cell.transition_to(RUNNING)
        cell.transition_to(PASSIVATING)
    yield from steps


def _stopping(cell: BaseCell) -> Iterator[None]:
    supervision_state = supervision_of(cell)
    if supervision_state.grace is None:
        supervision_state.grace = _grace_from_now(cell)
    yield from _retiring(cell, supervision_state.failure, supervision_state.grace)
    _end(cell)


def _retiring(cell: BaseCell, error: BaseException | None, grace: Grace) -> Iterator[None]:
    """Release the resources, stop the children, and for an actor run `on_stop` and drop it."""
    actor = cell.as_actor()
    if error is not None:
        _interrupt_handlers(actor, spares_streams=True)  # their cleanup may have begun
    yield from _releasing(cell, error, grace)
    if actor is None:
        return
    if actor.kind.on_stop is not None and actor.instance is not None:
        grace.defer_force()
        _, hook_error = yield from _calling(actor, actor.kind.on_stop)
        crash_log = actor.thread.crash_log
        if hook_error is not None and crash_log.allows(actor.kind.cls, "on_stop", hook_error):
            logger.error("on_stop of %s failed", actor, exc_info=hook_error)
        yield from _releasing(actor, error, grace)  # what `on_stop` opened or spawned
    if actor.hook_task is not None:
        actor.hook_task.release()
        actor.hook_task = None
    if actor.owned is not None:
        yield from actor.owned.leaving_managers(error)
        yield from _releasing(actor, error, grace)
        actor.owned = None
    actor.instance = None


def _releasing(cell: BaseCell, error: BaseException | None, grace: Grace) -> Iterator[None]:
    actor = cell.as_actor()
    if actor is not None and actor.owned is not None:
        actor.owned.begin_retiring()
        if not (actor.overlapping or actor.has_clients()):
            yield from actor.owned.ending_tasks()  # while the channels that they use are open
    cell.release_resources(error)
    while (actor is not None and actor.overlapping) or cell.holds_resources():
        yield
    if actor is not None:
        if actor.owned is not None:
            yield from actor.owned.ending_tasks()
        _end_timers_and_watches(actor)
    if cell.children:
        cell.awaits_children = True
        # In a restart, one of the waiting messages may be a child's ask, which is now a deadlock.
        if cell.has_messages() or (actor is not None and actor.stash):
            cell.check_waits_below()
        yield from _stopping_children(cell, grace)
        cell.awaits_children = False


def _end_timers_and_watches(cell: ActorCell) -> None:
    while cell.timers:
        cell.timers.popitem()[0].cancel()
    watching.unwatch_all(cell)


def _stopping_children(cell: BaseCell, grace: Grace) -> Iterator[None]:
    """Stop the children newest first, since an actor uses those that were spawned before it.

    Consecutive children of one class stop together. Once half the grace is gone, so do all that
    are left. In a shutdown, the work that the queued messages and each such run's `on_stop` cause
    is finished before the next run is stopped.
    """
    yield from _awaiting_quiet(cell, grace)
    half_grace = grace.left() / 2
    while cell.children:
        stopped: list[BaseCell] = []
        for count, child in enumerate(reversed(children_of(cell)), 1):
            if stopped and child.kind is not stopped[-1].kind and grace.left() > half_grace:
                yield from _awaiting_ends(stopped)
                yield from _awaiting_quiet(cell, grace)
            stop(child, grace.left())
            stopped.append(child)
            if count % CHILDREN_STOPPED_AT_ONCE == 0:
                cell.wake()
                yield
        yield from _awaiting_ends(stopped)


def _awaiting_quiet(cell: BaseCell, grace: Grace) -> Iterable[None]:
    return cell.host.await_quiet(grace) if cell.parent is None else ()


def _awaiting_ends(cells: list[BaseCell]) -> Iterator[None]:
    while cells:
        if cells[-1].has_stopped:
            cells.pop()
        else:
            yield


def _end(cell: BaseCell) -> None:
    """Make the cell `STOPPED` if it is not yet, and answer those who wait for its stop."""
    supervision_state = supervision_of(cell)
    if cell.lifecycle_state != STOPPED:
        cell.transition_to(STOPPED)
        supervision_state.end_reported = True
        if supervision_state.grace is not None:
            supervision_state.grace.cancel()
        if supervision_state.restart is not None:
            supervision_state.restart.grace.cancel()
        supervision_state.grace = supervision_state.restart = None
        actor = cell.as_actor()
        if cell.has_messages() or (actor is not None and actor.stash):
            cell.refuse_queued()
        if actor is not None:
            _end_timers_and_watches(actor)
        cell.drop_resources()
        if actor is not None and actor.worker is not None:
            actor.worker.close()
        cell.release_references()
        _announce_end(cell)
    waiters, supervision_state.waiters = supervision_state.waiters, None
    for waiter in waiters or ():
        waiter.succeed(None)


def _announce_end(cell: BaseCell) -> None:
    supervision_state, parent = supervision_of(cell), cell.parent
    if parent is not None and parent.children is not None:
        # First, so that whoever hears of the end finds the name free.
        del parent.children[cell if cell.name is None else cell.name]
        cell.thread.registry.remove(cell)
    observers, supervision_state.observers = supervision_state.observers, None
    for callback in observers.values() if observers else ():
        callback()
    if parent is not None:
        if supervision_state.escalates:
            parent.child_failed(cell)
        parent.child_ended(cell)
