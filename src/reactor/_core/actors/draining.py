"""One thread's part in a shutdown: marking messages, and knowing whether tracked work is left.

A thread has a `Drain` from the start of the shutdown to its own end. Before that, senders and
handlers pay only for a test of `thread.drain`. `chains` explains the marks, and `quiescence` asks
each thread for its report.

Some work that began before the shutdown has a context that cannot be marked: the tasks of a
handler, a blocking handler, and the sends that wait for a commit. So while any thread has such
*earlier work*, every unmarked sender starts a chain. After that, an unmarked sender is an outside
one.

A thread's `barriers` stand for work that no mailbox shows, such as commits. Each is a function. It
returns a future that is done when the work so far is finished, or None if there is no such work.

Only the owning thread may use a `Drain`, apart from `refuses_from_other_thread`.
"""

from __future__ import annotations

import os
import time
from asyncio import Future, Task
from collections.abc import Iterable
from contextvars import Context

from reactor._base.errors import ActorStopped
from reactor._core.actors.actor_cell import ActorCell
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.chains import (
    ALLOWANCE,
    MARK,
    OUTSIDE,
    UNTRACKED,
    Mark,
    MessageChain,
    marked,
)
from reactor._core.groups.pool import PoolCell
from reactor._core.messaging.mailbox import Lane
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.messaging.system_messages import MessageBatch, SystemMessage
from reactor._core.scheduling import primitives
from reactor._core.scheduling.scheduler import ActorThread

SHUTTING_DOWN = "the system is shutting down"


class Drain:
    """One thread's record of the work that the shutdown waits for."""

    def __init__(self, thread: ActorThread, refuses_outsiders: bool) -> None:
        self.thread = thread
        self.refuses_outsiders = refuses_outsiders
        self.tracks_unmarked = True  # while any thread has earlier work
        self.process = os.getpid()
        # Clients' messages are tracked for a while, as they may have been read before the shutdown.
        self.clients_until = time.monotonic() + ALLOWANCE
        self.progress = 0  # how often a tracked message has been queued or begun
        self.active: dict[Cell, None] = {}  # the cells that may have tracked messages queued
        self.causes: dict[ActorCell, Mark] = {}  # the mark of each start and stop in progress
        # When each actor got through its backlog of work that does not repeat; 0 if it has not yet.
        self.backlog_ends: dict[ActorCell, float] = {}
        self.spans: dict[ActorCell, list[float]] = {}  # the start and end of its last handler
        self.latest: ActorCell | None = None  # the last actor to begin a handler
        self.refusing: set[Cell] = set()  # the cells that have refused an outside sender
        self.earlier: list[tuple[Message, object]] = []  # the earlier handlers, with their Tasks
        self.barriers: list[Future[None]] = []  # what the thread's barriers have returned
        self.barriers_at: int | None = None  # `progress` when they were last called
        self.has_passed_barriers = False  # the futures of their first call are done
        self.find_earlier_work()
        for wait in list(thread.registry.batch_waits.values()):
            wait.expire()

    def find_earlier_work(self) -> None:
        """Record the messages, starts, stops and handlers from before the shutdown."""
        message: Message
        for cell in self.thread.registry.cells:
            if isinstance(cell, ActorCell):
                if cell.has_messages():
                    self.active[cell] = None
                if cell.steps is not None or cell.stopping:
                    self.causes[cell] = MessageChain()
            elif isinstance(cell, Cell):  # it may have forwarded messages
                self.active[cell] = None
        for task, message in self.thread.handler_tasks.suspended.items():
            if message.handler.is_stream:  # it is work only while a tracked handler reads it
                continue
            self.earlier.append((message, task))
            if isinstance(task, Task):  # else another thread is in that context
                chain = MessageChain((self.step_of(message.runner, message),))  # type: ignore[arg-type]
                chain.began = time.monotonic() - (primitives.now() - message.suspended_at)
                message.context.run(MARK.set, chain)

    def step_of(self, cell: BaseCell, message: Message) -> int:
        """Return a number that stands for this method of this actor in a `MessageChain`."""
        return hash((self.process, cell.serial, message.handler.name))

    # Marking

    def admits(self, cell: Cell, message: Message) -> bool:
        """Mark a message that is about to be queued, or make it a dead letter and return False."""
        mark = message.context.get(MARK)
        if mark is None:
            mark = MessageChain() if self.tracks_unmarked else OUTSIDE
        if type(mark) is MessageChain:
            mark = mark.followed_by(self.step_of(cell, message))
        if mark is None and may_be_refused(message):
            return refuse(cell, message, "it would keep the system from shutting down")
        is_outside = mark is OUTSIDE and self.refuses_outsiders
        if is_outside and has_earlier_backlog(cell) and may_be_refused(message):
            # Otherwise the sender would refill the mailbox as fast as the actor empties it.
            self.refusing.add(cell)
            return refuse(cell, message, SHUTTING_DOWN)
        if type(mark) is MessageChain:
            self.progress += 1
            self.active[cell] = None
        message.context = marked(message.context, mark or UNTRACKED)
        return True

    def refuses_from_other_thread(self, cell: Cell, message: Message) -> bool:
        """On the sender's thread: make an outside tell a dead letter if the cell refuses those.

        The sender does this itself, or a flood would leave the cell's thread no time for anything
        else.
        """
        if cell not in self.refusing or message.context.get(MARK) not in (None, OUTSIDE):
            return False
        return not refuse(cell, message, SHUTTING_DOWN)

    def note_cause(self, cell: BaseCell) -> None:
        """Record the mark of the caller, who starts or stops the actor.

        The actor's hooks do not run in the caller's context, and so cannot inherit the mark.
        """
        mark = MARK.get()
        if type(mark) is MessageChain:
            mark = mark.followed_by(hash((self.process, cell.serial))) or UNTRACKED
        if mark is not None and isinstance(cell, ActorCell):
            self.causes[cell] = mark

    def begin(self, cell: ActorCell, message: Message) -> None:
        """Give a handler that is about to run the mark that its own messages will inherit."""
        mark = self.mark_for_handler(cell, message)
        now = time.monotonic()
        previous = self.time_previous_handler(cell, now)
        if type(mark) is MessageChain:
            mark = MessageChain(*mark.fields())
            mark.began = now
            if mark.repeats_until:  # a handler may go on long after it has sent the next step
                mark.spent += previous
            mark.note_arguments(message.handler.name, message.arguments(), cell.host.grace)
            self.make_up_for_backlog(cell, mark)
            self.progress += 1
            if cell.stash is not None:  # the handler may unstash
                self.active[cell] = None
        message.context = marked(message.context, mark)

    def time_previous_handler(self, cell: ActorCell, now: float) -> float:
        """Note that the actor begins a handler. Return the most that its last can have taken."""
        if self.latest is not None and not self.latest.busy:
            self.spans[self.latest][1] = now
        began, ended = self.spans.get(cell, (now, now))
        self.latest, self.spans[cell] = cell, [now, 0]
        return (ended or now) - began

    def make_up_for_backlog(self, cell: ActorCell, chain: MessageChain) -> None:
        """Renew a repeating chain's allowance if it has waited behind work that does not repeat."""
        if not chain.repeats_until:
            if cell.mailbox.size:
                self.backlog_ends[cell] = 0
        elif cell in self.backlog_ends:
            end = self.backlog_ends[cell] = self.backlog_ends[cell] or chain.began
            chain.repeats_until = max(chain.repeats_until, end + ALLOWANCE)

    def mark_for_handler(self, cell: ActorCell, message: Message) -> Mark:
        """Return the mark under which a message's handler, or a hook, runs."""
        if type(message) is MessageBatch:
            batch: MessageBatch = message
            member: Message
            for member in batch.members:
                if is_tracked(member):
                    return self.mark_for_handler(cell, member)
            return UNTRACKED
        if not message.handler.is_hook or type(message) is SystemMessage:
            if not is_tracked(message):
                return UNTRACKED
            return message.context.get(MARK) or MessageChain((self.step_of(cell, message),))
        if type(message) is not ReplyCore:  # a hook of a channel
            return (
                MessageChain()
                if cell.stopping or time.monotonic() < self.clients_until
                else OUTSIDE
            )
        if cell in self.causes:
            return self.causes[cell]
        following = cell.mailbox.peek()  # the message for which it starts or restarts
        if following is not None and is_tracked(following):
            return following.context.get(MARK) or MessageChain()
        return MessageChain() if cell.stopping else UNTRACKED

    def carry(self, message: Message) -> tuple[object, ...]:
        """Return the message's mark as the last field of a record for another process."""
        mark = message.context.get(MARK) or MessageChain()
        return (mark.fields(),) if isinstance(mark, MessageChain) else ((mark,),)

    def resume(self, context: Context, field: object, is_local: bool) -> None:
        """Set the mark that `carry` sent. `is_local` says that the sender is part of this system.

        Other nodes of a cluster go on running, so their messages are not waited for.
        """
        mark: Mark = UNTRACKED
        if is_local and not isinstance(field, tuple):
            mark = MessageChain()  # it was sent before the shutdown
        elif is_local and isinstance(field, tuple):
            mark = (
                MessageChain(*field)
                if len(field) > 1
                else OUTSIDE
                if OUTSIDE in field
                else UNTRACKED
            )
        context.run(MARK.set, mark)

    # Reporting

    def report(self, proxies: Iterable[Cell]) -> tuple[int, bool, bool]:
        """Return the progress, whether tracked work is left, and whether earlier work is."""
        self.refusing.difference_update(
            [cell for cell in self.refusing if not has_earlier_backlog(cell)]
        )
        self.earlier = [
            each for each in self.earlier if each[1] in self.thread.handler_tasks.suspended
        ]
        is_busy = self.has_queued_work(proxies) or self.has_running_work()
        is_busy = self.awaits_barriers(is_busy) or is_busy
        return self.progress, is_busy, bool(self.earlier) or not self.has_passed_barriers

    def has_queued_work(self, proxies: Iterable[Cell]) -> bool:
        """Whether a tracked message is queued. An actor that has one skips any backoff."""
        cell: Cell
        for cell in list(self.active):
            if has_tracked_messages(cell):
                end_backoff(cell)
            else:
                del self.active[cell]
        if self.active:
            return True
        for cell in proxies:
            if has_tracked_messages(cell):
                return True
        return self.thread.channel_actors.size() > 0 and time.monotonic() < self.clients_until

    def has_running_work(self) -> bool:
        """Whether a tracked handler, start or stop, or an earlier handler, has yet to end."""
        message: Message
        for message in self.thread.handler_tasks.suspended.values():
            if type(message.context.get(MARK)) is MessageChain and not message.handler.is_stream:
                return True
        for cell, mark in list(self.causes.items()):
            if not is_starting_or_stopping(cell):
                del self.causes[cell]
            elif type(mark) is MessageChain:
                return True
        return bool(self.earlier)

    def awaits_barriers(self, is_busy: bool) -> bool:
        """Return whether a barrier is pending.

        The barriers are called once when the earlier handlers have ended, and again whenever all
        work has.
        """
        self.barriers = [future for future in self.barriers if not future.done()]
        is_first = self.barriers_at is None
        if not self.barriers and not self.earlier:
            self.has_passed_barriers = not is_first
            if is_first or (not is_busy and self.barriers_at != self.progress):
                self.barriers_at = -1 if is_busy else self.progress
                futures = [barrier() for barrier in self.thread.barriers]
                self.barriers = [future for future in futures if future is not None]
                self.has_passed_barriers = not (is_first and self.barriers)
        return bool(self.barriers)


def refuse(cell: Cell, message: Message, reason: str) -> bool:
    cell.reject(message, reason, ActorStopped(f"{cell} refuses this message: {reason}"))
    return False


def may_be_refused(message: Message) -> bool:
    """False for an ask, whose sender waits for it, and for a tick or a termination notice."""
    if type(message) is ReplyCore:
        reply: ReplyCore = message
        return not reply.is_ask
    return type(message) is not SystemMessage


def is_tracked(message: Message) -> bool:
    if type(message) is SystemMessage and not message.handler.is_hook:  # a timer's tick
        return False
    return type(message.context.get(MARK)) is not str


def has_earlier_backlog(cell: Cell) -> bool:
    """Whether the cell's next message was queued before the shutdown."""
    message = cell.mailbox.peek()
    return (
        message is not None and type(message) is not SystemMessage and MARK not in message.context
    )


def has_tracked_messages(cell: Cell) -> bool:
    lane: Lane
    message: Message | None
    for lane in cell.mailbox.lanes():
        message = lane.head
        while message is not None:
            if is_tracked(message):
                return True
            message = message.next
        if any_is_tracked(lane.blocked or ()):
            return True
    return any_is_tracked(cell.forwarded_messages())


def any_is_tracked(messages: Iterable[Message]) -> bool:
    for message in messages:  # noqa: SIM110  (a generator cannot be compiled here)
        if is_tracked(message):
            return True
    return False


def is_starting_or_stopping(cell: ActorCell) -> bool:
    supervision_state = cell.supervision_state
    if cell.has_stopped or (
        supervision_state is not None and supervision_state.restart is not None
    ):
        return False
    return cell.steps is not None or cell.stopping


def end_backoff(cell: Cell) -> None:
    """Have the actor, or the pool's members, restart now, since tracked messages are waiting."""
    if isinstance(cell, PoolCell):
        cell.skip_members_backoff()
    elif cell.supervision_state is not None and cell.supervision_state.restart is not None:
        cell.skip_backoff()
