"""Tells to an entity that has had some before, which are delivered from memory."""

import asyncio
import random

import pytest

import reactor
from reactor.store import DurableActor, StoreError
from tests.store.support import SqliteDatabase, delivered, until

tried = set()


class Log(DurableActor[list[int]]):
    def pass_on(self, calls: list[tuple[str, int, int]]) -> None:
        for method, number, size in calls:
            self.system.entities(Log)["reader"].tell(getattr(Log, method), number, b"x" * size)

    def plain(self, number: int, padding: bytes) -> None:
        assert self.letter.args[0] == number
        self.state.append(number)

    async def waiting(self, number: int, padding: bytes) -> None:
        await asyncio.sleep(0)
        self.state.append(number)

    def sometimes_waiting(self, number: int, padding: bytes) -> object:
        return self.waiting(number, padding) if number % 2 else self.plain(number, padding)

    def failing_once(self, number: int, padding: bytes) -> None:
        self.state.append(number)
        if number not in tried:
            tried.add(number)
            raise SystemExit if number % 2 else ValueError

    def interrupt(self, number: int, padding: bytes) -> None:
        raise KeyboardInterrupt

    def read(self) -> list[int]:
        return self.state


@pytest.mark.parametrize("periodic", [False, True])
async def test_any_mix_of_tells_arrives_once_and_in_order(db, periodic):
    tried.clear()
    choose, count = random.Random(1), 0
    methods = ["plain"] * 12 + ["waiting", "sometimes_waiting", "failing_once"]
    async with db.system(periodic=periodic) as system:
        entities = system.entities(Log)
        for _ in range(30):
            calls = [
                (choose.choice(methods), number, choose.choice([0] * 30 + [3000, 5000]))
                for number in range(count, count + choose.choice([1, 1, 2, 5, 40]))
            ]
            count += len(calls)
            await entities["writer"].ask(Log.pass_on, calls)
            if choose.random() < 0.7:
                await until(lambda: entities["reader"].ask(Log.read), list(range(count)))
        await delivered(system, Log)
        assert await entities["reader"].ask(Log.read) == list(range(count))
    assert await db.rows("tell:Log") == []


async def test_a_tell_whose_commit_fails_is_never_delivered(db, logs):
    async with db.system() as system:
        entities = system.entities(Log)
        await entities["writer"].ask(Log.pass_on, [("plain", 0, 0)])
        await delivered(system, Log)
        await db.refuse_writes()
        with pytest.raises(StoreError):
            await entities["writer"].ask(Log.pass_on, [("plain", 1, 0)])
        await db.accept_writes()
        await entities["writer"].ask(Log.pass_on, [("plain", 2, 0)])
        await delivered(system, Log)
        assert await entities["reader"].ask(Log.read) == [0, 2]
    assert logs.take("no space left")


def test_a_tell_that_ends_the_event_loop_becomes_a_suspect(tmp_path, logs):
    async def main(system):
        entities = system.entities(Log)
        await entities["writer"].ask(Log.pass_on, [("plain", 0, 0)])
        await delivered(system, Log)
        await entities["writer"].ask(Log.pass_on, [("interrupt", 1, 0)])
        await asyncio.Event().wait()

    db = SqliteDatabase(tmp_path / "test.db")
    with pytest.raises(KeyboardInterrupt):
        reactor.run(main, store=db.url)
    assert len(asyncio.run(db.rows("suspect:Log"))) == 1
    logs.take("KeyboardInterrupt")
