"""How the loops wake the checkpoint thread, and when either side spins in place of sleeping.

A caller that waits for each commit wakes the thread and is woken by it, and on a quick disk those
two wake-ups take as long as the write. So each side may spin for the other:

- The thread spins after a pass, if the last wake-up came within `IDLE_SPIN` of the pass before.
- A loop spins after it has woken a spinning thread, if the last pass took under `PASS_SPIN`. It
  never waits for a slower write.

A spin holds no GIL and ends at its limit. After one that has failed, that side leaves out some
spins, and twice as many after each further failure. An idle or lightly loaded store never spins.

A busy loop keeps the GIL, so the thread would begin to write only once all callers wait, and the
loop would then be idle. `wake_and_pause` lets the two overlap, where the extra syncs cost little.

Spinning only saves time: every wake-up also goes through `queue`, and every result is posted to
its loop. So the flags and the counts need no lock, and a lost update costs one spin at most.
"""

from __future__ import annotations

import math
import time
from queue import Empty, SimpleQueue

from reactor.store._commit import spinning

IDLE_SPIN, PASS_SPIN = 100e-6, 200e-6  # seconds
LEAST_BACKOFF, MOST_BACKOFF = 2, 1024
# A write is taken to cost a sync, and this many seconds for each row.
ROW_SECONDS = 6e-6
QUICK_SYNC = 1e-3  # seconds; about what a loop takes to make a batch that is worth a sync
SYNC_DRIFT = 20e-6  # seconds by which each write may raise the estimate of a sync
GIL_PAUSE = 20e-6  # seconds
LONGEST_SLEEP = 3600.0
WOKEN, PASSED = 0, 1  # the indexes of the flags

now = time.monotonic


class Backoff:
    """How many spins one side leaves out."""

    def __init__(self) -> None:
        self.left = 0
        self.after_failure = LEAST_BACKOFF

    def may_spin(self) -> bool:
        if self.left <= 0:
            return True
        self.left -= 1
        return False

    def note_spin(self, has_succeeded: bool) -> None:
        if has_succeeded:
            self.after_failure = max(self.after_failure - 1, LEAST_BACKOFF)
        else:
            self.left = self.after_failure
            self.after_failure = min(2 * self.after_failure, MOST_BACKOFF)


class Wakeups:
    """The checkpoint thread calls `wait`, `take` and `note_write`. Any thread may wake it."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[None] = SimpleQueue()
        self.flags = bytearray(2)
        self.is_spinning = False  # of the thread
        self.woken_at = 0.0
        self.last_idle = self.last_pass = math.inf  # how many seconds each took
        self.thread_backoff, self.loop_backoff = Backoff(), Backoff()
        self.sync_seconds = 0.0  # an estimate, from the quickest of the recent writes

    def wake(self) -> None:
        self.queue.put(None)
        self.flags[WOKEN] = 1

    def wake_and_spin(self) -> None:
        """Do `wake` for a loop that waits for the pass, and spin if that is likely to end soon."""
        if self.is_spinning and self.last_pass < PASS_SPIN and self.loop_backoff.may_spin():
            self.flags[PASSED] = 0
            self.queue.put(None)
            has_passed = spinning.signal_and_spin(self.flags, WOKEN, PASSED, PASS_SPIN)
            self.loop_backoff.note_spin(has_passed)
        else:
            self.wake()

    def wake_and_pause(self) -> None:
        """If syncs are quick, wake the thread and let it have the GIL."""
        if self.sync_seconds < QUICK_SYNC:
            self.wake()
            time.sleep(GIL_PAUSE)

    def note_write(self, rows: int, seconds: float) -> None:
        sync = max(seconds - rows * ROW_SECONDS, 0.0)
        self.sync_seconds = min(sync, self.sync_seconds + SYNC_DRIFT)

    def wait(self, until: float) -> None:
        """End a pass, and block until a wake-up or until that monotonic time."""
        ended = now()
        self.last_pass = ended - self.woken_at
        self.flags[WOKEN] = 0
        if self.last_idle < IDLE_SPIN and self.queue.empty() and self.thread_backoff.may_spin():
            self.is_spinning = True
            is_woken = spinning.signal_and_spin(self.flags, PASSED, WOKEN, IDLE_SPIN)
            self.is_spinning = False
            self.thread_backoff.note_spin(is_woken)
        self.flags[PASSED] = 1
        if not self.take():
            try:  # noqa: SIM105  (`suppress` is slower)
                self.queue.get(timeout=min(max(until - now(), 0), LONGEST_SLEEP))
            except Empty:
                pass
            self.take()
        self.woken_at = now()
        self.last_idle = self.woken_at - ended

    def take(self) -> bool:
        """Take all the wake-ups that have come, and return whether there were any."""
        is_woken = False
        while not self.queue.empty():
            self.queue.get()
            is_woken = True
        return is_woken
