"""`reactor store retry` beside a running program."""

import pytest

from reactor.store import DurableActor, Storage
from tests.cluster.support import cluster_of
from tests.store.support import letters, until
from tests.store.test_evolution import command  # noqa: F401


class Inbox(DurableActor[list[int]]):
    def take(self, number: int, switch: str) -> None:
        with open(switch):  # it fails until the file is there, in any process
            self.state.append(number)

    def taken(self) -> list[int]:
        return self.state


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch, logs):
    monkeypatch.setattr("reactor.store._letters.failed.POLL", 0.02)
    monkeypatch.setattr("reactor.store._letters.scheduler.SWEEP_INTERVAL", 1000)
    logs.take("is set aside")


async def fail(system, switch, keys, count):
    def send():
        for number in range(count):
            system.entities(Inbox)[number % keys].tell(Inbox.take, number, str(switch))

    async def kinds():
        return [each.kind for each in await letters(system, Inbox)]

    await system.store.call(send)
    await until(kinds, ["failed"] * count)
    await system.store.checkpoint()


async def check_taken(system, keys, count):
    async def taken():
        return [await system.entities(Inbox)[key].ask(Inbox.taken) for key in range(keys)]

    async def total():
        return sum(map(len, await taken()))

    await until(total, count)
    assert await taken() == [list(range(key, count, keys)) for key in range(keys)]
    assert await letters(system, Inbox) == []


@pytest.mark.parametrize("options", [{}, {"periodic": True}], ids=str)
async def test_a_running_program_delivers_the_letters_in_order(db, command, tmp_path, options):  # noqa: F811
    async with db.system(attempts=1, **options) as system:
        await fail(system, tmp_path / "switch", 3, 30)
        calls = [each.args for each in await letters(system, Inbox)]
        assert await command("retry", db.url) == "letters to be tried again: 30\n"
        await until(
            lambda: failed_calls(system), calls
        )  # they fail again, and are not retried again
        (tmp_path / "switch").touch()
        await system.store.checkpoint()
        assert await command("retry", db.url, "Inbox") == "letters to be tried again: 30\n"
        await check_taken(system, 3, 30)


async def failed_calls(system):
    return [each.args for each in await letters(system, Inbox) if each.kind == "failed"]


async def test_a_cluster_takes_each_letter_once(etcd, server, command, tmp_path):  # noqa: F811
    async with cluster_of(etcd, 2, Inbox, store=Storage(server.url, attempts=1)) as nodes:
        await fail(nodes[0], tmp_path / "switch", 10, 40)
        (tmp_path / "switch").touch()
        assert await command("retry", server.url) == "letters to be tried again: 40\n"
        await check_taken(nodes[1], 10, 40)


async def test_requests_outlast_a_program_that_does_not_answer(db, command, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("reactor.cli._store.retry.PATIENCE", 0)
    with monkeypatch.context() as deaf:
        deaf.setattr("reactor.store._letters.failed.POLL", 1000)
        async with db.system(attempts=1) as system:
            await fail(system, tmp_path / "switch", 1, 2)
            assert "has not taken 2 of the letters" in await command("retry", db.url, status=1)
            assert (await command("dump", db.url)).count('"kind"') == 2
    (tmp_path / "switch").touch()
    async with db.system() as system:
        system.entities(Inbox)
        await check_taken(system, 1, 2)
