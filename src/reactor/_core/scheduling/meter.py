"""The counts and histograms that a thread keeps while metrics are on. `metering` fills them.

Only the owning thread writes them, so they take no lock. The exception is `Meter.events`, which any
thread may add to under `Meter.lock`.
"""

from __future__ import annotations

import threading

from reactor._core.actors.handlers import Handler
from reactor._core.scheduling import primitives

SECONDS = (1e-5, 1e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
BOUNDS = list(SECONDS)  # the histograms' upper bounds; a C array when compiled
BUCKETS = len(SECONDS) + 1
MAX_CLASSES = MAX_METHODS = 500
OTHER = "(other)"  # the label for all classes and methods beyond those limits
EVENTS = ("crashes", "restarts", "shed", "refused", "cancelled", "tasks")
FREQUENT_GAP = 50e-6  # messages that come closer together have only some of their waits timed
MAX_SAMPLING_GAP = 31  # a prime, so as not to keep step with a sender's batches


class Sampling:
    """Chooses the messages whose wait in the mailbox is timed.

    A message is made before its thread is known, so the whole process shares one `Sampling`.
    """

    def __init__(self) -> None:
        self.meters = 0  # how many threads are metering; with none, no message is timed
        self.lock = threading.Lock()

    def add(self, change: int) -> None:
        with self.lock:
            self.meters += change

    def weigh(self, handler: Handler) -> int:
        """Return how many messages a new message's wait stands for, or 0 not to time it.

        Unless the result is 0, `handler.sampled_at` has been set to the present time.
        """
        handler.unsampled += 1
        weight = handler.unsampled
        if weight < handler.sampling_gap:
            return 0
        now = primitives.now()
        is_frequent = now - handler.sampled_at < weight * FREQUENT_GAP
        handler.sampling_gap = min(2 * weight + 1, MAX_SAMPLING_GAP) if is_frequent else 1
        handler.unsampled, handler.sampled_at = 0, now
        return weight


SAMPLING = Sampling()


def process_sampling() -> Sampling:
    return SAMPLING


class Timings:
    """A histogram of durations, with a bucket for each of `SECONDS` and one for longer ones."""

    def __init__(self) -> None:
        self.counts = [0 for _ in range(BUCKETS)]
        self.sum = 0.0

    def add(self, seconds: float, weight: int) -> None:
        index = 0
        while index < BUCKETS - 1 and seconds > BOUNDS[index]:
            index += 1
        self.counts[index] += weight
        self.sum += seconds * weight


class MethodMeter:
    """The counts of one handler of one class."""

    def __init__(self, actor: str, method: str) -> None:
        self.actor = actor
        self.method = method
        self.messages = self.errors = 0
        self.streams_opened = self.streams_closed = self.stream_items = 0
        self.durations = Timings()
        self.waits = Timings()


class Traffic:
    """The counts of one class's channels: how many opened and closed, and their bytes."""

    def __init__(self) -> None:
        self.opened = self.closed = self.received = self.sent = 0


class Meter:
    """All the counts of one thread."""

    def __init__(self) -> None:
        self.methods: dict[object, MethodMeter] = {}
        self.last_series: object = None
        self.last = MethodMeter(OTHER, OTHER)  # a cache for `of`; unused until that sets it
        self.lags = Timings()  # how late the host loop has been
        self.traffic: dict[str, Traffic] = {}
        self.events: dict[str, dict[str, int]] = {}  # by class; other threads add to it too
        self.lock = threading.RLock()

    def label_of(self, actor: str) -> str:
        """Return the label that a class is counted under: its name, or `OTHER` past the limit."""
        if actor not in self.events:
            with self.lock:
                if len(self.events) >= MAX_CLASSES:
                    actor = OTHER
                self.events.setdefault(actor, dict.fromkeys(EVENTS, 0))
        return actor

    def of(self, handler: Handler) -> MethodMeter:
        if handler.series is not self.last_series:
            found = self.methods.get(handler.series)
            self.last = self.add_method(handler) if found is None else found
            self.last_series = handler.series
        return self.last

    def add_method(self, handler: Handler) -> MethodMeter:
        series, actor, name = handler.series, self.label_of(handler.actor), handler.name
        if len(self.methods) >= MAX_METHODS:
            series = actor = name = OTHER
        if series not in self.methods:
            self.methods[series] = MethodMeter(actor, name)
        return self.methods[series]

    def traffic_of(self, actor: str) -> Traffic:
        label = self.label_of(actor)
        if label not in self.traffic:
            self.traffic[label] = Traffic()
        return self.traffic[label]

    def count(self, event: str, actor: str) -> None:
        """Count one of `EVENTS` for a class. Any thread may call this."""
        with self.lock:
            self.events[self.label_of(actor)][event] += 1
