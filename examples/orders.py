"""Orders that are paid from accounts, or expire. Kill it at any point and run it again.

    python orders.py deposit alice 50
    python orders.py place book-1 alice 30 --timeout 60
    python orders.py pay book-1
    python orders.py transfer shop bob 10
    python orders.py show book-1 alice shop bob

Between two commands nothing runs: the next one finds the timeouts that have come meanwhile.
"""

import argparse
import asyncio
import sys
import time
from typing import Literal

import msgspec

import reactor
from reactor import System
from reactor.store import DurableActor

SHOP = "shop"


class Refused(Exception):
    pass


class Balance(msgspec.Struct):
    cents: int = 0


class Account(DurableActor[Balance], table="accounts"):
    def deposit(self, cents: int) -> None:
        if cents <= 0:
            raise Refused("an amount must be positive")
        self.state.cents += cents

    def transfer(self, payee: str, cents: int) -> None:
        if not 0 < cents <= self.state.cents:
            raise Refused(f"{self.key} cannot pay {cents}")
        self.state.cents -= cents
        # Committed with the line above, and credited exactly once.
        self.system.entities(Account)[payee].tell(Account.deposit, cents)

    def charge(self, order: str, cents: int) -> None:
        """The money travels to the order, which passes it on or sends it back."""
        ref = self.system.entities(Order)[order]
        if cents <= self.state.cents:
            self.state.cents -= cents
            ref.tell(Order.receive, cents)
        else:
            ref.tell(Order.decline)

    def balance(self) -> int:
        return self.state.cents


class Purchase(msgspec.Struct):
    status: Literal["unknown", "open", "paying", "paid", "expired"] = "unknown"
    customer: str = ""
    cents: int = 0


class Order(DurableActor[Purchase], table="orders"):
    def place(self, customer: str, cents: int, timeout: float) -> None:
        self._require("unknown")
        if cents <= 0:
            raise Refused("an amount must be positive")
        self.state = Purchase("open", customer, cents)
        self.remind("payment", timeout, Order._expire)

    def pay(self) -> None:
        self._require("open")
        self.state.status = "paying"
        account = self.system.entities(Account)[self.state.customer]
        account.tell(Account.charge, self.key, self.state.cents)

    def receive(self, cents: int) -> None:
        in_time = self.state.status == "paying"
        if in_time:
            self.state.status = "paid"
            self.forget("payment")
        payee = SHOP if in_time else self.state.customer
        self.system.entities(Account)[payee].tell(Account.deposit, cents)

    def decline(self) -> None:
        if self.state.status == "paying":
            self.state.status = "open"

    def status(self) -> str:
        return self.state.status

    def _expire(self) -> None:
        self.state.status = "expired"

    def _require(self, status: str) -> None:
        if self.state.status != status:
            raise Refused(f"order {self.key} is {self.state.status}")


async def settle(system: System) -> None:
    """A server would just go on running. A command waits for the letters that are due."""
    quiet = 0
    while quiet < 2:  # twice, as one may have begotten another where we had looked already
        letters = [each for cls in (Order, Account) async for each in system.store.letters(cls)]
        due = [each for each in letters if each.kind != "failed" and (each.due or 0) <= time.time()]
        quiet = 0 if due else quiet + 1
        await asyncio.sleep(0.01)


async def run(system: System, options: argparse.Namespace) -> None:
    accounts, orders = system.entities(Account), system.entities(Order)
    await settle(system)
    if options.command == "deposit":
        await accounts[options.account].ask(Account.deposit, options.cents)
    elif options.command == "transfer":
        await accounts[options.payer].ask(Account.transfer, options.payee, options.cents)
    elif options.command == "place":
        await orders[options.order].ask(Order.place, options.payer, options.cents, options.timeout)
    elif options.command == "pay":
        await orders[options.order].ask(Order.pay)
    else:
        for name in options.names:
            status = await orders[name].ask(Order.status)
            print(
                name, await accounts[name].ask(Account.balance) if status == "unknown" else status
            )
    await settle(system)


def main() -> None:
    parser = argparse.ArgumentParser(description="Orders that are paid from accounts, or expire.")
    parser.add_argument("--store", default="sqlite:///orders.db")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, arguments in {
        "deposit": ["account", "cents"],
        "transfer": ["payer", "payee", "cents"],
        "place": ["order", "payer", "cents"],
        "pay": ["order"],
    }.items():
        command = commands.add_parser(name)
        for argument in arguments:
            command.add_argument(argument, type=int if argument == "cents" else str)
    commands.choices["place"].add_argument("--timeout", type=float, default=900, help="seconds")
    commands.add_parser("show").add_argument("names", nargs="+", help="orders and accounts")
    options = parser.parse_args()
    try:
        reactor.run(lambda system: run(system, options), store=options.store)
    except Refused as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
