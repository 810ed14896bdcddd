"""The Cell: all that outlives an actor's instance. It takes messages and is scheduled."""

from __future__ import annotations

from asyncio import Task
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import TYPE_CHECKING, Any

from reactor._core import deadlock, lifecycle, primitives, special, supervision
from reactor._core.handlers import ABSENT, ActorType, Handler
from reactor._core.life import life_of
from reactor._core.mailbox import Mailbox
from reactor._core.message import Message, ReplyCore
from reactor._core.runner import Runner
from reactor._core.scheduler import ActorThread, RunQueue
from reactor._core.special import Batch, Notice
from reactor._errors import ActorStopped, MailboxFull

if TYPE_CHECKING:
    from reactor._core.life import Host, Life
    from reactor._core.supervision import Restart
    from reactor._core.timers import Timer

MAX_HAND_OFF_DEPTH = 16
MAX_REENTERED = 65536


class Cell(Runner):
    """Belongs to `thread`. Other threads may read the fields that are set only when it is made.

    `steps` is the start, restart or stop in progress; the mailbox is left alone until it ends.
    """

    policy: Restart | None
    ref: Any
    last_handler: Handler | None
    children: dict[object, Cell] | None  # by name, or else by themselves
    timers: dict[Timer, None] | None
    steps: Iterator[None] | None
    life: Life | None
    step_due: bool
    stopping: bool
    is_entity: bool
    reports_rest: bool
    owes_turn: bool  # a pool member whose last message was its own
    awaits_children: bool  # the lifecycle is waiting for them to stop

    def __init__(
        self,
        thread: ActorThread,
        host: Host,
        parent: Cell | None,
        kind: ActorType,
        args: tuple[Any, ...],
        name: Any,
        capacity: int,
    ) -> None:
        self.thread = thread
        self.host = host
        self.parent = parent
        self.kind = kind
        self.name = name  # an entity's is its key
        self.serial = self.thread.spawned
        self.thread.spawned += self.thread.serial_step
        self.mailbox = Mailbox.__new__(Mailbox)
        self.mailbox.prepare(capacity)
        primitives.hide_from_collector(self.mailbox)  # it is empty once the actor has ended
        self.queue: RunQueue = self.thread.state_actors
        self.args = args
        primitives.hide_from_collector(self)  # its parent holds it until its end

    def path(self) -> str:
        if self.parent is None:
            return ""
        return f"{self.parent.path()}/{f'#{self.serial}' if self.name is None else self.name}"

    def __repr__(self) -> str:
        return f"{self.kind.cls.__name__} {self.path()!r}"

    def construct(self) -> Any:
        cls: Any = self.kind.cls
        instance = primitives.new_instance(cls, ())
        primitives.set_attribute(instance, "_reactor_cell", self)
        primitives.call_method(cls.__init__, instance, ABSENT, ABSENT, self.args, ABSENT)
        return instance

    # Taking messages. A key names one entity of a group, and is None for any other cell.

    def find(self, key: object) -> Cell | None:
        """From any thread: the cell that would take the message, if it exists."""
        return self

    def route(self, key: object) -> Cell:
        """The cell that takes the message, made if need be."""
        return self

    def resolve(self, method: object, is_current: bool) -> Handler:
        handler = self.last_handler if is_current else None
        if handler is None or handler.method is not method:
            handler = self.kind.resolve(method)
            if is_current:
                self.last_handler = handler
        return handler

    def tell(
        self, key: object, method: object, first: object, second: object, rest: tuple[Any, ...]
    ) -> None:
        thread = self.thread
        is_current = thread.ident == primitives.thread_id()
        handler = self.resolve(method, is_current)
        if is_current and thread.spare_count:
            message: Message = thread.spare_message
            thread.spare_message = message.next
            thread.spare_count -= 1
            message.next = None
        else:
            message = Message.__new__(Message)
        message.prepare(handler, first, second, rest, primitives.copy_context())
        if handler.batch_limit:
            special.check_batch_arguments(handler, message.arguments())
        if not is_current:
            self.tell_from_afar(key, message)
            return
        if thread.inbox.calls:
            thread.catch_up()
        target = self if key is None else self.route(key)
        if target.stopping:
            target.refuse(message)
        elif target.mailbox.push_if_room(message):
            target.wake_for_message()
        elif not target.shed_for(message):
            raise target.full_error()

    def tell_from_afar(self, key: object, message: Message) -> None:
        inbox = self.thread.inbox
        target = self if key is None else self.find(key)
        if target is None or target.stopping:
            target = self  # an entity's group, which may start it afresh
        full = False
        # The sender does the refusing, or it could fill the inbox faster than the owner refuses.
        if not target.stopping:
            collect, posted = None, message
            if key is None:
                message.runner = self
            else:
                collect, posted = self.collect, (key, message, target.mailbox)  # type: ignore[assignment]
            mailbox = target.mailbox
            inbox.acquire()
            try:
                full = mailbox.is_full_from_afar(message.handler.priority)
                if not full and inbox.post_locked(collect, posted):
                    mailbox.posted += 1
                    return
            finally:
                inbox.release()
            message.runner = None
        self.thread.refuse_if_forked()
        if not full:
            target.refuse(message)
        elif message.handler.priority < target.mailbox.shed_below:
            target.shed(message)
        else:
            raise target.full_error()

    def collect(self, posted: tuple[object, Message, Mailbox]) -> None:
        key, message, counted_in = posted
        counted_in.collected += 1
        self.route(key).take_posted(message)

    def collect_tell(self, message: Message) -> None:
        self.mailbox.collected += 1
        self.take_posted(message)

    def take_posted(self, message: Message) -> None:
        """Its sender has gone on, so it waits if there is no room."""
        if self.stopping or self.mailbox.size >= self.mailbox.capacity:
            reply = ReplyCore(self.thread)
            reply.prepare(message.handler, ABSENT, ABSENT, message.arguments(), message.context)
            self.accept(reply)
        else:
            self.mailbox.push(message)
            self.wake_for_message()

    def request(
        self,
        key: object,
        method: object,
        first: object,
        second: object,
        rest: tuple[Any, ...],
        timeout: float | None,
        is_ask: bool,
    ) -> ReplyCore:
        thread = self.thread
        is_current = thread.ident == primitives.thread_id()
        reply = ReplyCore.__new__(ReplyCore)
        handler = self.resolve(method, is_current)
        reply.prepare(handler, first, second, rest, primitives.copy_context())
        if handler.batch_limit:
            special.check_batch_arguments(handler, reply.arguments())
        reply.thread = thread
        reply.recipient, reply.is_ask = self, is_ask
        if timeout is not None:
            reply.expire_in(timeout)
        if is_current:
            sending: Message | None = thread.starting
            if sending is None and thread.suspended:
                sending = thread.running_message()
            if sending is not None:
                reply.sender = sending.runner
            if thread.inbox.calls:
                thread.catch_up()
            (self if key is None else self.route(key)).accept(reply)
        elif not self.thread.inbox.post(self.collect_reply, (key, reply)):
            self.thread.refuse_if_forked()
            self.refuse(reply)
        return reply

    def collect_reply(self, posted: tuple[object, ReplyCore]) -> None:
        key, reply = posted
        if not reply.given_up:  # else a send would be admitted after its sender was told otherwise
            self.route(key).accept(reply)

    def accept(self, reply: ReplyCore) -> None:
        if reply.recipient is not self:
            reply.recipient = self
        if self.stopping:
            self.refuse(reply)
        elif self.mailbox.size < self.mailbox.capacity or not self.shed_for(reply):
            self.mailbox.offer(reply)
            self.wake_for_message()

    def notify(
        self,
        handler: Handler,
        args: tuple[Any, ...],
        context: Context,
        claim: Callable[[], bool],
        on_end: Callable[[], object] | None,
    ) -> None:
        if not self.stopping:
            notice = Notice.__new__(Notice)
            notice.prepare(handler, ABSENT, ABSENT, args, context)
            notice.claim, notice.on_end = claim, on_end
            self.mailbox.push(notice)
            self.wake_for_message()

    def withdraw(self, reply: ReplyCore) -> None:
        self.mailbox.withdraw(reply)

    # Not taking them

    def shed_for(self, message: Message) -> bool:
        """Shed a message that finds no room, or another in its favour. False if neither may be."""
        mailbox = self.mailbox
        if not mailbox.sheds() or mailbox.has_line_at(message.handler.priority):
            return False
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
        self.give_back(message, "shed from a full mailbox", error)

    def refuse(self, message: Message) -> None:
        self.give_back(message, "the actor has stopped", self.stopped_error())

    def refuse_queued(self) -> None:
        self.unstash()
        for message in self.mailbox.take_all():
            self.refuse_if_wanted(message)

    def refuse_if_wanted(self, message: Message) -> None:
        if not message.is_unwanted():
            self.refuse(message)

    def full_error(self) -> MailboxFull:
        return MailboxFull(
            f"the mailbox of {self} holds {self.mailbox.capacity} messages; send() waits for room"
        )

    def stopped_error(self) -> ActorStopped:
        error = ActorStopped(f"{self} has {'stopped' if self.stopping else 'been restarted'}")
        error.__cause__ = None if self.life is None else self.life.cause()
        return error

    # The stash

    def own_message(self) -> Message | None:
        """The one whose handler is calling, if that is of this actor."""
        message = self.current
        if message is None or (
            message.runner is not None and (message.task is None or isinstance(message.task, Task))
        ):
            message = self.thread.running_message()
            if message is not None and message.runner is not self:
                message = None
        return message

    def stash_running(self) -> None:
        message = self.own_message()
        if message is None or message.handler.is_hook or type(message) is Batch:
            raise RuntimeError("only a handler can stash, and only its own single message")
        if self.stash is not None and len(self.stash) >= self.mailbox.capacity:
            self.stash = special.still_wanted(self.stash)
        if self.stash is not None and len(self.stash) >= self.mailbox.capacity:
            self.thread.dead_letters.record(
                self, message.handler.name, message.arguments(), "the stash is full"
            )
            raise MailboxFull(f"the stash of {self} holds {len(self.stash)} messages")
        message.stashed = True

    def unstash(self) -> None:
        for message in self.overlapping or ():
            message.unstashed = message.stashed  # it joins the stash only when its handler returns
        stash, self.stash = self.stash, None
        if stash is not None:
            for message in stash[::-1]:
                self.mailbox.push_front(message)
            self.wake_for_message()

    # Being scheduled

    def wake_for_message(self) -> None:
        if not self.queued and not self.busy:
            if self.queue is None:  # it calls no handlers, but only passes messages on
                self.run()
            else:
                self.thread.schedule(self.queue, self)

    def wake(self) -> None:
        """Something has changed that the lifecycle may be waiting for."""
        self.step_due = True
        self.settle()

    def handler_ended(self) -> None:
        if self.steps is not None:
            self.step_due = True
        self.settle()

    def crashed(self, where: str, error: BaseException) -> None:
        supervision.crash(self, where, error)

    def can_handle(self) -> bool:
        return self.mailbox.size > 0 and self.steps is None and self.reentered < MAX_REENTERED

    def handle_next(self) -> None:
        shared = (
            self.parent.work_for(self) if self.reports_rest and self.parent is not None else None
        )
        self.deliver(self.take_next() if shared is None else shared)

    def work_for(self, child: Cell) -> Message | None:
        """What a child that `reports_rest` should handle before the next message of its own."""
        return None

    def take_next(self) -> Message:
        message = self.mailbox.pop()
        return special.batch_from(message, self.mailbox) if message.handler.batch_limit else message

    def is_free(self) -> bool:
        if self.busy or self.stopping or self.steps is not None or self.mailbox.size:
            return False
        return self.reentered < MAX_REENTERED

    def has_work(self) -> bool:
        return self.step_due or self.can_handle()

    def settle(self) -> None:
        if self.stopping and self.steps is None and not self.mailbox.size:
            lifecycle.drained(self)
        if self.busy:
            return
        if self.has_work():
            self.thread.schedule(self.queue, self)
        elif self.reports_rest and self.parent is not None:
            self.parent.child_rests(self)

    def child_rests(self, child: Cell) -> None:
        """A child that `reports_rest` has nothing to do."""

    def work_once(self) -> bool:
        if self.busy:
            return False
        if self.step_due:
            self.step_due = False
            lifecycle.advance(self)
            self.thread.read_time()
        elif self.can_handle():
            self.handle_next()
        else:
            return False
        return True

    def run(self) -> None:
        while self.work_once() and self.thread.time < self.thread.deadline:
            pass
        self.settle()

    def hand_off(self, reply: ReplyCore) -> None:
        thread = self.thread
        if thread.depth >= MAX_HAND_OFF_DEPTH:
            return
        thread.depth += 1
        try:
            while self.work_once() and not reply.done():
                if reply.runner is not None or thread.slice_spent():
                    break
        finally:
            thread.depth -= 1
            self.settle()

    def blockers(self, reply: ReplyCore) -> list[Message]:
        if reply.runner is not None:
            return [reply]
        if self.needs_all(reply):
            return self.under_way_below()
        current = self.current
        if current is None or current.runner is None or not current.handler.exclusive:
            return []
        return [current]

    def needs_all(self, reply: ReplyCore) -> bool:
        return reply.is_stop or self.awaits_children

    def check_waits_below(self) -> None:
        """For when waits that had a way out may have lost it."""
        for message in self.under_way_below():
            self.suspect(message)
            deadlock.recheck(message)

    def under_way_below(self) -> list[Message]:
        messages = self.under_way()
        for child in (self.children or {}).values():
            messages += child.under_way_below()
        return messages

    # For the lifecycle

    def call_hook(self, handler: Handler, args: tuple[Any, ...]) -> ReplyCore:
        reply = ReplyCore(self.thread)
        reply.prepare(handler, ABSENT, ABSENT, args, self.host.context.copy())
        reply.is_ask = True
        self.deliver(reply)
        return reply

    def let_go(self) -> None:
        """At the end: drop what could keep the actor's memory alive."""
        self.instance = self.ref = self.worker = None
        self.args = ()
        primitives.show_to_collector(self)

    def child_failed(self, child: Cell) -> None:
        """It has crashed past its limit."""
        if self.parent is None:
            self.host.top_level_failed(child.stopped_error())
        else:
            supervision.crash(self, "its child", child.stopped_error())

    def as_sibling(self) -> list[Cell]:
        """The actors that restart when a sibling's crash takes this cell with it."""
        return [self]

    def restart(self, error: BaseException, delay: float) -> None:
        lifecycle.restart(self, error, delay)

    def restart_siblings(
        self, child: Cell, strategy: supervision.Strategy, error: BaseException, delay: float
    ) -> None:
        """Restart a child that has crashed, and those that its strategy takes with it."""
        for affected in supervision.siblings_of(child, strategy):
            affected.restart(error, delay)

    def hurry(self) -> None:
        """Its pool is stopping and needs it for what is queued, so it backs off no longer."""
        life_of(self).hurried = True
        self.wake()

    def began_to_stop(self) -> None:
        pass

    def free_name(self) -> None:
        if self.parent is not None and self.parent.children is not None and self.name is not None:
            self.parent.children[self] = self.parent.children.pop(self.name)
            self.name = None

    def child_ended(self, child: Cell) -> None:
        if self.steps is not None:
            self.wake()

    def started(self) -> None:
        """An instance has been built and `on_start` has ended."""

    def holds_resources(self) -> bool:
        """Whether it owns more than a mailbox, as a channel actor may."""
        return False

    def release_resources(self, error: BaseException | None) -> None:
        """Begin to let go, and `wake` when done. With an error, do not wait for peers."""

    def drop_resources(self) -> None:
        """Let go at once, and call no more hooks."""


primitives.start_blank(Cell)
