"""Time a large store against a small one: the start, an ask, a prefix scan and an expiry pass.

    python bench/store/large.py --entities 10000000 [--postgres postgresql://user@host/database]

Each store is filled by SQL with sessions that have not expired, and then 1,000 that have. None of
the times should grow with the store. The SQLite file is in `TMPDIR`, and takes 100 bytes an entity.
"""

import argparse
import asyncio
import statistics
import time

import msgspec

from reactor import System
from reactor.bench._databases import PostgresTarget, SqliteTarget
from reactor.store import DurableActor
from reactor.store._tables import key_encoding

SMALL, EXPIRED, SAMPLES = 10_000, 1000, 50
DAY = 86400


class Visits(msgspec.Struct):
    count: int = 0


class Session(DurableActor[Visits], expire_after=DAY):
    def visit(self) -> int:
        self.state.count += 1
        return self.state.count


STATE = msgspec.msgpack.encode(Visits(1))
COLUMNS = "reactor_records (name, key, version, schema, data, due)"
# A row for each number from $1 to $2, with the key that `key_of` gives.
FILL = {
    "sqlite3": f"""
        WITH RECURSIVE numbers (n) AS (SELECT $1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $2)
        INSERT INTO {COLUMNS} SELECT 'entity:Session',
            CAST(char(2) || printf('%010d', n) || char(0) AS BLOB), 1, 1, $3, $4 FROM numbers""",
    "asyncpg": f"""
        INSERT INTO {COLUMNS} SELECT 'entity:Session',
            '\\x02'::bytea || lpad(n::text, 10, '0')::bytea || '\\x00'::bytea, 1, 1, $3, $4
        FROM generate_series($1::int, $2::int) AS n""",
}
IS_LEFT = (
    "SELECT 1 FROM reactor_records WHERE name = 'entity:Session' AND due < $1 ORDER BY due LIMIT 1"
)


def key_of(number):
    return f"{number:010}"


async def median_time(operation, numbers):
    times = []
    for number in numbers:
        began = time.perf_counter()
        await operation(number)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def fill(db, url, connection, count):
    async with System(store=url) as system:  # which notes that the class has no undated rows
        system.entities(Session)
        while not await connection.fetch("SELECT 1 FROM reactor_records"):
            await asyncio.sleep(0.01)
    await connection.fetch(FILL[db.driver], 0, count - 1, STATE, time.time())
    await connection.fetch(FILL[db.driver], count, count + EXPIRED - 1, STATE, 1.0)
    [(key,)] = await connection.fetch(
        "SELECT key FROM reactor_records WHERE name = 'entity:Session' ORDER BY key LIMIT 1"
    )
    assert key == key_encoding.encode(key_of(0))
    is_sqlite = isinstance(db, SqliteTarget)
    await connection.fetch("PRAGMA wal_checkpoint(TRUNCATE)" if is_sqlite else "ANALYZE")


async def measure(db, count):
    """Return the seconds that each operation takes in a store of so many entities."""

    async def ask(number):
        assert await sessions[key_of(number)].ask(Session.visit) == 2

    async def scan(number):
        found = [each async for each in system.store.scan(Session, key_of(number)[:-2])]
        assert len(found) == 100

    async with db.empty() as url, db.connected(url) as connection:
        await fill(db, url, connection, count)
        began = time.perf_counter()
        async with System(store=url) as system:
            times = {"the start": time.perf_counter() - began}
            began = time.perf_counter()
            sessions = system.entities(Session)
            while await connection.fetch(IS_LEFT, 2.0):
                await asyncio.sleep(0.002)
            times[f"a pass that deletes {EXPIRED:,}"] = time.perf_counter() - began
            numbers = range(0, count - 100, count // SAMPLES)
            times["an ask that wakes an entity"] = await median_time(ask, numbers)
            times["a prefix scan of 100"] = await median_time(scan, numbers)
    return times


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--entities", type=int, default=10_000_000)
    parser.add_argument("--postgres", metavar="URL", help="a schema is made there, and dropped")
    options = parser.parse_args()
    if options.entities < SMALL:
        parser.error(f"--entities must be at least {SMALL}")
    for db in [SqliteTarget(), *([PostgresTarget(options.postgres)] if options.postgres else [])]:
        await measure(db, SMALL)  # so that neither store pays for the imports
        small, large = await measure(db, SMALL), await measure(db, options.entities)
        print(f"{db.driver:32}{SMALL:>14,}{options.entities:>14,}")
        for name in small:
            cells = f"{small[name] * 1000:11.2f} ms{large[name] * 1000:11.2f} ms"
            print(f"{name:32}{cells}{large[name] / small[name]:8.2f}x")


if __name__ == "__main__":
    asyncio.run(main())
