"""The databases of the store's workloads: an empty one for each sample, and a bare driver."""

import contextlib
import sqlite3
import tempfile
import uuid
from collections.abc import AsyncIterator
from typing import Any

from reactor._base.extras import needs_extra
from reactor.bench._model import BenchError


class SqliteTarget:
    """SQLite, in a temporary folder. `TMPDIR` should be on a disk, or commits cost nothing."""

    driver = "sqlite3"
    writers = 1

    @contextlib.asynccontextmanager
    async def empty(self) -> AsyncIterator[str]:
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/bench.db"

    def for_casty(self, url: str) -> str:
        return f"sqlite://{url.removeprefix('sqlite:///')}?mode=rwc"

    @contextlib.asynccontextmanager
    async def connected(self, url: str) -> AsyncIterator[Any]:
        """Yield a connection that is as durable as the store's, with asyncpg's `fetch`."""
        path = url.removeprefix("sqlite:///")
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
            )
            yield _SqliteConnection(db)


class _SqliteConnection:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    async def fetch(self, query: str, *parameters: object) -> list[Any]:
        return self.db.execute(query.replace("$", "?"), parameters).fetchall()


class PostgresTarget:
    """PostgreSQL, with a schema for each sample that is dropped afterwards."""

    driver = "asyncpg"
    writers = 10  # the size of asyncpg's default pool

    def __init__(self, url: str) -> None:
        self.url = url

    @contextlib.asynccontextmanager
    async def empty(self) -> AsyncIterator[str]:
        schema = f"reactor_bench_{uuid.uuid4().hex}"
        async with self.connected(self.url) as connection:
            await connection.execute(f"CREATE SCHEMA {schema}")
            try:  # if the URL has a search_path already, the later one wins
                yield f"{self.url}{'&' if '?' in self.url else '?'}search_path={schema}"
            finally:
                await connection.execute(f"DROP SCHEMA {schema} CASCADE")

    def for_casty(self, url: str) -> str:
        """Return a URL from `empty` for casty's driver, which needs a host before the path."""
        url, _, schema = url.rpartition("search_path=")
        return f"{url.replace('@/', '@localhost/', 1)}options[search_path]={schema}"

    @contextlib.asynccontextmanager
    async def connected(self, url: str) -> AsyncIterator[Any]:
        with needs_extra("store", "PostgreSQL"):
            import asyncpg

        try:
            connection = await asyncpg.connect(url, server_settings={"synchronous_commit": "on"})
        except ValueError:  # its text may quote a part of the password
            raise BenchError("the URL of PostgreSQL is not valid") from None
        except (OSError, asyncpg.PostgresError) as error:
            raise BenchError(f"cannot connect to PostgreSQL: {error}") from error
        try:
            yield connection
        finally:
            await connection.close()


Database = SqliteTarget | PostgresTarget
