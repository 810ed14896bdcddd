"""One node of the bank that `trial` runs. It hosts entities, and logs what its clients see.

All nodes are on one machine, so their times can be compared.
"""

import asyncio
import itertools
import json
import os
import sys
import time
import uuid

import msgspec

import reactor
from reactor import Actor, ActorStopped
from reactor.cluster import Cluster, ClusterError, Unavailable
from reactor.locks import LockLost
from reactor.store import DurableActor, StoreError

KEYS = range(10)
TILLS = range(2000, 2004)  # ledgers that are asked only through `once`
REMIND_EVERY = 10
PACE = 0.03


class Books(msgspec.Struct):
    count: int = 0
    last: dict[str, int] = {}  # each client's latest deposit
    applied: dict[str, int] = {}
    reminded: int = 0
    faults: list[str] = []


class Account(DurableActor[Books]):
    def __init__(self):
        self.life = uuid.uuid4().hex

    def deposit(self, client: str, number: int) -> tuple[str, int]:
        books = self.state
        if number <= books.last.get(client, -1):
            books.faults.append(f"{client} {number} came again, or late")
        books.count += 1
        books.last[client] = number
        books.applied[client] = books.applied.get(client, 0) + 1
        self.system.entities(Ledger)[self.key + 1000].tell(Ledger.enter, books.count)
        if books.count % REMIND_EVERY == 0:
            self.remind(str(books.count), 0.3, Account._reminded)
        return self.life, books.count

    def _reminded(self) -> None:
        self.state.reminded += 1

    def books(self) -> Books:
        return self.state


class Ledger(DurableActor[Books]):
    def enter(self, count: int) -> None:
        self.state.count += 1
        if count != self.state.count:
            self.state.faults.append(f"{count} came in place of {self.state.count}")

    def pay(self, client: str, number: int) -> int:
        books = self.state
        if number != books.applied.get(client, 0):
            books.faults.append(f"{client} {number} came again, or one before it was lost")
        books.applied[client] = number + 1
        return number

    def books(self) -> Books:
        return self.state


class Seat(Actor):
    """An entity with no stored state, so only the lease keeps two instances from answering."""

    def __init__(self):
        self.life = uuid.uuid4().hex

    def deposit(self, client: str, number: int) -> tuple[str, int]:
        return self.life, 0


async def serve(system, history):
    client = system.cluster.node

    def record(*fields):
        os.write(history, json.dumps(fields).encode() + b"\n")

    async def keep_asking(cls, key):
        ref = system.entities(cls)[key]
        for number in itertools.count():
            sent, life, count, outcome = time.monotonic(), None, 0, "done"
            try:
                life, count = await ref.ask(cls.deposit, client, number)
            except (ActorStopped, StoreError) as error:
                outcome, life = "refused" if type(error) is Unavailable else "unknown", repr(error)
            record("ask", cls.__name__, key, client, sent, time.monotonic(), outcome, life, count)
            await asyncio.sleep(PACE)

    async def keep_paying(key):
        till = system.entities(Ledger)[key]
        for number in itertools.count():
            answers = []
            while len(answers) <= number % 2:  # every other call is repeated even so
                sent, outcome, once = time.monotonic(), "done", till.once((client, number))
                try:
                    answers.append(await once.ask(Ledger.pay, client, number))
                except (ActorStopped, StoreError) as error:
                    outcome = repr(error)
                record("ask", "Ledger", key, client, sent, time.monotonic(), outcome, None, number)
                await asyncio.sleep(PACE)
            assert set(answers) == {number}

    async def keep_locking():
        while True:
            try:
                async with system.locks.mutex("vault") as grant:
                    for _ in range(5):
                        now = time.monotonic()
                        if not grant.lost:
                            record("held", client, grant.token, now)
                        await asyncio.sleep(PACE)
            except (LockLost, ClusterError):
                await asyncio.sleep(PACE)

    for cls in (Account, Ledger, Seat):
        system.entities(cls)
    print(client, flush=True)
    asking = [keep_asking(cls, key) for cls in (Account, Seat) for key in KEYS]
    await asyncio.gather(keep_locking(), *asking, *map(keep_paying, TILLS))


if __name__ == "__main__":
    path, store, settings = sys.argv[1:]
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    cluster = Cluster(**json.loads(settings))
    reactor.run(lambda system: serve(system, descriptor), cluster=cluster, store=store)
