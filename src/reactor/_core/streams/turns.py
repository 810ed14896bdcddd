"""`TurnQueue`: the streams of one actor that wait for their turns at one priority.

One notice in the mailbox stands for all of them. A notice for each would use up the mailbox's
bound, and an actor with more streams than that would never take another message.

The streams that were waiting when the notice joined the back of the mailbox are its *round*. Each
time the notice comes up, one of them gets the actor, and the notice returns to the front. After the
last one it goes to the back, for the streams that have come since. So no stream gets ahead of a
message that was queued before it asked for its turn.

A queue is among its actor's `queues` for as long as it has a notice. Only the actor's thread may
use it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import cache

from reactor._core.actors.actor_cell import ActorCell
from reactor._core.actors.handlers import ABSENT, Handler
from reactor._core.actors.options import handler
from reactor._core.messaging.system_messages import SystemMessage

Claim = Callable[[], bool]  # takes the turn, or returns False if its stream no longer waits


class TurnQueue:
    def __init__(self, cell: ActorCell, queues: dict[int, TurnQueue], priority: int) -> None:
        self.cell = cell
        self.queues = queues
        self.priority = priority
        self.round: deque[Claim] = deque()
        self.next_round: dict[Claim, None] = {}

    def add(self, claim: Claim) -> None:
        self.next_round[claim] = None
        if self.priority not in self.queues:
            self.queues[self.priority] = self
            self.begin_round()

    def begin_round(self) -> None:
        self.round, self.next_round = deque(self.next_round), {}
        self.cell.mailbox.push(self.new_notice())
        self.cell.wake_for_message()

    def new_notice(self) -> SystemMessage:
        notice: SystemMessage = SystemMessage.__new__(SystemMessage)
        notice.prepare(notice_handler(self.priority), ABSENT, ABSENT, (), Context())
        notice.claim, notice.on_end, notice.is_own = self.give_turn, None, True
        return notice

    def give_turn(self) -> bool:
        """Act on the notice, which has left the mailbox. Return False: it is never handled."""
        if self.queues.get(self.priority) is not self:  # its streams have been ended
            return False
        while self.round and not self.cell.busy:
            if self.round.popleft()():
                break
        if self.round:
            self.cell.mailbox.push_front(self.new_notice())
        elif self.next_round:
            self.begin_round()
        else:
            del self.queues[self.priority]
        return False


@cache
def notice_handler(priority: int) -> Handler:
    """Return the handler of a notice, which gives it its priority. It is never called."""
    return Handler("the turn of a stream", handler(priority=priority)(lambda: None))
