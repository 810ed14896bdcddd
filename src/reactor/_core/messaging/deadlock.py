"""Detecting a deadlock among the handlers of one thread, each time that one of them begins to wait.

The graph of waits has an edge from a handler to each handler that blocks the reply it awaits. A
handler is named by its message. Most replies need only one of their blockers to end, as with the
members of a pool. A stop needs all of them to.

Only what a handler's own Task awaits is followed; any other wait is assumed to end by itself. No
cycle is ever left standing, so a new wait that cannot end must have just closed one.
"""

from __future__ import annotations

from reactor._base.errors import Deadlock
from reactor._core.messaging import message
from reactor._core.messaging.message import Message, Recipient, ReplyCore

QUICK_CHECK_STEPS = 16
MAX_BRANCHINGS = 100  # pools and stops on one path; past that, only `long_waits` reports it


def check(waiter: Message) -> None:
    """Fail the wait that this handler has just begun, if it can never end."""
    if is_stuck(waiter):
        break_wait(path_from(waiter))


def recheck(waiter: Message) -> None:
    """Fail an older wait if it is now part of a cycle. One that is only behind a cycle is left."""
    if is_stuck(waiter):
        path = path_from(waiter)
        if path[-1] is waiter:
            break_wait(path)


def is_stuck(waiter: Message) -> bool:
    return not passes_quick_check(waiter) and not can_finish(waiter, set(), set(), 0)


def passes_quick_check(handler: Message) -> bool:
    """Whether following single blockers soon leads to a handler that is not blocked.

    Most waits pass, and are spared the full search, which looks at every member of a pool.
    """
    for _ in range(QUICK_CHECK_STEPS):
        blockers = blockers_of(handler, True)
        if not blockers or len(blockers) > 1:
            return not blockers
        handler = blockers[0]
    return False


def blockers_of(handler: Message, only_some: bool = False) -> list[Message] | None:
    """Return the handlers that block this one, or None if it awaits nothing that is followed."""
    reply: ReplyCore | None = handler.awaiting
    if reply is None or not reply.thread.is_current():
        return None  # waits across threads are left to `_threads.deadlock_detection`
    recipient = pending_recipient(reply)
    if recipient is None:
        return None
    return recipient.some_blockers(reply) if only_some else recipient.blockers(reply)


def awaited_by(handler: Message) -> ReplyCore | None:
    """Return the pending reply that the handler awaits, if there is one."""
    reply: ReplyCore | None = handler.awaiting
    return None if reply is None or reply.done() else reply


def pending_recipient(reply: ReplyCore) -> Recipient | None:
    """Return the actor that the reply depends on, or None if its wait is over or about to be."""
    return reply.recipient if reply.is_awaitable() else None


def blockers_at(recipient: Recipient, reply: ReplyCore) -> tuple[list[Message], bool]:
    """Return the reply's blockers at this actor, and whether all of them must end."""
    return recipient.blockers(reply), recipient.needs_all(reply)


def can_finish(handler: Message, path: set[Message], stuck: set[Message], depth: int) -> bool:
    """Whether the handler's wait can end, searching depth first.

    `path` holds the handlers that led here, and `stuck` those found to lead only back to `path`.
    """
    followed = []
    try:
        while handler not in path and handler not in stuck:
            blockers = blockers_of(handler)
            if not blockers or depth > MAX_BRANCHINGS:
                return True
            path.add(handler)
            followed.append(handler)
            if len(blockers) == 1:
                handler = blockers[0]
            elif needs_all(handler):
                for blocker in blockers:
                    if not can_finish(blocker, path, set(), depth + 1):
                        break
                else:
                    return True
            else:
                for blocker in blockers:
                    if can_finish(blocker, path, stuck, depth + 1):
                        return True
        stuck.update(followed)
        return False
    finally:
        path.difference_update(followed)


def needs_all(handler: Message) -> bool:
    reply: ReplyCore | None = handler.awaiting
    return reply is not None and reply.recipient is not None and reply.recipient.needs_all(reply)


def path_from(handler: Message) -> list[Message]:
    """Return the stuck handlers that this one leads to, up to the first that comes again."""
    seen: dict[Message, None] = {}
    while handler not in seen:
        seen[handler] = None
        blockers = blockers_of(handler) or []
        if len(blockers) > 1:
            blockers = [each for each in blockers if not can_finish(each, set(), set(), 0)]
        handler = blockers[0]
    return [*seen, handler]


def break_wait(path: list[Message]) -> None:
    """End an optional wait on the path if there is one, and else fail the first with `Deadlock`."""
    steps = []
    for handler in path:
        if handler.awaiting is not None and handler.awaiting.is_optional:
            handler.awaiting.succeed(None)
            return
        steps.append(message.describe_handler(handler))
        steps.append("-(stop)->" if needs_all(handler) else "->")
    handler = path[0]
    if handler.awaiting is not None:
        error = Deadlock(" ".join(steps[:-1]))
        if path[1] is handler:
            error.add_note(
                "A handler cannot wait for its own actor. Call the method directly, as in "
                "self.method(...), or leave out the await."
            )
        handler.awaiting.give_up(error)
