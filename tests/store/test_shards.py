"""The store's side of a cluster. Each test assigns the shards itself, to control the order."""

import asyncio
import contextlib
import random

import pytest

from reactor import System
from reactor.store import CommitUnknown, Fenced, Storage, StoreError, StoreInUse
from tests.store.nodes import ALL, A, B, ask, node, shard_of, take
from tests.store.support import Account, Relay, delivered, failures, letters, until
from tests.support import Gate, python


async def waiters(server):
    return (await server.execute("SELECT count(*) FROM pg_locks WHERE NOT granted"))[0][0]


# Fencing


@pytest.mark.parametrize("write", ["state", "reminder", "tell", "table"])
async def test_a_former_owner_cannot_write(server, logs, write):
    async def change(account):
        if write == "state":
            account.deposit(1)
        elif write == "reminder":
            account.note_later("n", 100, "late")
        elif write == "tell":
            account.system.entities(Account)[B].tell(Account.deposit, 1)
        else:
            await account.system.store.table("t", int).put("k", 1)

    async with node(server.url, lease=100) as old, node(server.url) as new:
        await take(old, ALL, 1)
        await ask(old, A, Account.deposit, 5)
        await take(new, [shard_of(A)], 2)
        for _ in range(2):
            with pytest.raises(Fenced, match=rf"shard {shard_of(A)} of Account .* token 1 is"):
                await ask(old, A, Account.run, change)
        assert await server.execute("SELECT name FROM reactor_records") == [("entity:Account",)]
        assert await ask(new, A, Account.deposit, 1) == 6
        assert await ask(old, B, Account.deposit, 1) == 1
    assert len(logs.take("has a new owner")) == 1


async def test_a_write_in_flight_ends_before_the_shard_is_taken(server):
    async with node(server.url) as old, node(server.url) as new:
        await take(old, ALL, 1)
        await ask(old, A, Account.deposit, 5)
        async with server.stalled():
            reply = ask(old, A, Account.deposit, 1)
            await until(lambda: waiters(server), 1)
            taking = asyncio.create_task(take(new, ALL, 2))
            await until(lambda: waiters(server), 2)
        await taking
        assert (await ask(new, A, Account.balance), await reply) == (6, 6)


async def test_a_spared_owner_writes_until_it_is_no_longer_named(server, logs):
    other = next(key for key in range(100) if shard_of(key) == shard_of(A))
    async with node(server.url, lease=100) as old, node(server.url) as new:
        await take(old, ALL, 1)
        await take(new, ALL, 2, spared=[1])
        assert await ask(old, A, Account.deposit, 5) == 5
        assert await ask(new, other, Account.deposit, 7) == 7
        await Account.__extension__.hand_over(old, Account)
        await take(new, ALL, 2)
        assert await failures(ask(old, A, Account.deposit, 1)) == [Fenced]
        assert await ask(new, other, Account.deposit, 1) == 8
        with pytest.raises(Fenced, match=r"under the token 2, .* the older 1"):
            await take(old, ALL, 1)
    assert logs.take("has a new owner")


async def test_a_write_has_the_token_of_its_load(server, logs):
    async with node(server.url, lease=100) as first, node(server.url) as second:
        await take(first, ALL, 1)
        await ask(first, A, Account.deposit, 5)
        await take(second, ALL, 2)
        await ask(second, A, Account.deposit, 1)
        await take(first, ALL, 3)
        assert await failures(ask(first, A, Account.note_later, "n", 100, "stale")) == [Fenced]
        assert await ask(first, A, Account.balance) == 6
        Account.__extension__.drop_shards(first, Account, ALL)
        with pytest.raises(Fenced, match="does not own shard"):
            await ask(first, B, Account.balance)
    assert logs.take("has a new owner")


async def test_a_former_owner_soon_ceases_to_answer_from_memory(server, logs):
    async with node(server.url, lease=0.1) as old, node(server.url) as new:
        await take(old, ALL, 1)
        await ask(old, A, Account.deposit, 5)
        await take(new, ALL, 2)
        await until(lambda: failures(ask(old, A, Account.balance)), [Fenced])
    logs.take("has a new owner")


async def test_a_former_owner_cannot_use_up_a_letter(server, logs):
    class Slow(Account):
        async def take(self, cents: int) -> None:
            if self.system is old:
                await gate()
                raise ValueError("so that it would be set aside")
            self.deposit(cents)

    async def is_refused():
        return bool(logs.take("cannot deliver a letter"))

    gate = Gate()
    async with node(server.url, attempts=1, lease=100) as old, node(server.url) as new:
        await take(old, ALL, 1, cls=Slow)
        await old.store.call(old.entities(Slow)[A].tell, Slow.take, 5)
        await gate.reached.wait()
        await take(new, ALL, 2, cls=Slow)
        await delivered(new, Slow)
        gate.open()
        await until(is_refused)
        assert await new.entities(Slow)[A].ask(Slow.balance) == 5
        assert await letters(new, Slow) == []
    assert logs.take("has a new owner") and logs.take("set aside")


async def test_a_stopped_cluster_may_start_again_on_another_etcd(server):
    for token in (100, 1):
        async with node(server.url) as system:
            await take(system, ALL, token)
            await ask(system, A, Account.deposit, 1)
    assert await server.values("entity:Account") == [{"cents": 2, "notes": []}]


# Lost connections


@pytest.mark.tooling
async def test_a_node_that_falls_silent_within_a_commit_holds_no_lock(server, logs):
    async def deposit(account):
        await account.system.store.table("t", int).put("k", account.deposit(1))

    relay = Relay(server)
    async with relay.url() as url, node(url, lease=100, timeout=2) as old, node(server.url) as new:
        await take(old, ALL, 1)
        await ask(old, A, Account.deposit, 5)
        relay.will_lose = "end"
        reply = ask(old, A, Account.run, deposit)
        await until(lambda: server.values("table:t"), [6])
        await take(new, ALL, 2)
        await ask(new, A, Account.run, deposit)
        assert await server.values("table:t") == [7]
        relay.cut()
        assert await failures(reply) == [CommitUnknown]
        relay.is_down = False
    assert logs.take("cannot be learnt")


@pytest.mark.parametrize(("lost", "balance"), [("answer", 6), ("request", 5)])
@pytest.mark.tooling
async def test_each_node_learns_the_fate_of_its_own_commit(server, lost, balance):
    async def is_lost():
        return relay.loses is not None and await server.values("entity:Account") == [
            {"cents": balance, "notes": []}
        ]

    relay = Relay(server)
    async with relay.url() as url, node(url, lease=100) as one, node(server.url) as two:
        await take(one, ALL, 1)
        await ask(one, A, Account.deposit, 5)
        relay.will_lose = lost
        reply = ask(one, A, Account.deposit, 1)
        await until(is_lost)
        for number in range(3):
            await two.store.table("t", int).put("k", number)
        relay.cut()
        relay.is_down = False
        assert await reply == 6
        assert await ask(one, A, Account.deposit, 10) == 16


# Letters


async def test_letters_reach_the_owner_at_once_and_in_order(server, monkeypatch):
    def send(account, first):
        for number in range(first, first + 3):
            account.system.entities(Account)[B].tell(Account.note, str(number))

    monkeypatch.setattr("reactor.store._letters.scheduler.SWEEP_INTERVAL", 1000)
    async with node(server.url) as one, node(server.url) as two:
        for turn, sender in enumerate([two, one, two, one]):
            await take(sender, [shard_of(A)], turn + 1)
            await ask(sender, A, Account.call, send, 3 * turn)
            await sender.entities(Account)[A].stop()
        await take(two, [shard_of(B)], 1)
        await delivered(two)
        await ask(one, A, Account.call, send, 12)
        await delivered(two)
        assert await ask(two, B, Account.notes) == [str(number) for number in range(15)]


async def test_a_reminder_that_a_spared_owner_sets_wakes_the_new_one(server, monkeypatch):
    monkeypatch.setattr("reactor.store._letters.scheduler.SWEEP_INTERVAL", 1000)
    async with node(server.url) as old, node(server.url) as new:
        await take(old, ALL, 1)
        await ask(old, A, Account.balance)
        old.store._stop_delivering()  # as a node that leaves does
        await take(new, ALL, 2, spared=[1])
        await ask(old, A, Account.note_later, "n", 0.01, "due")
        await delivered(new)
        assert await ask(new, A, Account.notes) == ["due"]


async def test_a_node_that_reconnects_finds_the_letters_it_has_not_heard_of(server, monkeypatch):
    monkeypatch.setattr("reactor.store._letters.scheduler.SWEEP_INTERVAL", 1000)
    relay = Relay(server)
    async with relay.url() as url, node(url, lease=0.1) as owner, node(server.url) as other:
        await take(owner, ALL, 1)
        await ask(owner, A, Account.balance)
        relay.cut()
        await other.store.call(other.entities(Account)[A].tell, Account.deposit, 1)
        relay.is_down = False
        await delivered(other)
        assert await ask(owner, A, Account.balance) == 1


async def test_a_sweep_is_not_crowded_out_by_the_letters_of_others(server, monkeypatch):
    def send():
        for key in [A] * 50 + [B]:
            system.entities(Account)[key].tell(Account.deposit, 1)

    monkeypatch.setattr("reactor.store._letters.scheduler.QUEUE_CAPACITY", 4)
    async with node(server.url) as system:
        await system.store.call(send)
        await take(system, [shard_of(B)], 1)
        await until(lambda: ask(system, B, Account.balance), 1)
        assert [letter.key for letter in await letters(system)] == [A] * 50


# Tables


async def test_nodes_that_fight_over_records_lose_nothing_and_see_one_moment(server):
    async def move(table, payer, payee):
        await table.put(payer, await table.get(payer, 0) - 1)
        await table.put(payee, await table.get(payee, 0) + 1)
        for key in (payer, payee):
            if await table.get(key) == 0:
                await table.delete(key)

    async def audit(table):
        sums.add(sum([await table.get(key, 0) for key in range(4)]))
        sums.add(sum([value async for _, value in table.scan()]))

    async def work(system, seed):
        table, choose = system.store.table("t", int), random.Random(seed)
        for _ in range(5):
            payer, payee = choose.sample(range(4), 2)
            await system.store.call(move, table, payer, payee)
            expected[payer] -= 1
            expected[payee] += 1
            await system.store.call(audit, table)

    sums, expected = set(), [0] * 4
    async with node(server.url) as one, node(server.url) as two:
        await asyncio.gather(*[work((one, two)[seed % 2], seed) for seed in range(6)])
        assert [await one.store.table("t", int).get(key, 0) for key in range(4)] == expected
    assert sums == {0}


@pytest.mark.tooling
@pytest.mark.parametrize("change", ["update", "insert", "delete"])
@pytest.mark.parametrize("then", ["write", "read", "scan"])
async def test_a_change_on_another_node_has_a_transaction_redone(server, change, then):
    async def value_of(name):
        table = one.store.table(name, int)
        if then == "scan":
            return dict([each async for each in table.scan()]).get("k")
        return await table.get("k")

    async def procedure():
        first = await value_of("x")
        await gate()
        if then == "write":
            await one.store.table("copy", int).put("k", first or 0)
        else:
            pairs.append((first, await value_of("y")))
        return first

    async def set_both(value):
        for table in two.store.table("x", int), two.store.table("y", int):
            await (table.delete("k") if value is None else table.put("k", value))

    gate, pairs = Gate(), []
    before, after = {"update": (1, 2), "insert": (None, 2), "delete": (1, None)}[change]
    async with node(server.url) as one, node(server.url) as two:
        await two.store.call(set_both, before)
        call = asyncio.create_task(one.store.call(procedure))
        await gate.reached.wait()
        await two.store.call(set_both, after)
        gate.open()
        assert await call == after
    assert pairs == ([] if then == "write" else [(after, after)])


async def test_write_skew_between_nodes_is_refused(server):
    async def book(system, name):
        table = system.store.table("seats", int)
        is_free = not [each async for each in table.scan()]
        await gates[name]()
        if is_free:
            await table.put(name, 1)
        return is_free

    gates = {A: Gate(), B: Gate()}
    async with node(server.url) as one, node(server.url) as two:
        calls = asyncio.gather(one.store.call(book, one, A), two.store.call(book, two, B))
        for gate in gates.values():
            await gate.reached.wait()
        async with server.stalled():
            for gate in gates.values():
                gate.open()
            await until(lambda: waiters(server), 2)
        assert sorted(await calls) == [False, True]


async def test_a_conflict_fails_nothing_else_in_its_batch(server):
    async def count(account):
        table = account.system.store.table("t", int)
        runs.append(await table.get("k", 0))
        await gate()
        await table.put("k", runs[-1] + 1)
        account.pay(B, 1)

    async def bystander(account):
        await gate()
        return account.deposit(1)

    gate, runs = Gate(), []
    async with node(server.url) as one, node(server.url) as two:
        await take(one, ALL, 1)
        await asyncio.gather(*[ask(one, key, Account.balance) for key in range(20)])
        others = [ask(one, key, Account.run, bystander) for key in range(20)]
        counting = ask(one, A, Account.run, count)
        await until(lambda: asyncio.sleep(0, runs), [0])
        await two.store.table("t", int).put("k", 10)
        gate.open()
        assert await asyncio.gather(counting, *others) == [None] + [1] * 20
        await delivered(one)
        assert [await ask(one, key, Account.balance) for key in (A, B)] == [-1, 1]
    assert (runs, await server.values("table:t")) == ([0, 10], [11])


@pytest.mark.tooling
@pytest.mark.parametrize("turns", ["hold", "are ignored"])
async def test_changes_to_one_record_share_commits_and_none_is_lost(server, monkeypatch, turns):
    async def join(table, number):
        """Some calls only read, some fail, and some read a row that the previous one did not."""
        line = await table.get("line", [])
        if number % 7 == 0:
            copy = await table.get("copy", [])
            moments.add(copy == line[: len(copy)])
            await table.put("copy", line)
        if number % 5:
            await table.put("line", [*line, number])
        if number % 11 == 0:
            raise LookupError(line)
        return line

    async def call(system, number):
        try:
            seen[number] = await system.store.call(join, system.store.table("t", list), number)
        except LookupError as error:
            seen[number] = error.args[0]

    async def caller(system, numbers):
        for number in numbers:
            await call(system, number)

    seen, moments = {}, set()
    # Long enough for turns to be shared even on a slow machine.
    monkeypatch.setattr("reactor.store._commit.contention.SHARED_FOR", 5)
    if turns == "are ignored":  # as when they have run out
        monkeypatch.setattr("reactor.store._commit.shared.sql_arguments.rank_of", lambda since: 0.0)
    async with node(server.url) as one, node(server.url) as two:
        await asyncio.gather(*[caller((one, two)[n % 2], range(n, 120, 40)) for n in range(40)])
        line = await one.store.table("t", list).get("line")
    assert sorted(line) == [number for number in range(120) if number % 5 and number % 11]
    assert all(seen[number] == line[:place] for place, number in enumerate(line))
    assert all(each == line[: len(each)] for each in seen.values())
    assert moments == {True}


async def test_a_transaction_that_builds_on_a_refused_commit_is_redone(server, monkeypatch):
    """The other node's change gets the same version that the refused change would have had."""

    async def intrude():
        table = two.store.table("t", list)
        await table.put("k", [*await table.get("k", []), "other"])

    async def join(name):
        table = one.store.table("t", list)
        line = await table.get("k", [])
        tries.append(name)
        if len(tries) <= 6:  # each loses twice, and so lines up for the turn
            if await together.wait() == 0:
                await two.store.call(intrude)
            await together.wait()
        elif len(tries) == 8:  # the second in the turn, which makes way before its commit
            await two.store.call(intrude)
        elif len(tries) == 9:
            await one.store.checkpoint()
        await table.put("k", [*line, name])

    tries, together = [], asyncio.Barrier(3)
    monkeypatch.setattr("reactor.store._commit.contention.SHARED_FOR", 5)
    monkeypatch.setattr("reactor.store._commit.shared.sql_arguments.rank_of", lambda since: 0.0)
    async with node(server.url) as one, node(server.url) as two:
        await asyncio.gather(*[one.store.call(join, name) for name in "abc"])
    [line] = await server.values("table:t")
    assert sorted(line) == ["a", "b", "c", "other", "other", "other"]


async def test_a_long_transaction_is_not_starved_by_another_node(server):
    async def churn():
        while not call.done():
            await two.store.call(add, two, 1)
            moved.set()

    async def add(system, amount):
        table = system.store.table("t", int)
        await table.put("k", await table.get("k", 0) + amount)

    async def slow():
        runs.append(await add(one, 10**6))
        for _ in range(2):  # the first may have been on its way already
            moved.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(moved.wait(), 0.05)

    runs, moved = [], asyncio.Event()
    async with node(server.url) as one, node(server.url) as two:
        call = asyncio.create_task(one.store.call(slow))
        await asyncio.gather(call, churn())
    assert len(runs) < 10
    assert (await server.values("table:t"))[0] // 10**6 == 1


# Who may open the store


@pytest.mark.tooling
async def test_nodes_that_start_together_all_succeed(server):
    async def run(number):
        async with node(server.url) as system:
            await system.store.table("t", int).put(number, number)

    await asyncio.gather(*map(run, range(6)))
    assert await server.values("table:t") == list(range(6))


@pytest.mark.tooling
async def test_a_store_goes_from_one_program_to_a_cluster_and_back(server):
    def send(system, text):
        for key in range(8):
            system.entities(Account)[key].tell(Account.note, text)

    async def leave_letters(system, text):
        system.store._stop_delivering()
        await system.store.call(send, system, text)
        await system.store.table("t", str).put(text, text)

    async with server.system() as system:
        await system.entities(Account)[0].ask(Account.note_later, "n", 1000, "much later")
        await leave_letters(system, "lone")
    async with node(server.url) as system:
        await leave_letters(system, "four")
    async with node(server.url, name="renamed", shards=3) as system:
        await take(system, [0, 1, 2], 1)
        for key in range(8):
            await until(lambda key=key: ask(system, key, Account.notes), ["lone", "four"])
        await leave_letters(system, "three")
    async with server.system() as system:
        for key in range(8):
            await until(lambda key=key: ask(system, key, Account.notes), ["lone", "four", "three"])
        assert [letter.name for letter in await letters(system)] == ["n"]
        assert await server.values("table:t") == ["four", "lone", "three"]
    assert await server.execute("SELECT format FROM reactor_store") == [(2,)]


@pytest.mark.tooling
async def test_a_program_or_cluster_that_cannot_share_the_store_is_refused(server):
    async def refused(opening, match):
        with pytest.raises(StoreInUse, match=match):
            async with opening:
                pass

    async with node(server.url) as system:
        await asyncio.gather(
            refused(server.system(), "a cluster has .* open; join it"),
            refused(node(server.url, name="other"), "the cluster 'test' has .* of 'other'"),
            refused(node(server.url, shards=5), "with 4 shards, and this node has 5"),
        )
        done = await asyncio.to_thread(python, "-m", "reactor", "store", "load", server.url, "-")
        assert done.returncode and "a cluster has" in done.stderr
        await system.store.table("t", int).put("k", 1)
        done = await asyncio.to_thread(python, "-m", "reactor", "store", "dump", server.url)
        assert '"value":1' in done.stdout
    async with server.system():
        await refused(node(server.url), "a program that is no node of a cluster")
    await server.execute("UPDATE reactor_store SET format = 99")
    with pytest.raises(StoreError, match="has format 99"):
        async with node(server.url):
            pass


@pytest.mark.tooling
@pytest.mark.parametrize("first", ["program", "cluster"])
async def test_a_program_or_node_that_was_cut_off_and_replaced_answers_nothing(server, logs, first):
    @contextlib.asynccontextmanager
    async def opened(url, is_node):
        storage = Storage(url, lease=0.2, timeout=1)
        async with node(url, lease=0.2, timeout=1) if is_node else System(store=storage) as system:
            if is_node:
                await take(system, ALL, 1)
            yield system

    relay = Relay(server)
    async with relay.url() as url, opened(url, first == "cluster") as old:
        await ask(old, A, Account.deposit, 5)
        relay.cut()
        async with opened(server.url, first == "program") as new:
            await ask(new, A, Account.deposit, 1)
            assert await failures(ask(old, A, Account.balance)) == [StoreError]
        relay.is_down = False
        with pytest.raises(StoreInUse, match="has used the PostgreSQL store since"):
            await ask(old, A, Account.deposit, 100)
    assert await server.values("entity:Account") == [{"cents": 6, "notes": []}]
    assert logs.take("a checkpoint of 0 records failed")


async def test_a_cluster_needs_a_shared_store_that_is_written_at_once(server):
    for opening, match in [
        (node("sqlite:///:memory:"), "must be PostgreSQL"),
        (node(server.url, periodic=True), "cannot have a periodic store"),
    ]:
        with pytest.raises(ValueError, match=match):
            async with opening:
                pass
