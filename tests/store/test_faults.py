"""A disk that is full, a connection that is lost, a second program, and the periodic mode."""

import asyncio

import pytest

from reactor import System
from reactor.store import BadRecord, CommitUnknown, StoreError, StoreInUse
from tests.store.support import Account, Balance, Relay, delivered, failures, until
from tests.support import Gate, Recorder, python


async def test_a_failed_commit_rolls_back_every_transaction_that_saw_it(db, logs):
    async def copy():
        await table.put("copy", await table.get("a"))
        system.store.after_commit(pytest.fail)

    def tell(self):
        recorder.tell(Recorder.note, self.state.cents)
        reached.set()

    async def linger(self):
        self.deposit(1000)
        await gate()

    reached, gate = asyncio.Event(), Gate()
    async with db.system() as system:
        accounts, recorder = system.entities(Account), system.spawn(Recorder)
        table, account = system.store.table("t", int), accounts["a"]
        await asyncio.gather(account.ask(Account.deposit, 5), table.put("a", 1), table.get("copy"))
        async with db.stalled(then_refuse=True):
            doomed = [account.ask(Account.pay, "b", 2), asyncio.create_task(table.put("a", 2))]
            await asyncio.sleep(0)
            doomed += [asyncio.create_task(system.store.call(copy)), account.ask(Account.balance)]
            doomed += [account.ask(Account.call, tell)]
            lingering = account.ask(Account.run, linger)
            await gate.reached.wait()
        errors = await asyncio.gather(*doomed, return_exceptions=True)
        assert [(type(each), "no space left" in str(each)) for each in errors] == [
            (StoreError, True)
        ] * 5
        await db.accept_writes()
        gate.open()
        with pytest.raises(StoreError, match="an earlier commit has failed"):
            await lingering
        assert [await table.get("a"), await table.get("copy")] == [1, None]
        assert await account.ask(Account.deposit, 1) == 6
        assert await accounts["b"].ask(Account.balance) == 0
        assert await recorder.ask(Recorder.notes) == []
    assert logs.take("no space left")


async def test_a_letter_whose_commit_fails_takes_effect_once(db, logs):
    class Slow(Account):
        async def take(self, cents: int) -> None:
            self.deposit(cents)
            await gate()

    async def has_failed():
        return bool(logs.take("no space left"))

    gate = Gate()
    async with db.system() as system:
        slow = system.entities(Slow)["a"]
        await system.store.call(slow.tell, Slow.take, 5)
        await gate.reached.wait()
        await db.refuse_writes()
        gate.open()
        await until(has_failed)
        await db.accept_writes()
        await delivered(system, Slow)
        assert await slow.ask(Slow.balance) == 5


FULL_DISK = """
import resource, sys, reactor
from reactor.store import DurableActor, StoreError

class Log(DurableActor[list[bytes]]):
    def add(self, size):
        self.state.append(bytes(size))
        return len(self.state)

async def main(system):
    log = system.entities(Log)[0]
    await log.ask(Log.add, 1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
    try:
        await log.ask(Log.add, 2**21)
    except StoreError as error:
        print(str(error).split()[:2])
    print(await log.ask(Log.add, 1))

reactor.run(main, store=sys.argv[1])
"""


@pytest.mark.tooling
def test_a_file_that_cannot_grow_fails_only_that_commit(tmp_path):
    for count in (2, 4):
        done = python("-c", FULL_DISK, f"sqlite:///{tmp_path}/test.db")
        assert done.stdout == f"['cannot', 'write']\n{count}\n", done.stderr


@pytest.mark.parametrize("data", [b"\xc1garbage", b"\x81\xa5cents\xa1x"], ids=["bytes", "type"])
async def test_a_corrupt_record_fails_its_asks_and_is_left_alone(db, data):
    async with db.system() as system:
        await system.entities(Account)["a"].ask(Account.deposit, 5)
        await system.store.table("t", Balance).put("a", Balance())
    for table in ("entity:Account", "table:t"):
        await db.overwrite(table, data)
    async with db.system() as system:
        accounts, table = system.entities(Account), system.store.table("t", Balance)
        for _ in range(5):
            with pytest.raises(BadRecord, match="the record 'a' of Account does not load"):
                await accounts["a"].ask(Account.deposit, 1)
        assert await failures(table.get("a"), table.put("a", Balance())) == [BadRecord] * 2
        assert [row[1] for row in await db.rows("entity:Account")] == [data]
        assert await accounts["b"].ask(Account.deposit, 1) == 1
        assert (await table.delete("a"), await db.rows("table:t")) == (True, [])


async def test_a_write_is_checked_against_the_version_read(db, logs):
    async with db.system() as system:
        accounts = system.entities(Account)
        await accounts["a"].ask(Account.deposit, 5)
        await accounts["b"].ask(Account.balance)
        await db.overwrite("entity:Account", b"\x81\xa5cents\x32")
        await db.execute("UPDATE reactor_records SET version = version + 1")
        with pytest.raises(StoreError, match="something else has written"):
            await accounts["a"].ask(Account.deposit, 1)
        assert await accounts["a"].ask(Account.deposit, 1) == 51
        await accounts["b"].ask(Account.balance)
        key = db.blob(b"\2b\0")
        await db.execute(f"UPDATE reactor_records SET key = {key}")  # a row where there was none
        with pytest.raises(StoreError, match="something else has written"):
            await accounts["b"].ask(Account.deposit, 1)
        assert await accounts["b"].ask(Account.balance) == 51
    assert logs.take("something else has written")


@pytest.mark.tooling
async def test_a_second_program_is_refused(db):
    async with db.system() as system:
        with pytest.raises(StoreInUse, match=r"another program has .* open.*processes="):
            async with db.system():
                pass
        assert await system.entities(Account)["a"].ask(Account.deposit, 1) == 1


async def test_a_store_that_cannot_be_opened_raises_without_showing_the_password(tmp_path):
    (tmp_path / "text.db").write_text("not a database, " * 100)
    for url in (
        f"sqlite:///{tmp_path}/missing/test.db",
        f"sqlite:///{tmp_path}/text.db",
        f"postgresql://user:secret@/db?host={tmp_path}",
    ):
        with pytest.raises(StoreError, match="cannot open") as caught:
            async with System(store=url):
                pass
        assert "secret" not in str(caught.value)
    assert (tmp_path / "text.db").read_text() == "not a database, " * 100


@pytest.mark.parametrize(("lost", "balance"), [("answer", 6), ("request", 5)])
@pytest.mark.tooling
async def test_a_commit_that_times_out_is_looked_up(server, logs, lost, balance):
    relay = Relay(server)
    async with relay.system(timeout=1, lease=100) as system:
        account = system.entities(Account)["a"]
        await account.ask(Account.deposit, 5)
        relay.will_lose = lost
        assert await failures(account.ask(Account.deposit, 1)) == [
            int if lost == "answer" else StoreError
        ]
        assert await account.ask(Account.deposit, 10) == balance + 10
    assert bool(logs.take("did not answer in time")) == (lost == "request")


async def test_a_commit_whose_outcome_cannot_be_learnt_raises_commit_unknown(server, logs):
    relay = Relay(server)
    async with relay.system(lease=100, timeout=1) as system:
        account = system.entities(Account)["a"]
        await account.ask(Account.deposit, 5)
        relay.will_lose = "answer"
        reply = account.ask(Account.deposit, 1)
        await until(lambda: server.values("entity:Account"), [{"cents": 6, "notes": []}])
        relay.cut()
        assert await failures(reply) == [CommitUnknown]
        with pytest.raises(StoreError, match="cannot read"):
            await account.ask(Account.balance)
        relay.is_down = False
        assert await account.ask(Account.deposit, 10) == 16
    assert logs.take("cannot be learnt")


async def test_a_repeat_through_once_learns_the_outcome_of_such_a_commit(server, logs):
    relay = Relay(server)
    async with relay.system(lease=100, timeout=1) as system:
        account = system.entities(Account)["a"]
        await account.once("first").ask(Account.deposit, 5)
        relay.will_lose = "answer"
        reply = account.once("second").ask(Account.deposit, 1)
        await until(lambda: server.values("entity:Account"), [{"cents": 6, "notes": []}])
        relay.cut()
        assert await failures(reply) == [CommitUnknown]
        relay.is_down = False
        assert await account.once("second").ask(Account.deposit, 1) == 6
    assert logs.take("cannot be learnt")


async def test_a_clearing_whose_commit_fails_leaves_the_state_and_its_reminders(db, logs):
    def start_again(account):
        account.clear_state()
        account.deposit(1)

    async with db.system() as system:
        account = system.entities(Account)["a"]
        await account.ask(Account.deposit, 5)
        await account.ask(Account.note_later, "r", 3600, "")
        await db.refuse_writes()
        replies = account.ask(Account.call, start_again), account.ask(Account.deposit, 1)
        assert await failures(*replies) == [StoreError] * 2
        await db.accept_writes()
        assert await account.ask(Account.deposit, 1) == 6
        assert len(await db.rows("reminder:Account")) == 1
    assert logs.take("no space left")


async def test_a_program_that_was_cut_off_and_replaced_answers_nothing(server, logs):
    relay = Relay(server)
    async with relay.system(lease=0.2, timeout=1) as old:
        stale = old.entities(Account)["a"]
        await stale.ask(Account.deposit, 5)
        relay.cut()
        async with server.system() as new:
            await new.entities(Account)["a"].ask(Account.deposit, 1)
            assert await failures(stale.ask(Account.balance)) == [StoreError]
        relay.is_down = False
        with pytest.raises(StoreInUse, match="has used the PostgreSQL store since"):
            await stale.ask(Account.deposit, 100)
    assert await server.values("entity:Account") == [{"cents": 6, "notes": []}]
    assert logs.take("a checkpoint of 0 records failed")


async def test_the_periodic_mode_answers_first_and_writes_later(db):
    async with db.system(periodic=True) as system:
        account = system.entities(Account)["a"]
        await account.ask(Account.deposit, 5)
        assert await db.rows("entity:Account") == []
        await system.store.checkpoint()
        await account.ask(Account.deposit, 1)
        assert await db.values("entity:Account") == [{"cents": 5, "notes": []}]
    async with db.system(periodic=True, interval=0.01) as system:
        assert await system.entities(Account)["a"].ask(Account.deposit, 1) == 7
        await until(lambda: db.values("entity:Account"), [{"cents": 7, "notes": []}])


async def test_a_periodic_checkpoint_that_fails_is_kept_and_tried_again(db, logs):
    with pytest.raises(StoreError, match=r"since the last checkpoint are lost.*no space left"):
        async with db.system(periodic=True) as system:
            account = system.entities(Account)["a"]
            await db.refuse_writes()
            await account.ask(Account.deposit, 5)
            assert await failures(system.store.checkpoint()) == [CommitUnknown]
            with pytest.raises(StoreError, match="the last checkpoint has failed"):
                await account.ask(Account.deposit, 100)
            await db.accept_writes()
            await system.store.checkpoint()
            assert await account.ask(Account.deposit, 1) == 6
            await db.refuse_writes()
    assert await db.values("entity:Account") == [{"cents": 5, "notes": []}]
    assert logs.take("no space left")
