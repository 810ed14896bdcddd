"""The cell of a channel actor, which has connections to serve as well as a mailbox.

| State | Fields | Accepted connections |
|---|---|---|
| starting or restarting | neither flag | wait in `waiting_for_start` |
| serving | `serving` | start at once |
| closing its channels | `releasing` | wait for the next instance, if there is one |

A stop drains the accepted channels, then those that the actor opened. A crash aborts them all. Only
the actor's thread may touch the cell, except that any thread may read `closed_count`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from typing import Any

from reactor._core.actors.actor_cell import ActorCell
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.scheduling.scheduler import RunQueue
from reactor.net._channel import Channel
from reactor.net._link import Link
from reactor.net._pipeline import Pipeline
from reactor.net._session import Hooks, Session
from reactor.net._tls import Tls
from reactor.net._udp import DatagramLink, DatagramSession


class ChannelsCell(ActorCell):
    """An actor's cell that runs the sessions in `ready` in turn with its mailbox."""

    def __init__(self, *args: Any) -> None:
        ActorCell.__init__(self, *args)
        self.queue = self.thread.channel_actors
        self.hooks = Hooks(self.kind)
        self.ready = RunQueue()
        self.incoming: dict[Session, None] = {}
        self.outgoing: dict[Session, None] = {}
        self.waiting_for_start: dict[Session, Tls | None] = {}  # until the actor has started
        self.on_started: Callable[[], object] | None = None
        self.closed_count = 0  # how many accepted channels have ended; any thread may read it
        self.serving = self.releasing = self.channels_first = False

    def adopt(
        self,
        link: Link,
        pipeline: Pipeline,
        tls: Tls | None,
        context: Context,
        accepted: bool,
        opened: ReplyCore | None,
    ) -> Session:
        """Make a channel of a link. `opened` succeeds or fails when its handshakes end."""
        kind = DatagramSession if type(link) is DatagramLink else Session
        session: Session = kind(self, self.ready, self.hooks, link, pipeline, context, accepted)
        session.channel = Channel(session)
        session.lifecycle.handshake_waiter = opened
        if self.thread.meter is not None:
            session.link.traffic = self.thread.meter.traffic_of(self.kind.cls.__name__)
            session.link.traffic.opened += 1
        if accepted and not self.serving:
            self.waiting_for_start[session] = tls
            return session
        (self.incoming if accepted else self.outgoing)[session] = None
        session.lifecycle.start(session, tls)
        if self.releasing and not self.incoming:
            session.lifecycle.drain()
        return session

    def may_connect(self) -> bool:
        """Whether the actor may open a channel.

        It may not while its last channels close: an actor that reconnects in `on_close` would never
        finish stopping.
        """
        return not self.releasing or bool(self.incoming)

    def remove_session(self, session: Session) -> None:
        (self.incoming if session.accepted else self.outgoing).pop(session, None)
        self.closed_count += session.accepted
        if session.link.traffic is not None:
            session.link.traffic.closed += 1
        if self.releasing and not self.incoming:
            if not self.outgoing:
                self.releasing = False
                self.wake()
            elif session.accepted:
                self.release_resources(None)

    def has_work(self) -> bool:
        return self.ready.size() > 0 or ActorCell.has_work(self)

    def run(self) -> None:
        # Taking turns to go first keeps a flood of either kind from starving the other.
        self.channels_first = not self.channels_first
        if self.step_due or (not self.channels_first and ActorCell.has_work(self)):
            ActorCell.run(self)
            return
        thread = self.thread
        # A step may be a restart, after which this instance must be given nothing more.
        while not (self.busy or self.step_due or thread.budget.slice_spent()) and self.ready.size():
            self.ready.pop().run()
        ActorCell.run(self)

    def started(self) -> None:
        self.serving = True
        self.start_waiting()
        if self.on_started is not None:
            self.on_started()

    def start_waiting(self) -> None:
        waiting_for_start, self.waiting_for_start = self.waiting_for_start, {}
        for session, tls in waiting_for_start.items():
            self.incoming[session] = None
            session.lifecycle.start(session, tls)

    def interrupt(self, message: Message) -> None:
        """Cancel a handler, but let an `on_close` finish after a crash, which calls that hook
        anyway.
        """
        if not (self.serving and message.handler is self.hooks.on_close):
            ActorCell.interrupt(self, message)

    def needs_all(self, reply: ReplyCore) -> bool:
        """Tell deadlock detection that in a restart the mailbox waits for every `on_close`."""
        return self.releasing or ActorCell.needs_all(self, reply)

    def has_clients(self) -> bool:
        return bool(self.incoming)

    def holds_resources(self) -> bool:
        return bool(self.incoming or self.outgoing)

    def release_resources(self, error: BaseException | None) -> None:
        self.serving = False
        self.releasing = self.holds_resources()
        if error is None:
            # Outgoing channels go last: the requests being finished may need them.
            for session in list(self.incoming or self.outgoing):
                session.lifecycle.drain()
        else:
            for session in [*self.incoming, *self.outgoing]:
                session.lifecycle.abort(error)
            self.check_waits_below()

    def drop_resources(self) -> None:
        sessions = [*self.incoming, *self.outgoing]
        if self.stopping:
            sessions += self.waiting_for_start
            self.waiting_for_start = {}
        for session in sessions:
            session.lifecycle.abort(self.stopped_error())
            session.detach()
