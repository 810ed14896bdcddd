"""The passes that delete one table's expired rows.

A pass reads the oldest rows from the index of times, so its cost depends only on how many have
expired. No row that is written later can expire sooner than a whole lifetime from now. A pass thus
knows when the next one is needed, and commits need not announce their rows.

Only the system's first loop touches these objects.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from reactor.store._backends.base import ENTITIES, KEPT, PAGE, Change
from reactor.store._commit.engine import CommitBatch, Engine
from reactor.store._errors import StoreError
from reactor.store._expiry.lifetimes import EXPIRE, Lifetime, cutoff
from reactor.store._expiry.loading import review
from reactor.store._once.kept_rows import KEPT_FOR
from reactor.store._tables import key_encoding
from reactor.store._tables.records import logger

if TYPE_CHECKING:
    from reactor.store._commit.shared.claims import OwnedShard
    from reactor.store._store import Store

# Seconds between passes. The longest bounds the delay after a jump of the wall clock.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 60.0
KEPT_PAGE = 4096  # kept results that are deleted in one commit

Owned = dict[bytes, "OwnedShard | None"]  # keys of rows, each with the claim on its shard


class ExpiryPasses:
    """The passes over one table of a class. A subclass deletes the rows."""

    page = PAGE

    def __init__(self, store: Store, engine: Engine, cls: type, table: str, seconds: float) -> None:
        self.store, self.engine, self.clock = store, engine, store._clock
        self.waiters = store._waiters()
        self.cls, self.table, self.seconds = cls, table, seconds
        self.name = table.partition(":")[2]
        self.woken = asyncio.Event()
        self.retry_wait = 0.0  # doubles while passes must leave rows, as those of a busy entity
        self.is_empty = False  # in virtual time: no timer is set, as the table has no dated row
        self.has_written = False  # in virtual time: a row has been written since the pass began

    async def run(self) -> None:
        while True:
            self.woken.clear()
            try:
                wait = await self.run_pass()
            except StoreError as error:
                logger.warning("cannot delete the expired rows of %s: %s", self.name, error)
                wait = 2 * SHORTEST_PAUSE
            await self._sleep(wait)

    async def _sleep(self, wait: float) -> None:
        if self.clock.is_virtual():  # a needless timer would let a test's time run for ever
            wait = math.inf if self.is_empty else max(min(wait, self.seconds), 0.001)
        else:
            wait = max(min(wait, self.seconds, LONGEST_PAUSE), SHORTEST_PAUSE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if wait == math.inf else wait):
                await self.woken.wait()

    def note_write(self) -> None:
        """In virtual time, hear that a row is about to be written."""
        if self.is_empty:
            self.is_empty = False
            self.woken.set()
        self.has_written = True

    async def run_pass(self) -> float:
        """Delete the rows that have expired, and return the seconds until the next one will."""
        until, after, is_done = cutoff(self.clock, self.seconds), -math.inf, True
        self.has_written = False
        while True:
            rows, left_out = await self.engine.request("due", self.table, after, until, self.page)
            owned = self.owned([row[0] for row in rows[: self.page]])
            skipped = min(len(rows), self.page) - await self.delete(owned, after, until)
            is_done = is_done and not skipped
            if left_out is None and len(rows) <= self.page:
                break
            if self.engine.periodic:  # or the database would give the deleted rows again
                await self.waiters.wait_until_stored(self.engine.request_flush())
            if skipped > self.page // 2:
                after = rows[: self.page][-1][1]
        rows, left_out = await self.engine.request("due", self.table, until, math.inf, 1)
        first = min([row[1] for row in rows[:1]] + [left_out or math.inf])
        self.is_empty = is_done and first == math.inf and not self.has_written
        wait: float = first + self.seconds - self.clock.time()
        self.retry_wait = 0 if is_done else min(2 * self.retry_wait or SHORTEST_PAUSE, self.seconds)
        return wait if is_done else min(wait, self.retry_wait)

    async def delete(self, keys: Owned, after: float, until: float) -> int:
        """Delete the rows, unless they have changed or are in use. Return how many are gone."""
        raise NotImplementedError

    def owned(self, keys: Iterable[bytes]) -> Owned:
        """Return those of the rows that no other node can change before the next `await`.

        While a shard moves, two nodes have a claim on it, and each of its entities belongs to one.
        """
        claims, cluster = self.engine.claims, self.store._system.cluster
        if claims is None:
            return dict.fromkeys(keys)
        return {
            key: claims.claim_for(self.name, key)
            for key in keys
            if claims.covers(self.name, key)
            and (cluster is None or cluster.is_sole_host(self.cls, key_encoding.decode(key)[0]))
        }


class ResultPasses(ExpiryPasses):
    """Deletes the results that `once` has kept for a day."""

    page = KEPT_PAGE

    def __init__(self, store: Store, engine: Engine, cls: type, name: str) -> None:
        super().__init__(store, engine, cls, f"{KEPT}:{name}", KEPT_FOR)

    async def delete(self, keys: Owned, after: float, until: float) -> int:
        if not keys:
            return 0
        request = self.engine.request("delete_due", self.table, keys, after, until, self.page)
        deleted: tuple[int, CommitBatch | None] = await request
        count, batch = deleted
        if batch is not None:
            await self.waiters.wait_until_stored(batch)
        return count


class StatePasses(ExpiryPasses):
    """Erases expired states. It wakes no entity, and leaves one that is awake to do it itself."""

    def __init__(
        self, store: Store, engine: Engine, cls: type, name: str, lifetime: Lifetime
    ) -> None:
        super().__init__(store, engine, cls, f"{ENTITIES}:{name}", lifetime.seconds)
        self.lifetime = lifetime
        self.asked: set[bytes] = set()  # the awake entities that have yet to answer

    async def delete(self, keys: Owned, after: float, until: float) -> int:
        held, count = await self.update(keys)
        for key in held:
            self._ask_to_expire(key)
        return count

    async def update(self, keys: Owned) -> tuple[list[bytes], int]:
        """Erase or date each row, as it needs. Return those that are held, and how many changed.

        A row whose shard moves meanwhile is left as it is.
        """
        engine, holder = self.engine, object()
        with engine.lock:
            epoch = engine.epoch
            free = {key: None for key in keys if engine.holds.reserve((self.table, key), holder)}
        batch: CommitBatch | None = None
        count = 0
        try:
            reviews = [review(engine, self.name, key, self.lifetime) for key in free]
            needed: list[tuple[list[Change], float | None]] = await asyncio.gather(*reviews)
            still_owned = self.owned(free)
            with engine.lock:
                for key, (changes, _) in zip(free, needed, strict=True):
                    has_lasted = engine.holds.end_reservation((self.table, key), holder)
                    if has_lasted and changes and key in still_owned:
                        batch = engine.commit(changes, epoch, None, keys[key]) or batch
                        count += 1
        finally:
            with engine.lock:
                for key in free:
                    engine.holds.end_reservation((self.table, key), holder)
            if batch is not None:
                engine.wake()
        if batch is not None:
            await self.waiters.wait_until_stored(batch)
        return [key for key in keys if key not in free], count

    def _ask_to_expire(self, key: bytes) -> None:
        """Ask without waiting, as the entity may be busy. If it fails, the next pass asks again."""

        def forget(reply: Any) -> None:
            self.asked.discard(key)
            if not reply.cancelled():
                reply.exception()

        if key not in self.asked:
            self.asked.add(key)
            entity: Any = self.store._system.entities(self.cls)[key_encoding.decode(key)[0]]
            entity.ask(getattr(self.cls, EXPIRE)).add_done_callback(forget)
