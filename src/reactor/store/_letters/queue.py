"""The order in which one class's entities get their letters, and how much each may read.

An entity with letters due has one `LetterRecipient`, which is in exactly one of these places:

- `announced`: its letters were just committed, or have just come due. This queue is short.
- `backlog`: a sweep found it, or newer recipients pushed it out of `announced`.
- `BytePool.waiting`: its next letter is large, and the memory for such letters is in use.
- a `LetterDelivery` that is under way. An entity therefore has one delivery at a time.

`announced` and `backlog` take turns, so a new letter waits for a bounded number of deliveries. A
letter that does not fit stays in the database, and `missed_since` tells the sweeper to look for it
again.

The queue holds only keys, never the letters themselves, and does no I/O. Only the system's first
loop touches it.
"""

from __future__ import annotations

import heapq
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable

from reactor.store._backends.base import DueLetter
from reactor.store._clock import StoreClock
from reactor.store._letters import letter_rows
from reactor.store._letters.delivery_report import DeliveryReport
from reactor.store._letters.delivery_run import MAX_LETTERS
from reactor.store._tables import key_encoding

MAX_ANNOUNCED = 1024  # entities in `announced`; the oldest then moves to the backlog
MAX_FAST = 1024  # deliveries under way that have not been marked as slow
MAX_DELIVERIES = 32_768  # deliveries under way, including slow ones
MIN_REMINDERS = 8  # an entity's due reminders that are kept in memory even if the queue is full

# Every delivery may read this much. For more it needs a share of one of the pools.
FREE_LETTERS, FREE_BYTES = 16, 4096
POOL_BYTES = 16 * 2**20
READ_AHEAD = 256 * 2**10  # bytes that a delivery reads at once from a backlog of tells


class LetterRecipient:
    """An entity that has letters due."""

    def __init__(self, key: bytes, is_announced: bool, trials_left: int) -> None:
        self.key = key
        self.is_announced = is_announced
        self.trials_left = trials_left  # how many more of its letters are trials
        self.has_tells = False
        self.has_backlog = False  # whether its last delivery left tells unread
        self.reminders: OrderedDict[bytes, None] | None = None  # their keys, earliest first
        self.reminder_count = 0  # how many have ever been added to `reminders`
        self.reminder_is_next = False
        self.needed_bytes = 0  # the size of its next letter, if that was too large to read


class BytePool:
    """A budget for letters in memory. A letter that exceeds it is admitted when it is empty."""

    def __init__(self) -> None:
        self.used = 0
        self.waiting: deque[LetterRecipient] = deque()

    def has_room(self, size: int) -> bool:
        return not self.used or self.used + size <= POOL_BYTES


class LetterDelivery:
    """One ask of an entity, to handle either one reminder or a run of its tells."""

    def __init__(self, recipient: LetterRecipient, reminder: bytes | None) -> None:
        self.recipient = recipient
        self.reminder = reminder
        self.key = reminder or recipient.key
        self.limit, self.max_bytes = FREE_LETTERS, FREE_BYTES
        self.pool: BytePool | None = None

    def reserve(self, pool: BytePool, limit: int, max_bytes: int) -> None:
        pool.used += max_bytes
        self.pool, self.limit, self.max_bytes = pool, limit, max_bytes


class LetterQueue:
    """The queue of one class.

    A key here is either a reminder's key, or an entity's key, which stands for all its tells.
    """

    def __init__(
        self, clock: StoreClock, capacity: int, horizon: float, trials_for: Callable[[bytes], int]
    ) -> None:
        self.clock = clock
        self.capacity = capacity  # the limit on each of: backlog, due reminders, timers
        self.horizon = horizon  # seconds; a letter that is due later is left to a sweep
        self.trials_for = trials_for
        self.recipients: dict[bytes, LetterRecipient] = {}
        self.announced: deque[LetterRecipient] = deque()
        self.backlog: deque[LetterRecipient] = deque()
        self.backlog_is_next = False
        self.reminder_count = 0
        self.timers: dict[bytes, float] = {}  # the due times of letters that are not due yet
        self.timer_heap: list[tuple[float, bytes]] = []  # of `timers`, with stale entries
        self.fast: set[LetterDelivery] = set()  # under way, and not marked as slow
        self.under_way = 0
        # Separate pools, so that slow handlers of huge letters do not hold up medium ones.
        self.medium, self.huge, self.read_ahead = BytePool(), BytePool(), BytePool()
        self.missed_since = math.inf  # when the earliest letter that did not fit is due
        self.next_distant = math.inf  # when the earliest known letter past the horizon is due
        self.has_missed_reminders = False  # whether some due reminders did not fit

    # Adding

    def add_all(self, are_tells: bool, letters: Iterable[DueLetter], is_announced: bool) -> None:
        """Add letters from one table, given by the keys of their rows."""
        now = self.clock.time()
        start = stop = b""  # the key range of the tells to the entity that was added last
        for key, due in letters:
            if not are_tells:
                self.add(key, due, now, is_announced)
            elif due > now:
                self.add(letter_rows.recipient_in(key), due, now, is_announced)
            elif not start <= key < stop:
                start = letter_rows.recipient_in(key)
                stop = start + key_encoding.PAST
                self._recipient(start, is_announced).has_tells = True

    def add(self, key: bytes, due: float, now: float, is_announced: bool) -> None:
        """Queue the key's entity if the letter is due, or set a timer if it is due soon."""
        if due > now:
            if due >= now + self.horizon:
                self.next_distant = min(self.next_distant, due)
            elif due < self.timers.get(key, math.inf):
                self._add_timer(key, due)
            return
        entity = letter_rows.recipient_in(key)
        recipient = self._recipient(entity, is_announced)
        if len(entity) == len(key):
            recipient.has_tells = True
        else:
            self._add_reminder(recipient, key)

    def miss(self, due: float) -> None:
        """Note that a letter with this due time is not in the queue, and needs a sweep."""
        self.missed_since = min(self.missed_since, due)

    def has_room(self) -> bool:
        return len(self.backlog) < self.capacity // 2

    def has_reminders_for(self, key: bytes) -> bool:
        """Return whether the entity of that reminder already has `MIN_REMINDERS` in memory."""
        recipient = self.recipients.get(letter_rows.recipient_in(key))
        return recipient is not None and len(recipient.reminders or ()) >= MIN_REMINDERS

    def advance_timers(self) -> float:
        """Queue the letters that have come due, and return when the next timer is due."""
        now = self.clock.time()
        while self.timer_heap and self.timer_heap[0][0] <= now:
            due, key = heapq.heappop(self.timer_heap)
            if self.timers.get(key) == due:
                del self.timers[key]
                self.add(key, due, now, True)
        return self.timer_heap[0][0] if self.timer_heap else math.inf

    def _add_timer(self, key: bytes, due: float) -> None:
        if len(self.timer_heap) >= self.capacity:
            self.miss(due)
        else:
            self.timers[key] = due
            heapq.heappush(self.timer_heap, (due, key))

    def _add_reminder(self, recipient: LetterRecipient, key: bytes) -> None:
        if self.recipients.get(recipient.key) is not recipient:
            return  # the recipient did not fit in the queue
        reminders = recipient.reminders = recipient.reminders or OrderedDict()
        if key in reminders:
            return
        if self.reminder_count >= self.capacity and len(reminders) >= MIN_REMINDERS:
            self.has_missed_reminders = True
            return
        reminders[key] = None
        recipient.reminder_count += 1
        self.reminder_count += 1

    def _recipient(self, key: bytes, is_announced: bool) -> LetterRecipient:
        recipient = self.recipients.get(key)
        if recipient is None:
            recipient = self.recipients[key] = LetterRecipient(
                key, is_announced, self.trials_for(key)
            )
            self._enqueue(recipient, self.capacity)
        return recipient

    def _enqueue(self, recipient: LetterRecipient, room: int) -> None:
        if recipient.is_announced:
            self.announced.append(recipient)
            if len(self.announced) <= MAX_ANNOUNCED:
                return
            recipient, room = self.announced.popleft(), self.capacity
            recipient.is_announced = False
        self._append(self.backlog, recipient, room)

    def _append(self, queue: deque[LetterRecipient], recipient: LetterRecipient, room: int) -> None:
        """Append the recipient to a queue, or drop it if the queue already holds `room`."""
        if len(queue) < room:
            queue.append(recipient)
        else:
            del self.recipients[recipient.key]
            self.reminder_count -= len(recipient.reminders or ())
            self.miss(letter_rows.AT_ONCE)

    # Deliveries

    def take(self) -> LetterDelivery | None:
        """Return the next delivery that may begin, or None. Each must end with `finish`."""
        while len(self.fast) < MAX_FAST and self.under_way < MAX_DELIVERIES:
            if self.medium.waiting or self.huge.waiting:
                for pool in (self.medium, self.huge):
                    recipient = pool.waiting[0] if pool.waiting else None
                    if recipient is not None and pool.has_room(recipient.needed_bytes):
                        return self._begin(pool.waiting.popleft(), pool)
            takes_backlog = self.backlog and (self.backlog_is_next or not self.announced)
            queue = self.backlog if takes_backlog else self.announced
            if not queue:
                break
            self.backlog_is_next = not takes_backlog
            recipient = queue.popleft()
            if not recipient.needed_bytes:
                return self._begin(recipient, None)
            pool = self.medium if recipient.needed_bytes <= READ_AHEAD else self.huge
            self._append(pool.waiting, recipient, self.capacity)
        return None

    def _begin(self, recipient: LetterRecipient, pool: BytePool | None) -> LetterDelivery:
        if recipient.reminders and (recipient.reminder_is_next or not recipient.has_tells):
            delivery = LetterDelivery(recipient, recipient.reminders.popitem(last=False)[0])
            self.reminder_count -= 1
        else:
            delivery = LetterDelivery(recipient, None)
            recipient.has_tells = False
        if recipient.has_backlog and not delivery.reminder:
            size = max(recipient.needed_bytes, READ_AHEAD)
            if self.read_ahead.has_room(size):
                delivery.reserve(self.read_ahead, MAX_LETTERS, size)
        if pool is not None and delivery.pool is None:
            delivery.reserve(pool, 1, recipient.needed_bytes)
        self.fast.add(delivery)
        self.under_way += 1
        return delivery

    def finish(self, delivery: LetterDelivery, report: DeliveryReport) -> None:
        """Release a delivery's resources, and queue its entity again if letters are left."""
        recipient, reminder = delivery.recipient, delivery.reminder
        self.fast.discard(delivery)
        self.under_way -= 1
        if delivery.pool is not None:
            delivery.pool.used -= delivery.max_bytes
        if report.again is None and not recipient.has_tells and not recipient.reminders:
            self._remove(recipient)
            return
        recipient.trials_left = max(recipient.trials_left - report.handled, 0)
        recipient.needed_bytes = report.needed_bytes
        # Tells and reminders take turns, but a letter that was too large keeps its turn.
        recipient.reminder_is_next = (reminder is None) != bool(report.needed_bytes)
        if reminder is None:
            recipient.has_backlog = report.again == letter_rows.AT_ONCE
        if report.again is not None:
            self.add(delivery.key, report.again, self.clock.time(), True)
            if reminder and recipient.reminders and reminder in recipient.reminders:
                recipient.reminders.move_to_end(reminder, last=False)
        if recipient.has_tells or recipient.reminders:
            # If the backlog is half full, the entity yields to others waiting in the database.
            self._enqueue(recipient, self.capacity // 2)
        else:
            self._remove(recipient)

    def _remove(self, recipient: LetterRecipient) -> None:
        del self.recipients[recipient.key]
        if self.has_missed_reminders and recipient.reminder_count >= MIN_REMINDERS:
            self.miss(letter_rows.AT_ONCE)

    def needs_attention(self) -> bool:
        """Return whether there is a delivery to begin, a timer to set or a sweep to plan."""
        waits = self.announced or self.backlog or self.medium.waiting or self.huge.waiting
        if waits or self.timer_heap or self.missed_since < math.inf:
            return True
        return self.next_distant < math.inf and self.clock.is_virtual()

    def is_saturated(self) -> bool:
        """Return whether entities wait only because `MAX_FAST` deliveries are under way."""
        is_full = len(self.fast) >= MAX_FAST and self.under_way < MAX_DELIVERIES
        return is_full and bool(
            self.announced or self.backlog or self.medium.waiting or self.huge.waiting
        )
