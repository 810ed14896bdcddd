"""Whatever happens to an actor, each instance ends all that it owns, in order, and once."""

import asyncio
import contextlib
import random

import anyio
import pytest

from reactor import Actor, ActorStopped, Restart, handler

PAUSES = [0, 0, 0.001, 0.3, 2]


class Subject(Actor):
    def __init__(self, lives, rng):
        self.rng, self.events = rng, []
        lives.append(self.events)
        if rng.random() < 0.3:
            self.start(False)

    async def _pause(self, may_fail=False):
        if self.rng.random() < 0.7:
            await asyncio.sleep(self.rng.choice(PAUSES))
        if may_fail and self.rng.random() < 0.2:
            raise ValueError

    async def on_start(self):
        self.stack = contextlib.AsyncExitStack()
        if self.rng.random() < 0.5:
            await self.stack.enter_async_context(anyio.create_task_group())
        await self.hold()

    async def on_stop(self):
        self.events.append(("on_stop", None))
        await self.stack.aclose()

    async def _task(self, fails):
        self.events.append(("began", asyncio.current_task()))
        try:
            await (self._pause(True) if fails else asyncio.Event().wait())
        finally:
            self.events.append(("ended", asyncio.current_task()))

    @contextlib.asynccontextmanager
    async def _manager(self):
        await self._pause(True)
        self.events.append(("entered", asyncio.current_task()))
        try:
            yield
        finally:
            self.events.append(("left", asyncio.current_task()))
            await self._pause(True)

    def start(self, fails):
        self.start_task(self._task, fails)

    @handler(reentrant=True)
    async def hold(self):
        await self.enter(self._manager())
        await self._pause(True)

    @handler(cancellable=True)
    async def work(self):
        self.start(True)
        await self._pause()


def check(events):
    def tasks(kind):
        return [task for each, task in events if each == kind]

    kinds = [kind for kind, _ in events]
    assert kinds.count("on_stop") == 1
    assert sorted(map(id, tasks("began"))) == sorted(map(id, tasks("ended")))
    assert sorted(map(id, tasks("entered"))) == sorted(map(id, tasks("left")))
    after = events[kinds.index("on_stop") + 1 :]
    assert {kind for kind, _ in after} <= {"left"}
    left_last = [task for _, task in after]
    assert left_last[::-1] == [task for task in tasks("entered") if task in left_last]


@pytest.mark.parametrize("seed", range(4))
async def test_random_lives(system, clock, logs, seed):
    for expected in ("ValueError", "crashes within"):
        logs.take(expected)
    rng, lives = random.Random(seed), []
    subject = system.entities(Subject, lives, rng, idle=1, restart=Restart(backoff=0.1))["a"]
    steps = [
        lambda: subject.tell(Subject.start, rng.random() < 0.7),
        lambda: subject.tell(Subject.hold),
        lambda: subject.ask(Subject.work, timeout=rng.choice(PAUSES)).add_done_callback(look),
        lambda: subject.stop(grace=rng.choice([0, 1, 10])),
    ]

    def look(reply):
        assert isinstance(reply.exception(), TimeoutError | ActorStopped | None)

    for _ in range(400):
        rng.choices(steps, [3, 3, 3, 1])[0]()
        await asyncio.sleep(rng.choice(PAUSES))
    await subject.stop()
    await clock.advance(30)
    assert len(lives) > 20
    for events in lives:
        check(events)
    assert (await system.snapshot())["tasks"] == []
