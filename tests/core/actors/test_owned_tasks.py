"""`Actor.start_task`."""

# ruff: noqa: F811  (the fixtures are imported)

import asyncio
import contextlib
import contextvars
import gc
import threading
import warnings
import weakref

import pytest

from reactor import Actor, ActorStopped, Restart, System, handler
from reactor.codecs import Lines
from reactor.net import ChannelsActor
from reactor.testing import Probe, run_until_idle
from tests.core.actors.support import crashes, system  # noqa: F401
from tests.support import Recorder

USER = contextvars.ContextVar("user", default="nobody")


async def forever(seen, name):
    try:
        seen.append(f"{name} began")
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.5)
        seen.append(f"{name} ended")


async def fail(delay=0):
    await asyncio.sleep(delay)
    raise ValueError("no")


class Owner(Actor):
    def __init__(self, seen=None):
        self.seen = [] if seen is None else seen

    def start(self, function, *args):
        return [self.start_task(function, *args)]

    def instance(self):
        return self

    def crash(self):
        raise KeyError("crash")

    def on_stop(self):
        self.seen.append("on_stop")


async def test_a_task_runs_beside_the_handlers_in_a_clean_context(system, clock):
    async def whose(*, after):
        await asyncio.sleep(after)
        return USER.get()

    owner = system.spawn(Owner)
    USER.set("ada")
    [task] = await owner.ask(Owner.start, lambda: whose(after=60))
    assert isinstance(task, asyncio.Task)
    await owner.ask(Owner.instance)
    assert (clock.now(), task.done()) == (0, False)
    assert (await task, clock.now()) == ("nobody", 60)


async def test_tasks_end_before_children_and_on_stop_and_so_do_those_of_on_stop(system, clock):
    seen = []

    class Parent(Actor):
        def __init__(self):
            self.spawn(Owner, seen)
            self.start_task(forever, seen, name="first")

        async def on_stop(self):
            self.start_task(forever, seen, "last")
            await asyncio.sleep(0.1)

    parent = system.spawn(Parent)
    await run_until_idle(system)
    await parent.stop()
    assert seen == ["first began", "first ended", "on_stop", "last began", "last ended"]


async def test_a_task_serves_the_handlers_that_a_stop_waits_for(system, clock):
    class Client(Actor):
        def __init__(self):
            self.answered = asyncio.Event()
            self.start_task(self._read)

        async def _read(self):
            await asyncio.sleep(2)
            self.answered.set()

        @handler(reentrant=True)
        async def request(self):
            return await self.answered.wait()

    client = system.spawn(Client)
    reply = client.ask(Client.request)
    await client.stop()
    assert (await reply, clock.now()) == (True, 2)


async def test_an_exception_is_a_crash_that_counts_toward_the_limit(system, clock, crashes, logs):
    class Failing(Actor):
        def on_start(self):
            self.start_task(fail, 1)

    class Parent(Actor):
        def child(self):
            return self.spawn(Failing)

    child = await system.spawn(Parent).ask(Parent.child)
    await clock.advance(30)
    assert [each.method for each in crashes] == ["task fail"] * 4 + ["its child"]
    assert isinstance(crashes[0].error, ValueError)
    assert logs.take("stops: 4 crashes")
    await child.stop()
    crashes.clear()


async def test_a_restart_cancels_the_tasks_and_resume_keeps_the_others(system, clock, crashes):
    seen = []
    owner = system.spawn(Owner, seen, restart=Restart(strategy="resume"))
    await owner.ask(Owner.start, forever, seen, "kept")
    await owner.ask(Owner.start, fail)
    await clock.advance(1)
    assert seen == ["kept began"]
    seen = []
    owner = system.spawn(Owner, seen)
    old = await owner.ask(Owner.instance)
    await owner.ask(Owner.start, forever, seen, "old")
    await run_until_idle(system)
    owner.tell(Owner.crash)
    await owner.ask(Owner.instance)
    assert seen == ["old began", "old ended", "on_stop"]
    with pytest.raises(ActorStopped):
        old.start_task(fail)
    assert [each.method for each in crashes] == ["task fail", "crash"]
    crashes.clear()


async def test_a_cancelled_task_is_no_crash_and_is_let_go(system, clock):
    owner = system.spawn(Owner)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        task = (await owner.ask(Owner.instance)).start_task(fail)
        task.cancel()
        await run_until_idle(system)
        assert task.cancelled()
        gone = weakref.ref(task)
        del task
        gc.collect()
    assert gone() is None


async def test_a_task_that_asks_its_stopping_actor_ends_quietly(system, clock, crashes):
    class Poller(Actor):
        def on_start(self):
            self.start_task(self._poll)

        async def _poll(self):
            while True:
                await self.ref.ask(Poller.work)

        async def work(self):
            await asyncio.sleep(1)

    poller = system.spawn(Poller)
    await clock.advance(0.5)
    poller.tell(Poller.work)
    await poller.stop()
    assert crashes == []


class Flusher(Actor):
    """Asks itself in each kind of cleanup, and notes what comes of it."""

    def __init__(self, seen):
        self.seen = seen

    async def begin(self):
        self.start_task(self._hold, "direct")
        self.start_task(self._hold_and_shield)
        self.start_task(self._hold_in_group)
        stack = await self.enter(contextlib.AsyncExitStack())
        stack.push_async_callback(self._flush, "manager")

    async def _flush(self, name):
        self.ref.tell(Flusher.note, f"{name} told")
        with pytest.raises(ActorStopped, match="a tell would reach its next instance"):
            await self.ref.ask(Flusher.note, "never")
        self.seen.append(f"{name} refused")

    async def _hold(self, name):
        try:
            await asyncio.Event().wait()
        finally:
            await self._flush(name)

    async def _hold_and_shield(self):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.shield(self._flush("shielded"))

    async def _hold_in_group(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self._hold("child"))

    def note(self, text):
        self.seen.append(text)

    def crash(self):
        raise KeyError("crash")


async def test_cleanup_that_asks_its_restarting_actor_is_refused(system, clock, crashes, logs):
    logs.take("the actor is waiting for the task that asks it")
    seen = []
    flusher = system.spawn(Flusher, seen)
    await flusher.ask(Flusher.begin)
    await run_until_idle(system)
    flusher.tell(Flusher.crash)
    await run_until_idle(system)
    names = "direct", "shielded", "child", "manager"
    assert sorted(seen) == sorted(f"{name} {end}" for name in names for end in ("told", "refused"))
    crashes.pop()


async def test_cleanup_may_await_its_own_actors_stop_and_is_refused_a_stream(
    system, clock, crashes, logs
):
    logs.take("the actor is waiting for the task that asks it")

    class Source(Owner):
        def items(self):
            yield 1

    async def consume():
        try:
            await asyncio.Event().wait()
        finally:
            with pytest.raises(ActorStopped):
                await anext(source.stream(Source.items))
            await source.stop()
            seen.append("ended")

    seen = []
    source = system.spawn(Source, seen)
    await source.ask(Source.start, consume)
    await run_until_idle(system)
    source.tell(Source.crash)
    await run_until_idle(system)
    assert seen == ["ended", "on_stop"]
    crashes.pop()


async def test_a_handler_that_cleanup_has_told_may_ask_the_next_instance(system, clock, crashes):
    class Helper(Actor):
        async def visit(self, owner, seen):
            seen.append(await owner.ask(Owner.instance))

    async def leave_word():
        try:
            await asyncio.Event().wait()
        finally:
            helper.tell(Helper.visit, owner, visited)
            await asyncio.sleep(1)

    visited, helper, owner = [], system.spawn(Helper), system.spawn(Owner)
    await owner.ask(Owner.start, leave_word)
    await run_until_idle(system)
    owner.tell(Owner.crash)
    await clock.advance(2)
    assert visited == [await owner.ask(Owner.instance)]
    crashes.pop()


async def test_a_task_that_ignores_cancellation_is_left_behind(system, clock, logs):
    seen, released = [], asyncio.Event()

    async def stubborn():
        while not released.is_set():
            try:
                await released.wait()
            except asyncio.CancelledError:
                seen.append(clock.now())

    owner = system.spawn(Owner, seen)
    [task] = await owner.ask(Owner.start, stubborn)
    await run_until_idle(system)
    await owner.stop(grace=5)
    assert (seen, clock.now()) == ([0, 5, "on_stop"], 6)
    assert logs.take("ignores cancellation and is left behind")
    released.set()
    await task


async def test_a_failure_in_unwinding_is_logged_and_a_new_task_never_begins(system, clock, logs):
    seen = []
    owner = system.spawn(Owner, seen)
    instance = await owner.ask(Owner.instance)

    async def untidy():
        try:
            await asyncio.Event().wait()
        finally:
            instance.start_task(forever, seen, "late")
            await fail()

    instance.start_task(untidy)
    await run_until_idle(system)
    await owner.stop()
    assert seen == ["on_stop"]
    assert len(logs.take("task untidy of Owner")) == 1


async def test_a_task_keeps_an_entity_awake(system, clock):
    owners = system.entities(Owner, idle=10)
    await owners["a"].ask(Owner.start, asyncio.sleep, 95)
    await clock.advance(104)
    assert "a" in owners
    await clock.advance(2)
    assert "a" not in owners


async def test_the_task_of_a_failed_init_never_begins(system, clock):
    seen = []

    class Broken(Actor):
        def __init__(self):
            self.start_task(forever, seen, "task")
            raise KeyError

    with pytest.raises(KeyError):
        system.spawn(Broken)
    await run_until_idle(system)
    assert seen == []


@pytest.mark.parametrize("option", ["blocking", "stealable"])
async def test_a_handler_on_another_thread_starts_and_cancels_tasks_on_the_loop(option):
    seen, began = [], threading.Event()

    async def watch(actor):
        seen.append((actor.is_built, asyncio.get_running_loop()))
        began.set()
        await asyncio.Event().wait()

    class Threaded(Actor):
        def __init__(self):
            self.task = self.start_task(watch, self)
            began.wait(0.02)
            self.is_built = True

        def replace(self):
            old, self.task = self.task, self.start_task(asyncio.sleep, 0, "new")
            old.cancel()
            return old, self.task

    async with System(threads=2) as system:
        actor = system.spawn(Threaded, thread=0, **{option: True})
        await asyncio.to_thread(began.wait)
        old, new = await actor.ask(Threaded.replace)
        await asyncio.wait([old, new])
        assert (old.cancelled(), new.result(), seen) == (True, "new", [(True, system.loop)])


async def test_a_task_ends_while_the_channel_that_it_uses_is_open():
    lines, began = asyncio.Queue(), asyncio.Event()

    class Server(ChannelsActor):
        def on_message(self, channel, line):
            lines.put_nowait(line)

    class Client(ChannelsActor):
        async def on_start(self):
            self.start_task(self._talk, await self.connect(str(server.address), codec=Lines))

        async def _talk(self, channel):
            try:
                began.set()
                await asyncio.Event().wait()
            finally:
                channel.write("bye")

    async with System() as system:
        server = await system.listen(Server, "tcp://127.0.0.1:0", codec=Lines)
        client = system.spawn(Client)
        await began.wait()
        await client.stop()
        assert await lines.get() == "bye"


async def test_a_probe_hears_from_a_task_on_virtual_time(system, clock):
    class Ticker(Actor):
        def __init__(self, target):
            self.start_task(self._tick, target)

        async def _tick(self, target):
            await asyncio.sleep(3600)
            target.tell(Recorder.note, "tick")

    probe = Probe(system, Recorder)
    system.spawn(Ticker, probe.ref)
    await probe.expect(Recorder.note, "tick", timeout=4000)
    assert clock.now() == 3600


async def test_mistakes_are_named(system, clock, crashes, monkeypatch):
    class Mistaken(Owner):
        async def poll(self):
            yield

        async def fetch(self):
            pass

    actor = await system.spawn(Mistaken).ask(Owner.instance)
    for function, text in [
        (fail(), r"write start_task\(fail, ...\)"),
        (3, "takes an async function"),
        (actor.poll, "is a generator"),
        (Mistaken.fetch, "pass it as self.fetch"),
    ]:
        with pytest.raises(TypeError, match=text):
            actor.start_task(function)
    monkeypatch.setattr("reactor._core.actors.owned_work.MAX_TASKS", 1)
    actor.start_task(len, ())
    with pytest.raises(RuntimeError, match="has 1 tasks"):
        actor.start_task(fail)
    await run_until_idle(system)
    assert "asyncio.to_thread, len" in str(crashes.pop().error)


async def test_a_subclass_keeps_its_own_methods_of_these_names(system):
    class Room(Actor):
        def enter(self, name):
            return f"hello {name}"

        def start_task(self, name):
            return f"started {name}"

    room = system.spawn(Room)
    assert await room.ask(Room.enter, "ada") == "hello ada"
    assert await room.ask(Room.start_task, "it") == "started it"
    with pytest.raises(TypeError, match="built-in"):
        system.spawn(Owner).tell(Owner.start_task, fail)
