"""Calls reach an actor wherever it lives."""

from reactor import Actor


class Ledger(Actor):
    def __init__(self, currency: str = "EUR") -> None:
        self.currency = currency

    def describe(self, cents: int) -> str:
        return f"{cents} {self.currency}"


async def test_a_constructor_gets_its_arguments(placement):
    async with placement as place:
        ledger = await place.actor(Ledger, "USD")
        assert await ledger.ask(Ledger.describe, 5) == "5 USD"
