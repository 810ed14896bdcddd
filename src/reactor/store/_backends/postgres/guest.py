"""A `Guest` of a store in PostgreSQL. Each of its statements commits by itself."""

from asyncpg import Connection

from reactor.store._backends.guest import COLUMNS, EMPTY
from reactor.store._backends.postgres.session import PostgresSession


class PostgresGuest(PostgresSession):
    """A session that holds no lock, and so has nothing to take, to resume or to leave."""

    def add(self, table: str, keys: list[bytes]) -> None:
        rows = "SELECT $1, unnest($2::bytea[]), 1, 1, $3"
        self.fetch(f"INSERT INTO {COLUMNS} {rows} ON CONFLICT DO NOTHING", table, keys, EMPTY)

    def count(self, table: str) -> int:
        return int(self.fetch("SELECT count(*) FROM reactor_records WHERE name = $1", table)[0][0])

    async def _open(self, connection: Connection) -> None:
        pass

    async def _reconnect(self) -> None:
        raise ConnectionError("the connection was lost")

    async def _leave(self, connection: Connection) -> None:
        pass
