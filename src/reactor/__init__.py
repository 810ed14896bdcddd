"""Typed actors with their own network layer."""

from typing import TYPE_CHECKING

from reactor._base import mode as _mode  # noqa: F401  (first: it decides how the rest is imported)
from reactor._base.errors import (
    ActorStopped,
    Deadlock,
    LockLost,
    MailboxFull,
    RemoteError,
    TransportError,
)
from reactor._base.failed import Failed
from reactor._core.actors import cell as _cell
from reactor._core.actors.actor import Actor
from reactor._core.actors.options import batch_handler, handler
from reactor._core.actors.supervision import Restart
from reactor._core.actors.supervision_state import Crash
from reactor._core.groups.entities import Entities
from reactor._core.groups.mapping import PoolResults
from reactor._core.groups.pool_ref import Pool
from reactor._core.groups.topics import Topic
from reactor._core.messaging.dead_letters import DeadLetter
from reactor._core.messaging.gathering import gather
from reactor._core.messaging.ref import Once, Ref
from reactor._core.messaging.reply import Reply
from reactor._core.scheduling.timers import Timer
from reactor._system.run import run
from reactor._system.system import System

if TYPE_CHECKING:
    from reactor._core.streams.reading import ReplyStream
else:

    def __getattr__(name):
        if name != "ReplyStream":
            raise AttributeError(f"module 'reactor' has no attribute {name!r}")
        from reactor._core.streams.reading import ReplyStream  # slow to import

        return ReplyStream


compiled: bool = not _cell.__file__.endswith((".py", ".pyc"))
"""Whether the hot modules are running as machine code."""

__all__ = [
    "Actor",
    "ActorStopped",
    "Crash",
    "DeadLetter",
    "Deadlock",
    "Entities",
    "Failed",
    "LockLost",
    "MailboxFull",
    "Once",
    "Pool",
    "PoolResults",
    "Ref",
    "RemoteError",
    "Reply",
    "ReplyStream",
    "Restart",
    "System",
    "Timer",
    "Topic",
    "TransportError",
    "batch_handler",
    "compiled",
    "gather",
    "handler",
    "run",
]
