"""The workloads of a durable entity whose state is large, beside the same with one item."""

from functools import partial
from typing import Any

import msgspec
import uvloop

from reactor import System
from reactor.bench._databases import Database, PostgresTarget
from reactor.bench._model import Contender, Sample, Settings, Workload, expect, sized
from reactor.bench.actors import rate
from reactor.bench.store import databases
from reactor.store import DurableActor

ITEMS = 10_000
BATCH = 50
TEXT = "a line of a chat"
SUMMARIES = {
    "read": "read the last of 10,000 {} items of a durable entity",
    "append": "append to a durable entity's list of 10,000 {} items",
    "key": "change one key of a durable entity's dict of 10,000 {} items",
}


class FrozenLine(msgspec.Struct, frozen=True):
    number: int
    text: str


class MutableLine(msgspec.Struct):
    number: int
    text: str


class FrozenLines(msgspec.Struct):
    lines: list[FrozenLine] = []
    by_key: dict[int, FrozenLine] = {}


class MutableLines(msgspec.Struct):
    lines: list[MutableLine] = []
    by_key: dict[int, MutableLine] = {}


class Chat:
    """The handlers of both entities. Each returns the number that it has read or stored."""

    state: Any  # that of the subclass

    def _line(self, number: int) -> Any:
        raise NotImplementedError

    def fill(self, count: int, is_dict: bool) -> None:
        lines = [self._line(number) for number in range(count)]
        if is_dict:
            self.state.by_key = dict(enumerate(lines))
        else:
            self.state.lines = lines

    def read(self, number: int, count: int) -> int:
        last: int = self.state.lines[-1].number
        return number + last + 1 - count

    def append(self, number: int, count: int) -> int:
        """Append a line. Now and then the list is cut back, so that it keeps about its length."""
        lines = self.state.lines
        if len(lines) > count + count // 100:
            del lines[count:]
        lines.append(self._line(number))
        return int(lines[-1].number)

    def key(self, number: int, count: int) -> int:
        key = number * 7919 % count
        self.state.by_key[key] = self._line(-number)
        return -int(self.state.by_key[key].number)


class FrozenChat(Chat, DurableActor[FrozenLines]):
    def _line(self, number: int) -> FrozenLine:
        return FrozenLine(number, TEXT)


class MutableChat(Chat, DurableActor[MutableLines]):
    def _line(self, number: int) -> MutableLine:
        return MutableLine(number, TEXT)


async def _messages(db: Database, cls: Any, action: str, count: int, settings: Settings) -> Sample:
    """Time one caller, who waits for each reply."""
    async with db.empty() as url, System(transport=settings.transport, store=url) as system:
        chat, method, sent = system.entities(cls)["chat"], getattr(cls, action), 0
        await chat.ask(cls.fill, count, action == "key")

        async def batch() -> None:
            nonlocal sent
            for number in range(sent + 1, sent + 1 + BATCH):
                last = await chat.ask(method, number, count)
            sent += BATCH
            expect(last, sent)

        return Sample(await rate(batch, BATCH, settings.seconds))


def _measure(db: Database, cls: type, action: str, is_large: bool, settings: Settings) -> Sample:
    count = sized(ITEMS, settings) if is_large else 1
    return uvloop.run(_messages(db, cls, action, count, settings))


def workloads() -> dict[str, Workload]:
    found = {}
    for db in databases():
        for action, summary in SUMMARIES.items():
            for kind, cls in (("immutable", FrozenChat), ("mutable", MutableChat)):
                name = "pg-" * isinstance(db, PostgresTarget) + f"grown-{action}"
                name += "-mutable" * (cls is MutableChat)
                contenders: dict[str, Contender] = {
                    "reactor": partial(_measure, db, cls, action, True),
                    "one item": partial(_measure, db, cls, action, False),
                }
                found[name] = Workload(name, summary.format(kind), contenders)
    return found
