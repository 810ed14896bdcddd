"""Tasks, context managers and cancellable handlers work wherever their actor lives."""

import asyncio
import contextlib
from pathlib import Path

import anyio
import pytest

from reactor import Actor, ActorStopped, handler


def note(path, event):
    """Record an event in a file, which any process can do, and no transaction holds back."""
    with open(path, "a") as file:
        print(event, file=file)


def events_in(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


async def until_noted(path, event, count=1):
    while events_in(path).count(event) < count:
        await asyncio.sleep(0.005)


@contextlib.contextmanager
def plain_manager(path):
    task = asyncio.current_task()
    try:
        yield "plain"
    finally:
        note(path, f"left plain {task is asyncio.current_task()}")


@contextlib.asynccontextmanager
async def async_manager(path):
    try:
        async with anyio.create_task_group():
            yield "async"
    finally:
        note(path, "left async")


class Keeper(Actor):
    def __init__(self, path: str) -> None:
        self.path = path

    async def on_start(self) -> None:
        self.values = [
            await self.enter(plain_manager(self.path)),
            await self.enter(async_manager(self.path)),
        ]
        self.group = anyio.create_task_group()
        await self.group.__aenter__()
        self.start_task(self._poll, "poll", suffix="ing")

    async def on_stop(self) -> None:
        await self.group.__aexit__(None, None, None)
        note(self.path, "on_stop")

    async def _poll(self, name: str, suffix: str) -> None:
        assert await self.ref.ask(Keeper.entered) == ["plain", "async"]
        try:
            note(self.path, name + suffix)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            note(self.path, "cancelled")

    async def _fail(self) -> None:
        raise ValueError("no")

    def entered(self) -> list[str]:
        return self.values

    def start_failing(self) -> None:
        self.start_task(self._fail)


async def test_what_an_actor_owns_ends_in_order_at_a_crash_and_a_stop(placement, tmp_path, logs):
    logs.take("crashed in task _fail")
    path = str(tmp_path / "events")
    life = ["polling", "cancelled", "on_stop", "left async", "left plain True"]
    async with placement as place:
        keeper = await place.actor(Keeper, path)
        assert await keeper.ask(Keeper.entered) == ["plain", "async"]
        await until_noted(path, "polling")
        snapshot = await place.home.snapshot()
        assert [row["method"] for row in snapshot["tasks"]] == ["_poll"]
        await keeper.ask(Keeper.start_failing)
        await until_noted(path, "polling", 2)
        await keeper.stop()
        assert events_in(path) == life * 2


class Slow(Actor):
    def __init__(self, path: str) -> None:
        self.path = path
        self.calls = 0

    @handler(cancellable=True)
    async def wait(self, name: str) -> None:
        self.calls += 1
        try:
            note(self.path, f"began {name}")
            await asyncio.Event().wait()
        finally:
            note(self.path, f"ended {name}")

    def count(self) -> int:
        return self.calls


async def test_a_handler_is_cancelled_however_its_asker_gives_up(placement, tmp_path):
    path = str(tmp_path / "events")
    async with placement as place:
        slow = await place.actor(Slow, path)
        asker = asyncio.ensure_future(slow.ask(Slow.wait, "task"))
        await until_noted(path, "began task")
        asker.cancel()
        reply = slow.ask(Slow.wait, "reply")
        await until_noted(path, "began reply")
        reply.cancel()
        assert await slow.ask(Slow.count) == 2
        unawaited = slow.ask(Slow.wait, "timeout", timeout=0.05)
        calls = await slow.ask(Slow.count)  # 2 if the timeout came before the handler's start
        assert calls == len(events_in(path)) / 2
        with pytest.raises(TimeoutError):
            await unawaited
        assert events_in(path)[:4] == ["began task", "ended task", "began reply", "ended reply"]
        assert place.system.dead_letters.count == place.home.dead_letters.count == 0


class Flusher(Actor):
    def __init__(self, path: str) -> None:
        self.path = path

    def begin(self) -> None:
        self.start_task(self._hold)

    async def _hold(self) -> None:
        try:
            note(self.path, "began")
            await asyncio.Event().wait()
        finally:
            try:
                await self.ref.ask(Flusher.begin)
            except ActorStopped:
                note(self.path, "refused")

    def crash(self) -> None:
        raise KeyError("crash")


async def test_cleanup_that_asks_its_own_actor_does_not_hold_up_a_restart_or_a_move(
    placement, tmp_path, logs
):
    logs.take("crashed in crash")
    logs.take("the actor is waiting for the task that asks it")
    path = str(tmp_path / "events")
    async with placement as place:
        flusher = await place.actor(Flusher, path)
        await flusher.ask(Flusher.begin)
        await until_noted(path, "began")
        flusher.tell(Flusher.crash)
        await until_noted(path, "refused")
        if placement.name.endswith("node"):
            await flusher.ask(Flusher.begin)
            await until_noted(path, "began", 2)
            await place.nodes.stop(place.home)
            assert events_in(path) == ["began", "refused"] * 2
