"""Both checkers must flag exactly the lines marked "wrong"."""

from typing import assert_type

from reactor import Once, Ref, System
from reactor.store import DurableActor


class Till(DurableActor[list[int]], expire_after=3600):
    def pay(self, cents: int, memo: str = "") -> int:
        return cents

    async def close(self) -> str:
        self.clear_state()
        return ""


async def use(system: System, till: Ref[Till]) -> None:
    assert_type(till.once("a"), Once[Till])
    assert_type(await till.once("a").ask(Till.pay, 1, memo="rent"), int)
    assert_type(await till.once(("a", 1)).ask(Till.close, timeout=1), str)
    till.once(1).tell(Till.pay, cents=1)
    till.once(1).tell(Till.pay, "1")  # wrong
    till.once(None)  # wrong
    async for _, state in system.store.scan(Till, prefix="a"):
        assert_type(state, list[int])
    system.store.scan(Till, prefix=1)  # wrong
