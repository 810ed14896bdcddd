"""Finding one class's letters in the database.

A commit announces its letters to the queue. A sweep is needed only for the others: letters from
before the start, letters that were due too far ahead or did not fit in memory, and letters whose
announcement was lost.

A *sweep* reads a page of letters in order of due time. A full page may belong to one entity and
hide the letters of all the others. In that case a second task *walks* the table in key order, where
it can skip the rest of an entity's letters in one step. Every query reads a bounded number of rows.

In virtual time, days would take a sweep for every few seconds. No other program writes letters
then, so a sweep also looks up the next letter past the horizon, and none runs until that is near.

Only the system's first loop touches a sweeper.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

from reactor.store._backends.base import REMINDERS, TELLS, DueLetter
from reactor.store._commit.engine import Engine
from reactor.store._commit.waiters import CommitWaiters
from reactor.store._errors import StoreError
from reactor.store._letters import letter_rows
from reactor.store._letters.queue import LetterQueue
from reactor.store._tables import key_encoding
from reactor.store._tables.records import logger

DUE_PAGE, WALK_PAGE = 4096, 256  # letters in one query of a sweep, and of a walk
PAUSE = 0.2  # the fewest seconds between sweeps, unless one is requested


class Sweeper:
    """Runs the sweeps and walks of one class, and adds what they find to its queue.

    It calls `on_found` after adding letters. It calls `on_complete` with a monotonic time once
    every letter that was due before that time has been queued.
    """

    def __init__(
        self,
        engine: Engine,
        waiters: CommitWaiters,
        name: str,
        queue: LetterQueue,
        interval: float,
        on_found: Callable[[], object],
        on_complete: Callable[[float], object],
    ) -> None:
        self.engine, self.waiters = engine, waiters
        self.name = name
        self.tells, self.reminders = f"{TELLS}:{name}", f"{REMINDERS}:{name}"
        self.queue, self.clock = queue, queue.clock
        self.interval = interval
        self.on_found, self.on_complete = on_found, on_complete
        self.page = min(DUE_PAGE, queue.capacity)
        self.swept_at = -math.inf  # of the last sweep, by the wall clock that due times use
        self.is_requested = True
        self.unwalked: set[str] = set()  # tables that may hide letters behind a full page
        self.is_walking = False
        self.knows_distant = False  # whether the last sweep has looked past the horizon
        self.began = 0.0  # when the last sweep began, by the monotonic clock
        self.planned_for = math.inf  # the `missed_since` that the next sweep is planned for
        self.planned_distant = math.inf  # the same for `next_distant`
        self.needs_walk = asyncio.Event()
        self.has_room = asyncio.Event()  # wakes a walk that waits for the queue to drain
        self.woken = asyncio.Event()

    def request(self) -> None:
        self.is_requested = True
        self.woken.set()

    async def flush(self) -> None:
        """In the periodic mode, wait until the database has all the commits so far."""
        if self.engine.periodic:
            await self.waiters.wait_until_stored(self.engine.request_flush())

    def check_for_missed(self) -> None:
        """Bring the next sweep forward if the queue has missed letters since it was planned."""
        queue = self.queue
        if queue.missed_since < self.planned_for:
            self.woken.set()
        elif self.clock.loop is not None:
            is_behind = queue.missed_since < math.inf and queue.has_room()
            if is_behind or queue.next_distant < self.planned_distant:
                self.woken.set()
        if self.is_walking and queue.has_room():
            self.has_room.set()

    async def run_sweeps(self) -> None:
        while True:
            self.is_requested = False
            try:
                await self._sweep()
            except StoreError as error:
                logger.warning("cannot look for letters that are due: %s", error)
                self.queue.miss(self.clock.time() + 1)
            await self._wait_for_next()

    async def _wait_for_next(self) -> None:
        loop, ended = asyncio.get_running_loop(), self.clock.monotonic()
        while not self.is_requested:
            wait = self._time_to_next(self.clock.monotonic() - ended)
            if wait <= 0:
                return
            self.planned_for = self.queue.missed_since
            self.planned_distant = self.queue.next_distant
            self.woken.clear()
            timer = None if wait == math.inf else loop.call_later(max(wait, 0.001), self.woken.set)
            try:
                await self.woken.wait()
            finally:
                if timer is not None:
                    timer.cancel()

    def _time_to_next(self, waited: float) -> float:
        """Return the seconds until the next sweep, if the last one ended `waited` seconds ago."""
        queue, now = self.queue, self.clock.time()
        wait = self.interval - waited
        if self.knows_distant and self.clock.is_virtual():
            wait = queue.next_distant - now - self.interval
        if queue.missed_since < math.inf:
            # A test's loop would count as idle during a pause, although letters are due.
            pause = PAUSE if self.clock.loop is None else 0
            early = max(queue.missed_since - now, pause - waited)
            wait = min(wait, early if queue.has_room() else max(early, PAUSE))
        return wait

    async def _sweep(self) -> None:
        queue, began = self.queue, time.monotonic()
        is_behind = queue.missed_since < math.inf
        queue.missed_since, queue.has_missed_reminders = math.inf, False
        queue.next_distant, self.knows_distant = math.inf, False
        if is_behind:
            await self.flush()
        now = self.clock.time()
        for table in (self.tells, self.reminders):
            await self._sweep_table(table, now)
        if self.clock.is_virtual():
            await self._look_past_horizon(now)
        self.swept_at, self.began = now, began
        if self.unwalked:
            self.needs_walk.set()
        self._report_if_complete()

    async def _sweep_table(self, table: str, now: float) -> None:
        """Read up to three pages of a table, stopping at the first that is not full.

        The first has the oldest letters. If they fill it, the second has those that came due since
        the last sweep, and the third those that will be due soon. The gaps are left to a walk.
        """
        after = -math.inf
        for next_after in (min(self.swept_at, now), now, None):
            until = now + self.queue.horizon
            rows, last = await self.engine.request("due", table, after, until, self.page)
            self._add(table, rows)
            if last is None:
                return
            if last > now or next_after is None:
                self.queue.miss(last)
                return
            self.unwalked.add(table)
            self.queue.has_missed_reminders |= table == self.reminders
            after = max(last, next_after)

    async def _look_past_horizon(self, now: float) -> None:
        queue = self.queue
        after = math.nextafter(now + queue.horizon, 0)
        for table in (self.tells, self.reminders):
            rows, _ = await self.engine.request("due", table, after, math.inf, 1)
            if rows:
                queue.next_distant = min(queue.next_distant, rows[0][1])
        self.knows_distant = True

    async def run_walks(self) -> None:
        while True:
            await self.needs_walk.wait()
            self.needs_walk.clear()
            tables, self.unwalked, self.is_walking = self.unwalked, set(), True
            began = self.began
            try:
                await self._walk(dict.fromkeys(tables, b""))
            except StoreError:  # the next sweep reports it
                self.queue.miss(letter_rows.AT_ONCE)
            self.is_walking = False
            if self.queue.missed_since > self.clock.time():
                self.on_complete(began)
            self.on_found()

    async def _walk(self, starts: dict[str, bytes]) -> None:
        """Walk the tables from these keys to their ends, taking a page of each in turn."""
        await self.flush()
        while starts:
            for table, start in list(starts.items()):
                while not self.queue.has_room():
                    self.has_room.clear()
                    await self.has_room.wait()
                found = await self.engine.request(
                    "due_from", table, start, self.clock.time(), WALK_PAGE
                )
                rows, starts[table] = found
                if len(rows) == WALK_PAGE:
                    starts[table] = _after(rows)
                if starts[table] == key_encoding.PAST:
                    del starts[table]
                if table == self.reminders:  # an entity's earlier ones are in memory already
                    rows = [row for row in rows if not self.queue.has_reminders_for(row[0])]
                    rows.sort(key=lambda row: row[1])
                    self.queue.has_missed_reminders = True
                self._add(table, rows)

    def _add(self, table: str, rows: list[DueLetter]) -> None:
        if rows:
            self.queue.add_all(table == self.tells, rows, False)
            self.on_found()

    def _report_if_complete(self) -> None:
        if (
            not self.unwalked
            and not self.is_walking
            and self.queue.missed_since > self.clock.time()
        ):
            self.on_complete(self.began)


def _after(page: list[DueLetter]) -> bytes:
    """Return where the page after a full one starts. It skips an entity that filled the page."""
    first, last = letter_rows.recipient_in(page[0][0]), page[-1][0]
    return first + key_encoding.PAST if last < first + key_encoding.PAST else last + b"\0"
