"""Calls reach an actor wherever it lives, with their keywords and by any kind of method."""

import asyncio
import dataclasses
from decimal import Decimal
from functools import partial, partialmethod, singledispatchmethod
from typing import Generic, Protocol, TypeVar

import pytest

from reactor import Actor

T = TypeVar("T")


@dataclasses.dataclass
class Payee:
    name: str


class Ledger(Actor):
    def __init__(self, currency: str = "EUR", *, name: str = "main") -> None:
        self.title = f"{name} in {currency}"
        self.lines: list[str] = []

    def pay(
        self, cents: int, fee: Decimal = Decimal(0), memo: str = "", *, to: Payee | None = None
    ) -> str:
        self.lines.append(f"{cents} {fee!r} {memo} {to}")
        return self.lines[-1]

    async def pay_later(self, cents: int, *, memo: str) -> str:
        await asyncio.sleep(0)
        return self.pay(cents, memo=memo)

    def tag(self, /, *words: str, **labels: Decimal) -> str:
        return f"{words} {labels}"

    def fetch(self, url: str, timeout: float = 1.0) -> float:
        return timeout

    def plan(self) -> None:
        self.after(0, Ledger.pay, 7, memo="timer")

    async def read(self) -> tuple[str, list[str]]:
        return self.title, self.lines


async def lines_of(ledger, count):
    while len(lines := (await ledger.ask(Ledger.read))[1]) < count:
        await asyncio.sleep(0.002)
    return lines


async def test_keywords_reach_the_handler(placement):
    async with placement as place:
        ledger = await place.actor(Ledger)
        ledger.tell(Ledger.pay, cents=1)
        await ledger.send(Ledger.pay, 2, memo="skips the fee")
        await ledger.send(Ledger.pay, 3, to=Payee("inn"), fee=Decimal("0.10"), timeout=20)
        assert (
            await ledger.ask(Ledger.pay_later, memo="both", cents=4) == "4 Decimal('0') both None"
        )
        await ledger.ask(Ledger.plan)
        assert await lines_of(ledger, 5) == [
            "1 Decimal('0')  None",
            "2 Decimal('0') skips the fee None",
            "3 Decimal('0.10')  Payee(name='inn')",
            "4 Decimal('0') both None",
            "7 Decimal('0') timer None",
        ]
        tagged = await ledger.ask(
            Ledger.tag, "a", "b", "c", self=Decimal(1), method=Decimal(2), timeout=20
        )
        assert tagged == "('a', 'b', 'c') {'self': Decimal('1'), 'method': Decimal('2')}"


async def test_a_publication_carries_keywords(placement):
    async with placement as place:
        ledger = await place.actor(Ledger)
        await ledger.ask(Ledger.read)
        topic = place.system.topic("payments")
        topic.subscribe(ledger, Ledger.pay)
        assert topic.publish(5, to=Payee("inn")) == 1
        assert await lines_of(ledger, 1) == ["5 Decimal('0')  Payee(name='inn')"]


async def test_a_keyword_that_is_unknown_or_ambiguous_is_refused_at_the_call(placement):
    async with placement as place:
        ledger = await place.actor(Ledger)
        for verb in (ledger.tell, ledger.send, ledger.ask):
            with pytest.raises(TypeError, match="keyword 'note'; it takes cents, fee, memo, to"):
                verb(Ledger.pay, 1, note="x")
        for verb in (ledger.send, ledger.ask):
            with pytest.raises(TypeError, match=r"timeout= is ambiguous.*partial.*asyncio.timeout"):
                verb(Ledger.fetch, "a", timeout=5)
            with pytest.raises(TypeError, match="timeout= is ambiguous"):
                verb(Ledger.fetch, url="a", timeout=None)
        assert await ledger.ask(Ledger.fetch, "a", 2.0, timeout=20) == 2.0
        assert await ledger.ask(partial(Ledger.fetch, timeout=3.0), "a") == 3.0
        assert await ledger.ask(partial(Ledger.fetch, timeout=4.0), url="a", timeout=20) == 4.0
        assert await ledger.ask(Ledger.read) == ("main in EUR", [])


async def test_a_partial_gives_the_constructor_its_keywords(placement):
    async with placement as place:
        ledger = await place.actor(partial(Ledger, name="petty cash"), "USD")
        assert await ledger.ask(Ledger.read) == ("petty cash in USD", [])


class Sized(Protocol):
    def size(self) -> int: ...


class Box(Actor, Generic[T]):
    UNIT = "kg"

    def size(self) -> int:
        return 3

    @staticmethod
    def double(amount: Decimal) -> Decimal:
        return 2 * amount

    @classmethod
    async def label(cls, amount: int, *, space: str = " ") -> str:
        await asyncio.sleep(0)
        return f"{amount}{space}{cls.UNIT}"

    @singledispatchmethod
    def sort(self, item: object) -> str:
        return "other"

    @sort.register
    def _(self, item: Payee) -> str:
        return f"for {item.name}"

    def times(self, factor: int, amount: int) -> int:
        return factor * amount

    triple = partialmethod(times, 3)


async def test_every_kind_of_method_is_a_message(placement):
    async with placement as place:
        box = await place.actor(Box if place.is_durable or place.etcd else Box[int])
        assert await box.ask(Box.double, Decimal("1.5")) == Decimal(3)
        assert await box.ask(Box.label, 2, space="_") == "2_kg"
        assert [await box.ask(Box.sort, each) for each in (Payee("inn"), 1)] == ["for inn", "other"]
        assert await box.ask(Box.triple, 5) == 15
        assert await box.ask(Sized.size) == await box.ask(Box[int].size) == 3
