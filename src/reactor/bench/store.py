"""The workloads of the store, on SQLite, and on PostgreSQL if `REACTOR_BENCH_POSTGRES` is a URL."""

import asyncio
import contextlib
import gc
import importlib.util
import os
import tracemalloc
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any

import msgspec
import uvloop

from reactor import Actor, Ref, System
from reactor.bench._databases import Database, PostgresTarget, SqliteTarget
from reactor.bench._model import Contender, Sample, Settings, Workload, expect, sized
from reactor.bench.actors import BATCH, rate
from reactor.store import DurableActor, Storage

UPSERT = "INSERT INTO totals VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET data = excluded.data"
ACTIVE = 1000
CACHE = 10_000


class Total(msgspec.Struct):
    n: int = 0


class Order(Total):
    lines: list[str] = msgspec.field(default_factory=lambda: [f"item {n:4}" for n in range(100)])


class Durable(DurableActor[Total]):
    def add(self, k: int) -> int:
        self.state.n += k
        return self.state.n

    def pass_on(self, key: int, count: int) -> None:
        recipient = self.system.entities(Durable)[key]
        for _ in range(count):
            recipient.tell(Durable.add, 1)

    def pass_to_all(self, count: int) -> None:
        for key in range(count):
            self.pass_on(key, 1)


class Large(DurableActor[Order]):
    def add(self, k: int) -> int:
        self.state.n += k
        return self.state.n


class NotDurable(Actor):
    def __init__(self) -> None:
        self.state = Total()

    def add(self, k: int) -> int:
        self.state.n += k
        return self.state.n


@contextlib.asynccontextmanager
async def _system(db: Database, settings: Settings, **options: Any) -> AsyncIterator[System]:
    async with (
        db.empty() as url,
        System(transport=settings.transport, store=Storage(url, **options)) as system,
    ):
        yield system


async def _commit_each(db: Database, keys: int, state: type[Total], seconds: float) -> Sample:
    """Time the baseline, which keeps its states in memory and commits one statement per update.

    The keys are divided among the database's writers.
    """
    states, encode = [state() for _ in range(keys)], msgspec.msgpack.Encoder().encode
    updates = [number % keys for number in range(max(keys, BATCH))]
    async with db.empty() as url, contextlib.AsyncExitStack() as stack:
        count = min(db.writers, keys)
        writers = [await stack.enter_async_context(db.connected(url)) for _ in range(count)]
        await writers[0].fetch("CREATE TABLE totals (key INTEGER PRIMARY KEY, data BYTEA)")

        async def write(place: int) -> None:
            fetch = writers[place].fetch
            for key in updates[place::count]:
                states[key].n += 1
                await fetch(UPSERT, key, encode(states[key]))

        async def batch() -> None:
            await asyncio.gather(*map(write, range(count)))

        value = await rate(batch, len(updates), seconds)
        rows = await writers[0].fetch("SELECT data FROM totals ORDER BY key")
        expect([data for (data,) in rows], list(map(encode, states)))
        return Sample(value)


async def _callers(system: System, cls: Any, count: int, each: int, seconds: float) -> Sample:
    """Time `count` callers. Each has an entity of its own, and waits for every reply."""
    total, refs = 0, [system.entities(cls)[key] for key in range(count)]

    async def caller(ref: Ref[Any]) -> None:
        add = cls.add
        for _ in range(each):
            last = await ref.ask(add, 1)
        expect(last, total)

    async def batch() -> None:
        nonlocal total
        total += each
        await asyncio.gather(*map(caller, refs))

    return Sample(await rate(batch, count * each, seconds))


async def _group_commit(
    db: Database, cls: type, count: int, each: int, contender: str, settings: Settings
) -> Sample:
    if contender == "casty":
        from reactor.bench import _casty

        return await _casty.callers(db, cls is Large, count, each, settings.seconds)
    if contender != "reactor":
        return await _commit_each(db, count, Order if cls is Large else Total, settings.seconds)
    async with _system(db, settings) as system:
        return await _callers(system, cls, count, each, settings.seconds)


async def durable(db: Database, contender: str, settings: Settings) -> Sample:
    """1,000 callers update 1,000 durable entities; beside a commit for each update"""
    each = sized(20, settings) // settings.scale
    return await _group_commit(db, Durable, ACTIVE * settings.scale, each, contender, settings)


async def durable_large(db: Database, contender: str, settings: Settings) -> Sample:
    """the same with a state of 1 KB, in 100 strings"""
    return await _group_commit(db, Large, ACTIVE * settings.scale, 2, contender, settings)


async def durable_model(db: Database, contender: str, settings: Settings) -> Sample:
    """1,000 callers update Pydantic states of 1 KB, in 100 strings; beside the same as Structs"""
    from reactor.bench._pydantic_states import ModelOrders

    cls = ModelOrders if contender == "reactor" else Large
    return await _group_commit(db, cls, sized(ACTIVE, settings), 2, "reactor", settings)


async def durable_models(db: Database, contender: str, settings: Settings) -> Sample:
    """the same with states of 1 KB in a list of 30 small models"""
    from reactor.bench._pydantic_states import ModelBaskets, StructBaskets

    cls = ModelBaskets if contender == "reactor" else StructBaskets
    return await _group_commit(db, cls, sized(ACTIVE, settings), 2, "reactor", settings)


async def durable_1(db: Database, contender: str, settings: Settings) -> Sample:
    """one caller, who waits for each commit"""
    return await _group_commit(db, Durable, 1, BATCH, contender, settings)


async def _once(db: Database, count: int, each: int, contender: str, settings: Settings) -> Sample:
    """Time `count` callers whose every ask has a new token, and check a repeat of the last."""
    if contender != "reactor":
        return await _group_commit(db, Durable, count, each, "reactor", settings)
    async with _system(db, settings) as system:
        total, refs = 0, [system.entities(Durable)[key] for key in range(count)]

        async def caller(ref: Ref[Durable]) -> None:
            add = Durable.add
            for number in range(total - each, total):
                last = await ref.once(f"request-{number}").ask(add, 1)
            expect(last, total)

        async def batch() -> None:
            nonlocal total
            total += each
            await asyncio.gather(*map(caller, refs))

        value = await rate(batch, count * each, settings.seconds)
        expect(await refs[0].once("request-0").ask(Durable.add, 1), 1)
        return Sample(value)


async def once(db: Database, contender: str, settings: Settings) -> Sample:
    """1,000 callers ask 1,000 durable entities through `once`; beside plain durable asks"""
    each = sized(20, settings) // settings.scale
    return await _once(db, ACTIVE * settings.scale, each, contender, settings)


async def once_1(db: Database, contender: str, settings: Settings) -> Sample:
    """the same with one caller, who waits for each commit"""
    return await _once(db, 1, BATCH, contender, settings)


async def durable_periodic(db: Database, contender: str, settings: Settings) -> Sample:
    """ask a durable entity in the periodic mode; beside one that is not durable"""
    async with _system(db, settings, periodic=True) as system:
        cls = Durable if contender == "reactor" else NotDurable
        return await _callers(system, cls, 1, 10 * BATCH, settings.seconds)


async def durable_tell(db: Database, contender: str, settings: Settings) -> Sample:
    """durable tells from one entity to another, 1,000 to a commit; beside a commit for each"""
    if contender != "reactor":
        return await _commit_each(db, 1, Total, settings.seconds)
    async with _system(db, settings) as system:
        total, burst, entities = 0, BATCH * settings.scale, system.entities(Durable)

        async def batch() -> None:
            nonlocal total
            total += burst
            await entities[0].ask(Durable.pass_on, 1, burst)
            while (arrived := await entities[1].ask(Durable.add, 0)) < total:
                await asyncio.sleep(0.001)
            expect(arrived, total)

        return Sample(await rate(batch, burst, settings.seconds))


async def durable_fan_out(db: Database, contender: str, settings: Settings) -> Sample:
    """a durable tell to each of 1,000 entities, in one commit; beside a commit for each"""
    count = ACTIVE * settings.scale
    if contender != "reactor":
        return await _commit_each(db, count, Total, settings.seconds)
    async with _system(db, settings) as system:
        rounds, entities = 0, system.entities(Durable)

        async def batch() -> None:
            nonlocal rounds
            rounds += 1
            await entities[count].ask(Durable.pass_to_all, count)
            for key in reversed(range(count)):
                while await entities[key].ask(Durable.add, 0) < rounds:
                    await asyncio.sleep(0.001)

        value = await rate(batch, count, settings.seconds)
        expect({await entities[key].ask(Durable.add, 0) for key in range(count)}, {rounds})
        return Sample(value)


async def table(db: Database, contender: str, settings: Settings) -> Sample:
    """1,000 callers' procedures each update a record; beside a commit for each update"""
    count = ACTIVE * settings.scale
    if contender != "reactor":
        return await _commit_each(db, count, Total, settings.seconds)
    async with _system(db, settings) as system:
        totals, rounds = system.store.table("totals", Total), 0

        async def add(key: int) -> int:
            total = await totals.get(key, Total())
            total.n += 1
            await totals.put(key, total)
            return total.n

        async def batch() -> None:
            nonlocal rounds
            rounds += 1
            calls = [system.store.call(add, key) for key in range(count)]
            expect(set(await asyncio.gather(*calls)), {rounds})

        return Sample(await rate(batch, count, settings.seconds))


async def durable_memory(db: Database, contender: str, settings: Settings) -> Sample:
    """peak memory for each place in the cache, with ten times more entities; beside all awake"""
    cache = sized(CACHE, settings) // (1 if settings.seconds >= 0.1 else 5)
    count, step = 10 * cache, cache // 10
    async with _system(db, settings, cache=cache if contender == "reactor" else count) as system:
        entities = system.entities(Durable)
        gc.collect()
        tracemalloc.start()
        try:
            for start in range(0, count, step):
                keys = range(start, start + step)
                replies = [entities[key].ask(Durable.add, key + 1) for key in keys]
                expect([await reply - 1 for reply in replies], list(keys))
            expect(await entities[0].ask(Durable.add, 1), 2)
            return Sample(tracemalloc.get_traced_memory()[1] / cache)
        finally:
            tracemalloc.stop()


StoreProgram = Callable[[Database, str, Settings], Coroutine[object, None, Sample]]


def databases() -> list[Database]:
    url = os.environ.get("REACTOR_BENCH_POSTGRES", "").strip()
    return [SqliteTarget(), PostgresTarget(url)] if url else [SqliteTarget()]


def workloads() -> dict[str, Workload]:
    def measure(program: StoreProgram, db: Database, contender: str, settings: Settings) -> Sample:
        return uvloop.run(program(db, contender, settings))

    def add(program: StoreProgram, db: Database, peer: str, unit: str = "ops/s") -> None:
        name = "pg-" * isinstance(db, PostgresTarget) + program.__name__.replace("_", "-")
        others = ("casty",) if program in (durable, durable_large, durable_1) else ()
        left_out = tuple(each for each in others if importlib.util.find_spec(each) is None)
        kinds = [kind for kind in ("reactor", peer, *others) if kind not in left_out]
        contenders: dict[str, Contender] = {
            kind: partial(measure, program, db, kind) for kind in kinds
        }
        found[name] = Workload(name, program.__doc__ or name, contenders, unit, left_out)

    found: dict[str, Workload] = {}
    for db in databases():
        for program in (durable, durable_large, durable_1, durable_tell, durable_fan_out, table):
            add(program, db, db.driver)
        for program in (once, once_1):
            add(program, db, "plain ask")
    for program in (durable_model, durable_models) if importlib.util.find_spec("pydantic") else ():
        add(program, SqliteTarget(), "Struct")
    add(durable_periodic, SqliteTarget(), "not durable")
    add(durable_memory, SqliteTarget(), "all awake", "bytes")
    return found
