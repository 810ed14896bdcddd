"""The letters of one class that may have killed a process, or caused a batch to be refused.

An ordinary delivery writes nothing before its handler runs, so a process that dies leaves no record
of what was under way. It only leaves the store, or its shards, without a clean close. The program
or node that takes them over then delivers the next `TRIALS_AFTER_DEATH` letters of each entity as
trials. See `trials` for when those may run.

A trial first stores a `Suspicion` in a row of its own, under the key of the reminder or the entity,
and deletes that row when it ends. In between, the entity handles one letter at a time and waits for
each commit. So a suspicion that is found running after a death names the letter that was under way:
the reminder, or the entity's first tell.

If that trial was alone, the letter is blamed for that death, and for the earlier ones at which it
was under way. Otherwise it only becomes a stronger suspect for the next trials.

Only the system's first loop touches this module's objects.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import msgpack

from reactor.store._backends.base import (
    ANY,
    DATA,
    PAGE,
    REMINDERS,
    SUSPECTS,
    TELLS,
    Change,
    DueLetter,
    ScannedRow,
)
from reactor.store._commit.engine import CommitBatch, Engine
from reactor.store._commit.waiters import CommitWaiters
from reactor.store._errors import ProcessDied, StoreError
from reactor.store._letters import letter_rows
from reactor.store._letters.delivery_run import MAX_LETTERS
from reactor.store._letters.retries import count_failure
from reactor.store._letters.trials import Suspicion
from reactor.store._tables import key_encoding
from reactor.store._tables.records import first_version

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor

# How many of an entity's letters are trials after a death. The culprit is within the run of tells
# that was under way, and as many reminders may take turns with those.
TRIALS_AFTER_DEATH = 2 * MAX_LETTERS


class SuspectLetters:
    """Keeps one class's suspicions, and counts the failures that an entity cannot count itself."""

    def __init__(
        self,
        engine: Engine,
        waiters: CommitWaiters,
        cls: type[DurableActor[Any]],
        name: str,
        max_deaths: Callable[[], int],
    ) -> None:
        self.engine, self.waiters, self.cls = engine, waiters, cls
        self.clock = waiters.store._clock
        self.name = name
        self.table = f"{SUSPECTS}:{name}"
        self.max_deaths = max_deaths
        self.known: dict[bytes, Suspicion] = {}  # by the key of the reminder or the entity
        # The shards whose last owner has died, each with the time when it was taken over, until a
        # sweep has found all their letters. A lone program has only the shard 0.
        self.abandoned: dict[int, float] = {}
        self.follows_a_death = False

    # After a death

    def note_abandoned(self, shards: Collection[int]) -> None:
        self.follows_a_death = True
        self.abandoned |= dict.fromkeys(shards, time.monotonic())

    def note_swept(self, began: float) -> None:
        """Forget the shards taken over before `began`, as all their due letters are now queued."""
        self.abandoned = {shard: at for shard, at in self.abandoned.items() if at >= began}

    def trials_for(self, entity: bytes) -> int:
        """Return how many letters of an entity that is being queued must be trials."""
        return (
            TRIALS_AFTER_DEATH if self.abandoned and self._shard_at(entity) in self.abandoned else 0
        )

    def _shard_at(self, key: bytes) -> int:
        claims = self.engine.claims
        return 0 if claims is None else int(claims.shard_at(key))

    # The rows

    async def load(self, shards: Collection[int], abandoned: Collection[int]) -> list[bytes]:
        """Load the stored suspicions of these shards, and return their keys, strongest first."""
        keys = []
        async for key, suspicion in self._stored():
            shard = self._shard_at(key)
            if shard not in shards or key in self.known:
                continue
            if suspicion.is_running and shard in abandoned:
                died = ProcessDied("the process has ended while it was handling this letter")
                await self.note_failure(key, suspicion, died, is_death=True)
            else:
                suspicion.is_running = suspicion.is_alone = False
                self.known[key] = suspicion
            keys.append((-suspicion.failures, -suspicion.began, key))
        return [key for *_, key in sorted(keys)]

    async def _stored(self) -> AsyncIterator[tuple[bytes, Suspicion]]:
        start = b""
        while rows := await self.engine.scan(self.table, start, key_encoding.PAST, PAGE, None):
            for row in rows:
                try:
                    yield row[0], msgpack.decode(row[3], type=Suspicion)
                except msgspec.DecodeError:
                    yield row[0], Suspicion(began=self.clock.time())
            start = rows[-1][0] + b"\0"

    def save(self, key: bytes) -> Awaitable[None]:
        """Commit the key's suspicion, or its removal. Await the result to know it is stored."""
        return self.waiters.wait_until_stored(self._commit(key))

    def save_later(self, key: bytes) -> None:
        """Do `save` without waiting. If the commit fails, it only costs one more trial."""
        with contextlib.suppress(StoreError):
            self._commit(key)
            self.engine.wake()

    def drop(self, key: bytes) -> None:
        """Remove the suspicion of a letter that no longer exists."""
        suspicion = self.known.pop(key, None)
        if suspicion is not None and suspicion.began:  # else it has never been stored
            self.save_later(key)

    def _commit(self, key: bytes) -> CommitBatch:
        with self.engine.lock:
            changes = [self._change(key, self.known.get(key))]
            self.engine.commit(changes, self.engine.epoch, None, None)
            return self.engine.request_flush()

    def _change(self, key: bytes, suspicion: Suspicion | None) -> Change:
        if suspicion is None:
            return letter_rows.removed(self.table, key, ANY)
        return [self.table, key, ANY, first_version(), 1, msgpack.encode(suspicion), None]

    # Failures

    async def note_failure(
        self, key: bytes, suspicion: Suspicion, error: BaseException, is_death: bool
    ) -> None:
        """Record a death or a refused commit during a trial, which any delivery could have caused.

        If the trial was alone, its letter loses an attempt for each failure not yet counted.
        """
        after = msgspec.structs.replace(
            suspicion, failures=suspicion.failures + 1, is_running=False, is_alone=False
        )
        found = await self._letter_at(key) if suspicion.is_alone else None
        if found is None:
            self.known[key] = after
            self.save_later(key)
            return
        table, row = found
        if after.letter not in (b"", row[0]):  # the letter that was blamed before has gone
            after.failures, after.counted = 1, 0
        is_final = is_death and after.failures >= self.max_deaths()
        attempts = after.failures - after.counted
        changes = count_failure(self.waiters.store, self.cls, table, row, error, attempts, is_final)
        after.counted, after.letter = after.failures, row[0]
        kept = after if len(changes) == 1 else None  # else the letter is set aside
        if kept is not None and letter_rows.content_of(changes[0][DATA]).hook_attempts == 0:
            kept.failures = kept.counted = 1  # the handler's deaths do not count against the hook
        await self._commit_if_unchanged(table, row, [*changes, self._change(key, kept)])
        if kept is None:
            self.known.pop(key, None)
        else:
            self.known[key] = kept

    async def blame(self, key: bytes, error: BaseException, letter: bytes | None = None) -> None:
        """Use up one attempt of the key's next letter, unless `letter` names another one."""
        found = await self._letter_at(key)
        if found is not None and letter in (None, found[1][0]):
            changes = count_failure(self.waiters.store, self.cls, *found, error)
            await self._commit_if_unchanged(*found, changes)

    async def next_letter(self, key: bytes) -> DueLetter | None:
        """Return that reminder or the first tell to that entity, or None if there is none."""
        table, is_tell = self._table_of(key)
        stop = key + (key_encoding.PAST if is_tell else b"\0")
        rows = await self.engine.scan(table, key, stop, 1, None, 1)
        return (rows[0][0], rows[0][4] or letter_rows.AT_ONCE) if rows else None

    def _table_of(self, key: bytes) -> tuple[str, bool]:
        is_tell = letter_rows.recipient_in(key) == key
        return f"{TELLS if is_tell else REMINDERS}:{self.name}", is_tell

    async def _letter_at(self, key: bytes) -> tuple[str, ScannedRow] | None:
        """Return the table and the row of the key's next letter, if it is due."""
        table, letter = self._table_of(key)[0], await self.next_letter(key)
        if letter is None or letter[1] > self.clock.time():
            return None
        version, schema, data = await self.engine.read((table, letter[0]), None)
        return None if data is None else (table, (letter[0], version, schema, data, letter[1]))

    async def _commit_if_unchanged(
        self, table: str, row: ScannedRow, changes: list[Change]
    ) -> None:
        """Store the changes, or raise `Conflict` if the letter's row has changed meanwhile."""
        claims = self.engine.claims
        claim = None if claims is None else claims.claim_for(self.name, row[0])
        batch = await self.engine.request("commit_if", (table, row[0]), row[1], changes, claim)
        await self.waiters.wait_until_stored(batch)
