"""The parent of one shard's entities on this node: it starts them, and moves or evicts them.

`shard_moves` describes the states (OPEN, CLOSED, DRAINING, ENDING) and the steps of a move. This
module keeps these invariants:

- Each message names a *term* of the shard. In a closed term it reaches only an entity that has been
  awake since that term, and is otherwise returned to its sender. So once one of a sender's messages
  for a key has been returned, all that it sent after that one are returned too.
- While `needs_admission` is set, an entity starts only once the `ShardClaim` has admitted its key.
  Its messages wait in its mailbox until then.
- No handler begins after the node's lease has ended. The clock is read before each message, since
  the process may have been paused.

A shard belongs to the thread of its entities. Its `ShardClaim`, on the node's first thread, posts
commands to it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any

from reactor._core.actors import lifecycle, spawning
from reactor._core.actors.actor_cell import ActorCell
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.cell import Cell
from reactor._core.actors.states import RUNNING, STARTING
from reactor._core.groups.entity_group import EntityGroup, has_more_than_state
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.messaging.once import latest_attempt
from reactor._core.scheduling import calls, primitives
from reactor._remote.inbound import MOVED, RemoteTell
from reactor._remote.proxy import Proxy, give_back_queued
from reactor._remote.refs import ref_to
from reactor._remote.supervision_state import ELSEWHERE, LOST_IN_MOVE
from reactor.cluster._coordination.lease import Lease
from reactor.cluster._sharding.draining import ShardDrain


class ShardState(enum.IntEnum):
    """The states of a shard on one node. Within a term, it only moves to later ones."""

    OPEN = enum.auto()
    CLOSED = enum.auto()
    DRAINING = enum.auto()
    ENDING = enum.auto()


class SkippedMessage(Message):
    """Given to an entity in place of its next message when it must not handle one."""

    def is_unwanted(self) -> bool:
        return True


class ClosedTerm(Cell):
    """Receives the messages that name a closed term, and returns those with no awake entity.

    It has no state of its own, so any thread may create one.
    """

    def __init__(self, shard: Shard, term: int) -> None:
        Cell.__init__(self, shard.thread, None, shard.kind, (), None, 1)
        primitives.show_to_collector(self)
        self.shard = shard
        self.term = term
        self.refuse_new_messages()  # so a message that `route` leaves here goes to `refuse`

    def __repr__(self) -> str:
        return repr(self.shard)

    def route(self, key: object) -> Cell:
        cell = self.shard.awake_since(self.term, key)
        return self if cell is None else cell

    def refuse(self, message: Message) -> None:
        if not send_back(message):
            Cell.refuse(self, message)


class Shard(EntityGroup):
    """An entity group for one shard. Its `ShardClaim` sets the attributes declared here."""

    lease: Lease
    own_route: Cell  # entities' `Ref`s point to the route, so that they stay valid after a move
    is_durable: bool
    # Takes a key, and what to call once that key is admitted.
    request_admission: Callable[[object, Callable[[], object]], object]
    on_empty: Callable[[int], object]  # called with a closed term that has no entity left

    def __init__(self, *args: Any) -> None:
        EntityGroup.__init__(self, *args)
        self.term = 0
        # By key: the term in which an entity started, if not 0.
        self.first_terms: dict[object, int] = {}
        self.needs_admission = True
        self.unadmitted: dict[ActorCell, None] = {}  # the entities that wait for admission
        self.current_drain: ShardDrain | None = None  # only while DRAINING
        self.in_move: set[ActorCell] = set()  # the entities that are stopping in order to move
        # The entities whose messages have been returned: ELSEWHERE or LOST_IN_MOVE, for watchers.
        self.moved: dict[BaseCell, bool] = {}
        self.enter(ShardState.OPEN)

    def __repr__(self) -> str:
        return self.kind.cls.__name__

    def cluster_name(self) -> str | None:
        return self.own_route.cluster_name()

    def path_of(self, child: BaseCell) -> str:
        return f"{self}[{child.name!r}]"

    def route(self, key: object) -> Cell:
        if monotonic() >= self.lease.valid_until:
            self.abort()
        if self.closed_term is None:
            return EntityGroup.route(self, key)
        return self.closed_term.route(key)

    def awake_since(self, term: int, key: object) -> ActorCell | None:
        """Return the key's entity if it has been awake since that term and has not moved."""
        if monotonic() >= self.lease.valid_until:
            self.abort()
        cell = self.entities.get(key)
        if cell is None or cell in self.moved or self.first_terms.get(key, 0) > term:
            return None
        return cell

    def keys_in(self, term: int) -> list[object]:
        """Return the keys of the awake entities that started in that term or earlier."""
        if term >= self.term:
            return list(self.entities)
        return [key for key in self.entities if self.first_terms.get(key, 0) <= term]

    def is_for(self, ask: ReplyCore, key: object) -> bool:
        """Whether an ask that this node has sent is addressed to this class's entity for `key`."""
        proxy = latest_attempt(ask).recipient
        if not isinstance(proxy, Proxy) or ask.is_stop or proxy.name != key:
            return False
        return proxy.group is not None and proxy.group.cluster_name() == self.cluster_name()

    def message_for(self, child: ActorCell) -> Message | None:
        """Before each message of an entity: skip it if the lease has ended or the entity moves."""
        if monotonic() >= self.lease.valid_until:
            self.abort()
            child.refuse_queued()
        elif self.closed_term is None or not self.move_if_free(child):
            return None
        return SkippedMessage.__new__(SkippedMessage)

    def on_child_idle(self, child: ActorCell) -> None:
        if self.closed_term is not None and self.move_if_free(child):
            return
        if self.idle is not None:
            EntityGroup.on_child_idle(self, child)

    def child_ended(self, child: BaseCell) -> None:
        self.first_terms.pop(child.name, None)
        self.moved.pop(child, None)
        if self.current_drain is not None:
            self.current_drain.forget(child)
        EntityGroup.child_ended(self, child)
        self.report_if_empty()

    # Starting entities

    def start_entity(self, cell: ActorCell) -> None:
        cell.reports_to_parent = True  # for `message_for`
        cell.ref = ref_to(self.own_route, cell.name)
        if self.term:
            self.first_terms[cell.name] = self.term
        if self.needs_admission:
            self.unadmitted[cell] = None
            cell.begin_steps(STARTING, _await_admission(cell))
            self.request_admission(
                cell.name, partial(calls.run_on, self.thread, partial(self.admit_entity, cell))
            )
        else:
            spawning.launch(cell, self.options, True)

    def admit_entity(self, cell: ActorCell) -> None:
        """Start an entity that waited for admission, unless it has been evicted meanwhile."""
        if monotonic() >= self.lease.valid_until:
            self.abort()
        if cell in self.unadmitted and cell.steps is not None:
            spawning.launch(cell, self.options, True)
        self.unadmitted.pop(cell, None)

    def admit_freely(self) -> None:
        """Start entities without asking the claim, now that no former owner is left."""
        self.needs_admission = False

    def reject_unadmitted(self, error: BaseException) -> None:
        """Fail the queued messages of the entities that are waiting for admission."""
        for cell in list(self.unadmitted):
            give_back_queued(cell, error)
            cell.wake()

    # Changing state

    def enter(self, state: ShardState) -> None:
        """Change state. This cancels any drain, and evicts the entities that await admission."""
        self.state = state
        self.closed_term = None if state is ShardState.OPEN else ClosedTerm(self, self.term)
        if self.current_drain is not None:
            self.current_drain.cancel()
            self.current_drain = None
            self.wake()
        unadmitted, self.unadmitted = self.unadmitted, {}
        for cell in unadmitted:
            if cell.steps is not None:
                cell.end_steps()  # it never started, so it ends within this call
                self.evict(cell, ELSEWHERE)

    def reopen(self, term: int) -> None:
        if self.state is not ShardState.ENDING:
            self.term, self.needs_admission = term, True
            self.enter(ShardState.OPEN)

    def close(self) -> None:
        """Start no more entities, and move the durable ones that are free to go."""
        if self.state < ShardState.CLOSED:
            self.enter(ShardState.CLOSED)
            for cell in list(self.entities.values()) if self.is_durable else ():
                self.move_if_free(cell)
            self.report_if_empty()

    def drain(self, grace: float) -> None:
        """Start no more entities, and move every one within `grace` seconds."""
        if not grace:
            self.abort()
        elif self.state < ShardState.DRAINING:
            self.enter(ShardState.DRAINING)
            self.current_drain = current_drain = ShardDrain(self, grace)
            for cell in list(self.entities.values()):
                current_drain.move_when_idle(cell)
            self.report_if_empty()

    def abort(self) -> None:
        """Return every message that no handler has begun, and stop every entity with no grace."""
        if self.state < ShardState.ENDING:
            self.enter(ShardState.ENDING)
            for cell in list(self.entities.values()):
                self.evict(cell, LOST_IN_MOVE)
            lifecycle.stop(self, 0)

    def report_if_empty(self) -> None:
        if self.closed_term is not None and not self.entities:
            self.on_empty(self.term)

    def holds_resources(self) -> bool:
        """Make a stop by the parent wait for a drain, whose messages must go to another node."""
        return self.current_drain is not None and bool(self.entities)

    def release_resources(self, error: BaseException | None) -> None:
        if error is not None and self.closed_term is not None:
            self.abort()

    # Moving an entity

    def move_if_free(self, cell: ActorCell) -> bool:
        """Begin to move a durable entity that is between handlers and has nothing but its state.

        Return whether the move has begun.
        """
        if not self.is_durable or self.state is not ShardState.CLOSED:
            return False
        if cell.busy or cell.overlapping or cell.lifecycle_state != RUNNING:
            return False
        if has_more_than_state(cell):
            return False
        lifecycle.passivate(cell, self.move_steps(cell))
        return True

    def move_steps(self, cell: ActorCell) -> Iterator[None]:
        """Return the lifecycle steps that stop an entity and then return its messages.

        The messages wait here until `on_stop` is over. If they waited for admission on the next
        owner instead, a cycle of asks through `on_stop` would not be detected. And if the shard has
        been reopened by then, they simply start the entity here again.
        """
        self.in_move.add(cell)
        return lifecycle.passivation_steps(cell, partial(self.finish_move, cell))

    def finish_move(self, cell: ActorCell) -> bool:
        """After `on_stop`, return the entity's messages to their senders.

        Return False if the entity does not move after all: the shard has been reopened, or the
        entity was told to stop and so ends here.
        """
        self.in_move.remove(cell)
        if self.closed_term is None or cell.stopping:
            return cell in self.moved
        self.send_back_queued(cell, ELSEWHERE if self.state is ShardState.CLOSED else LOST_IN_MOVE)
        return True

    def evict(self, cell: ActorCell, end_reason: bool) -> None:
        self.send_back_queued(cell, end_reason)
        lifecycle.stop(cell, 0)

    def send_back_queued(self, cell: ActorCell, end_reason: bool) -> None:
        """Return the entity's queued and stashed messages. Its watchers will get `end_reason`."""
        self.moved[cell] = end_reason
        cell.unstash()
        for message in cell.mailbox.take_all():
            if not send_back(message):  # a tick or a notice; it is treated as in any stop
                cell.mailbox.push(message)


def send_back(message: Message) -> bool:
    """Return a message to its sender for rerouting. False means that it has no remote sender."""
    if type(message) is ReplyCore:
        reply = message
        if reply.origin is not None:
            message = reply.origin
        elif reply.is_unwanted():
            return True
    elif type(message) is not RemoteTell:
        return False
    message.refused(MOVED)
    return True


def _await_admission(cell: ActorCell) -> Iterator[None]:
    """Lifecycle steps that keep an entity from handling messages, until its start replaces them."""
    while cell.mailbox.size or not cell.stopping:
        yield
