"""Whether a handler's wait can ever end. Checked each time that one begins.

Only what a handler's own Task awaits is followed; any other wait may end by itself. Since no
cycle is ever left standing, a wait that cannot end has just closed one.
"""

from __future__ import annotations

from reactor._core import message
from reactor._core.message import Message, ReplyCore
from reactor._errors import Deadlock

MAX_BRANCHINGS = 100  # pools and stops on one path; beyond that it is a matter for the log


def check(waiter: Message) -> None:
    following = blockers_of(waiter)
    if following and not can_go_on(waiter, set(), set(), 0) and waiter.awaiting is not None:
        waiter.awaiting.give_up(Deadlock(describe_cycle(waiter)))


def blockers_of(handler: Message) -> list[Message] | None:
    reply: ReplyCore | None = handler.awaiting
    if reply is None or reply.recipient is None or not reply.is_awaitable():
        return None
    return reply.recipient.blockers(reply)


def can_go_on(handler: Message, path: set[Message], stuck: set[Message], depth: int) -> bool:
    """`stuck` holds those already found to lead only back to `path`."""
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
            elif handler.awaiting is not None and handler.awaiting.is_stop:
                for blocker in blockers:
                    if not can_go_on(blocker, path, set(), depth + 1):
                        break
                else:
                    return True
            else:
                for blocker in blockers:
                    if can_go_on(blocker, path, stuck, depth + 1):
                        return True
        stuck.update(followed)
        return False
    finally:
        path.difference_update(followed)


def describe_cycle(handler: Message) -> str:
    steps: dict[Message, str] = {}
    while handler not in steps:
        stop = handler.awaiting is not None and handler.awaiting.is_stop
        steps[handler] = message.describe_handler(handler) + (" -(stop)-> " if stop else " -> ")
        blockers = blockers_of(handler) or []
        if len(blockers) > 1:
            blockers = [each for each in blockers if not can_go_on(each, set(), set(), 0)]
        handler = blockers[0]
    return "".join(steps.values()) + message.describe_handler(handler)
