"""casty's durable actors, as a peer of the store. Only their workloads import this module.

The system has no cluster, so it opens no socket of its own and replicates nothing. Each reply waits
for casty's own SQL store, which commits one statement for each update. casty has no durable tell,
so it is no peer for letters.
"""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from casty import ActorSystem, Askable, Context, actor
from casty.stores import SQL

from reactor.bench._databases import Database
from reactor.bench._model import Sample, expect
from reactor.bench.actors import rate

PATIENCE = timedelta(minutes=5)  # a thousand writers queue for SQLite's one lock
LINES = tuple(f"item {n:4}" for n in range(100))


@dataclass(frozen=True)
class Add(Askable[int]):  # type: ignore[misc, unused-ignore]
    k: int


@dataclass(frozen=True)
class OrderState:
    n: int = 0
    lines: tuple[str, ...] = LINES


async def _total(context: Context[int, Add]) -> None:
    async for message in context.inbox:
        await context.state.set(context.state.value + message.k)
        message.reply_to.tell(context.state.value)


async def _order(context: Context[OrderState, Add]) -> None:
    async for message in context.inbox:
        state = context.state.value
        await context.state.set(OrderState(state.n + message.k, state.lines))
        message.reply_to.tell(context.state.value.n)


TOTALS = actor(initial=0, replicas=1, durable="write")(_total)
ORDERS = actor(initial=OrderState(), replicas=1, durable="write")(_order)


async def callers(db: Database, is_large: bool, count: int, each: int, seconds: float) -> Sample:
    """Time `count` callers, each with an actor of its own, and check the totals in a new system."""
    kind: Any = ORDERS if is_large else TOTALS
    total, keys = 0, [str(key) for key in range(count)]

    async def caller(ref: Any) -> None:
        for _ in range(each):
            last = await ref.ask(Add(1))
        expect(last, total)

    async def batch() -> None:
        nonlocal total
        total += each
        await asyncio.gather(*map(caller, refs))

    async with db.empty() as url, SQL(db.for_casty(url)) as store:
        async with ActorSystem(store=store, ask_timeout=PATIENCE, write_timeout=PATIENCE) as system:
            refs = [system.ref(kind, key) for key in keys]
            value = await rate(batch, count * each, seconds)
        async with ActorSystem(store=store) as system:
            expect({await system.ref(kind, key).ask(Add(0)) for key in keys}, {total})
    return Sample(value)
