"""Keywords for procedures, and in letters whose handler has changed while they waited."""

import asyncio
from decimal import Decimal

import msgspec

from reactor.store import DurableActor


class Seen(msgspec.Struct):
    lines: list[str] = []


class OldTill(DurableActor[Seen], table="till"):
    def plan(self) -> None:
        self.remind("rent", 60, OldTill._pay, 5, memo="rent", fee=Decimal("0.5"))

    def _pay(self, cents: int, fee: Decimal = Decimal(0), memo: str = "") -> None: ...


class NewTill(DurableActor[Seen], table="till"):
    def _pay(
        self, cents: int, charge: Decimal = Decimal(0), currency: str = "EUR", memo: str = ""
    ) -> None:
        self.state.lines.append(f"{cents} {charge!r} {currency} {memo}")

    def order(self) -> None:
        self.ref.tell(NewTill.note, "told", loudly=True)

    def note(self, line: str, *, loudly: bool = False) -> None:
        self.state.lines.append(line.upper() if loudly else line)

    def read(self) -> list[str]:
        return self.state.lines


async def test_a_letter_keeps_its_keywords_through_an_upgrade(db):
    async with db.system() as system:
        await system.entities(OldTill)["a"].ask(OldTill.plan)
    await db.execute("UPDATE reactor_records SET due = 1 WHERE name = 'reminder:till'")
    async with db.system() as system:
        till = system.entities(NewTill)["a"]
        await till.ask(NewTill.order)
        while len(lines := await till.ask(NewTill.read)) < 2:
            await asyncio.sleep(0.002)
    assert sorted(lines) == ["5 Decimal('0.5') EUR rent", "TOLD"]


async def test_a_procedure_and_its_action_take_keywords(db):
    shipped = {}

    async def order(*, item):
        await store.call(reserve, item, count=2)
        store.after_commit(shipped.update, item=item)

    async def reserve(item, *, count):
        await store.table("reserved", int).put(item, count)

    async with db.system() as system:
        store = system.store
        await store.call(order, item="tea")
        assert (await store.table("reserved", int).get("tea"), shipped) == (2, {"item": "tea"})
