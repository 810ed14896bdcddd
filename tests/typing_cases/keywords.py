"""Both checkers must flag exactly the lines marked "wrong"."""

from functools import partial
from typing import assert_type

import msgspec

from reactor import Actor, Entities, Ref, System
from reactor.store import DurableActor
from reactor.testing import Probe


class Account(Actor):
    def __init__(self, owner: str, *, limit: int = 0) -> None: ...

    def pay(self, cents: int, *, memo: str = "") -> int:
        self.after(1, Account.pay, 5, memo="again")
        self.every(1, Account.pay, 5, memo=5)  # wrong
        assert_type(self.spawn(partial(Account, limit=3), "child"), Ref[Account])
        return cents

    async def fetch(self, url: str, *, timeout: float = 1) -> bytes:
        return b""


class Counted(msgspec.Struct):
    count: int = 0


class Timer(DurableActor[Counted]):
    def ring(self, *, times: int) -> None:
        self.remind("again", 1, Timer.ring, times=2)
        self.remind("again", 1, Timer.ring, time=2)  # wrong


async def main(system: System) -> None:
    account = system.spawn(partial(Account, limit=3), "ann", name="first")
    assert_type(account, Ref[Account])
    assert_type(system.entities(partial(Account, "ann", limit=3), idle=5), Entities[Account])
    account.tell(Account.pay, cents=5, memo="rent")
    assert_type(await account.send(Account.pay, 5, memo="rent"), None)
    assert_type(await account.ask(Account.pay, 5, memo="rent"), int)
    assert_type(await account.ask(Account.pay, 5, timeout=1), int)
    assert_type(await account.ask(Account.fetch, url="a"), bytes)
    assert_type(await account.ask(partial(Account.fetch, timeout=5), "a"), bytes)
    await Probe(system, Account).expect(Account.pay, 5, memo="rent")
    await Probe(system, Account).expect(Account.pay, 5, timeout=1)

    account.tell(Account.pay, 5, memo=5)  # wrong
    account.tell(Account.pay, memo="rent")  # wrong
    await account.send(Account.pay, 5, note="rent")  # wrong
    await account.ask(Account.pay, 5, note="rent")  # wrong
    await Probe(system, Account).expect(Account.pay, 5, memo=5)  # wrong
    system.spawn(partial(Account, limit="3"), "ann")  # wrong
    system.spawn(partial(Account, limits=3), "ann")  # wrong
