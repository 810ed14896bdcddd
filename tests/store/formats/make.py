"""Makes the fixture of the present format: `python -m tests.store.formats.make`.

A released format's fixture must never be made again. `check` must go on passing for each of them.
"""

import asyncio
import contextlib
import sqlite3
from collections import deque
from pathlib import Path
from typing import NamedTuple

import msgspec
import pydantic

from reactor import System, cli
from reactor.store import DurableActor, Every

FIXTURE = Path(__file__).with_name("format-2.db")
CENTURY = 100 * 365 * 86_400


class Seat(NamedTuple):
    row: int
    letter: str


class Message(msgspec.Struct, frozen=True):
    number: int
    text: str


class History(msgspec.Struct):
    title: str = ""
    messages: list[Message] = []
    readers: dict[str, int] = {}


class Profile(pydantic.BaseModel):
    name: str = ""
    visits: deque[str] = deque()


class Room(DurableActor[History]):
    def replace(self, state: History) -> None:
        self.state = state
        self.remind("tidy", Every(CENTURY), Room.post, text="tidied")

    def post(self, text: str) -> int:
        self.state.messages.append(Message(len(self.state.messages), text))
        return len(self.state.messages)


class Visitor(DurableActor[Profile], expire_after=CENTURY):
    def replace(self, state: Profile) -> None:
        self.state = state


def history():
    messages = [Message(number, f"message {number}") for number in range(200)]
    return History("large", messages, {f"reader number {n:04}": n for n in range(250)})


def profile():
    return Profile(name="exact", visits=deque([f"/a/long/path/{n:06}" for n in range(250)], 300))


async def fill(system):
    rooms = system.entities(Room)
    await rooms[Seat(1, "A")].ask(Room.replace, history())
    await rooms["small"].once("token").ask(Room.post, "once")
    await system.entities(Visitor)[7].ask(Visitor.replace, profile())
    await system.store.table("profiles", Profile).put("p", Profile(name="record"))


async def check(system):
    """Check that the store has what `fill` put there, and that it all still works."""
    store = system.store
    small = History(messages=[Message(0, "once")])
    rooms = [(type(key), key, state) async for key, state in store.scan(Room)]
    assert rooms == [(str, "small", small), (Seat, (1, "A"), history())]
    [(key, visitor)] = [each async for each in store.scan(Visitor)]
    assert (key, visitor, visitor.visits.maxlen) == (7, profile(), 300)
    assert await store.table("profiles", Profile).get("p") == Profile(name="record")
    assert [letter.name async for letter in store.letters(Room)] == ["tidy"]
    assert await system.entities(Room)[Seat(1, "A")].ask(Room.post, "more") == 201


async def make():
    async with System(store=f"sqlite:///{FIXTURE}") as system:
        await fill(system)


if __name__ == "__main__":
    from tests.store.formats import make as module  # so that no class is stored as `__main__`'s

    FIXTURE.unlink(missing_ok=True)
    asyncio.run(module.make())
    with FIXTURE.with_suffix(".jsonl").open("w") as dump, contextlib.redirect_stdout(dump):
        cli.main(["store", "dump", f"sqlite:///{FIXTURE}"])
    with contextlib.closing(sqlite3.connect(FIXTURE)) as connection:
        connection.executescript("PRAGMA journal_mode = DELETE; VACUUM")
    Path(f"{FIXTURE}-lock").unlink()
