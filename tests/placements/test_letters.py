"""Schedules and failing letters, wherever a durable entity can live."""

import pytest

from reactor import handler
from reactor.store import DurableActor, Every, Retry
from tests.placements.support import Placement
from tests.store.support import until


class Poller(DurableActor[list[tuple[str, str, int]]]):
    def begin(self) -> None:
        self.remind("poll", Every(0.01), Poller._poll, host="web")

    @handler(retry=Retry(attempts=2, backoff=0.001, on=OSError))
    def _poll(self, host: str) -> None:
        if self.letter.attempt == 1 or len(self.state) == 1:
            raise OSError(self.letter.id)
        self._note(host)

    def on_letter_failed(self, letter, error):
        assert (type(error), error.args) == (OSError, (letter.id,))
        self._note("failed")
        return True

    def _note(self, text):
        self.state.append((self.letter.id, text, self.letter.attempt))
        if len(self.state) == 3:
            self.forget("poll")

    def notes(self) -> list[tuple[str, str, int]]:
        return self.state


@pytest.fixture(params=["durable", "durable-node", "threads", "processes"])
def placement(request):
    more = {"threads": {"threads": 2}, "processes": {"processes": 1}}.get(request.param, {})
    placement = Placement("durable" if more else request.param, request)
    placement.options |= more
    return placement


async def test_a_schedule_goes_on_through_retries_and_the_hook(placement):
    async with placement as place:
        poller = await place.actor(Poller)
        await poller.ask(Poller.begin)

        async def pending():
            return [each async for each in place.system.store.letters(Poller)]

        await until(pending, [])
        notes = await poller.ask(Poller.notes)
    assert [each[1:] for each in notes] == [("web", 2), ("failed", 2), ("web", 2)]
    assert len({each[0] for each in notes}) == 3
