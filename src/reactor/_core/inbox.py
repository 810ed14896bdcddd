"""The one place where threads meet: calls that any thread posts for one thread to make."""

from __future__ import annotations

from collections.abc import Callable
from threading import Event, RLock
from typing import Any

from reactor._core.log import logger


class Inbox:
    """Many producers, one consumer, and one wake-up however many calls are waiting.

    `lock` guards `calls`, `closed`, `attended` and the wake-up, so no wake-up can follow `close`.
    It is re-entrant because a finalizer or a signal handler may post while its thread holds it.
    """

    def __init__(self, wake: Callable[[], object]) -> None:
        self.lock = RLock()
        self.wake = wake
        self.calls: list[Any] = []  # function, argument, function, argument, ...
        self.closed = False
        self.draining = False
        self.attended = (
            False  # the owner is looking at `calls` again and again, and needs no waking
        )
        self.emptied = Event()

    def post(self, function: Callable[[Any], object], argument: object) -> bool:
        """From any thread: have the owner call `function(argument)`. False once closed."""
        with self.lock:
            return self.post_locked(function, argument)

    def post_locked(self, function: Callable[[Any], object], argument: object) -> bool:
        if self.closed:
            return False
        if not self.calls and not self.attended:
            self.wake()
        self.calls.extend((function, argument))
        return True

    def attend(self, attended: bool) -> None:
        """On the owner's thread: begin or cease to look at `calls` without being woken."""
        with self.lock:
            self.attended = attended
            if self.calls and not attended and not self.closed:
                self.wake()

    def drain(self) -> None:
        """On the owner's thread: make the calls posted so far, in order."""
        if self.draining:
            return
        fresh: list[Any] = []
        with self.lock:
            calls = self.calls
            self.calls = fresh
        self.draining = True
        try:
            for index in range(0, len(calls), 2):
                try:
                    calls[index](calls[index + 1])
                except Exception:
                    logger.exception("a call from another thread failed")
                except BaseException:  # Ctrl-C: the rest are made if the loop runs again
                    with self.lock:
                        self.calls[:0] = calls[index + 2 :]
                        self.wake()
                    raise
        finally:
            self.draining = False

    def close(self) -> None:
        """On the owner's thread: refuse further calls, then make those already accepted."""
        with self.lock:
            self.closed = True
        self.drain()
        self.emptied.set()

    def abandon(self) -> None:
        """In a forked child, where the lock's holder may not exist."""
        self.lock = RLock()
        self.closed = True
