"""The back end for SQLite.

A writer holds an `flock` on the file `<path>-lock` for as long as it has the store open, so it
needs no lease. That file also records a death: see `_marked_open`. Only one thread uses a back end.
"""

import contextlib
import fcntl
import functools
import itertools
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from reactor._base.fork_safety import open_for_this_process
from reactor.store._backends import base, paging
from reactor.store._backends.base import (
    DATA,
    EXPECTED,
    FORMAT,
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
from reactor.store._backends.outage import WaitBudget
from reactor.store._errors import CommitUnknown, StoreError, StoreInUse, store_error
from reactor.store._storage import SQLITE, Storage

T = TypeVar("T")

OLDEST_SQLITE = (3, 9, 0)  # the first in which a view can name its columns
MOST_ROWS_AT_ONCE = 2048  # in one statement, if SQLite allows that many variables
VARIABLES_IN_ROW = 7
BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)

TABLES = """
CREATE TABLE reactor_store (format INTEGER NOT NULL, generation INTEGER NOT NULL);
CREATE TABLE reactor_records (
    name TEXT NOT NULL, key BLOB NOT NULL, version INTEGER NOT NULL, schema INTEGER NOT NULL,
    data BLOB NOT NULL, due REAL, PRIMARY KEY (name, key)
) WITHOUT ROWID;
CREATE INDEX reactor_due ON reactor_records (name, due) WHERE due IS NOT NULL;
"""

_SCAN = """
SELECT key, version, schema, {}, due FROM reactor_records
WHERE name = ?1 AND key >= ?2 AND key < ?3 ORDER BY key LIMIT ?4
"""
SCAN = _SCAN.format("CAST(data AS BLOB)")
SCAN_SMALL = _SCAN.format(
    "CASE WHEN length(data) > ?5 THEN length(data) ELSE CAST(data AS BLOB) END"
)

READ_WITH_RANGE = """
SELECT NULL, version, schema, CAST(data AS BLOB) FROM reactor_records WHERE name = ? AND key = ?
UNION ALL
SELECT key, 0, 0, CAST(data AS BLOB) FROM reactor_records WHERE name = ? AND key >= ? AND key < ?
"""
CLEAR = "DELETE FROM reactor_records WHERE name = ? AND key >= ? AND key < ?"

# Inserting into this view applies changes, so that a whole checkpoint is one statement.
# `executemany` releases the GIL for each row, and would wait each time for busy actors to yield it.
CHANGES = """
CREATE TEMP VIEW changes (name, key, expected, version, schema, data, due)
    AS SELECT 0, 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER updating INSTEAD OF INSERT ON changes
WHEN new.expected > 0 AND new.data IS NOT NULL BEGIN
    UPDATE reactor_records
        SET version = new.version, schema = new.schema, data = new.data, due = new.due
        WHERE name = new.name AND key = new.key AND version = new.expected;
    SELECT RAISE(ABORT, 'reactor_records.version') WHERE changes() = 0;
END;
CREATE TEMP TRIGGER others INSTEAD OF INSERT ON changes
WHEN (new.expected <= 0 OR new.data IS NULL) AND new.name IS NOT NULL BEGIN
    DELETE FROM reactor_records
        WHERE (new.data IS NULL OR new.expected < 0) AND name = new.name AND key = new.key
            AND (new.expected <= 0 OR version = new.expected);
    SELECT RAISE(ABORT, 'reactor_records.version') WHERE new.expected > 0 AND changes() = 0;
    INSERT INTO reactor_records
        SELECT new.name, new.key, new.version, new.schema, new.data, new.due
        WHERE new.data IS NOT NULL;
END;
"""

# The commonest batch of one change, which needs no trigger: it has failed if it changes no row.
UPDATE_ONE = """
UPDATE reactor_records SET version = ?4, schema = ?5, data = ?6, due = ?7
WHERE name = ?1 AND key = ?2 AND version = ?3
"""


class Sqlite(Backend):
    """A store in one SQLite file, or in memory. `Backend` documents the methods."""

    def __init__(self, storage: Storage, read_only: bool) -> None:
        path = storage.url.removeprefix(SQLITE)
        self.where = f"the store {path}"
        self.budget = WaitBudget(storage.timeout)
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(
                f"cannot open {self.where}: it needs SQLite 3.9 or later, and this Python has"
                f" {sqlite3.sqlite_version}"
            )
        with contextlib.ExitStack() as stack:
            lock_file = None
            try:
                target = "file::memory:" if path == ":memory:" else Path(path).resolve().as_uri()
                if read_only:
                    target += "?mode=ro"
                elif path != ":memory:":
                    lock_path = f"{Path(path).resolve()}-lock"
                    opened = open_for_this_process(lambda: open(lock_path, "ab", 0))  # noqa: SIM115
                    lock_file = stack.enter_context(opened)
                    self._lock(lock_file)
                self.db = sqlite3.connect(
                    target, timeout=storage.timeout, isolation_level=None, uri=True
                )
                stack.callback(self.db.close)
                self._prepare(read_only)
                if lock_file is not None:
                    stack.enter_context(self._marked_open(lock_file))
            except (OSError, sqlite3.Error) as error:
                raise StoreError(f"cannot open {self.where}: {error}") from error
            self.resources = stack.pop_all()

    def _lock(self, file: IO[bytes]) -> None:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreInUse(base.in_use(self.where)) from None

    @contextlib.contextmanager
    def _marked_open(self, lock_file: IO[bytes]) -> Iterator[None]:
        """Keep one byte in the lock file while the store is open.

        A byte that is already there was left by a program that died.
        """
        self.was_left_open = os.fstat(lock_file.fileno()).st_size > 0
        lock_file.truncate(1)
        yield
        if not self.was_left_open:
            with contextlib.suppress(OSError):
                lock_file.truncate(0)

    def _prepare(self, read_only: bool) -> None:
        """Check the format. A writer also creates or migrates the store."""
        execute = self.db.execute
        if read_only:
            execute("BEGIN")
        exists = execute("SELECT 1 FROM sqlite_master WHERE name = 'reactor_store'").fetchall()
        if exists or read_only:
            found = execute("SELECT format FROM reactor_store").fetchall()[0][0]
            base.check_format(found, self.where)
        if read_only:
            return
        execute("PRAGMA journal_mode = WAL").fetchall()
        execute("PRAGMA synchronous = FULL")  # with NORMAL, a power cut can lose commits
        execute("PRAGMA fullfsync = ON")  # on macOS, fsync alone stops at the drive's cache
        execute("PRAGMA temp_store = MEMORY")
        if not exists:
            first_row = f"INSERT INTO reactor_store VALUES ({FORMAT}, 0);"
            self.db.executescript(f"BEGIN; {TABLES} {first_row} COMMIT;")
        self.db.executescript(CHANGES)
        now = time.time_ns() // 1000
        opening = "UPDATE reactor_store SET format = ?, generation = max(generation + 1, ?)"
        execute(opening, (FORMAT, now))
        self.generation = execute("SELECT generation FROM reactor_store").fetchall()[0][0]
        execute("PRAGMA busy_timeout = 0").fetchall()  # from now on `_wait_out` does the waiting
        # A statement may have 32,766 variables, or only 999 before SQLite 3.32.
        rows = self.db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // VARIABLES_IN_ROW
        self.rows_at_once = min(1 << max(rows.bit_length() - 1, 0), MOST_ROWS_AT_ONCE)

    def _wait_out(self, action: Callable[..., T], *arguments: object) -> T:
        """Call the action, and retry it while the file is locked and the budget lasts."""
        budget = self.budget
        try:
            while True:
                try:
                    return action(*arguments)
                except sqlite3.OperationalError as error:
                    if not _is_busy(error):
                        raise
                    budget.start_waiting()
                    if not budget.may_retry():
                        raise
                time.sleep(budget.pause())
        finally:
            budget.give_up()

    def _unreadable(self, error: sqlite3.Error) -> StoreError:
        return store_error(f"cannot read {self.where}: {error}", _is_busy(error))

    def _fetch(self, query: str, *parameters: object) -> list[Any]:
        try:
            try:
                return self.db.execute(query, parameters).fetchall()
            except sqlite3.OperationalError:  # rare, so the first try skips `_wait_out`
                return self._wait_out(self.db.execute, query, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def read(self, addresses: list[Address]) -> list[Row]:
        query = (
            "SELECT version, schema, CAST(data AS BLOB) FROM reactor_records"
            " WHERE name = ? AND key = ?"
        )
        rows, size = [], 0
        for address in addresses:
            [row] = self._fetch(query, *address) or [NO_ROW]
            rows.append(row)
            size += len(row[2] or b"")
            if size >= PAGE_BYTES:
                break
        return rows

    def read_with_range(self, address: Address, others: KeyRange) -> tuple[Row, dict[bytes, bytes]]:
        return base.row_and_others(self._fetch(READ_WITH_RANGE, *address, *others))

    def scan(self, ranges: list[ScanRange]) -> list[list[ScannedRow]]:
        pages, size = [], 0
        cursor = self.db.cursor()
        try:
            for each in ranges:
                if each[4] < PAGE_BYTES:
                    rows = self._wait_out(cursor.execute, SCAN_SMALL, each)
                else:
                    rows = self._wait_out(cursor.execute, SCAN, each[:4])
                pages.append(_first_page(rows, each[4]))
                size += paging.size_of(pages[-1])
                if size >= PAGE_BYTES:
                    break
        except sqlite3.Error as error:
            raise self._unreadable(error) from error
        finally:
            cursor.close()  # this ends the read of a page that was cut short
        return pages

    def due(
        self, table: str, after: float, until: float, limit: int
    ) -> tuple[list[DueLetter], float | None]:
        query = (
            "SELECT key, due FROM reactor_records WHERE name = ? AND due > ? AND due <= ?"
            " ORDER BY due LIMIT ?"
        )
        return base.due_page(self._fetch(query, table, after, until, limit), limit)

    def key_after(self, table: str, start: bytes, rows: int) -> bytes | None:
        query = (
            "SELECT key FROM reactor_records WHERE name = ? AND key >= ? ORDER BY key LIMIT ?, 1"
        )
        return next((key for (key,) in self._fetch(query, table, start, rows)), None)

    def due_between(
        self, table: str, start: bytes, stop: bytes, until: float, limit: int
    ) -> list[DueLetter]:
        query = (  # the plus keeps the index of due times out of the plan
            "SELECT key, due FROM reactor_records WHERE name = ? AND key >= ? AND key < ?"
            " AND +due <= ? ORDER BY key LIMIT ?"
        )
        return self._fetch(query, table, start, stop, until, limit)

    def tables_due(self, until: float) -> list[str]:
        query = "SELECT DISTINCT name FROM reactor_records INDEXED BY reactor_due WHERE due <= ?"
        return [name for (name,) in self._fetch(query, until)]

    def tables(self) -> list[tuple[str, int]]:
        return self._fetch("SELECT name, count(*) FROM reactor_records GROUP BY name ORDER BY name")

    def write(self, changes: list[Change]) -> None:
        if len(changes) > 1 and (
            len(chunks := paging.split(changes)) > 1 or len(changes) > self.rows_at_once
        ):
            self.write_chunks(chunks)
        elif changes:
            try:
                self._wait_out(self._apply, changes)
            except sqlite3.Error as error:
                raise self._unwritable(error) from error
            self.budget.succeed()

    def write_chunks(self, chunks: Iterable[list[Change]], clears: Clears | None = None) -> None:
        try:
            self._wait_out(self.db.execute, "BEGIN IMMEDIATE")
            self.budget.succeed()
            with self.db:
                for chunk in chunks:
                    if clears is not None:
                        self.db.executemany(CLEAR, clears(chunk))
                    for start in range(0, len(chunk), self.rows_at_once):
                        self._apply(chunk[start : start + self.rows_at_once])
        except sqlite3.Error as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: sqlite3.Error) -> StoreError:
        if isinstance(error, sqlite3.IntegrityError) and "reactor_records." in str(error):
            return base.changed_outside()
        # After a failed sync the commit is in the log, where a recovery may yet find it.
        message = f"cannot write to {self.where}: {error}"
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_FSYNC:
            return CommitUnknown(message)
        return store_error(message, _is_busy(error))

    def _apply(self, changes: list[Change]) -> None:
        if len(changes) == 1:
            change = changes[0]
            if change[EXPECTED] <= 0 or change[DATA] is None:
                self.db.execute(_insert(1), change)
            elif not self.db.execute(UPDATE_ONE, change).rowcount:
                raise base.changed_outside()
            return
        rows = 1 << (len(changes) - 1).bit_length()  # pad, so few statements are prepared
        values = list(itertools.chain.from_iterable(changes))
        self.db.execute(_insert(rows), values + [None, 0, 0, 0, 0, 0, 0] * (rows - len(changes)))

    def close(self) -> None:
        self.resources.close()


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in BUSY  # the low byte is the kind


def _first_page(rows: Iterable[Any], max_bytes: int) -> list[ScannedRow]:
    """Do `paging.first_page` for rows that may have a length in place of their data."""
    page: list[ScannedRow] = []
    for row in rows:
        if type(row[3]) is int:
            unread: Any = (*row[:3], Unread(row[3]), row[4])
            return [*page, unread]
        page.append(row)
        max_bytes -= len(row[3])
        if max_bytes <= 0:
            break
    return page


@functools.cache
def _insert(rows: int) -> str:
    return "INSERT INTO changes VALUES " + ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * rows)
