"""Kill a bank with SIGKILL at random points, and check its books.

    python bench/store/kills.py sqlite:///kills.db postgresql://user@host/empty --kills 200

Each client makes a fixed series of transfers, one at a time: by a durable tell, by a reminder that
then tells, or by a procedure. Its progress is committed with each. So the balances must be exactly
what that many transfers give, and the progress at least what the client was told.

One reminder in four is never accepted, and `on_letter_failed` completes its transfer. Another is
accepted only at its second attempt. Each account also has a repeating reminder, whose beats must
rise, and which must still be there at the end.

Transfers by an ask go through `once`, and each start repeats every client's last. Those by a
durable tell pass through a `Parcel`, which holds the money in its state and then clears itself.
Each leaves a `Receipt`, which expires. No parcel or receipt may be left at the end.
"""

import argparse
import asyncio
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import time

import msgspec

import reactor
from reactor import handler
from reactor.store import DurableActor, Every, Retry, Storage

ACCOUNTS, CLIENTS = 16, 24
AUDIT_EVERY = 20  # the other starts are killed with the last one's letters still to deliver


class Books(msgspec.Struct):
    cents: int = 0
    progress: dict[int, int] = {}
    last_beat: float = 0
    repeated_beats: int = 0


class Refused(Exception):
    pass


class Account(DurableActor[Books]):
    def on_start(self) -> None:
        self.remind("beat", Every(0.05), Account._beat)

    def _beat(self) -> None:
        beat = self.letter.beat.timestamp()
        self.state.repeated_beats += beat <= self.state.last_beat
        self.state.last_beat = beat

    def pay(self, client: int, number: int, payee: int, cents: int) -> None:
        self.state.cents -= cents
        self.state.progress[client] = number
        if client % 3:
            self.system.entities(Parcel)[payee].tell(Parcel.fill, cents)
            self.system.entities(Receipt)[client, number].tell(Receipt.issue, cents)
        else:
            self.remind(f"{client} {number}", 0.01, Account._try, payee, cents, kind=number % 4)

    @handler(retry=Retry(attempts=2, backoff=0.005))
    def _try(self, payee: int, cents: int, *, kind: int) -> None:
        self._send(payee, cents)  # a failure takes this back
        if kind == 0 or (kind == 1 and self.letter.attempt == 1):
            raise Refused

    def on_letter_failed(self, letter, error) -> bool:
        if letter.method != "_try":
            return False
        self._send(*letter.args)
        return True

    def _send(self, payee: int, cents: int) -> None:
        self.system.entities(Account)[payee].tell(Account.credit, cents)

    def credit(self, cents: int) -> None:
        self.state.cents += cents

    def books(self) -> Books:
        return self.state


class Parcel(DurableActor[Books]):
    def fill(self, cents: int) -> None:
        if not self.state.cents:
            self.remind("deliver", 0.005, Parcel._deliver)
        self.state.cents += cents

    def _deliver(self) -> None:
        self.system.entities(Account)[self.key].tell(Account.credit, self.state.cents)
        self.clear_state()


class Receipt(DurableActor[Books], expire_after=0.1):
    def issue(self, cents: int) -> None:
        self.state.cents = cents
        self.remind("never", 3600, Receipt.issue, cents)


# Here, so that worker processes do it too: the planned refusals would flood the output.
logging.getLogger("reactor.store").setLevel(logging.ERROR)


def transfer(client, number):
    """Return the payer, the payee and the amount of a transfer."""
    chance = random.Random(number * CLIENTS + client)
    return *chance.sample(range(ACCOUNTS), 2), chance.randrange(1, 10**9)


def uses_table(client):
    return client % 3 == 2


async def bank(system, audit):
    accounts, table = system.entities(Account), system.store.table("books", Books)

    async def all_books():
        of_entities = [await accounts[key].ask(Account.books) for key in range(ACCOUNTS)]
        return of_entities + [await table.get(key, Books()) for key in range(ACCOUNTS)]

    async def move(client, number, payer, payee, cents):
        source, target = await table.get(payer, Books()), await table.get(payee, Books())
        source.cents -= cents
        source.progress[client] = number
        target.cents += cents
        await table.put(payer, source)
        await table.put(payee, target)

    async def pay(client, number):
        payer, payee, cents = transfer(client, number)
        await accounts[payer].once((client, number)).ask(Account.pay, client, number, payee, cents)

    async def work(client, number):
        if number and not uses_table(client):
            await pay(client, number)  # again
        while True:
            number += 1
            payer, payee, cents = transfer(client, number)
            if uses_table(client):
                await system.store.call(move, client, number, payer, payee, cents)
            else:
                await pay(client, number)
            os.write(1, b"%d %d\n" % (client, number))
            await asyncio.sleep(0)

    for cls in (Parcel, Receipt):
        system.entities(cls)
    quiet = 0
    while audit and quiet < 2:  # twice, as a reminder may become a tell between the two scans
        classes = (Account, Parcel, Receipt, Account)
        letters = [each for cls in classes async for each in system.store.letters(cls)]
        quiet = 0 if any(each.name != "beat" for each in letters) else quiet + 1
        await asyncio.sleep(0.01)
    books = await all_books()
    if audit:
        beats = [each async for each in system.store.letters(Account) if each.schedule]
        if len(beats) != ACCOUNTS or any(each.repeated_beats for each in books):
            sys.exit("a repeating reminder is lost, or a beat has taken effect twice")
        if [key for cls in (Parcel, Receipt) async for key, _ in system.store.scan(cls)]:
            sys.exit("a state is left that should have been cleared, or have expired")
    progress = [max(each.progress.get(client, 0) for each in books) for client in range(CLIENTS)]
    print(json.dumps([progress, [each.cents for each in books]]), flush=True)
    if not audit:
        await asyncio.gather(*map(work, range(CLIENTS), progress))


class Trial:
    def __init__(self, url, options):
        self.options = options
        self.command = [sys.executable, __file__, url, "--threads", str(options.threads)]
        self.command += ["--processes", str(options.processes), *["--periodic"] * options.periodic]
        self.told = [0] * CLIENTS

    def check_progress(self, progress):
        for client, (stored, told) in enumerate(zip(progress, self.told, strict=True)):
            if stored > told + 1 or (stored < told and not self.options.periodic):
                sys.exit(f"client {client} was told of transfer {told}, and {stored} is stored")
        self.told = progress

    def kill_once(self, chance):
        with tempfile.NamedTemporaryFile() as output:
            with subprocess.Popen([*self.command, "--role", "work"], stdout=output) as process:
                if chance.random() < 0.1:  # while it opens the store or recovers
                    time.sleep(chance.uniform(0.1, 0.5))
                else:
                    while not os.path.getsize(output.name) and process.poll() is None:
                        time.sleep(0.002)
                    time.sleep(chance.uniform(0, 0.15))
                if process.poll() is not None:
                    sys.exit("the bank ended by itself")
                process.kill()
            output.seek(0)
            lines = [line for line in output if line.endswith(b"\n")]
        if lines:
            self.check_progress(json.loads(lines[0])[0])
        for line in lines[1:]:
            client, self.told[client] = map(int, line.split())

    def audit(self):
        progress, balances = json.loads(subprocess.check_output([*self.command, "--role", "audit"]))
        self.check_progress(progress)
        expected = [0] * (2 * ACCOUNTS)
        for client, count in enumerate(progress):
            for number in range(1, count + 1):
                payer, payee, cents = transfer(client, number)
                expected[payer + ACCOUNTS * uses_table(client)] -= cents
                expected[payee + ACCOUNTS * uses_table(client)] += cents
        if balances != expected:
            sys.exit(f"the books are wrong: {balances}, and not {expected}")

    def run(self):
        chance = random.Random(self.options.seed)
        self.told = json.loads(subprocess.check_output([*self.command, "--role", "audit"]))[0]
        before = sum(self.told)
        for count in range(1, self.options.kills + 1):
            self.kill_once(chance)
            if count % AUDIT_EVERY == 0 or count == self.options.kills:
                self.audit()
        return sum(self.told) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("urls", nargs="+", metavar="URL", help="of a store for this alone")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--processes", type=int, default=0)
    parser.add_argument("--periodic", action="store_true", help="may lose, but stays consistent")
    parser.add_argument("--role", choices=["work", "audit"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    for url in options.urls:
        if options.role is None:
            count = Trial(url, options).run()
            print(f"{url.partition(':')[0]}: {options.kills} kills, {count} transfers, books exact")
        else:
            reactor.run(
                lambda system: bank(system, options.role == "audit"),
                store=Storage(url, periodic=options.periodic, interval=0.03, lease=0.1, cache=8),
                threads=options.threads,
                processes=options.processes,
            )


if __name__ == "__main__":
    main()
