"""Noticing work on anyio's threads, where FastAPI runs its `def` endpoints and dependencies."""

from __future__ import annotations

import asyncio
import sys
from typing import Protocol

BACKEND = "anyio._backends._asyncio"  # anyio imports it at its first use on any asyncio loop


class ThreadLimiter(Protocol):
    """The part of anyio's `CapacityLimiter` that counts the calls on threads."""

    borrowed_tokens: int


class AnyioThreads:
    """The calls of one loop to `anyio.to_thread.run_sync`. Only that loop's thread may use it."""

    def __init__(self) -> None:
        self.limiter: asyncio.Task[ThreadLimiter] | None = None

    def are_busy(self, loop: asyncio.AbstractEventLoop) -> bool:
        if self.limiter is None:
            if BACKEND not in sys.modules:
                return False
            self.limiter = loop.create_task(_default_limiter())  # anyio answers only in a task
        if not self.limiter.done():
            return True
        return not self.limiter.cancelled() and self.limiter.result().borrowed_tokens > 0


async def _default_limiter() -> ThreadLimiter:
    limiter: ThreadLimiter = sys.modules["anyio"].to_thread.current_default_thread_limiter()
    return limiter
