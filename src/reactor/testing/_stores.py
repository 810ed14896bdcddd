"""A fresh store for one test: a SQLite file, or a schema of its own in PostgreSQL."""

from __future__ import annotations

import asyncio
import contextlib
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from reactor._base.extras import needs_extra


@contextlib.contextmanager
def fresh_store(server: str | None) -> Iterator[str]:
    """Yield the URL of an empty store, which is deleted afterwards.

    `server` is the URL of a PostgreSQL database, or None for SQLite.
    """
    if server is None:
        with tempfile.TemporaryDirectory(prefix="reactor-store-") as directory:
            yield f"sqlite:///{directory}/test.db"
        return
    schema = f"reactor_test_{uuid.uuid4().hex}"
    _execute(server, f"CREATE SCHEMA {schema}")
    try:
        yield f"{server}{'&' if '?' in server else '?'}search_path={schema}"
    finally:
        _execute(server, f"DROP SCHEMA {schema} CASCADE")


def _execute(server: str, statement: str) -> None:
    with needs_extra("store", "--reactor-postgres"):
        import asyncpg

    async def execute() -> None:
        connection = await asyncpg.connect(server)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:  # this thread's event loop may be another plugin's
        thread.submit(asyncio.run, execute()).result()
