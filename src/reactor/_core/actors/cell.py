"""`Cell`, a node of the tree that has a mailbox: how a message is queued, or turned away.

A `Ref` names a `Cell` and calls `tell` or `request` on it, from any thread. On the cell's own
thread the message goes straight to the mailbox. From another it is posted to that thread's inbox,
and one of the `collect` methods queues it later. The checks come in this order:

1. a cell that is stopping refuses the message;
2. overload control may shed it;
3. a shutdown may refuse it (see `draining`);
4. if the mailbox is full, a message of low priority may be shed. Otherwise a tell raises
   `MailboxFull`, and a send or an ask waits in line for room.

A message that is refused or shed becomes a dead letter, and an ask fails with the reason.

Another thread's send that is sure to pass these checks is posted as a tell, and is over at once.
Any other send is left to the cell's thread to decide. The inbox keeps both kinds in order.

Only `tell`, `request`, `find` and what they use before posting may be called from another thread.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from reactor._base.errors import MailboxFull
from reactor._core.actors import own_asks
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.handlers import ABSENT, ActorType, Handler
from reactor._core.actors.own_asks import AWAITING_CLEANUP
from reactor._core.actors.states import DRAINING, RUNNING, STOP_PENDING
from reactor._core.messaging import outboxes, system_messages
from reactor._core.messaging.mailbox import Mailbox
from reactor._core.messaging.message import Message, ReplyCore
from reactor._core.messaging.system_messages import MessageBatch
from reactor._core.scheduling import metering, primitives
from reactor._core.scheduling.scheduler import ActorThread

if TYPE_CHECKING:
    CellArgs = tuple[ActorThread, BaseCell | None, ActorType, tuple[object, ...], object, int]

OUTBOX_USE = outboxes.outbox_use()
MAX_HAND_OFF_DEPTH = 16
MAX_EXTRA_TIME = 5e-3  # seconds past its own slice, after which a cell gets no extra slice


class Cell(BaseCell):
    """A cell with a mailbox. Make one with `spawning.new_child`.

    Besides what `BaseCell` lists, a subclass may override:

    - which cell takes the messages for a key: `find`, `route`, `recipient_capacity`;
    - whether its messages are encoded: `packs_arguments`;
    - whether another thread may end a send by itself: `is_sure_to_admit`;
    - what becomes of queued messages: `can_handle`, `handle_next`, `run`, `hand_off`;
    - messages that it has sent on: `forwarded_messages`, `withdraw`;
    - how it turns messages away: `refuse`, `refuse_queued`, `reject`, `full_error`.

    A cell that forwards each message within the sender's call sets `queue` to None.
    """

    last_handler: Handler | None  # a cache for `resolve`, used on the cell's own thread only
    # Whether `ActorCell.overlapping` has any. It is kept here to spare each tell a virtual call.
    has_overlapping: bool
    extra_slices: int  # further time slices in each turn, granted by overload control

    def __init__(
        self,
        thread: ActorThread,
        parent: BaseCell | None,
        kind: ActorType,
        args: tuple[object, ...],
        name: object,
        capacity: int,
    ) -> None:
        self.set_up(thread, parent, kind, name)
        self.set_up_mailbox(args, capacity)

    def set_up_mailbox(self, args: tuple[object, ...], capacity: int) -> None:
        self.args = args  # for the `__init__` of the actor, or of a group's actors
        self.mailbox: Mailbox = Mailbox.__new__(Mailbox)
        self.mailbox.prepare(capacity)

    def release_references(self) -> None:
        self.args = ()
        BaseCell.release_references(self)

    # Addressing. A key names one entity of a group, and is None for any other cell.

    def find(self, key: object) -> Cell | None:
        """Return the cell that would take a message for the key, if it exists. For any thread."""
        return self

    def route(self, key: object) -> Cell:
        """Return the cell that takes a message for the key, and make it if need be."""
        return self

    def recipient_capacity(self) -> int:
        """How many messages the recipient's mailbox holds. For a group, that of one entity."""
        return self.mailbox.bound()

    def is_remote(self) -> bool:
        """Whether the cell only forwards messages, to an actor in another process."""
        return self.queue is None

    def packs_arguments(self) -> bool:
        """Whether the cell's `Ref` encodes the arguments that it sends."""
        return False

    def resolve(self, method: object, is_current: bool) -> Handler:
        """Return the method's handler. `is_current` says that this is the cell's own thread."""
        handler = self.last_handler if is_current else None
        if handler is None or handler.method is not method:
            handler = self.kind.resolve(method)
            if is_current:
                self.last_handler = handler
        return handler

    def is_calling(self) -> bool:
        """On the cell's thread: whether the caller is its own `__init__`, hook or handler."""
        return False

    def is_calling_on_other_thread(self) -> bool:
        """As `is_calling`, on another thread, where a blocking or a stolen handler may run."""
        return False

    # Tells

    def tell(
        self, key: object, method: object, first: object, second: object, rest: tuple[object, ...]
    ) -> None:
        """Queue a call whose result nobody wants. Raises `MailboxFull` if there is no room."""
        thread = self.thread
        is_current = thread.ident == primitives.thread_id()
        handler = self.resolve(method, is_current)
        if is_current and thread.spare_count:
            message: Message = thread.spare_message
            thread.spare_message = message.next  # type: ignore[assignment]
            thread.spare_count -= 1
            message.next = None
        else:
            message = Message.__new__(Message)
        message.prepare(handler, first, second, rest, primitives.copy_context_or(message.context))
        if handler.batch_limit:
            system_messages.check_batch_arguments(handler, message.arguments())
        if not is_current:
            self.post_tell(key, message)
            return
        if thread.inbox.calls:
            thread.drain_inbox()
        target = self if key is None else self.route(key)
        if target.busy or target.has_overlapping:
            message.is_own = target.is_calling()
        if target.lifecycle_state >= STOP_PENDING:
            target.refuse(message)
        elif handler.priority < thread.shed_below:
            target.shed_under_pressure(message)
        elif thread.drain is not None and not thread.drain.admits(target, message):
            pass
        elif target.mailbox.push_if_room(message):
            target.wake_for_message()
        elif not target.shed_for(message):
            target.refuse_as_full()

    def post_tell(self, key: object, message: Message) -> None:
        """On another thread: post a tell to the inbox, where it counts against the mailbox."""
        inbox = self.thread.inbox
        target = self if key is None else self.find(key)
        if target is None or target.lifecycle_state >= STOP_PENDING:
            target = self  # the entity's group, which may start it afresh
        message.is_own = target.is_calling_on_other_thread()
        drain = self.thread.drain
        if drain is not None and drain.refuses_from_other_thread(target, message):
            return
        full = False
        # The sender does the refusing, or it could fill the inbox faster than the owner refuses.
        if target.lifecycle_state < STOP_PENDING:
            inbox.acquire()
            try:
                full = target.mailbox.is_full_for_other_threads(message.handler.priority)
                if not full and self.post_counted(key, message, target.mailbox):
                    return
            finally:
                inbox.release()
        self.thread.refuse_if_forked()
        if not full:
            target.refuse(message)
        elif message.handler.priority < target.mailbox.shed_below:
            target.shed(message)
        else:
            target.refuse_as_full()

    def post_counted(self, key: object, message: Message, mailbox: Mailbox) -> bool:
        """Post a tell or a send, and count it in `mailbox`. The caller holds the inbox's lock.

        Returns False if the inbox has closed.
        """
        inbox = self.thread.inbox
        if inbox.closed:
            return False
        if key is None and type(message) is Message:
            message.runner = self
            inbox.post_locked(None, message)
        else:
            inbox.post_locked(self.collect, (key, message, mailbox))
        mailbox.posted += 1
        return True

    def collect(self, posted: tuple[object, Message, Mailbox]) -> None:
        """Take a send, or a tell for an entity, with the mailbox that it was counted in."""
        key, message, counted_in = posted
        counted_in.collected += 1
        if type(message) is ReplyCore:
            self.collect_reply((key, message))
        else:
            self.route(key).take_posted(message)

    def collect_tell(self, message: Message) -> None:
        self.mailbox.collected += 1
        self.take_posted(message)

    def take_posted(self, message: Message) -> None:
        """Queue a tell from the inbox. Its sender has gone on, so with no room it waits in line."""
        is_shed = message.handler.priority < self.thread.shed_below
        if (
            self.lifecycle_state >= STOP_PENDING
            or is_shed
            or self.mailbox.size >= self.mailbox.capacity
        ):
            reply = ReplyCore(self.thread)
            reply.prepare(message.handler, ABSENT, ABSENT, message.arguments(), message.context)
            reply.is_own = message.is_own
            self.accept(reply)
        elif self.thread.drain is None or self.thread.drain.admits(self, message):
            self.mailbox.push(message)
            self.wake_for_message()

    # Asks and sends

    def request(
        self,
        key: object,
        method: object,
        first: object,
        second: object,
        rest: tuple[object, ...],
        timeout: float | None,
        is_ask: bool,
    ) -> ReplyCore:
        """Queue an ask or a send, and return its reply, which is also the queued message.

        The timeout starts here. The reply itself enforces it: see `ReplyCore.set_timeout`.
        """
        thread = self.thread
        is_current = thread.ident == primitives.thread_id()
        reply = ReplyCore.__new__(ReplyCore)
        handler = self.resolve(method, is_current)
        reply.prepare(handler, first, second, rest, primitives.copy_context())
        if handler.batch_limit:
            system_messages.check_batch_arguments(handler, reply.arguments())
        reply.thread = thread
        reply.recipient, reply.is_ask = self, is_ask
        if timeout is not None:
            reply.set_timeout(timeout)
        if AWAITING_CLEANUP and is_ask:
            may_be_retiring = key is not None or RUNNING < self.lifecycle_state < STOP_PENDING
            error = own_asks.refusal(self, key) if may_be_retiring else None
            if error is not None:
                self.reject(reply, own_asks.REASON, error)
                return reply
        if is_current:
            sending: Message | None = thread.handler_tasks.starting
            if sending is None and thread.handler_tasks.suspended:
                sending = thread.handler_tasks.running_message()
            if sending is not None:
                reply.sender = sending.runner
            if thread.inbox.calls:
                thread.drain_inbox()
            target = self if key is None else self.route(key)
            reply.is_own = not is_ask and target.is_calling()
            target.accept(reply)
            return reply
        if is_ask:
            is_posted = thread.inbox.post(self.collect_reply, (key, reply))
        else:
            is_posted = self.post_send(key, reply)
        if not is_posted:
            thread.refuse_if_forked()
            self.refuse(reply)
        return reply

    def post_send(self, key: object, reply: ReplyCore) -> bool:
        """On another thread: post a send, and end its reply if it need not wait.

        Returns False if the inbox has closed.
        """
        inbox = self.thread.inbox
        target = self if key is None else self.find(key)
        if target is None:
            target = self  # the entity's group, which will start it
        reply.is_own = target.is_calling_on_other_thread()
        inbox.acquire()
        try:
            if not self.is_sure_to_admit(key, target, reply.handler.priority):
                return self.post_counted(key, reply, target.mailbox)
            if not self.post_counted(key, as_tell(reply), target.mailbox):
                return False
        finally:
            inbox.release()
        # No other thread has seen the reply. It moves to the sender's thread, so that awaiting it
        # is charged to that thread's time budget.
        own = self.thread.calling_member()
        if own is not None:
            reply.thread = own
        reply.succeed(None)
        return True

    def is_sure_to_admit(self, key: object, target: Cell, priority: int) -> bool:
        """On another thread, with the inbox's lock: whether `accept` would queue a send now.

        `target` is the cell that has been found for the key, or else this one.
        """
        thread = self.thread
        if thread.inbox.expected_stops or thread.drain is not None or priority < thread.shed_below:
            return False
        if self.lifecycle_state >= STOP_PENDING or target.lifecycle_state >= STOP_PENDING:
            return False
        load = self.mailbox.load()
        if key is None:
            return load < self.mailbox.capacity_at(priority)
        # A group counts what was posted to entities that did not exist. All may be for this key.
        if target is self:
            capacity = self.recipient_capacity()
            return load < min(capacity, thread.mailbox_limit or capacity)
        return load + target.mailbox.load() < target.mailbox.capacity_at(priority)

    def collect_reply(self, posted: tuple[object, ReplyCore]) -> None:
        """Take an ask or a send from the inbox."""
        key, reply = posted
        if not reply.given_up:  # else a send would be admitted after its sender was told otherwise
            self.route(key).accept(reply)

    def accept(self, reply: ReplyCore) -> None:
        """On the cell's thread: queue an ask or a send, put it in line for room, or refuse it."""
        if reply.recipient is not self:
            reply.recipient = self
        if self.lifecycle_state >= STOP_PENDING:
            self.refuse(reply)
        elif reply.handler.priority < self.thread.shed_below:
            self.shed_under_pressure(reply)
        elif self.thread.drain is not None and not self.thread.drain.admits(self, reply):
            pass
        elif self.mailbox.size < self.mailbox.capacity or not self.shed_for(reply):
            self.mailbox.offer(reply)
            if reply.is_ask and self.queue is not None and not self.queued and not self.busy:
                self.thread.schedule_lazily(self.queue, self)
            else:
                self.wake_for_message()

    def withdraw(self, reply: ReplyCore) -> None:
        self.mailbox.withdraw(reply)

    def wake_for_message(self) -> None:
        if not self.queued and not self.busy:
            if self.queue is None:  # it calls no handlers, so it can forward the message at once
                self.run()
            else:
                self.thread.schedule(self.queue, self)

    # Turning messages away

    def shed_for(self, message: Message) -> bool:
        """Shed a message that finds no room, or shed another to make room for it.

        Returns False if the mailbox's rules allow neither.
        """
        mailbox = self.mailbox
        if not mailbox.sheds() or mailbox.has_blocked_senders(message.handler.priority):
            return False
        if mailbox.withheld and message.handler.priority > 0 and mailbox.size < mailbox.bound():
            return False  # overload control has lowered the bound, but not for this priority
        victim = mailbox.victim_for(message)
        if victim is None:
            return False
        if victim is not message:
            if type(message) is ReplyCore:
                mailbox.admit(message)
            else:
                mailbox.push(message)
        if not victim.is_unwanted():
            self.shed(victim)
        return True

    def shed(self, message: Message) -> None:
        error = MailboxFull(f"{message.handler.name} was shed from the full mailbox of {self}")
        metering.count(self.thread, "shed", self.kind.cls)
        self.reject(message, "shed from a full mailbox", error)

    def shed_under_pressure(self, message: Message) -> None:
        error = MailboxFull(f"{message.handler.name} to {self} was shed by overload control")
        metering.count(self.thread, "shed", self.kind.cls)
        self.reject(message, "shed by overload control", error)

    def refuse_as_full(self) -> None:
        metering.count(self.thread, "refused", self.kind.cls)
        raise self.full_error()

    def full_error(self) -> MailboxFull:
        return MailboxFull(
            f"the mailbox of {self} holds {self.mailbox.capacity} messages; send() waits for room"
        )

    def refuse(self, message: Message) -> None:
        """Reject a message because the cell is stopping."""
        self.reject(message, "the actor has stopped", self.stopped_error())

    def refuse_queued(self) -> None:
        for message in self.mailbox.take_all():
            self.refuse_if_wanted(message)

    def refuse_if_wanted(self, message: Message) -> None:
        if not message.is_unwanted():
            self.refuse(message)

    def reject(self, message: Message, reason: str, error: BaseException) -> None:
        """Make the message a dead letter, and give its sender the error if one is waiting."""
        if type(message) is MessageBatch:
            batch = message
            for member in batch.members:
                self.reject(member, reason, error)
            return
        message.refused(error)
        self.thread.dead_letters.record(self, message.handler.name, message.arguments(), reason)

    # Taking messages out

    def has_messages(self) -> bool:
        return self.mailbox.size > 0

    def can_handle(self) -> bool:
        return self.mailbox.size > 0 and (
            self.lifecycle_state == RUNNING or self.lifecycle_state == DRAINING
        )

    def take_next(self) -> Message:
        """Take the next message from the mailbox, or the next batch for a batch handler."""
        message = self.mailbox.pop()
        if message.handler.batch_limit:
            return system_messages.batch_from(message, self.mailbox, self.thread.tracer)
        return message

    def forwarded_messages(self) -> Iterable[Message]:
        """The messages that have left this mailbox for another, and may not have reached it."""
        return ()

    def run(self) -> None:
        while self.work_once() and self.thread.budget.time < self.thread.budget.deadline:
            pass
        if self.extra_slices:
            self.run_extra_slices()
        self.reschedule()

    def run_extra_slices(self) -> None:
        thread = self.thread
        end = thread.budget.deadline + MAX_EXTRA_TIME
        for _ in range(self.extra_slices):
            if not thread.budget.deadline <= thread.budget.time < end:
                return
            thread.budget.extend_slice()
            while self.work_once() and thread.budget.time < thread.budget.deadline:
                pass

    def hand_off(self, reply: ReplyCore) -> None:
        thread = self.thread
        if thread.budget.hand_off_depth >= MAX_HAND_OFF_DEPTH:
            return
        if OUTBOX_USE.on and outboxes.open_outbox() is not None:
            # Close the asker's outbox first. A crash or a stop of this cell runs code in the
            # asker's context, and the outbox would hold what that code sends.
            outboxes.call_with(None, partial(_hand_off, self, reply))
            return
        if not thread.turn_requested and self.queue is not None:
            self.queue.pop_if_first(self)  # to spare that turn; it joins again if work is left
        thread.budget.hand_off_depth += 1
        try:
            while self.work_once() and not reply.done():
                if reply.runner is not None or thread.budget.slice_spent():
                    break
        finally:
            thread.budget.hand_off_depth -= 1
            self.reschedule()


primitives.start_blank(Cell)


def as_tell(send: ReplyCore) -> Message:
    """Return a tell that makes the same call. `prepare` would sample it for metrics again."""
    tell: Message = Message.__new__(Message)
    tell.handler, tell.context, tell.is_own = send.handler, send.context, send.is_own
    tell.first, tell.second, tell.rest = send.first, send.second, send.rest
    tell.weight, tell.sent_at = send.weight, send.sent_at
    return tell


def _hand_off(cell: Cell, reply: ReplyCore) -> None:
    cell.hand_off(reply)
