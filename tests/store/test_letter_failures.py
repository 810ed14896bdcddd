"""However a letter fails, it uses up its own attempts and no other letter's."""

import asyncio
import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

import reactor.store
from reactor import Actor, MailboxFull
from reactor.store import DurableActor, Storage, StoreError
from tests.cluster.support import cluster_of
from tests.store.support import Account, Relay, SqliteDatabase, delivered, letters, until
from tests.support import ROOT, python

PROGRAM = ROOT / "tests/store/letter_program.py"
# An error from an entity's start counts against its letter, even one of a class that a delivery
# could also raise for another reason.
START_ERRORS = {"__init__": ValueError, "on_start": MailboxFull, "initial_state": StoreError}


@pytest.fixture
def sqlite(tmp_path):
    return SqliteDatabase(tmp_path / "store.db")


class Program:
    """Runs `letter_program.py` with some options, and reads what it has left in the store."""

    def __init__(self, db, tmp_path, **options):
        self.db, self.log = db, tmp_path / "kills"
        self.options = json.dumps({"url": db.url, "log": str(self.log)} | options)

    def run_to_the_end(self):
        """Restart the program until it ends normally, and return the number of starts."""
        for starts in range(1, 9):
            done = python(PROGRAM, self.options)
            if done.returncode == 0:
                return starts
        pytest.fail(f"the letter has killed every start: {done.stderr}")

    def kills(self):
        return len(self.log.read_text())

    async def failed(self):
        """Return the first argument and the attempts of each failed letter."""
        return [(each["args"][0], each["attempts"]) for each in await self.db.values("failed:Box")]

    async def states(self):
        """Return the state of the killer's entity, if it has one, and then those of the others."""
        assert await self.db.rows("suspect:Box") == []
        return await self.db.values("entity:Box")


# Letters that kill


@pytest.mark.tooling
async def test_a_killer_is_set_aside_and_no_letter_beside_it(db, tmp_path):
    storage = {"attempts": 3, "backoff": 0.01}
    program = Program(db, tmp_path, storage=storage, before=40, innocents=5, how="signal")
    assert program.run_to_the_end() == 4
    assert await program.failed() == [("bad", 3)]
    assert await program.states() == [[*map(str, range(40)), "after"]] + [["innocent"]] * 5


@pytest.mark.tooling
@pytest.mark.parametrize(
    ("options", "error"),
    [({"hook": 3}, "ProcessDied"), ({"hook": 0, "processes": 1}, "ChildProcessError")],
    ids=["the hook kills once too", "in a worker"],
)
async def test_the_hook_hears_once_of_a_killer(sqlite, tmp_path, options, error):
    program = Program(sqlite, tmp_path, storage={"attempts": 2, "backoff": 0.01}, **options)
    program.run_to_the_end()
    assert (program.kills(), await program.failed()) == (max(options["hook"], 2), [])
    assert await program.states() == [[f"bad 2 {error}", "after"]]


@pytest.mark.tooling
async def test_a_hook_that_always_kills_is_given_up(sqlite, tmp_path):
    program = Program(sqlite, tmp_path, storage={"attempts": 2, "backoff": 0.01}, hook=100)
    assert program.run_to_the_end() == 5
    assert (await program.failed(), await program.states()) == ([("bad", 2)], [["after"]])


@pytest.mark.tooling
async def test_a_script_between_the_starts_does_not_hide_the_deaths(db, tmp_path):
    program = Program(db, tmp_path, storage={"attempts": 2})
    for status in (3, 3, 0):
        assert python(PROGRAM, program.options).returncode == status
        async with db.system() as system:
            await system.entities(Account)["a"].ask(Account.deposit, 1)
    assert await program.failed() == [("bad", 2)]
    if isinstance(db, SqliteDatabase):  # the mark of a death is gone
        assert Path(f"{db.path}-lock").read_bytes() == b""
    else:
        assert await db.execute("SELECT lease FROM reactor_store") == [(0,)]


@pytest.mark.tooling
@pytest.mark.parametrize(
    "options",
    [
        {"reminder": True, "how": "segfault"},
        {"killer_seconds": 0.02, "storage": {"attempts": 2, "periodic": True}},
        {"where": "__init__"},
        {"where": "task", "how": "SystemExit"},
    ],
    ids=str,
)
async def test_any_way_of_ending_the_program_uses_up_the_attempts(sqlite, tmp_path, options):
    program = Program(sqlite, tmp_path, **{"storage": {"attempts": 2}, "innocents": 2} | options)
    assert program.run_to_the_end() <= 4
    assert await program.failed() == [("bad", 2)]
    assert (await program.states())[-2:] == [["innocent"]] * 2


@pytest.mark.tooling
async def test_a_killer_does_not_end_a_program_with_workers(sqlite, tmp_path):
    program = Program(
        sqlite, tmp_path, storage={"backoff": 0.01, "attempts": 4}, processes=1, innocents=3
    )
    assert (program.run_to_the_end(), program.kills()) == (1, 4)
    assert await program.failed() == [("bad", 4)]
    assert await program.states() == [["after"]] + [["innocent"]] * 3


@pytest.mark.tooling
@pytest.mark.parametrize(
    ("options", "state", "failed"),
    [({}, ["after"], [("bad", 2)]), ({"hook": 0}, ["bad 2 ProcessDied", "after"], [])],
    ids=["set aside", "given to the hook"],
)
async def test_a_killer_leaves_the_last_of_three_nodes_alive(
    etcd, server, tmp_path, options, state, failed
):
    settings = etcd.cluster()
    cluster = {"name": settings.name, "secret": settings.secret, "etcd": etcd.endpoints, "lease": 2}
    program = Program(server, tmp_path, cluster=cluster, nodes=3, innocents=6, **options)
    command = [sys.executable, PROGRAM, program.options]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        nodes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        for node in nodes:
            stack.callback(node.kill)
        assert [node.stdout.readline() for node in nodes] == [b"ready\n"] * 3
        nodes[0].stdin.write(b"post\n")
        nodes[0].stdin.flush()
        while await server.values("entity:Box") != [state] + [["innocent"]] * 6:
            assert None in [node.poll() for node in nodes]
            await asyncio.sleep(0.05)
        assert (program.kills(), await program.failed()) == (2, failed)
        assert [node.poll() for node in nodes].count(None) == 1


async def test_the_usual_path_has_one_commit_for_each_letter(db):
    def send():
        for key in range(20):
            system.entities(Account)[key].tell(Account.deposit, 1)

    async with db.system() as system:
        system.store._stop_delivering()
        await system.store.call(send)
    async with db.system() as system:
        await system.store.call(send)
        await delivered(system)
        assert system.store._engine.commits == 1 + 40


# Letters that fail within the program


class Odd(BaseException):
    def __str__(self):
        raise ValueError("not even that")


class Raiser(Actor):
    def fail(self):
        raise StoreError("passed on")


class Awkward(DurableActor[list[str]]):
    fails_in = None
    runs = 0

    def __init__(self):
        self.fail_in("__init__")

    def on_start(self):
        self.fail_in("on_start")

    def initial_state(self):
        self.fail_in("initial_state")
        return []

    def fail_in(self, place):
        if place == self.fails_in and self.key == "bad":
            raise START_ERRORS[place](f"in {place}")

    def take(self, text: str) -> None:
        self.state.append(text)

    def throw(self, name: str) -> None:
        Awkward.runs += 1
        builtin = {"SystemExit": SystemExit, "GeneratorExit": GeneratorExit, "Odd": Odd}
        raise (builtin.get(name) or getattr(reactor.store, name))("no")

    async def pass_on(self) -> None:
        Awkward.runs += 1
        await self.system.lookup("raiser").ask(Raiser.fail)

    async def cancel_itself(self) -> None:
        Awkward.runs += 1
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def hang(self) -> None:
        Awkward.runs += 1
        await asyncio.Event().wait()

    async def count(self) -> None:
        Awkward.runs += 1
        await Awkward.gate.wait()
        self.state.append(str(await self.system.store.table("t", int).get(Awkward.runs)))

    def read(self):
        return self.state


@pytest.fixture(autouse=True)
def no_runs(monkeypatch):
    monkeypatch.setattr(Awkward, "runs", 0)


async def outcomes(system):
    return [(each.kind, each.attempts) for each in await letters(system, Awkward)]


THROWN = ["SystemExit", "GeneratorExit", "Odd", "StoreError", "Conflict", "CommitUnknown", "Fenced"]


@pytest.mark.parametrize(
    "message",
    [*[(Awkward.throw, name) for name in THROWN], (Awkward.pass_on,), (Awkward.cancel_itself,)],
    ids=[*THROWN, "from an ask", "cancelled"],
)
async def test_any_exception_uses_up_the_attempts(sqlite, logs, message):
    def send():
        entity.tell(*message)
        entity.tell(Awkward.take, "next")

    async with sqlite.system(attempts=3) as system:
        system.spawn(Raiser, name="raiser")
        entity = system.entities(Awkward)["a"]
        await system.store.call(send)
        await until(lambda: outcomes(system), [("failed", 3)])
        assert (Awkward.runs, await entity.ask(Awkward.read)) == (3, ["next"])
    assert len(logs.take("is set aside")) == 1


@pytest.mark.parametrize("place", START_ERRORS)
async def test_letters_to_an_entity_that_cannot_start_are_set_aside(
    sqlite, logs, monkeypatch, place
):
    def send():
        for key in ("bad", "bad", "good"):
            system.entities(Awkward)[key].tell(Awkward.take, key)

    monkeypatch.setattr(Awkward, "fails_in", place)
    async with sqlite.system(attempts=2) as system:
        await system.store.call(send)
        await until(lambda: outcomes(system), [("failed", 2)] * 2)
        assert f"in {place}" in (await letters(system, Awkward))[0].error
    assert await sqlite.values("entity:Awkward") == [["good"]]
    assert logs.take("")


async def test_a_handler_that_every_shutdown_cancels_is_set_aside(db, logs):
    async def runs():
        return Awkward.runs

    for start in (1, 2):
        async with db.system(attempts=2, grace=0) as system:
            entity = system.entities(Awkward)["a"]
            if start == 1:
                await system.store.call(entity.tell, Awkward.hang)
            await until(runs, start)
    async with db.system() as system:
        assert await outcomes(system) == [("failed", 2)]
    assert logs.take("is set aside")


async def test_a_letter_whose_commit_is_refused_is_set_aside_alone(db, logs):
    def send():
        for key in range(6):
            for text in (*first, "refused" if key == 3 else "fine", "last"):
                system.entities(Awkward)[key].tell(Awkward.take, text)

    first = list(map(str, range(20)))  # more than fit in one delivery
    async with db.system():
        pass
    if isinstance(db, SqliteDatabase):
        for event in ("INSERT", "UPDATE"):
            await db.execute(
                f"CREATE TRIGGER no_{event} BEFORE {event} ON reactor_records"
                " WHEN new.name = 'entity:Awkward' AND instr(new.data, CAST('refused' AS BLOB))"
                " BEGIN SELECT RAISE(ABORT, 'not this'); END"
            )
    else:
        await db.execute(
            "ALTER TABLE reactor_records ADD CHECK"
            " (name <> 'entity:Awkward' OR position('refused' IN data) = 0)"
        )
    async with db.system(attempts=3) as system:
        await system.store.call(send)
        while [kind for kind, _ in await settled_outcomes(system)] != ["failed"]:
            await asyncio.sleep(0.01)
        [letter] = await letters(system, Awkward)
        assert (letter.key, letter.args, letter.attempts) == (3, ["refused"], 3)
    whole = [*first, "fine", "last"]
    assert await db.values("entity:Awkward") == [whole] * 3 + [[*first, "last"]] + [whole] * 2
    assert logs.take("")


async def settled_outcomes(system):
    try:
        return await outcomes(system)
    except StoreError:  # the listing has shared a batch with the letter
        return []


async def test_a_database_that_refuses_all_writes_uses_up_no_attempt(db, logs, monkeypatch):
    async def failures():
        return system.store._checkpoints.meter.failures >= 4

    monkeypatch.setattr("reactor.store._letters.retries.RETRY_DELAY", 0.01)
    monkeypatch.setattr(Awkward, "gate", asyncio.Event(), raising=False)
    async with db.system(attempts=1) as system:
        await system.store.call(system.entities(Awkward)["a"].tell, Awkward.count)
        await db.refuse_writes()
        Awkward.gate.set()
        await until(failures)
        await db.accept_writes()
        await until(lambda: db.values("entity:Awkward"), [["None"]])
    assert logs.take("no space left")


async def test_an_outage_uses_up_no_attempt(server, logs, monkeypatch):
    async def has_begun():
        return Awkward.runs > 0

    async def has_failed():
        return bool(logs.take("cannot deliver"))

    monkeypatch.setattr("reactor.store._letters.retries.RETRY_DELAY", 0.01)
    monkeypatch.setattr(Awkward, "gate", asyncio.Event(), raising=False)
    relay = Relay(server)
    async with relay.system(attempts=1, timeout=0.5) as system:
        await system.store.call(system.entities(Awkward)["a"].tell, Awkward.count)
        await until(has_begun)
        relay.cut()
        Awkward.gate.set()
        await until(has_failed)
        relay.is_down = False
        await until(lambda: server.values("entity:Awkward"), [["None"]])
    logs.take("")


async def test_an_unreadable_record_uses_up_the_attempts_of_each_letter(sqlite, logs):
    async with sqlite.system() as system:
        await system.entities(Awkward)["a"].ask(Awkward.take, "stored")
    await sqlite.overwrite("entity:Awkward", b"\xc1")
    async with sqlite.system(attempts=2) as system:
        for text in "ab":
            await system.store.call(system.entities(Awkward)["a"].tell, Awkward.take, text)
        await until(lambda: outcomes(system), [("failed", 2)] * 2)
        for letter in await letters(system, Awkward):
            assert letter.error.startswith("BadRecord: the record 'a' of Awkward does not load")
    assert len(logs.take("is set aside")) == 2
    logs.take("")


@pytest.mark.tooling
async def test_a_handler_that_every_leaving_node_cancels_is_set_aside(etcd, server, logs):
    async def runs():
        return Awkward.runs

    storage = Storage(server.url, attempts=2, backoff=0.01)
    for start in (1, 2):
        async with cluster_of(etcd, 1, Awkward, store=storage, grace=0.2) as [system]:
            if start == 1:
                await system.store.call(system.entities(Awkward)["a"].tell, Awkward.hang)
            await until(runs, start)
    assert [each["attempts"] for each in await server.values("failed:Awkward")] == [2]
    assert logs.take("is set aside")
