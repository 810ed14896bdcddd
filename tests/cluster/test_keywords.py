"""Keywords between versions of one handler on two nodes."""

import types
from decimal import Decimal

import pytest

from reactor import Actor
from tests.cluster.test_messages import remote_entities


class Old:
    def added(self, cents: int, memo: str = "old") -> str:
        return f"{cents} {memo}"

    def renamed(self, cents: int, note: str = "", fee: Decimal = Decimal(0)) -> str:
        return f"{cents} {note} {fee!r}"

    def replaced(self, *, sms: bool = False) -> str:
        return f"sms {sms}"

    def required(self, cents: int) -> str:
        return f"{cents}"


class New:
    def added(self, cents: int, currency: str = "EUR", memo: str = "new", *, fee: int = 0) -> str:
        return f"{cents} {currency} {memo} {fee}"

    def renamed(self, cents: int, note: str = "", charge: Decimal = Decimal(0)) -> str:
        return f"{cents} {note} {charge!r}"

    def replaced(self, *, email: bool = False) -> str:
        return f"email {email}"

    def required(self, cents: int, *, to: str) -> str:
        return f"{cents} {to}"


def version(methods, base=Actor):
    return types.new_class("Till", (methods, base))


async def test_an_old_node_calls_a_new_one(etcd):
    async with remote_entities(etcd, version(New), version(Old)) as (_, tills):
        till = tills["a"]
        assert await till.ask(Old.added, 5, memo="rent") == "5 EUR rent 0"
        assert await till.ask(Old.renamed, 5, fee=Decimal(1)) == "5  Decimal('1')"
        with pytest.raises(TypeError, match="takes 'sms' where this one takes 'email'"):
            await till.ask(Old.replaced, sms=True)
        with pytest.raises(TypeError, match=r"missing a required.*'to'"):
            await till.ask(Old.required, cents=5)


async def test_a_new_node_calls_an_old_one(etcd):
    async with remote_entities(etcd, version(Old), version(New)) as (_, tills):
        till = tills["a"]
        assert await till.ask(New.added, 5, currency="USD", fee=1) == "5 old"
        assert await till.ask(New.added, fee=1, memo="rent", cents=5) == "5 rent"
        assert await till.ask(New.renamed, 5, charge=Decimal(1)) == "5  Decimal('1')"
        with pytest.raises(TypeError, match="unexpected keyword argument 'to'"):
            await till.ask(New.required, 5, to="ann")
        with pytest.raises(TypeError, match=r"the argument 'fee' of Till.added cannot be sent"):
            till.tell(New.added, 5, fee="1")
