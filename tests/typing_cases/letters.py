from datetime import UTC, datetime, timedelta
from typing import assert_type

from reactor import System, handler
from reactor.store import Cron, DurableActor, Every, Letter, LetterCall, Retry
from reactor.testing import Call, EntityProbe


class Card(DurableActor[list[int]], letter_version=2):
    @handler(retry=Retry(attempts=3, on=(OSError, TimeoutError)))
    def charge(self, cents: int) -> None:
        assert_type(self.letter, Letter | None)
        self.remind("a", Every(timedelta(hours=1)), Card.charge, 1)
        self.remind("b", Cron("0 0 * * *", zone="Asia/Tokyo"), Card.charge, cents=1)
        self.remind("c", datetime.now(UTC), Card.charge, 1)
        self.remind("d", "0 0 * * *", Card.charge, 1)  # wrong

    async def on_letter_failed(self, letter: Letter, error: BaseException) -> bool:
        return letter.attempt > 1

    @staticmethod
    def migrate_letter(call: LetterCall, version: int) -> None:
        call.keywords["cents"] = call.args.pop()


async def main(system: System) -> None:
    cards = EntityProbe(system, Card)
    assert_type(await cards["visa"].expect(Card.charge, 5), Call)
    cards.expect(Card.charge, "5")  # wrong
    handler(retry=3)  # wrong
    Retry(on=OSError())  # wrong
