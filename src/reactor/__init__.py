"""Typed actors with their own network layer."""

from reactor import _mode  # noqa: F401  (first: it decides how the rest is imported)
from reactor._core import cell as _cell
from reactor._core.actor import Actor
from reactor._core.ref import Ref
from reactor._core.reply import Reply
from reactor._errors import ActorStopped, MailboxFull, TransportError
from reactor._run import run
from reactor._system import System

compiled: bool = not _cell.__file__.endswith((".py", ".pyc"))
"""Whether the hot modules are running as machine code."""

__all__ = [
    "Actor",
    "ActorStopped",
    "MailboxFull",
    "Ref",
    "Reply",
    "System",
    "TransportError",
    "compiled",
    "run",
]
