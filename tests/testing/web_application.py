"""A FastAPI application with a saga, tested as its author would test it."""

import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest import mock

import httpx
import numpy
import pytest
from fastapi import FastAPI
from pydantic import BaseModel, Field

from reactor import handler
from reactor.store import DurableActor, Every, Retry
from reactor.testing import EntityProbe, IdleAwareLoop

START = datetime(2030, 1, 1, tzinfo=UTC)
BODY = {"SKU": "tea", "price": "1.50", "deadline": "2030-01-03T00:00:00+02:00"}


class Purchase(BaseModel):
    sku: str = Field(alias="SKU")
    price: Decimal = Field(gt=0)
    deadline: datetime


class History(BaseModel):
    events: list[str] = []


class Bank(DurableActor[int]):
    @handler(retry=Retry(attempts=3, backoff=60, on=httpx.TransportError))
    async def charge(self, order: str, purchase: Purchase) -> None:
        raise httpx.ConnectError(f"try {self.letter.attempt}")

    def on_letter_failed(self, letter, error):
        order, purchase = letter.args
        self.system.entities(Order)[order].tell(Order.note, f"no {purchase.sku}: {error}")
        return True


class Order(DurableActor[History]):
    def place(self, purchase: Purchase) -> None:
        self.system.entities(Bank)["main"].tell(Bank.charge, self.key, purchase)
        self.remind("daily", Every(timedelta(days=1)), Order.note, "waiting")
        self.remind("deadline", purchase.deadline, Order._close)

    def note(self, event: str) -> None:
        self.state.events.append(event)

    def _close(self) -> None:
        self.note("closed")
        self.forget("daily")

    def history(self) -> History:
        return self.state


def client_of(system):
    app, orders = FastAPI(), system.entities(Order)
    system.entities(Bank)

    @app.post("/{key}")
    async def place(key: str, purchase: Purchase) -> None:
        await orders[key].once(key).ask(Order.place, purchase)

    @app.get("/{key}")
    def history(key: str) -> History:
        threading.Event().wait(0.02)  # real work, on one of anyio's threads
        return orders[key].ask(Order.history).result()

    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop")


@pytest.mark.reactor_store(date=START)
async def test_a_saga_ends_after_a_restart(system, clock, restart):
    async with client_of(system) as client:
        for _ in range(2):
            assert (await client.post("/1", json=BODY)).is_success
        assert (await client.get("/1")).json() == {"events": []}
    assert clock.date() == START
    await clock.advance(70)
    async with client_of(await restart(down=10)) as client:
        await clock.advance(timedelta(days=5))
        assert (await client.get("/1")).json() == {"events": ["no tea: try 3", "waiting", "closed"]}


class Embedding(BaseModel, arbitrary_types_allowed=True):
    vector: numpy.ndarray


class Index(DurableActor[int]):
    def add(self, weights: numpy.ndarray, *, found: dict[str, Embedding]) -> None: ...


@pytest.mark.reactor_store
async def test_a_probe_compares_arrays(system, clock):
    probe, ones = EntityProbe(system, Index), numpy.ones(3)

    async def expect(weights, vector):
        index, found = system.entities(Index)[1], {"a": Embedding(vector=ones)}
        await system.store.call(lambda: index.tell(Index.add, ones, found=found))
        await probe.expect(Index.add, weights, found={"a": Embedding(vector=vector)})

    await expect(ones, ones)
    await expect(mock.ANY, ones)
    for other in [(ones * 2, ones), (ones, ones * 2), (ones[:2], ones), (1, ones)]:
        with pytest.raises(AssertionError, match="expected add"):
            await expect(*other)


def test_a_naive_date_is_refused():
    with pytest.raises(ValueError, match="with a time zone"):
        IdleAwareLoop(date=datetime(2030, 1, 1))
