"""`ActorExtras`, the fields of an actor's cell that most actors never use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reactor._core.scheduling import primitives

if TYPE_CHECKING:
    from reactor._core.actors.blocking_thread import BlockingThread
    from reactor._core.actors.hook_task import HookTask
    from reactor._core.actors.owned_work import OwnedWork
    from reactor._core.actors.supervision import Restart
    from reactor._core.messaging.message import Message
    from reactor._core.scheduling.timers import Timer


class ActorExtras:
    """Made when the first of its fields is set, which keeps every other cell smaller."""

    policy: Restart | None  # None for the default
    worker: BlockingThread | None  # the thread of a blocking actor
    timers: dict[Timer, None] | None
    stash: list[Message] | None
    owned: OwnedWork | None  # the instance's tasks and context managers
    hook_task: HookTask | None  # if `on_start` and `on_stop` are both async


primitives.start_blank(ActorExtras)
