"""A class keeps its own use of a name that `Actor` or `DurableActor` has too."""

import asyncio
import dataclasses

import attrs
import pytest

from reactor import Actor, System
from reactor.store import DurableActor, Storage
from reactor.testing import EntityProbe, Probe

NAMES = "start_task", "enter", "pool", "letter", "clear_state", "migrate", "migrate_letter"


class Messages:
    def start_task(self, text: str) -> str:
        return f"start_task {text}"

    def enter(self, text: str) -> str:
        return f"enter {text}"

    async def pool(self, text: str) -> str:
        return f"pool {text}"

    def letter(self, text: str) -> str:
        return f"letter {text}"

    def clear_state(self, text: str) -> str:
        return f"clear_state {text}"

    def migrate_letter(self, text: str) -> str:
        return f"migrate_letter {text}"

    def on_letter_failed(self, text: str, reason: str = "") -> str:
        self.was_called = True
        return f"on_letter_failed {text}"


class Plain(Actor, Messages):
    def migrate(self, text: str) -> str:
        return f"migrate {text}"

    def enter(self, text: str) -> str:
        return super().enter(text)


class Durable(DurableActor[int], Messages):
    was_called = False

    def initial_state(self) -> int:
        return 0

    def migrate(self, text: str) -> str:
        return f"migrate {text}"

    def send_failing(self) -> None:
        self.ref.tell(Durable.fail)

    def fail(self) -> None:
        raise KeyError("no")

    def has_been_called(self) -> bool:
        return self.was_called


async def test_a_mixin_after_the_base_keeps_its_messages(placement):
    cls = Durable if placement.is_durable else Plain
    async with placement as place:
        ref = await place.actor(cls)
        for name in (*NAMES, "on_letter_failed"):
            assert await ref.ask(getattr(cls, name), "x") == f"{name} x"
            if placement.is_durable:
                assert await ref.once(name).ask(getattr(cls, name), "x") == f"{name} x"


async def test_a_message_named_as_the_hook_is_not_called_for_a_failed_letter(logs):
    logs.take("fail")
    async with System(store=Storage("sqlite:///:memory:", attempts=1)) as system:
        ref = system.entities(Durable)["a"]
        await ref.ask(Durable.send_failing)
        while not [each async for each in system.store.letters(Durable) if each.kind == "failed"]:
            await asyncio.sleep(0.005)
        assert not await ref.ask(Durable.has_been_called)


async def test_probes_record_such_messages():
    async with System(store="sqlite:///:memory:") as system:
        probe, entities = Probe(system, Plain), EntityProbe(system, Durable)
        for name in NAMES[:5]:
            assert await probe.ref.ask(getattr(Plain, name), "x") is None
            await probe.expect(getattr(Plain, name), "x")
            assert await system.entities(Durable)["a"].ask(getattr(Durable, name), "x") is None
            await entities.expect(getattr(Durable, name), "x")


@pytest.mark.parametrize("record", [dataclasses.dataclass, attrs.define(slots=False)])
async def test_a_field_gets_no_default_from_the_base(record):
    @record
    class Repository(Actor):
        pool: str
        table: str

        def both(self):
            return self.pool, self.table

    async with System() as system:
        assert await system.spawn(Repository, "a", "b").ask(Repository.both) == ("a", "b")


async def test_a_mixin_keeps_its_attributes_and_its_setters():
    class Connected:
        enter = None

        @property
        def pool(self):
            return self.checked

        @pool.setter
        def pool(self, value):
            self.checked = value.upper()

    class Client(Actor, Connected):
        async def use(self):
            self.pool = "db"
            return self.pool, self.enter, await self.start_task(asyncio.sleep, 0, "task")

    async with System() as system:
        assert await system.spawn(Client).ask(Client.use) == ("DB", None, "task")
