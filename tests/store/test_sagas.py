"""`self.letter`, a method's policy of retries, `on_letter_failed`, and migrating letters."""

import asyncio

import msgspec
import pytest

from reactor import Actor, System, handler
from reactor.store import DurableActor, Every, Retry
from reactor.testing import Clock
from tests.store.support import letters
from tests.store.test_evolution import command  # noqa: F401
from tests.store.virtual import DAY, START, in_virtual_time


class Declined(Exception):
    def __init__(self, code):
        super().__init__(f"declined with {code}")
        self.code = code


class Gateway:
    """Stands for the outside world. It raises the given errors, and then accepts every charge."""

    def __init__(self, *errors, hook_errors=()):
        self.errors, self.hook_errors = list(errors), list(hook_errors)
        self.calls, self.hook_calls = [], []


class Order(DurableActor[list[str]]):
    def place(self, cents: int) -> None:
        self.system.entities(Card)["card"].tell(Card.charge, self.key, cents=cents)
        self.system.entities(Card)["card"].tell(Card.note, "next")

    def note(self, text: str) -> None:
        self.state.append(text)

    def notes(self) -> list[str]:
        return self.state


class Card(DurableActor[list[str]]):
    def __init__(self, gateway):
        self.gateway = gateway

    @handler(retry=Retry(attempts=4, backoff=10, max_backoff=30, on=(OSError, TimeoutError)))
    async def charge(self, order: str, *, cents: int) -> None:
        seconds = (self.system.store.now() - START).total_seconds()
        self.gateway.calls.append((self.letter.id, self.letter.attempt, seconds))
        if self.gateway.errors:
            raise self.gateway.errors.pop(0)
        self.system.entities(Order)[order].tell(Order.note, f"paid {cents}")

    def note(self, text: str) -> None:
        if text == "bad":
            raise ValueError(text)
        self.state.append(text)

    def on_letter_failed(self, letter, error):
        self.gateway.hook_calls.append(error)
        assert self.letter == letter
        self.state.append(f"{letter.method} failed {letter.attempts}")
        if self.gateway.hook_errors:
            raise self.gateway.hook_errors.pop(0)
        if letter.method == "charge":
            text = f"not paid {letter.keywords['cents']}: {error}"
            self.system.entities(Order)[letter.args[0]].tell(Order.note, text)
            return True

    def notes(self) -> list[str]:
        return self.state

    async def look_for_letter(self) -> None:
        self.state.append(f"{self.letter is not None}")
        self.after(0, Card._look_again)

    def _look_again(self) -> None:
        self.state.append(f"{self.letter is not None}")


async def saga(db, gateway, seconds=DAY, place=True, **settings):
    """Return the notes of the order and of the card, and the card's letters."""
    async with db.system(**settings) as system:
        card, order = system.entities(Card, gateway)["card"], system.entities(Order)["order"]
        if place:
            await order.ask(Order.place, 5)
        await Clock(system).advance(seconds)
        return await order.ask(Order.notes), await card.ask(Card.notes), await letters(system, Card)


@in_virtual_time
async def test_a_letter_keeps_its_id_through_retries_restarts_and_a_dump(db, command, tmp_path):  # noqa: F811
    gateway = Gateway(OSError(), ExceptionGroup("", [TimeoutError()]), OSError())
    *_, (charge, note) = await saga(db, gateway, 15)
    (tmp_path / "dump").write_text(await command("dump", db.url))
    await command("load", db.url, tmp_path / "dump")
    assert [each.id for each in (await saga(db, gateway, 0, False))[2]] == [charge.id, note.id]
    assert await saga(db, gateway, place=False) == (["paid 5"], ["next"], [])
    assert gateway.calls == [(charge.id, *each) for each in [(1, 0), (2, 10), (3, 30), (4, 60)]]
    await saga(db, gateway)
    assert gateway.calls[-1][0] not in (charge.id, note.id)


@in_virtual_time
async def test_a_saga_is_told_before_the_next_letter(db):
    gateway = Gateway(*[OSError("down") for _ in range(4)])
    last = gateway.errors[-1]
    assert await saga(db, gateway) == (["not paid 5: down"], ["charge failed 4", "next"], [])
    assert gateway.hook_calls == [last]


@in_virtual_time
async def test_an_exception_that_the_policy_does_not_name_ends_the_tries(db):
    found = await saga(db, Gateway(Declined(51)), 0)
    assert found == (["not paid 5: declined with 51"], ["charge failed 1", "next"], [])


@pytest.mark.parametrize("code", [51, object()], ids=["stored whole", "stored as text"])
@in_virtual_time
async def test_a_hook_that_fails_is_undone_and_retried_after_a_restart(db, code):
    gateway = Gateway(error := Declined(code), hook_errors=[KeyError()])
    order, card, pending = await saga(db, gateway, 50, backoff=100)
    assert (order, card, [each.kind for each in pending]) == ([], [], ["tell", "tell"])
    found = await saga(db, gateway, place=False)
    assert found == ([f"not paid 5: {error}"], ["charge failed 1", "next"], [])
    assert len(gateway.calls) == 1
    assert [type(each) for each in gateway.hook_calls] == [Declined, Declined]
    assert vars(gateway.hook_calls[1]) == ({"code": 51} if code == 51 else {})


@in_virtual_time
async def test_a_letter_is_set_aside_if_its_hook_keeps_failing(db, logs):
    gateway = Gateway(Declined(51), hook_errors=[KeyError("a"), KeyError("b")])
    order, card, [failed] = await saga(db, gateway, attempts=2)
    assert (order, card, failed.kind, failed.id) == ([], ["next"], "failed", gateway.calls[0][0])
    assert failed.error == "Declined: declined with 51; then on_letter_failed: KeyError: 'b'"
    async with db.system() as system:
        await system.store.retry(failed)
    assert await saga(db, gateway, place=False) == (["paid 5"], ["next"], [])
    assert gateway.calls[1][:2] == (failed.id, 1)
    assert len(logs.take("is set aside")) == 1


@in_virtual_time
async def test_a_letter_is_kept_unless_the_hook_returns_true(db, logs):
    async with db.system(attempts=2) as system:
        card = system.entities(Card, Gateway())["card"]
        await system.store.call(card.tell, Card.note, "bad")
        await Clock(system).advance(DAY)
        [failed] = await letters(system, Card)
        assert (failed.kind, failed.args, failed.error) == ("failed", ["bad"], "ValueError: bad")
        assert await card.ask(Card.notes) == ["note failed 2"]
    assert len(logs.take("is set aside")) == 1


@in_virtual_time
async def test_there_is_no_letter_outside_a_letters_own_transaction(db):
    async with db.system() as system:
        card, clock = system.entities(Card, Gateway())["card"], Clock(system)
        await system.store.call(card.tell, Card.look_for_letter)
        await clock.advance(1)
        await card.ask(Card.look_for_letter)
        await clock.advance(1)
        assert await card.ask(Card.notes) == ["True", "False", "False", "False"]


@in_virtual_time
async def test_a_letter_sent_through_once_has_its_policy_and_looks_as_written(db):
    gateway = Gateway(OSError(), Declined(51))
    async with db.system() as system:
        card, order = system.entities(Card, gateway)["card"], system.entities(Order)["order"]
        await system.store.call(lambda: card.once("t").tell(Card.charge, "order", cents=5))
        await Clock(system).advance(1)
        [pending] = await letters(system, Card)
        assert (pending.method, pending.args, pending.keywords) == (
            "charge",
            ["order"],
            {"cents": 5},
        )
        await Clock(system).advance(9)
        assert await order.ask(Order.notes) == ["not paid 5: declined with 51"]


class Quitter(DurableActor[list[int]]):
    def begin(self, fails: bool) -> None:
        self.state.append(0)
        self.remind("beat", Every(10), Quitter._quit, fails)

    def _quit(self, fails: bool) -> None:
        if fails:
            raise OSError
        self.clear_state()

    def on_letter_failed(self, letter, error):
        self.clear_state()


@pytest.mark.parametrize("fails", [False, True])
@in_virtual_time
async def test_clear_state_in_a_beat_or_its_hook_leaves_nothing(db, fails):
    async with db.system(attempts=1) as system:
        await system.entities(Quitter)["q"].ask(Quitter.begin, fails)
        await Clock(system).advance(10)
        assert (await letters(system, Quitter), await db.rows("entity:Quitter")) == ([], [])


class Poller(DurableActor[list[int]]):
    def begin(self) -> None:
        self.remind("poll", Every(10), Poller._poll)

    @handler(retry=Retry(attempts=1))
    def _poll(self) -> None:
        raise OSError

    async def on_letter_failed(self, letter, error):
        await asyncio.sleep(1)
        self.state.append((letter.beat - START).seconds)
        if len(self.state) == 3:
            self.forget(letter.name)
        return True

    def failures(self) -> list[int]:
        return self.state


@in_virtual_time
async def test_the_hook_hears_of_each_beat_and_can_end_the_schedule(db):
    async with db.system() as system:
        poller = system.entities(Poller)["p"]
        await poller.ask(Poller.begin)
        await Clock(system).advance(DAY)
        assert await poller.ask(Poller.failures) == [10, 20, 30]
        assert await letters(system, Poller) == []


async def test_a_released_class_keeps_its_own_use_of_the_name_letter(db):
    class Speller(DurableActor[list[str]]):
        def __init__(self):
            self.letter = "a"

        def spell(self) -> str:
            return self.letter

    class Postman(DurableActor[list[str]]):
        def letter(self) -> str:
            return "b"

    async with db.system() as system:
        assert await system.entities(Speller)[0].ask(Speller.spell) == "a"
        assert await system.entities(Postman)[0].ask(Postman.letter) == "b"


async def test_a_policy_is_refused_where_it_would_do_nothing():
    class Plain(Actor):
        @handler(retry=Retry())
        def work(self): ...

    with pytest.raises(TypeError, match=r"retry=Retry\(attempts=3\)"):

        class Wrong(DurableActor[int]):
            @handler(retry=3)
            def work(self): ...

    async with System() as system:
        with pytest.raises(TypeError, match="only the letters of a DurableActor"):
            system.spawn(Plain).tell(Plain.work)


# Migration


class Money(msgspec.Struct):
    cents: int
    currency: str


class Shop1(DurableActor[list[str]], table="Shop"):
    def plan(self) -> None:
        self.remind("once", 10, Shop1.bill, "ann", 5, note="tea")
        self.remind("again", Every(10), Shop1.bill, "bob", cents=2**70)

    def bill(self, who: str, cents: int, note: str = "") -> None: ...


class Shop3(DurableActor[list[str]], table="Shop", letter_version=3):
    @staticmethod
    def migrate_letter(call, version):
        if version == 1 and call.method == "bill":
            cents = call.args.pop() if len(call.args) == 2 else call.keywords.pop("cents")
            call.keywords["price"] = {"cents": cents, "currency": "EUR"}
        if version == 2 and call.method == "bill":
            call.method = "charge"
            call.args.append(call.keywords.pop("note", "nothing"))

    def plan(self) -> None:
        self.remind("new", 1000, Shop3.charge, "cy", "pie", price=Money(1, "USD"))

    @handler(retry=Retry(attempts=2, backoff=1))
    def charge(self, who: str, item: str, *, price: Money) -> None:
        if self.letter.attempt == 1:
            raise OSError
        self.state.append(f"{who} {item} {price.cents} {price.currency}")

    def charges(self) -> list[str]:
        return self.state


@in_virtual_time
async def test_pending_letters_are_migrated_and_newer_ones_are_kept(db, logs):
    async with db.system() as system:
        await system.entities(Shop1)["s"].ask(Shop1.plan)
    async with db.system(attempts=1) as system:
        shop = system.entities(Shop3)["s"]
        await shop.ask(Shop3.plan)
        await Clock(system).advance(25)
        bob = f"bob nothing {2**70} EUR"
        assert sorted(await shop.ask(Shop3.charges)) == ["ann tea 5 EUR", bob, bob]
    await asyncio.sleep(1000)
    async with db.system(attempts=1) as system:
        system.entities(Shop1)
        await Clock(system).advance(0)
        [failed] = [each for each in await letters(system, Shop1) if each.kind == "failed"]
        assert "letter_version 3, and this code knows up to 1" in failed.error
    assert logs.take("is set aside")


def test_a_letter_version_needs_a_migration():
    with pytest.raises(TypeError, match="migrate_letter"):

        class Shop(DurableActor[int], letter_version=2): ...
