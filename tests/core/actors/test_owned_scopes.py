"""`Actor.enter`, and scopes that `on_start` enters by hand."""

# ruff: noqa: F811  (the fixtures are imported)

import asyncio
import contextlib
import contextvars

import anyio
import httpx
import pytest

from reactor import Actor, ActorStopped, Deadlock, Restart, System
from reactor.codecs import Http, Response
from reactor.net import ChannelsActor
from reactor.testing import run_until_idle
from tests.core.actors.support import crashes, system  # noqa: F401

USER = contextvars.ContextVar("user", default="nobody")


@contextlib.asynccontextmanager
async def noting(seen, name, enter=0, leave=0):
    await asyncio.sleep(enter)
    seen.append(f"+{name}")
    try:
        yield name
    except BaseException as error:
        seen.append(type(error).__name__)
        raise
    finally:
        await asyncio.sleep(leave)
        seen.append(f"-{name}")


@contextlib.contextmanager
def as_user(name):
    token = USER.set(name)
    yield USER.get()
    USER.reset(token)


async def fail():
    await asyncio.sleep(1)
    raise ValueError("no")


class Holder(Actor):
    def __init__(self, seen=None):
        self.seen = [] if seen is None else seen

    async def hold(self, manager):
        return await self.enter(manager)

    async def run(self, function):
        return await function(self)

    def crash(self):
        raise KeyError("crash")

    def on_stop(self):
        self.seen.append("on_stop")


def start_in(group, function):
    group.start_soon(function) if hasattr(group, "start_soon") else group.create_task(function())


async def test_managers_are_left_after_on_stop_one_by_one(system, clock):
    seen = []
    holder = system.spawn(Holder, seen)
    assert await holder.ask(Holder.hold, noting(seen, "a")) == "a"
    assert await holder.ask(Holder.hold, noting(seen, "b", leave=2)) == "b"
    await holder.stop()
    assert seen == ["+a", "+b", "on_stop", "-b", "-a"]


async def test_a_crash_reaches_the_managers_and_is_logged_once(system, clock, crashes, caplog):
    seen = []
    holder = system.spawn(Holder, seen)
    await holder.ask(Holder.hold, noting(seen, "a"))
    (await holder.ask(Holder.hold, anyio.create_task_group())).start_soon(anyio.sleep_forever)
    holder.tell(Holder.crash)
    await holder.ask(Holder.hold, noting(seen, "b"))
    assert (seen, clock.now()) == (["+a", "on_stop", "KeyError", "-a", "+b"], 0)
    assert (crashes.pop().method, len(caplog.records)) == ("crash", 1)


@pytest.mark.parametrize("new_group", [anyio.create_task_group, asyncio.TaskGroup])
async def test_the_failure_of_a_task_groups_child_is_a_crash(system, clock, crashes, new_group):
    seen = []
    holder = system.spawn(Holder, seen)
    start_in(await holder.ask(Holder.hold, new_group()), fail)
    await clock.advance(2)
    crash = crashes.pop()
    assert (crash.method, seen) == ("context manager TaskGroup", ["on_stop"])
    assert [type(each) for each in crash.error.exceptions] == [ValueError]


async def test_a_group_is_waited_for_within_the_grace_unless_it_is_cancelled(system, clock, caplog):
    holder = system.spawn(Holder)
    group = await holder.ask(Holder.hold, anyio.create_task_group())
    group.start_soon(anyio.sleep_forever)
    group.cancel_scope.cancel()
    await run_until_idle(system)
    assert caplog.records == []
    (await holder.ask(Holder.hold, anyio.create_task_group())).start_soon(anyio.sleep_forever)
    await holder.stop(grace=3)
    assert clock.now() == 3
    assert "context manager TaskGroup of Holder" in caplog.text


async def test_the_caller_sees_the_variables_that_a_manager_sets(system, caplog):
    async def enter_two(actor):
        await actor.enter(as_user("ada"))
        return await actor.enter(as_user(f"{USER.get()}'s friend")), USER.get()

    async def user(actor):
        return USER.get()

    holder = system.spawn(Holder)
    assert await holder.ask(Holder.run, enter_two) == ("ada's friend", "ada's friend")
    assert await holder.ask(Holder.run, user) == "nobody"
    await holder.stop()
    assert caplog.records == []


async def test_a_failed_enter_goes_to_its_caller_and_a_failed_exit_to_the_log(system, logs):
    @contextlib.contextmanager
    def broken(early):
        if early:
            raise OSError("enter")
        yield
        raise OSError("exit")

    seen = []
    holder = system.spawn(Holder, seen)
    await holder.ask(Holder.hold, noting(seen, "a"))
    with pytest.raises(OSError, match="enter"):
        await holder.ask(Holder.hold, broken(True))
    await holder.ask(Holder.hold, broken(False))
    await holder.stop()
    assert seen == ["+a", "on_stop", "-a"]
    assert len(logs.take("OSError: exit")) == 1


async def test_a_cancelled_enter_leaves_nothing_entered(system, clock):
    seen = []

    async def impatient(actor):
        async with asyncio.timeout(1):
            await actor.enter(noting(seen, "slow", enter=5))

    with pytest.raises(TimeoutError):
        await system.spawn(Holder).ask(Holder.run, impatient)
    await clock.advance(10)
    assert seen == []


async def test_a_failed_on_start_leaves_what_it_has_entered(system, clock, crashes):
    seen = []

    class Shaky(Holder):
        async def on_start(self):
            await self.enter(noting(seen, "a"))
            if len(seen) == 1:
                raise ValueError

    await system.spawn(Shaky, seen).ask(Holder.hold, contextlib.nullcontext())
    assert seen == ["+a", "on_stop", "ValueError", "-a", "+a"]
    assert crashes.pop().method == "on_start"


async def test_a_manager_does_not_keep_an_entity_awake(system, clock):
    seen = []
    holders = system.entities(Holder, seen, idle=10)
    await holders["a"].ask(Holder.hold, noting(seen, "a"))
    await clock.advance(11)
    assert (seen, len(holders)) == (["+a", "on_stop", "-a"], 0)


async def test_an_http_client_and_its_stream_outlive_the_handler_that_opened_them():
    more = asyncio.Event()

    class Site(ChannelsActor):
        def on_message(self, channel, request):
            async def body():
                yield b"one\n"
                await more.wait()
                yield b"two\n"
                await asyncio.Event().wait()

            return Response(body())

    class Reader(Actor):
        async def on_start(self):
            self.http = await self.enter(httpx.AsyncClient(trust_env=False))
            response = await self.enter(self.http.stream("GET", url))
            self.lines = response.aiter_lines()

        async def read(self):
            return await anext(self.lines), self.http

    async with System() as system:
        server = await system.listen(Site, "tcp://127.0.0.1:0", codec=Http)
        url = str(server.address).replace("tcp", "http")
        reader = system.spawn(Reader)
        assert (await reader.ask(Reader.read))[0] == "one"
        more.set()
        line, http = await reader.ask(Reader.read)
        await reader.stop()
        assert (line, http.is_closed) == ("two", True)


async def test_mistakes_are_named(system):
    async def instance(actor):
        return actor

    holder = system.spawn(Holder)
    actor = await holder.ask(Holder.run, instance)
    for manager, text in [(httpx.AsyncClient, "call it"), (asyncio.Future(), "await it")]:
        with pytest.raises(TypeError, match=text):
            actor.enter(manager)
    with pytest.raises(RuntimeError, match="ExitStack"):
        await asyncio.to_thread(actor.enter, contextlib.nullcontext())
    await holder.stop()
    with pytest.raises(ActorStopped):
        await actor.enter(contextlib.nullcontext())


# Scopes that are entered by hand


class ByHand(Holder):
    def __init__(self, seen, new_group=anyio.create_task_group, pause=0):
        self.seen, self.new_group, self.pause = seen, new_group, pause

    async def on_start(self):
        self.stack = contextlib.AsyncExitStack()
        self.stack.enter_context(as_user("ada"))
        self.group = await self.stack.enter_async_context(self.new_group())
        if self.pause:
            await asyncio.sleep(self.pause)

    def start(self, function):
        start_in(self.group, function)

    async def on_stop(self):
        try:
            await self.stack.aclose()
        finally:
            self.seen.append("left")


@pytest.mark.parametrize("pause", [0, 1])
@pytest.mark.parametrize("new_group", [anyio.create_task_group, asyncio.TaskGroup])
async def test_on_stop_leaves_what_on_start_has_entered(system, clock, caplog, new_group, pause):
    seen, before = [], asyncio.all_tasks()
    actor = system.spawn(ByHand, seen, new_group, pause)
    await actor.ask(ByHand.start, lambda: asyncio.sleep(2))
    await actor.stop()
    await run_until_idle(system)
    assert (seen, clock.now(), caplog.records) == (["left"], pause + 2, [])
    assert asyncio.all_tasks() == before


@pytest.mark.parametrize("new_group", [anyio.create_task_group, asyncio.TaskGroup])
async def test_a_failure_within_such_a_scope_restarts(system, clock, crashes, logs, new_group):
    seen = []
    actor = system.spawn(ByHand, seen, new_group, restart=Restart(strategy="resume"))
    await actor.ask(ByHand.start, fail)
    await clock.advance(2)
    await actor.ask(ByHand.start, lambda: asyncio.sleep(0))
    assert (seen, crashes.pop().method) == (["left"], "on_start")
    assert "ValueError: no" in logs.take("on_stop of ByHand")[0]


@pytest.mark.parametrize("pause", [0, 1])
async def test_a_failed_on_start_is_followed_in_its_task(system, clock, crashes, caplog, pause):
    class Shaky(ByHand):
        async def on_start(self):
            await super().on_start()
            if not self.seen:
                raise KeyError

    seen = []
    actor = system.spawn(Shaky, seen, anyio.create_task_group, pause)
    await actor.ask(ByHand.start, lambda: asyncio.sleep(0))
    assert (seen, type(crashes.pop().error), len(caplog.records)) == (["left"], KeyError, 1)


async def test_the_grace_bounds_both_hooks(system, clock):
    seen = []
    await system.spawn(ByHand, seen, anyio.create_task_group, 100).stop(grace=2)
    assert (seen, clock.now()) == (["left"], 2)
    actor = system.spawn(ByHand, seen)
    await actor.ask(ByHand.start, anyio.sleep_forever)
    await actor.stop(grace=3)
    assert (seen, clock.now()) == (["left", "left"], 5)


async def test_a_deadlock_through_on_stop_is_still_found(system):
    class Asking(ByHand):
        async def on_stop(self):
            await super().on_stop()
            with pytest.raises(Deadlock):
                await other.ask(Holder.hold, contextlib.nullcontext())
            self.seen.append("deadlock")

    async def stop_it(_):
        await actor.stop()

    seen = []
    actor, other = system.spawn(Asking, seen), system.spawn(Holder)
    await other.ask(Holder.run, stop_it)
    assert seen == ["left", "deadlock"]


@pytest.mark.parametrize("pause", [0, 1])
async def test_hooks_that_enter_no_scope_keep_no_task(system, clock, caplog, pause):
    class Plain(Actor):
        async def on_start(self):
            self.token = USER.set("ada")
            if pause:
                async with asyncio.timeout(5):
                    await asyncio.sleep(pause)

        async def on_stop(self):
            USER.reset(self.token)

    before = asyncio.all_tasks()
    actor = system.spawn(Plain)
    await clock.advance(2)
    assert {each for each in asyncio.all_tasks() - before if each.get_coro()} == set()
    await actor.stop()
    assert caplog.records == []


@pytest.mark.parametrize("pause", [0, 1])
async def test_one_reference_to_the_task_of_on_start_keeps_it(system, clock, pause):
    seen = []

    class Remembering(Actor):
        async def on_start(self):
            self.task = asyncio.current_task()
            if pause:
                await asyncio.sleep(pause)

        async def on_stop(self):
            seen.append(self.task is asyncio.current_task())

    await system.spawn(Remembering).stop()
    assert seen == [True]


async def test_a_snapshot_lists_a_manager_only_while_it_is_entered_or_left(system):
    class Slow:
        async def __aenter__(self):
            await pass_gate()

        async def __aexit__(self, *exception):
            await pass_gate()

    async def pass_gate():
        await gate.wait()
        await gate.wait()

    async def listed():
        return [row["method"] for row in (await system.snapshot())["tasks"]]

    holder, gate = system.spawn(Holder), asyncio.Barrier(2)
    for begin, activity in [
        (lambda: holder.ask(Holder.hold, Slow()), "enter(Slow)"),
        (holder.stop, "leave(Slow)"),
    ]:
        reply = begin()
        await gate.wait()
        assert await listed() == [activity]
        await gate.wait()
        await reply
        assert await listed() == []
