"""Adding rows to a store that another program has open, as `reactor store retry` does.

A guest takes no lock of the store's, and only inserts rows that are missing. It never changes a
row, so the versions that the running program holds in memory stay right.
"""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from reactor.store._errors import StoreError
from reactor.store._storage import SQLITE, Storage

COLUMNS = "reactor_records (name, key, version, schema, data)"
EMPTY = b"\xc0"  # None, in msgpack


class Guest(Protocol):
    def add(self, table: str, keys: list[bytes]) -> None:
        """Insert an empty row for each key that has none."""

    def count(self, table: str) -> int: ...

    def close(self) -> None: ...


def open_guest(storage: Storage) -> Guest:
    """Connect to a store that exists, and whose format the caller has checked."""
    if storage.url.startswith(SQLITE):
        return SqliteGuest(storage)
    from reactor.store._backends.postgres.guest import PostgresGuest

    return PostgresGuest(storage)


class SqliteGuest:
    def __init__(self, storage: Storage) -> None:
        self.path = storage.url.removeprefix(SQLITE)
        with self._reporting():
            target = f"{Path(self.path).resolve().as_uri()}?mode=rw"
            self.db = sqlite3.connect(target, timeout=storage.timeout, uri=True)

    def add(self, table: str, keys: list[bytes]) -> None:
        rows = [(table, key, EMPTY) for key in keys]
        with self._reporting(), self.db:
            self.db.executemany(f"INSERT OR IGNORE INTO {COLUMNS} VALUES (?, ?, 1, 1, ?)", rows)

    def count(self, table: str) -> int:
        query = "SELECT count(*) FROM reactor_records WHERE name = ?"
        with self._reporting():
            return int(self.db.execute(query, (table,)).fetchall()[0][0])

    def close(self) -> None:
        self.db.close()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"cannot write to the store {self.path}: {error}") from error
