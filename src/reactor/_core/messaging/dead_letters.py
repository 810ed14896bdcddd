"""Counting, logging and publishing the messages that were not delivered.

All the threads of a system share one `DeadLetters`. Its lock guards the count and the log's rate
limit, and is not held while logging or publishing.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from reactor._base.keywords import split_keywords
from reactor._base.log import logger
from reactor._core.messaging import outboxes

if TYPE_CHECKING:
    from reactor._core.groups.topics import Topic
    from reactor._core.messaging.ref import Ref

A = TypeVar("A")

LINES_PER_SECOND = 10


class DeadLetterFields(NamedTuple):
    recipient: str
    method: str
    args: tuple[Any, ...]
    reason: str


class DeadLetter(DeadLetterFields):
    """A message that was not delivered, and why: `(recipient, method, args, reason)`."""

    keywords: Mapping[str, Any] = MappingProxyType({})
    """The message's keyword arguments."""


class DeadLetters:
    """Counts every undelivered message and logs up to ten a second. Any thread may use it."""

    topic: Topic  # given by the runtime

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.RLock()
        self._publishers: set[int] = set()  # the threads that are in `_publish`
        self._window_end = 0.0
        self._lines_left = 0
        self._unlogged = 0

    def subscribe(self, ref: Ref[A], method: Callable[[A, DeadLetter], object]) -> None:
        """Tell the actor of every dead letter, until it stops or is unsubscribed."""
        self.topic.subscribe(ref, method)

    def unsubscribe(self, ref: Ref[A]) -> None:
        self.topic.unsubscribe(ref)

    def record(self, recipient: object, method: str, args: tuple[object, ...], reason: str) -> None:
        """Record one message. Its arguments go to subscribers, and stay out of the log."""
        with self._lock:
            self.count += 1
            now = time.monotonic()
            if now >= self._window_end:
                self._window_end = now + 1
                self._lines_left = LINES_PER_SECOND
            logged = self._lines_left > 0
            self._lines_left -= logged
            self._unlogged += not logged
        if logged:
            self.flush()
            logger.warning("dead letter: %s to %s: %s", method, recipient, reason)
        if self.topic.subscribers:
            positional, keywords = split_keywords(args)
            letter = DeadLetter(str(recipient), method, positional, reason)
            if keywords:
                letter.keywords = keywords
            self._publish(letter)

    def _record_many(self, recipient: object, method: str, count: int, reason: str) -> None:
        """Count several messages whose arguments are no longer known, and report them as one."""
        with self._lock:
            self.count += count - 1
        self.record(recipient, method, (), reason)

    def _publish(self, letter: DeadLetter) -> None:
        # Publishing can cause a dead letter, by failing or by shedding a message. That one is not
        # published, or each would cause the next.
        thread = threading.get_ident()
        if thread in self._publishers or (letter.args and type(letter.args[0]) is DeadLetter):
            return
        self._publishers.add(thread)
        try:
            outboxes.call_with(None, partial(self.topic.publish, letter))
        finally:
            self._publishers.discard(thread)

    def flush(self) -> None:
        """Log how many letters the rate limit has kept out of the log."""
        with self._lock:
            unlogged, self._unlogged = self._unlogged, 0
        if unlogged:
            logger.warning("dead letters: %d more were counted but not logged", unlogged)
