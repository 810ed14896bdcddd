"""The back end for PostgreSQL: the statements that read and write records."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from asyncpg import Connection, UniqueViolationError

from reactor.store._backends import base, paging
from reactor.store._backends.base import (
    NO_ROW,
    PAGE_BYTES,
    Address,
    Backend,
    Change,
    Clears,
    DueLetter,
    KeyRange,
    Row,
    ScannedRow,
    ScanRange,
    Unread,
)
from reactor.store._backends.postgres import writes
from reactor.store._backends.postgres.session import PostgresSession
from reactor.store._errors import CommitsLost, StoreError

RANGES_AT_ONCE = 64  # so that a statement stays well within the timeout


def bytes_before(order: str) -> str:
    """Return an expression for the size of the rows before this one. It reads no large value."""
    running = f"sum(octet_length(data)) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING)"
    return f"{running} - octet_length(data)"


def bounded_data(order: str) -> str:
    """Return an expression for a row's data that is NULL once the result has `PAGE_BYTES`."""
    return f"CASE WHEN {bytes_before(order)} < {PAGE_BYTES} THEN data END"


READ_ONE = "SELECT version, schema, data FROM reactor_records WHERE name = $1 AND key = $2"

READ = f"""
SELECT place, version, schema, {bounded_data("place")} FROM reactor_records
JOIN unnest($1::text[], $2::bytea[]) WITH ORDINALITY AS w (name, key, place) USING (name, key)
ORDER BY place
"""

READ_WITH_RANGE = """
SELECT NULL, version, schema, data FROM reactor_records WHERE name = $1 AND key = $2
UNION ALL
SELECT key, 0, 0, data FROM reactor_records WHERE name = $3 AND key >= $4 AND key < $5
"""

# The lateral subquery keeps the plan to one search of the index for each range.
CLEAR = """
DELETE FROM reactor_records WHERE ctid = ANY (ARRAY(
    SELECT ctid
    FROM unnest($1::text[], $2::bytea[], $3::bytea[]) AS w (name, start, stop), LATERAL (
        SELECT ctid FROM reactor_records r
        WHERE r.name = w.name AND r.key >= w.start AND r.key < w.stop OFFSET 0
    ) AS r
))
"""

_IS_UNREAD = f"max_bytes < {PAGE_BYTES} AND octet_length(data) > max_bytes"

_SCAN = f"""
SELECT place, key, version, schema, $data, due, unread
FROM unnest($1::text[], $2::bytea[], $3::bytea[], $4::int[], $5::int[]) WITH ORDINALITY
    AS w (name, start, stop, most, max_bytes, place), LATERAL (
    SELECT key, version, schema, CASE WHEN {_IS_UNREAD} THEN '' ELSE data END AS data, due,
        CASE WHEN {_IS_UNREAD} THEN octet_length(data) END AS unread,
        {bytes_before("key")} AS earlier
    FROM reactor_records r
    WHERE r.name = w.name AND r.key >= w.start AND r.key < w.stop ORDER BY key LIMIT w.most
) AS r WHERE earlier < max_bytes ORDER BY place, key
"""
SCAN = _SCAN.replace("$data", bounded_data("place, key"))
SMALL_SCAN = _SCAN.replace("$data", "data")  # quicker, if the pages' limits bound the result


class Postgres(Backend):
    """A store in one schema of a PostgreSQL database. `Backend` documents the methods."""

    def __init__(self, session: PostgresSession) -> None:
        self.session = session
        self.generation = session.generation
        self.lease = session.lease
        self.budget = session.budget
        self.was_left_open = session.was_left_open

    # Reading

    def _fetch(self, query: str, *parameters: object, rows: float = math.inf) -> list[Any]:
        """Run a query. `rows` is about how many rows it touches, for `plan_cache`."""
        return self.session.fetch(query, *parameters, rows=rows)

    def read(self, addresses: list[Address]) -> list[Row]:
        if len(addresses) == 1:
            return self._fetch(READ_ONE, *addresses[0], rows=1) or [NO_ROW]
        rows = [NO_ROW] * len(addresses)
        for row in self._fetch(READ, *zip(*addresses, strict=True), rows=len(addresses)):
            if row[3] is None:
                return rows[: row[0] - 1]
            rows[row[0] - 1] = row[1:]
        return rows

    def read_with_range(self, address: Address, others: KeyRange) -> tuple[Row, dict[bytes, bytes]]:
        return base.row_and_others(self._fetch(READ_WITH_RANGE, *address, *others))

    def scan(self, ranges: list[ScanRange]) -> list[list[ScannedRow]]:
        pages: list[list[ScannedRow]] = []
        size = 0
        while len(pages) < len(ranges) and size < PAGE_BYTES:
            more = self._scan(ranges[len(pages) : len(pages) + RANGES_AT_ONCE])
            size += sum(map(paging.size_of, more))
            pages += more
        return pages

    def _scan(self, ranges: list[ScanRange]) -> list[list[ScannedRow]]:
        query = SMALL_SCAN if sum([each[4] for each in ranges]) <= PAGE_BYTES else SCAN
        pages: list[list[ScannedRow]] = [[] for _ in ranges]
        for row in self._fetch(query, *zip(*ranges, strict=True), rows=len(ranges)):
            if row[4] is None:
                return pages[: row[0] - 1]
            found = row[1:6] if row[6] is None else (*row[1:4], Unread(row[6]), row[5])
            pages[row[0] - 1].append(found)
        return pages

    def due(
        self, table: str, after: float, until: float, limit: int
    ) -> tuple[list[DueLetter], float | None]:
        query = (
            "SELECT key, due FROM reactor_records WHERE name = $1 AND due > $2 AND due <= $3"
            " ORDER BY due LIMIT $4"
        )
        return base.due_page(self._fetch(query, table, after, until, limit), limit)

    def key_after(self, table: str, start: bytes, rows: int) -> bytes | None:
        query = (
            "SELECT key FROM reactor_records WHERE name = $1 AND key >= $2"
            " ORDER BY key LIMIT 1 OFFSET $3"
        )
        return next((key for (key,) in self._fetch(query, table, start, rows)), None)

    def due_between(
        self, table: str, start: bytes, stop: bytes, until: float, limit: int
    ) -> list[DueLetter]:
        query = (  # the sum keeps the index of due times out of the plan
            "SELECT key, due FROM reactor_records WHERE name = $1 AND key >= $2 AND key < $3"
            " AND due + 0 <= $4 ORDER BY key LIMIT $5"
        )
        return self._fetch(query, table, start, stop, until, limit)

    def tables_due(self, until: float) -> list[str]:
        query = "SELECT DISTINCT name FROM reactor_records WHERE due <= $1"
        return [name for (name,) in self._fetch(query, until)]

    def tables(self) -> list[tuple[str, int]]:
        return self._fetch("SELECT name, count(*) FROM reactor_records GROUP BY name ORDER BY name")

    # Writing

    def write(self, changes: list[Change]) -> None:
        chunks = paging.split(changes)
        if not chunks:
            self.session.confirm()
        elif len(chunks) == 1:
            self.session.commit(partial(self._apply, changes), len(changes))
        else:
            self.write_chunks(chunks)

    def write_chunks(self, chunks: Iterable[list[Change]], clears: Clears | None = None) -> None:
        tries = 0

        async def send(connection: Connection, number: int) -> None:
            nonlocal tries
            tries += 1
            if tries > 1 and isinstance(chunks, Iterator):
                raise StoreError("the connection to PostgreSQL was lost, and nothing is stored")
            await connection.execute("BEGIN")
            try:
                for chunk in chunks:
                    if clears is not None and (ranges := clears(chunk)):
                        await connection.execute(CLEAR, *zip(*ranges, strict=True))
                    await self._apply(chunk, connection, number)
            except StoreError:  # from the iterator of the chunks, or for a row that exists
                await connection.execute("ROLLBACK")
                raise
            except BaseException:
                connection.terminate()  # this rolls back without waiting for the server
                raise
            await connection.execute("COMMIT")

        self.session.commit(send, math.inf)

    async def _apply(self, changes: list[Change], connection: Connection, number: int) -> None:
        kinds, checked = paging.kinds_of(changes)
        columns = changes[0] if len(changes) == 1 else zip(*changes, strict=True)
        query = writes.statement(kinds, len(changes) == 1)
        try:
            await connection.fetch(query, *columns, self.generation, number, checked)
        except UniqueViolationError as error:
            if error.table_name != "reactor_records":  # a trigger has written elsewhere
                raise
            raise base.changed_outside() from None

    def take_lost_commits(self) -> CommitsLost | None:
        error, self.session.lost_commits = self.session.lost_commits, None
        return error

    def stop_retrying(self) -> None:
        self.session.stop_retrying()

    def close(self) -> None:
        self.session.was_left_open = self.was_left_open
        self.session.close()
