"""`store.letters` while letters move between their tables."""

from reactor.store import DurableActor
from reactor.testing import run_until_idle
from tests.store.support import letters
from tests.store.virtual import DAY, in_virtual_time


class Printer(DurableActor[int]):
    def jam(self) -> None:
        raise OSError

    def plan(self) -> None:
        self.remind("later", DAY, Printer.jam)


async def fail_one(system):
    printer = system.entities(Printer)["a"]
    await printer.ask(Printer.plan)
    await system.store.call(lambda: printer.tell(Printer.jam))
    await run_until_idle(system)
    return await letters(system, Printer)


@in_virtual_time
async def test_a_letter_that_is_retried_meanwhile_is_listed(db, logs):
    async with db.system(attempts=1) as system:
        reminder, failed = await fail_one(system)
    async with db.system() as system:  # it does not serve the class, so the tell stays pending
        listing = system.store.letters(Printer)
        assert await anext(listing) == reminder
        assert await system.store.retry(failed)
        assert [(each.kind, each.id) async for each in listing] == [("tell", failed.id)]
    assert logs.take("is set aside")


@in_virtual_time
async def test_a_loop_that_retries_each_failed_letter_ends(db, logs):
    async with db.system(attempts=1) as system:
        await fail_one(system)
        kinds = []
        async for letter in system.store.letters(Printer):
            kinds.append(letter.kind)
            assert len(kinds) <= 2
            if letter.kind == "failed":
                await system.store.retry(letter)
                await run_until_idle(system)  # it fails again
        assert kinds == ["reminder", "failed"]
    assert logs.take("is set aside")
