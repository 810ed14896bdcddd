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
    """Enough items to keep every member busy, and no more, unless the caller has fixed `ahead`.

    `size` is the least of what three things allow: the rate of results, the bytes of the items or
    results, and the pool's mailbox, half of which is left to other senders.
    """

    def __init__(self, mailbox: Mailbox, members: int, handler: Handler, ahead: int | None) -> None:
        if ahead is not None and not (type(ahead) is int and 1 <= ahead <= MAX_AHEAD):
            raise ValueError(f"ahead must be an integer from 1 to {MAX_AHEAD}, got {ahead!r}")
        self.ahead = ahead
        self.mailbox = mailbox
        self.at_once = members * (handler.batch_limit or 1)
        if handler.reentrant:
            self.usual = self.by_rate = members * REENTRANT_ITEMS_PER_MEMBER
        else:
            self.usual, self.by_rate = members * ITEMS_PER_MEMBER, members * FIRST_ITEMS_PER_MEMBER
        self.items, self.results = SizeEstimate(), SizeEstimate()
        self.measured_at = monotonic()
        self.yielded = 0  # results, up to `measured_at`
        self.resize()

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
        wanted = max(min(self.by_rate, by_bytes), 2 * self.at_once)
        self.size: int = self.ahead or min(wanted, self.by_mailbox())

    def by_mailbox(self) -> int:
        share = max(self.mailbox.capacity, 0) // 2  # overload control may lower it at any time
        # A mailbox that sheds must hold them all, as they are queued before any begins.
        return share + self.at_once if self.mailbox.shedding_below() is None else max(share, 1)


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
