"""Telling which loop a thread of a default executor works for, as under `asyncio.to_thread`."""

import asyncio
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

_mark = threading.local()  # `loop` is the id of that loop; the loop itself would make a cycle


def with_marked_executor(loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
    """Give a new loop a default executor whose threads `is_executor_thread_of` recognises."""
    loop.set_default_executor(
        ThreadPoolExecutor(None, "asyncio", setattr, (_mark, "loop", id(loop)))
    )
    return loop


def is_executor_thread_of(loops: Iterable[asyncio.AbstractEventLoop]) -> bool:
    return any(id(loop) == getattr(_mark, "loop", None) for loop in loops)
