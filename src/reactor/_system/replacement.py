"""Handing a table's entities over to a new definition of their class.

Two groups must never serve one table, so the earlier one is stopped first. Its entities finish
their queued messages, and those of the new class then load the same records.
"""

from __future__ import annotations

from functools import partial

from reactor._core.actors import lifecycle
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.messaging import waiting
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls


def stop_entities(root: BaseCell, cls: type) -> None:
    """Stop the class's groups of entities, and wait. The caller must be on no actor's thread."""
    for stopped in calls.wait_for_call(root.thread, partial(_begin_to_stop, root, cls)):
        waiting.block_until_done(stopped)


def _begin_to_stop(root: BaseCell, cls: type) -> list[ReplyCore]:
    replies = []
    for child in list((root.children or {}).values()):
        if child.kind.cls is cls:
            stopped = ReplyCore(root.thread)
            supervision_of(child).observe(stopped, partial(stopped.succeed, None))
            lifecycle.stop(child, root.host.grace)
            replies.append(stopped)
    return replies
