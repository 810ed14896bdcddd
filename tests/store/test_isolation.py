"""All that a handler or a procedure does, in any task, commits once or not at all."""

import asyncio
import collections
import contextlib
import contextvars
import dataclasses
import operator
import threading
import traceback
import types

import msgspec
import pytest

from reactor import Actor, ActorStopped, System
from reactor.codecs import Lines
from reactor.net import ChannelsActor
from reactor.store import DurableActor, StoreError
from tests.store.support import (
    Account,
    Balance,
    Conflicts,
    SqliteDatabase,
    delivered,
    letters,
    until,
)
from tests.support import Gate, Recorder


@pytest.fixture
def system(tmp_path):
    return SqliteDatabase(tmp_path / "test.db").system()


async def run_and_fail(account, function):
    async def failing(self):
        await function(self)
        raise KeyError

    with pytest.raises(KeyError):
        await account.ask(Account.run, failing)


def pay_payee(self):
    self.system.entities(Account)["payee"].tell(Account.deposit, 100)


LATE_ACTIONS = {
    "letter": pay_payee,
    "tell": lambda self: self.system.lookup("recorder").tell(Recorder.note, 1),
    "ask": lambda self: self.system.lookup("recorder").ask(Recorder.note, 1),
    "publish": lambda self: self.system.topic("news").publish(1),
    "state": lambda self: self.deposit(100),
    "reminder": lambda self: self.note_later("r", 0, "reminded"),
    "timer": lambda self: self.after(0, Account.deposit, 100),
    "child": lambda self: self.spawn(Announcer, self.system.lookup("recorder")),
    "task": lambda self: self.system.tasks.run(pay_payee, self),
    "stop": lambda self: self.system.lookup("recorder").stop(),
}


class Announcer(Actor):
    def __init__(self, recorder):
        self.recorder = recorder
        recorder.tell(Recorder.note, "made")

    def on_start(self):
        self.recorder.tell(Recorder.note, "started")

    def on_stop(self):
        self.recorder.tell(Recorder.note, "stopped")

    def relay(self, item):
        self.recorder.tell(Recorder.note, item)
        return item


@pytest.mark.parametrize("undone", ["transaction", "savepoint", "savepoint, then commit"])
@pytest.mark.parametrize("action", LATE_ACTIONS)
async def test_a_branch_that_outlives_its_rollback_does_nothing(system, action, undone):
    account = system.entities(Account)["a"]

    async def debit():
        raise KeyError

    async def credit(self):
        await gate()
        LATE_ACTIONS[action](self)

    async def both(self):
        branches.append(asyncio.create_task(credit(self)))
        await asyncio.gather(debit(), *branches)

    async def within_savepoint(self):
        with pytest.raises(KeyError):
            await system.store.call(both, self)
        if undone == "savepoint":
            gate.open()
            await asyncio.wait(branches)

    gate, branches, recorder = Gate(), [], system.spawn(Recorder, name="recorder")
    system.topic("news").subscribe(recorder, Recorder.note)
    if undone == "transaction":
        await run_and_fail(account, both)
    else:
        await account.ask(Account.run, within_savepoint)
    gate.open()
    with pytest.raises(StoreError, match=r"rolled back|undone|has ended"):
        await branches[0]
    assert await letters(system) == []
    await asyncio.sleep(0.005)  # a timer would be due
    for ref in account, system.entities(Account)["payee"]:
        assert await ref.ask(Account.call, lambda self: self.state) == Balance()
    assert await recorder.ask(Recorder.notes) == []


async def test_a_branch_of_a_try_that_conflicted_is_not_counted(db):
    async def credit(self):
        await redone.wait()
        self.state.cents += 1
        pay_payee(self)

    async def debit():
        await conflicts.meet()
        await conflicts.table.get("another")  # which raises in the first try
        redone.set()

    async def both(self):
        await asyncio.gather(credit(self), debit())

    redone = asyncio.Event()
    async with db.system() as system:
        accounts, conflicts = system.entities(Account), Conflicts(system)
        await accounts["a"].ask(Account.run, both)
        await delivered(system)
        assert conflicts.tries == 2
        assert [await accounts[key].ask(Account.balance) for key in ("a", "payee")] == [1, 100]


@pytest.mark.parametrize("next_one_runs", [False, True])
async def test_a_task_cannot_use_the_state_after_its_handler(system, next_one_runs):
    account = system.entities(Account)["a"]

    async def later(self):
        await gate()
        self.state.cents += 1

    gate, busy = Gate(), Gate()
    [task] = await account.ask(Account.call, lambda self: [asyncio.create_task(later(self))])
    if next_one_runs:
        account.tell(Account.run, lambda self: busy())
        await busy.reached.wait()
    gate.open()
    with pytest.raises(StoreError, match="whose handler has ended"):
        await task
    busy.open()
    assert await account.ask(Account.balance) == 0


@pytest.mark.parametrize("commits", [False, True])
async def test_what_a_task_does_during_the_commit_waits_for_it(db, commits, logs):
    async def later():
        recorder.tell(Recorder.note, "told")
        told.set()
        await table.put("k", 1)

    def handle(self):
        self.deposit(1)
        tasks.append(asyncio.create_task(later()))

    tasks, told = [], asyncio.Event()
    async with db.system() as system:
        account, recorder = system.entities(Account)["a"], system.spawn(Recorder)
        table = system.store.table("t", int)
        await account.ask(Account.balance)
        async with db.stalled(then_refuse=not commits):
            reply = account.ask(Account.call, handle)
            await told.wait()
            assert await recorder.ask(Recorder.notes) == []
        outcomes = await asyncio.gather(reply, *tasks, return_exceptions=True)
        assert [type(each) for each in outcomes] == [type(None) if commits else StoreError] * 2
        assert await recorder.ask(Recorder.notes) == ["told"] * commits
        assert await db.values("table:t") == [1] * commits
    assert commits or logs.take("no space left")


@pytest.mark.parametrize("commits", [False, True])
async def test_a_thread_of_a_handler_is_part_of_its_transaction(system, commits):
    account = system.entities(Account)["a"]

    def work(self):
        self.state.cents += 1
        recorder.tell(Recorder.note, "from the thread")
        pay_payee(self)

    async def handle(self):
        await asyncio.to_thread(work, self)
        thread = threading.Thread(target=contextvars.copy_context().run, args=(work, self))
        thread.start()
        thread.join()
        recorder.tell(Recorder.note, "last")
        await asyncio.get_running_loop().run_in_executor(None, self.deposit, 1)

    recorder = system.spawn(Recorder)
    await (account.ask(Account.run, handle) if commits else run_and_fail(account, handle))
    await delivered(system)
    assert await recorder.ask(Recorder.notes) == (["from the thread"] * 2 + ["last"]) * commits
    assert await account.ask(Account.balance) == 3 * commits
    assert await system.entities(Account)["payee"].ask(Account.balance) == 200 * commits


@pytest.mark.parametrize("tries", [1, 2, 3])
@pytest.mark.parametrize("asks_child", [False, True])
async def test_a_redo_leaves_one_timer_and_one_child(system, tries, asks_child):
    account = system.entities(Account)["a"]

    async def handle(self):
        if not hasattr(self, "child"):
            self.child = self.spawn(Announcer, recorder, name="only")
            self.after(0, Account.note, "rang")
        if asks_child:
            await self.child.ask(Announcer.relay, "asked")
        await conflicts.meet()
        return self.child

    recorder, conflicts = system.spawn(Recorder), Conflicts(system, tries - 1)
    child = await account.ask(Account.run, handle)
    await until(lambda: account.ask(Account.notes), ["rang"])
    await child.stop()
    assert conflicts.tries == tries
    assert await recorder.ask(Recorder.notes) == [
        "made",
        "started",
        *["asked"] * asks_child,
        "stopped",
    ]
    assert await account.ask(Account.notes) == ["rang"]


@pytest.mark.parametrize("parent", ["returns", "yields", "asks"])
async def test_what_a_new_child_writes_to_a_table_is_written_once(system, parent):
    class Member(Actor):
        async def on_start(self):
            await system.store.call(count, "started")

        async def greet(self):
            await table.put("greeted", await table.get("greeted", 0) + 1)

    async def count(key):
        await table.put(key, await table.get(key, 0) + 1)

    async def handle(self):
        await conflicts.meet()
        child = self.spawn(Member)
        if parent != "returns":
            await (child.ask(Member.greet) if parent == "asks" else asyncio.sleep(0))
        return child

    async def read_first(self):
        await table.get("started"), await table.get("greeted")
        return await handle(self)

    table, conflicts = system.store.table("t", int), Conflicts(system)
    child = await system.entities(Account)["a"].ask(Account.run, read_first)
    await child.ask(Member.greet)
    assert [each async for each in table.scan()] == [
        ("greeted", 1 + (parent == "asks")),
        ("started", 1),
    ]


@pytest.mark.parametrize("kind", ["top level", "pool"])
async def test_a_procedure_that_is_redone_can_use_its_name_again(system, kind):
    async def procedure():
        if kind == "pool":
            made.append(system.pool(Recorder, size=2, name="only"))
        else:
            made.append(system.spawn(Recorder, name="only"))
        await conflicts.meet()

    made, conflicts = [], Conflicts(system)
    await system.store.call(procedure)
    assert system.lookup("only") == made[1]
    with pytest.raises(ActorStopped):
        await made[0].ask(Recorder.notes)


async def test_a_rollback_leaves_timers_and_children_as_they_were(system):
    account = system.entities(Account)["a"]

    def set_up(self):
        self.timers = {"kept": self.after(0.02, Account.note, "kept")}
        self.child, self.beat, self.failures = self.spawn(Recorder, name="child"), None, 0
        return self.child

    async def spoil(self):
        self.timers.pop("kept").cancel()
        self.timers["new"] = self.after(0, Account.note, "new")
        self.beat = self.every(0.001, Account.note, "beat")
        await self.child.stop()
        self.child = self.spawn(Recorder, name="child")
        self.failures += 1
        await asyncio.sleep(0.03)  # past the time of all three

    def attributes(self):
        return list(self.timers), self.child, self.beat, self.failures

    child = await account.ask(Account.call, set_up)
    await run_and_fail(account, spoil)
    await until(lambda: account.ask(Account.notes), ["kept"])
    assert await account.ask(Account.call, attributes) == (["kept"], child, None, 1)
    assert await child.ask(Recorder.notes) == []
    with pytest.raises(ValueError, match="is taken"):
        await account.ask(Account.call, lambda self: self.spawn(Recorder, name="child"))


async def test_a_timer_that_is_cancelled_does_not_fire_during_the_commit(db):
    def cancel(self):
        self.deposit(1)
        self.timer.cancel()
        ticks.clear()

    def start(self):
        self.timer = self.every(0.001, Account.call, ticks.append)

    ticks = []
    async with db.system() as system:
        account = system.entities(Account)["a"]
        await account.ask(Account.call, start)
        await until(lambda: asyncio.sleep(0, bool(ticks)))
        async with db.stalled():
            reply = account.ask(Account.call, cancel)
            account.tell(Account.call, lambda self: self.after(0, Account.note, "late").cancel())
            await asyncio.sleep(0.01)
        await reply
        assert (await account.ask(Account.notes), ticks) == ([], [])


async def test_a_stop_follows_the_tells_before_it(system):
    account = system.entities(Account)["a"]

    def finish(self):
        recorder.tell(Recorder.note, "last words")
        recorder.stop()

    seen = []
    recorder = system.spawn(Recorder, seen)
    await account.ask(Account.call, finish)
    await recorder.stop()
    assert (seen, system.dead_letters.count) == (["last words"], 0)


async def test_subscriptions_and_watches_are_rolled_back(system):
    class Watcher(Account):
        def on_terminated(self, ref, error):
            self.note("first" if ref == first else "second")

    def set_up(self):
        self.watch(first)
        system.topic("old").subscribe(self.ref, Account.note)

    async def swap(self):
        self.unwatch(first)
        self.watch(second)
        system.topic("old").unsubscribe(self.ref)
        system.topic("new").subscribe(self.ref, Account.note)
        contextvars.Context().run(system.topic("old").publish, "meanwhile")

    def renew(self):
        system.topic("old").unsubscribe(self.ref)
        system.topic("old").subscribe(self.ref, Account.note)

    watcher, first, second = system.entities(Watcher)["w"], *map(system.spawn, [Recorder] * 2)
    await watcher.ask(Account.call, set_up)
    await run_and_fail(watcher, swap)
    await watcher.ask(Account.call, renew)
    assert [system.topic(name).publish(name) for name in ("old", "new")] == [1, 0]
    await second.stop()
    await first.stop()
    assert await watcher.ask(Account.notes) == ["meanwhile", "old", "first"]


async def test_background_tasks_start_once(system):
    async def procedure():
        system.tasks.run(runs.append, "run")
        system.tasks.schedule(0, runs.append, "scheduled")
        await conflicts.meet()

    async def count():
        return len(runs)

    runs, conflicts = [], Conflicts(system)
    await system.store.call(procedure)
    await until(count, 2)
    await asyncio.sleep(0.01)
    assert sorted(runs) == ["run", "scheduled"]


async def test_a_redo_that_does_not_stash_is_answered_once(system):
    account = system.entities(Account)["a"]

    async def take(self):
        if conflicts.tries == 0:
            self.stash()
        await conflicts.meet()
        return self.deposit(1)

    conflicts = Conflicts(system)
    assert await account.ask(Account.run, take) == 1
    await account.ask(Account.call, Account.unstash)
    assert await account.ask(Account.balance) == 1


async def test_a_rollback_leaves_the_stash(system):
    account = system.entities(Account)["a"]

    async def release(self):
        self.unstash()

    def once(self):
        runs.append(1)
        return self.stash() if len(runs) == 1 else "done"

    runs = []
    reply = account.ask(Account.call, once)
    await run_and_fail(account, release)
    await account.ask(Account.balance)
    assert runs == [1]
    await account.ask(Account.run, release)
    assert await reply == "done"


@dataclasses.dataclass
class Order:
    lines: list


class Basket:
    def __init__(self, lines):
        self.lines = lines


class Parcel(msgspec.Struct, frozen=True):
    lines: list


HOLDERS = {
    "list": (lambda lines: lines, lambda given: given),
    "dict": (lambda lines: {"k": (lines,)}, lambda given: given["k"][0]),
    "dataclass": (Order, lambda given: given.lines),
    "plain class": (Basket, lambda given: given.lines),
    "struct": (Parcel, lambda given: given.lines),
}


@pytest.mark.parametrize("path", ["handler", "returned", "procedure"])
@pytest.mark.parametrize("holder", HOLDERS)
async def test_a_redo_gets_the_arguments_of_the_first_try(system, holder, path):
    account = system.entities(Account)["a"]

    async def consume(given, event):
        lines = HOLDERS[holder][1](given)
        taken = [lines.pop(), lines.pop()]
        await conflicts.meet()
        event.set()
        return taken

    conflicts, event = Conflicts(system, 2), asyncio.Event()
    given = HOLDERS[holder][0]([1, 2, 3])
    if path == "procedure":
        taken = await system.store.call(consume, given, event)
    else:
        method = Account.run if path == "handler" else Account.call
        taken = await account.ask(method, lambda self, *args: consume(*args), given, event)
    assert (taken, event.is_set()) == ([3, 2], True)


async def test_a_redo_gets_the_attributes_of_the_first_try(system):
    account = system.entities(Account)["a"]

    async def count(self):
        self.orders = getattr(self, "orders", 0) + 1
        await conflicts.meet()
        return self.orders

    for total in (1, 2):
        conflicts = Conflicts(system)
        assert await account.ask(Account.run, count) == total


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("kind", [list, set, collections.deque, collections.Counter])
async def test_a_redo_gets_the_earlier_items_of_a_private_container(system, kind, is_held):
    account = system.entities(Account)["a"]

    def set_up(self):
        self.items = self.alias = kind([1, 1, 2])

    async def drain(self):
        if is_held:
            held.append(self.items)
        taken.append(self.items.copy())
        self.alias.clear()
        await conflicts.meet()
        await conflicts.table.get("another")

    held, taken, conflicts = [], [], Conflicts(system, 2)
    await account.ask(Account.call, set_up)
    await account.ask(Account.run, drain)
    assert [(type(each), each) for each in taken] == [(kind, kind([1, 1, 2]))] * 3
    items = await account.ask(Account.call, lambda self: self.items)
    assert items == kind()
    assert [each is items for each in held] == [False, False, True] * is_held


@pytest.mark.parametrize("before", ["commits", "conflicts", "raises", "raises in a task"])
async def test_earlier_handlers_do_not_make_a_private_container_look_shared(system, before):
    account = system.entities(Account)["a"]

    async def add_to(items, conflicts):
        items.append("once")
        await conflicts.meet()
        await conflicts.table.get("another")

    async def add(self, conflicts):
        await add_to(self.items, conflicts)

    async def refuse(items):
        raise KeyError(*(items.count(word) for word in ["once"]))  # `items` is in a closure

    async def earlier(self):
        self.deposit(1)  # so that its commit is still pending when the next handler begins
        if before == "conflicts":
            await add(self, first)
        elif before == "raises":
            await refuse(self.items)
        elif before == "raises in a task":
            async with asyncio.TaskGroup() as group:
                group.create_task(refuse(self.items))

    first, second = Conflicts(system), Conflicts(system)
    await account.ask(Account.call, lambda self: setattr(self, "items", []))
    replies = [
        account.ask(Account.run, earlier),
        account.ask(Account.run, lambda self: add(self, second)),
    ]
    outcomes = await asyncio.gather(*replies, return_exceptions=True)
    assert [each is None for each in outcomes] == [not before.startswith("raises"), True]
    items = await account.ask(Account.call, lambda self: self.items)
    assert (second.tries, items) == (2, ["once"] * (2 if before == "conflicts" else 1))


def refuse_by_variable(self):
    items = self.items
    raise KeyError(len(items))


def refuse_by_bound_method(self):
    count = self.items.count
    raise KeyError(count("once"))


def refuse_by_iterator(self):
    sum({}[item] for item in self.items)


@pytest.mark.parametrize("refuse", [refuse_by_variable, refuse_by_bound_method, refuse_by_iterator])
async def test_a_kept_error_has_its_variables_and_shares_no_container(system, refuse):
    account, conflicts = system.entities(Account)["a"], Conflicts(system, 2)

    async def add(self):
        self.items.append("once")
        await conflicts.meet()
        return self.alias

    def set_up(self):
        self.items = self.alias = ["first"]

    await account.ask(Account.call, set_up)
    with pytest.raises(KeyError) as caught:
        await account.ask(Account.call, refuse)
    assert await account.ask(Account.run, add) == ["first", "once"]
    frames = {frame.f_code: frame for frame, _ in traceback.walk_tb(caught.tb)}
    assert "self" in frames[refuse.__code__].f_locals


@pytest.mark.parametrize("holder", ["variable", "closure", "suspended generator"])
async def test_an_entity_still_shares_a_container_after_an_error(system, holder):
    account, kept = system.entities(Account)["a"], []

    def reading(items):
        try:
            raise ValueError
        except ValueError as error:
            yield error
        yield items

    def refuse(self):
        items = self.items = []
        if holder == "suspended generator":
            kept.append(reading(items))
            raise KeyError from next(kept[0])
        kept.append(items if holder == "variable" else lambda: items)
        raise KeyError

    with pytest.raises(KeyError):
        await account.ask(Account.call, refuse)
    take = {"variable": lambda each: each, "closure": operator.call, "suspended generator": next}
    assert take[holder](kept[0]) is await account.ask(Account.call, lambda self: self.items)


@pytest.mark.parametrize("undone", ["transaction", "savepoint", "try"])
async def test_undoing_a_timer_takes_no_ref_from_a_shared_container(system, undone):
    account, registry, conflicts = system.entities(Account)["a"], {}, Conflicts(system)

    async def start_timer(self):
        self.timers.append(self.after(3600, Account.deposit, 1))
        if not conflicts.tries:
            await gate()
        if undone != "try":
            raise KeyError
        await conflicts.meet()

    async def handle(self):
        await (system.store.call(start_timer, self) if undone == "savepoint" else start_timer(self))

    gate = Gate()
    await account.ask(Account.call, lambda self: vars(self).update(registry=registry, timers=[]))
    reply = account.ask(Account.run, handle)
    await gate.reached.wait()
    registry["other"] = account
    gate.open()
    with contextlib.nullcontext() if undone == "try" else pytest.raises(KeyError):
        await reply
    assert registry == {"other": account}
    assert await account.ask(Account.call, lambda self: len(self.timers)) == (undone == "try")


async def test_a_container_that_a_plain_handler_passes_to_its_coroutine_is_private(system):
    account, conflicts = system.entities(Account)["a"], Conflicts(system, 2)

    async def add_to(items):
        items.append("once")
        await conflicts.meet()
        return items

    await account.ask(Account.call, lambda self: setattr(self, "items", []))
    assert await account.ask(Account.call, lambda self: add_to(self.items)) == ["once"]


async def test_an_entity_still_shares_a_container_from_a_message_after_a_redo(system):
    account, log, conflicts = system.entities(Account)["a"], [], Conflicts(system, 2)

    async def add(self):
        self.log.append("try")
        await conflicts.meet()

    await account.ask(Account.call, setattr, "log", log)
    await account.ask(Account.run, add)
    await account.ask(Account.call, lambda self: self.log.append("later"))
    assert log == ["try", "try", "try", "later"]


async def test_a_redo_takes_nothing_from_a_container_that_other_code_shares(system):
    class Logged(Account):
        def __init__(self, given):
            self.given, self.unchanged, self.changed = given, unchanged, changed

        async def log(self):
            self.given.append("try")
            self.changed.append("try")
            if not conflicts.tries:
                asyncio.get_running_loop().call_soon(changed.append, "other code")
            await conflicts.meet()
            return self.given is given, self.unchanged is unchanged, self.changed

    given, unchanged, changed, conflicts = [], [1], ["before"], Conflicts(system, 2)
    logged = system.entities(Logged, given)["a"]
    assert await logged.ask(Logged.log) == (True, True, changed)
    assert (given, changed) == (["try"] * 3, ["before", "try", "other code", "try", "try"])


SHARED_LOG = []


class LogHolder(msgspec.Struct):
    log: list[str]


@pytest.mark.parametrize("place", ["global", "class", "field", "slot", "item", "attribute"])
async def test_an_entity_still_shares_a_container_after_a_redo(system, place):
    log, conflicts = SHARED_LOG if place == "global" else [], Conflicts(system, 2)
    log.clear()

    class Logged(Account):
        class_log = log if place == "class" else None

        def __init__(self, argument):
            self.log = log
            self.by_name = {"log": log} if place == "attribute" else None

        async def add(self):
            self.log.append("try")
            await conflicts.meet()
            return self.log is log

    arguments = {"field": types.SimpleNamespace(log=log), "slot": LogHolder(log), "item": [log]}
    assert await system.entities(Logged, arguments.get(place))["a"].ask(Logged.add)
    assert log == ["try"] * 3


@pytest.mark.parametrize("ending", ["returns", "raises", "never"])
async def test_a_procedure_that_outlasts_its_handler_is_not_committed_in_part(
    system, ending, monkeypatch
):
    async def transfer():
        await table.put("from", -10)
        await gate()
        if ending == "raises":
            raise KeyError
        await table.put("to", 10)

    async def handle(self):
        self.deposit(1)
        tasks.append(asyncio.create_task(system.store.call(transfer)))
        await gate.reached.wait()
        if ending != "never":
            asyncio.get_running_loop().call_later(0.01, gate.open)

    account, table = system.entities(Account)["a"], system.store.table("t", int)
    gate, tasks = Gate(), []
    if ending == "never":
        monkeypatch.setattr("reactor.store._commit.procedures.SAVEPOINT_WAIT", 0.01)
        with pytest.raises(StoreError, match="cannot be committed in part"):
            await account.ask(Account.run, handle)
        gate.open()
    else:
        await account.ask(Account.run, handle)
    await asyncio.gather(*tasks, return_exceptions=True)
    stored = [each async for each in table.scan()]
    assert stored == ([("from", -10), ("to", 10)] if ending == "returns" else [])
    assert await account.ask(Account.balance) == (ending != "never")


async def test_an_undone_savepoint_does_not_silently_take_another_tasks_change_of_state(system):
    async def failing():
        await gate()
        raise KeyError

    async def credit(self):
        await gate.reached.wait()
        self.deposit(1)
        gate.open()

    async def handle(self):
        await asyncio.gather(system.store.call(failing), credit(self), return_exceptions=True)

    gate = Gate()
    with pytest.raises(StoreError, match="while another task"):
        await system.entities(Account)["a"].ask(Account.run, handle)


async def test_a_top_level_actor_is_part_of_its_transaction_with_threads_too(tmp_path):
    class Member(Actor):
        async def on_start(self):
            await self.count()

        async def count(self):
            await table.put("count", await table.get("count", 0) + 1)

    async def procedure(conflicts):
        await system.spawn(Member).ask(Member.count)
        await conflicts.meet()

    async with SqliteDatabase(tmp_path / "test.db").system(threads=3) as system:
        table = system.store.table("t", int)
        await system.store.call(procedure, Conflicts(system))
        assert await table.get("count") == 2


async def test_a_connection_that_a_handler_opens_outlives_its_rollback(system):
    account = system.entities(Account)["a"]

    class Forward(ChannelsActor):
        def on_message(self, channel, line):
            recorder.tell(Recorder.note, line)

    async def listen(self):
        servers.append(await system.listen(Forward, "tcp://127.0.0.1:0", codec=Lines))

    servers, recorder = [], system.spawn(Recorder)
    await run_and_fail(account, listen)
    _, writer = await asyncio.open_connection("127.0.0.1", servers[0].port)
    with contextlib.closing(writer):
        writer.write(b"heard\n")
        await until(lambda: recorder.ask(Recorder.notes), ["heard"])
    await writer.wait_closed()


async def test_a_crash_that_an_ask_runs_into_is_no_part_of_the_transaction(tmp_path, logs):
    async def ask(self):
        contextvars.Context().run(other.tell, Recorder.call, divmod, 1, 0)
        await other.ask(Recorder.notes)

    def on_crash(crash):
        recorder.tell(Recorder.note, crash.method)

    async with System(store=f"sqlite:///{tmp_path}/test.db", on_crash=on_crash) as system:
        recorder, other = system.spawn(Recorder), system.spawn(Recorder)
        await run_and_fail(system.entities(Account)["a"], ask)
        assert await recorder.ask(Recorder.notes) == ["call"]
    assert logs.take("crashed in call")


async def test_a_message_to_a_worker_is_copied_at_the_call(db):
    async def procedure():
        batch = []
        for number in range(3):
            batch.append(number)
            recorder.tell(Recorder.note, batch)
            system.topic("news").publish(batch)
            batch.clear()
        with pytest.raises(TypeError, match="cannot be pickled"):
            recorder.tell(Recorder.note, threading.Lock())

    async with db.system(processes=1) as system:
        recorder = system.spawn(Recorder, process=0)
        system.topic("news").subscribe(recorder, Recorder.note)
        await system.store.call(procedure)
        assert await recorder.ask(Recorder.notes) == [[0], [0], [1], [1], [2], [2]]


async def test_no_attribute_of_the_actor_can_mislead_the_store(db):
    class Client(DurableActor[Balance]):
        system = "billing"
        state = Balance(1000)

        def __init__(self):
            self.key = "an API key"
            self.initial_state = self.migrate = None

        def deposit(self, cents: int) -> int:
            self.state.cents += cents
            self.remind("audit", 3600, Client.deposit, 0)
            return self.state.cents

    for total in (5, 10):
        async with db.system() as system:
            clients = system.entities(Client)
            assert [await clients[key].ask(Client.deposit, 5) for key in "ab"] == [total] * 2
            assert [letter.key for letter in await letters(system, Client)] == ["a", "b"]


async def test_a_reminder_in_the_past_fires_at_once(system):
    account = system.entities(Account)["a"]

    for seconds in (-0.01, -1e12):
        await account.ask(Account.note_later, "r", seconds, "fired")
        await delivered(system)
    assert await account.ask(Account.notes) == ["fired"] * 2
    with pytest.raises(ValueError, match="finite"):
        await account.ask(Account.note_later, "r", float("nan"), "never")
