"""The sessions of a program outside a cluster: the writer, and a reader.

The writer holds the store's advisory lock exclusively. That lock ends with its connection, so two
values in `reactor_store` protect a writer that has been cut off and replaced:

- `generation` rises at each opening, and every write checks it. A replaced writer cannot commit.
- `lease` is how long the writer may answer from memory after its last contact. A new writer waits
  that long before it begins. A clean close sets it to 0, so any other value also reports a death.

`session` has the states of a session, and says which thread may use it.
"""

import asyncio
import time
from typing import TypeVar

from asyncpg import Connection

from reactor.store._backends import base
from reactor.store._backends.base import FORMAT
from reactor.store._backends.postgres.session import POLL, STANDBY, PostgresSession, Send
from reactor.store._backends.postgres.urls import WHERE
from reactor.store._errors import StoreInUse
from reactor.store._storage import Storage

T = TypeVar("T")

LOCK_WAIT = 1  # seconds for the server to notice that the last holder has died
SPENT_LEASE = 1e-6  # seconds; it tells the next program of a death, without making it wait
STORE_LOCK = "hashtext('reactor'), hashtext(coalesce(current_schema(), ''))"
HAS_STANDBYS = "current_setting('synchronous_standby_names') <> ''"

TABLES = f"""
CREATE TABLE reactor_store (
    format integer NOT NULL, generation bigint NOT NULL, commits bigint NOT NULL,
    lease double precision NOT NULL
);
ALTER TABLE reactor_store REPLICA IDENTITY FULL;
INSERT INTO reactor_store VALUES ({FORMAT}, 0, 0, 0);
CREATE TABLE reactor_records (
    name text COLLATE "C", key bytea, version bigint NOT NULL, schema integer NOT NULL,
    data bytea NOT NULL, due double precision, PRIMARY KEY (name, key)
);
CREATE INDEX reactor_due ON reactor_records (name, due) WHERE due IS NOT NULL;
"""

# A publication forbids updates to a table with neither a key nor a replica identity. Reactor 0.2.0
# made two such tables. If a long reader such as pg_dump is in the way, the next start tries again.
ADD_REPLICA_IDENTITY = """
DO $$ BEGIN
    IF EXISTS (
        SELECT FROM pg_class WHERE oid = to_regclass('{table}') AND relreplident = 'd'
    ) THEN
        SET LOCAL lock_timeout = '500ms';
        ALTER TABLE {table} REPLICA IDENTITY FULL;
    END IF;
EXCEPTION WHEN lock_not_available OR insufficient_privilege THEN
END $$
"""

# Renews the lease. With synchronous standbys it writes, because only a commit that they accept
# proves that this server is still the primary. Without them a write would prove nothing more.
CONFIRM = f"""
WITH confirmed AS (UPDATE reactor_store SET lease = lease WHERE generation = $1 AND {HAS_STANDBYS})
SELECT generation FROM reactor_store
"""


IS_HOLDER_STUCK = f"""
SELECT true FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND (classid::int, objid::int) = ({STORE_LOCK}) AND objsubid = 2
    AND datname = current_database() AND wait_event = 'SyncRep'
    AND query_start < clock_timestamp() - interval '{LOCK_WAIT} s'
"""


async def lock_store(connection: Connection, function: str) -> bool:
    """Try for `LOCK_WAIT` to take the store's advisory lock with that SQL function."""
    end = time.monotonic() + LOCK_WAIT
    while not await connection.fetchval(f"SELECT {function}({STORE_LOCK})"):
        if time.monotonic() > end:
            return False
        await asyncio.sleep(POLL)
    return True


async def allow_publication(connection: Connection) -> None:
    for table in ("reactor_store", "reactor_cluster"):
        await connection.execute(ADD_REPLICA_IDENTITY.format(table=table))


def replaced() -> StoreInUse:
    """Return the error for a program that finds a newer generation in the store."""
    return StoreInUse(f"another program has used {WHERE} since this one; restart")


class LoneSession(PostgresSession):
    """The session of the one program that writes to the store."""

    async def _lock(self, connection: Connection) -> None:
        if await lock_store(connection, "pg_try_advisory_lock"):
            return
        if await connection.fetchval(IS_HOLDER_STUCK):
            raise StoreInUse(
                f"{WHERE} is locked by a commit that waits for a synchronous standby. Start the"
                " standby, or take it out of synchronous_standby_names"
            )
        if await connection.fetchval(f"SELECT pg_try_advisory_xact_lock_shared({STORE_LOCK})"):
            raise StoreInUse(
                f"a cluster has {WHERE} open; join it with cluster=, or stop every node first"
            )
        raise StoreInUse(base.in_use(WHERE))

    async def _open(self, connection: Connection) -> None:
        await self._take_own_lock(connection)
        await self._lock(connection)
        self.waits_for = STANDBY
        if not await connection.fetchval("SELECT to_regclass('reactor_store')::text"):
            await connection.execute(TABLES)
        base.check_format(await connection.fetchval("SELECT format FROM reactor_store"), WHERE)
        await allow_publication(connection)
        self.generation_before, lease = await connection.fetchrow(
            "SELECT generation, lease FROM reactor_store"
        )
        self.was_left_open = lease > 0
        self.generation = max(self.generation_before + 1, time.time_ns() // 1000)
        await self._take_over(connection, lease)

    async def _take_over(self, connection: Connection, lease: float) -> None:
        # A program that left the store open may only have lost its connection, and still answer.
        await asyncio.sleep(lease)
        await connection.execute(
            "UPDATE reactor_store SET format = $1, generation = $2, commits = 0, lease = $3",
            *(FORMAT, self.generation, self.lease),
        )

    async def _resume(self, connection: Connection) -> None:
        await self._lock(connection)
        generation, commits, lease = await connection.fetchrow(
            "SELECT generation, commits, lease FROM reactor_store"
        )
        if generation == self.generation:
            self._compare(commits)
        elif generation <= self.generation_before:
            self._compare(0, has_lost_opening=True)
            await self._take_over(connection, lease)
        else:
            raise replaced()

    async def _confirm(self, connection: Connection) -> None:
        if await connection.fetchval(CONFIRM, self.generation) != self.generation:
            raise replaced()

    def commit(self, send: Send[T], rows: float) -> T | None:
        result = super().commit(send, rows)
        self.acknowledged = self.last_sent
        return result

    async def _leave(self, connection: Connection) -> None:
        query = "UPDATE reactor_store SET lease = $2 WHERE generation = $1"
        await connection.execute(query, self.generation, SPENT_LEASE if self.was_left_open else 0)


class ReaderSession(PostgresSession):
    """Reads one snapshot of the store, on the primary or else a standby. It cannot reconnect."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage, needs_primary=False)
        self.budget.stop_retrying()

    async def _open(self, connection: Connection) -> None:
        await connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        base.check_format(await connection.fetchval("SELECT format FROM reactor_store"), WHERE)

    async def _reconnect(self) -> None:
        raise ConnectionError("the connection was lost")

    async def _leave(self, connection: Connection) -> None:
        await connection.execute("ROLLBACK")
