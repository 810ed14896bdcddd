"""A node's session with PostgreSQL: joining the store, reconnecting, and being notified of letters.

The nodes of a cluster share the advisory lock that a lone program holds exclusively. Each node has
a row in `reactor_nodes`, with the number of its last commit. A shard's *fence* is its row in
`reactor_shards`, which names the tokens that may write to the shard.

`session` has the states and invariants. Only the checkpoint thread uses a session, except for
`wake` and `stop_retrying`.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from asyncpg import Connection

from reactor.store._backends import base
from reactor.store._backends.base import FORMAT
from reactor.store._backends.postgres import shared_sql
from reactor.store._backends.postgres.connect import Timeline
from reactor.store._backends.postgres.lone import LOCK_WAIT, allow_publication, lock_store, replaced
from reactor.store._backends.postgres.session import POLL, STANDBY, PostgresSession
from reactor.store._backends.postgres.urls import WHERE
from reactor.store._commit.shared import sql_arguments
from reactor.store._commit.shared.claims import ClusterLayout
from reactor.store._commit.shared.engine import SharedEngine
from reactor.store._errors import Fenced, StoreInUse
from reactor.store._storage import Storage

JOIN_TIMEOUT = 600  # seconds; the first node ever builds an index over all that is stored
LABELS_AT_ONCE = 4096

Fence = tuple[int, tuple[int, ...]]  # a token, and the older ones that may still write


class NodeSession(PostgresSession):
    """The session of one node of a cluster."""

    def __init__(self, storage: Storage, cluster: ClusterLayout, engine: SharedEngine) -> None:
        self.cluster = cluster
        self.engine = engine
        self.run = 0  # of the cluster; see `shared_sql.ADDITIONS`
        self.identity = ""  # of the store, and so the same on all its nodes
        self.refused: list[int] = []  # the conflicts of the last commit, as a reconnect found them
        self.fences: dict[tuple[str, int], Fence] = {}  # the last that was set on each shard
        self.timeline = Timeline()  # the one on which the open transactions have read
        self.confirmed_snapshot = ""  # the synchronous standbys have all that is visible in it
        self.notified: list[tuple[str, bytes, float]] = []
        self.woken = asyncio.Event()
        super().__init__(storage)

    # Joining

    async def _prepare(self, connection: Connection) -> None:
        """Create the connection's procedures, and listen for notifications of letters."""
        self.waits_for = STANDBY
        await connection.execute(shared_sql.PROCEDURES)
        await connection.add_listener(self.name, self._on_notification)

    async def _open(self, connection: Connection) -> None:
        await self._take_own_lock(connection)
        await self._prepare(connection)
        await allow_publication(connection)
        cluster, end = self.cluster, time.monotonic() + LOCK_WAIT
        while True:
            found = await connection.fetchrow(
                f"CALL pg_temp.reactor_join($1, $2, $3, $4, $5{', NULL' * 7})",
                *(self.name, cluster.name, cluster.shards, self.lease, FORMAT),
                timeout=max(self.storage.timeout, JOIN_TIMEOUT),
            )
            base.check_format(found["found_format"] or 0, WHERE)
            if found["refusal"] is None:
                break
            if time.monotonic() > end:
                raise self._refusal(found)
            await asyncio.sleep(POLL)
        self.generation, self.run = found["my_generation"], found["my_run"]
        self.identity = await connection.fetchval("SELECT store::text FROM reactor_cluster")
        # The store's last user may only be cut off, and answer from memory until its lease ends.
        await asyncio.sleep(found["wait"])
        await self._label_letters(connection)
        await self._confirm(connection)
        self.timeline = self.connector.timeline

    def _refusal(self, found: Mapping[str, object]) -> StoreInUse:
        if found["refusal"] == "program":
            return StoreInUse(
                f"a program that is no node of a cluster has {WHERE} open; stop it first"
            )
        if found["refusal"] == "older":
            return StoreInUse(
                f"nodes of an older version of Reactor have {WHERE} open in format"
                f" {found['found_format']}, and this node writes format {FORMAT}; stop every node"
                " before you upgrade"
            )
        if found["found_name"] != self.cluster.name:
            return StoreInUse(
                f"the cluster {found['found_name']!r} has {WHERE} open, and this node is of"
                f" {self.cluster.name!r}; give each cluster a database or a schema of its own"
            )
        return StoreInUse(
            f"the cluster has {WHERE} open with {found['found_shards']} shards, and this node"
            f" has {self.cluster.shards}; stop every node to change their number"
        )

    async def _label_letters(self, connection: Connection) -> None:
        """Label letters with their shards, if a lone program or another shard count left them."""
        shards, shard_at = self.cluster.shards, self.engine.claims.shard_at
        for bounds in (
            (0, sql_arguments.label_of(0, shards)),
            (sql_arguments.label_of(0, shards + 1), 2**31 - 1),
        ):
            while rows := await connection.fetch(shared_sql.UNLABELLED, *bounds, LABELS_AT_ONCE):
                labels = [sql_arguments.label_of(shard_at(key), shards) for _, key in rows]
                await connection.execute(
                    "CALL pg_temp.reactor_label($1, $2, $3)",
                    *sql_arguments.columns(rows, 2),
                    labels,
                )

    async def _leave(self, connection: Connection) -> None:
        await connection.execute("CALL pg_temp.reactor_leave($1)", self.name)

    # Reconnecting

    def _is_rolled_back(self, error: BaseException) -> bool:
        return False  # even an ERROR may have come after the procedure's COMMIT

    async def _resume(self, connection: Connection) -> None:
        if not await lock_store(connection, "pg_try_advisory_lock_shared"):
            raise self._refusal({"refusal": "program"})
        generation = await connection.fetchval("SELECT generation FROM reactor_store")
        if generation < self.generation:
            raise StoreInUse(
                f"{WHERE} has lost all commits since before this cluster opened it, as after a"
                " failover to a standby that was behind; restart the nodes"
            )
        if generation > self.generation:
            raise replaced()
        query = "SELECT commits, conflicts FROM reactor_nodes WHERE node = $1"
        row = await connection.fetchrow(query, self.name)
        stored, self.refused = row or (0, [])
        has_lost_commits = self._compare(stored, has_lost_opening=row is None)
        if self.timeline != self.connector.timeline:
            self.timeline = self.connector.timeline
            self.engine.redo_transactions()
        await self._prepare(connection)
        if has_lost_commits:
            await connection.execute("CALL pg_temp.reactor_rejoin($1, $2)", self.name, self.run)
            await self._restore_fences(connection, stored)
        if self.engine.on_reconnect is not None:
            self.engine.on_reconnect()

    async def _confirm(self, connection: Connection) -> None:
        query = "CALL pg_temp.reactor_confirm($1, NULL)"
        snapshot = await connection.fetchval(query, self.name)
        self._check_wait()
        self.confirmed_snapshot, self.engine.unconfirmed_snapshot = snapshot, None

    # Shards

    def take(self, table: str, shards: list[int], fence: Fence) -> None:
        """Set the fence on these shards. Raise `Fenced` if one of them has a newer token."""
        refusal = self.commit(partial(self._send_take, table, shards, fence), len(shards))
        if refusal is not None:
            raise Fenced(
                f"shard {refusal[0]} of {table} has been taken under the token {refusal[1]}, so it"
                f" cannot be taken under the older {fence[0]}"
            )
        self.acknowledged = self.last_sent
        self.fences |= {(table, shard): fence for shard in shards}

    async def _send_take(
        self, table: str, shards: list[int], fence: Fence, connection: Connection, number: int
    ) -> tuple[int, int] | None:
        """Return None on success, or else a shard that has a newer token, with that token."""
        shard, token = await connection.fetchrow(
            "CALL pg_temp.reactor_take($1, $2, $3, $4, $5, $6, $7, NULL, NULL)",
            *(self.name, number, self.run, table, shards, *fence),
        )
        return None if token is None else (shard, token)

    async def _restore_fences(self, connection: Connection, number: int) -> None:
        """Take again each shard that has no newer owner, as a failover may have lost its token."""
        groups: dict[tuple[str, Fence], list[int]] = defaultdict(list)
        for (table, shard), fence in self.fences.items():
            groups[table, fence].append(shard)
        for (table, fence), shards in groups.items():
            while refusal := await self._send_take(table, shards, fence, connection, number):
                shards.remove(refusal[0])

    # Letters

    def idle(self, seconds: float) -> None:
        """Run the loop until `wake` or the timeout, so that notifications can arrive."""
        timer = self.loop.call_later(seconds, self.woken.set)
        self._run(self.woken.wait())
        self.woken.clear()
        timer.cancel()

    def wake(self) -> None:
        """End `idle`. Any thread may call this."""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self.woken.set)

    def _on_notification(self, connection: object, pid: int, channel: str, payload: str) -> None:
        if not self.notified:
            self.loop.call_soon(self._announce_letters)
        self.notified.append(sql_arguments.letter_in(payload))

    def _announce_letters(self) -> None:
        letters, self.notified = self.notified, []
        if self.engine.on_letters is not None:
            self.engine.on_letters(letters)
