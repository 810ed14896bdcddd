"""`Window`: how many items a `Pool.map` may have drawn and not yet yielded."""

from __future__ import annotations

import gc
import sys
from time import monotonic

from reactor._core.actors.handlers import Handler
from reactor._core.messaging.mailbox import Mailbox

FIRST_ITEMS_PER_MEMBER = 4  # until a result has been weighed
ITEMS_PER_MEMBER = 16  # enough that one slow item among ordinary ones leaves no member idle
REENTRANT_ITEMS_PER_MEMBER = 128
WORK_AHEAD = 0.025  # seconds; quick items get a window that holds this much work
BYTES_AHEAD = 64 * 2**20  # for the items, and again for their results
MAX_AHEAD = 1_000_000
WEIGHED_LEVELS = 3  # of containers and attributes
WEIGHED_PARTS = 8  # of each container; they stand for the rest
WEIGHING_SHARE = 0.02  # of the time, at most: a data frame, for one, is slow to tell its size


class Window:
    """Enough items to keep every member busy, and no more.

    `size` follows the rate of results, from `usual` up to `most`, which leaves half of the pool's
    mailbox to other senders. Large items or results lower it, but never below `least`.
    """

    def __init__(self, mailbox: Mailbox, members: int, handler: Handler, ahead: int | None) -> None:
        if ahead is None:
            at_once = members * (handler.batch_limit or 1)
            share = mailbox.bound() // 2
            # A mailbox that sheds must hold them all, as they are queued before any begins.
            self.most = share + at_once if mailbox.shedding_below() is None else max(share, 1)
            self.least = min(2 * at_once, self.most)
            if handler.reentrant:
                self.usual = self.by_rate = self.clamped(members * REENTRANT_ITEMS_PER_MEMBER)
            else:
                self.usual = self.clamped(members * ITEMS_PER_MEMBER)
                self.by_rate = self.clamped(members * FIRST_ITEMS_PER_MEMBER)
        elif type(ahead) is int and 1 <= ahead <= MAX_AHEAD:
            self.least = self.usual = self.most = self.by_rate = ahead
        else:
            raise ValueError(f"ahead must be an integer from 1 to {MAX_AHEAD}, got {ahead!r}")
        self.size = self.by_rate
        self.items, self.results = SizeEstimate(), SizeEstimate()
        self.measured_at = monotonic()
        self.yielded = 0  # results, up to `measured_at`

    def clamped(self, count: int) -> int:
        return max(self.least, min(count, self.most))

    def follow_rate(self, yielded: int, now: float) -> None:
        """`yielded` is the number of results since the start."""
        count, seconds = yielded - self.yielded, now - self.measured_at
        if count and (count >= self.size or seconds > WORK_AHEAD):
            wanted = int(count * WORK_AHEAD / max(seconds, 1e-6))
            self.by_rate = max(self.usual, min(wanted, 2 * self.size))
            self.yielded, self.measured_at = yielded, now
            self.resize()

    def weigh_item(self, item: object) -> None:
        self.items.weigh(item)
        self.resize()

    def weigh_result(self, result: object) -> None:
        self.results.weigh(result)
        self.by_rate = max(self.by_rate, self.usual)
        self.resize()

    def resize(self) -> None:
        by_bytes = BYTES_AHEAD // max(self.items.size, self.results.size, 1)
        self.size = self.clamped(min(self.by_rate, by_bytes))


class SizeEstimate:
    """The size in bytes of the larger values in a series. It rises at once, and falls by halves."""

    def __init__(self) -> None:
        self.size = 0
        self.resume_at = 0.0

    def weigh(self, value: object) -> None:
        start = monotonic()
        if start >= self.resume_at:
            self.size = max(estimated_bytes(value, WEIGHED_LEVELS), self.size // 2)
            self.resume_at = start + (monotonic() - start) / WEIGHING_SHARE


def estimated_bytes(value: object, levels: int) -> int:
    """Estimate the memory that a value holds, from a few of its parts. This never raises."""
    if isinstance(value, type):
        return 0
    try:
        if hasattr(type(value), "nbytes"):  # an array, whose own size leaves out a view's data
            return int(value.nbytes)  # type: ignore[attr-defined]
        size = sys.getsizeof(value)
    except Exception:
        return 0
    if not levels:
        return size
    parts = value if type(value) is list or type(value) is tuple else gc.get_referents(value)
    if not parts:
        return size
    sample = parts[:: len(parts) // WEIGHED_PARTS or 1]
    sampled = 0
    for part in sample:
        sampled += estimated_bytes(part, levels - 1)
    return size + sampled * len(parts) // len(sample)
