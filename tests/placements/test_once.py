"""`once` works for a durable entity wherever it lives, and is refused for any other actor."""

import asyncio
import contextlib
import dataclasses

import pytest

from reactor import Actor
from reactor.store import TokenReused


@dataclasses.dataclass
class Order:
    number: int
    items: set[str]


class Shop(Actor):
    orders = 0

    async def order(self, items: set[str], *, pause: float = 0) -> Order:
        await asyncio.sleep(pause)
        self.orders += 1
        return Order(self.orders, items)


async def test_a_token_takes_effect_once(placement):
    async with placement as place:
        shop = await place.actor(Shop)
        if not place.is_durable:
            with pytest.raises(TypeError, match="needs a durable entity"):
                shop.once("a")
            return
        shop.once("a").tell(Shop.order, {"tea", "milk"})
        asks = [shop.once("a").ask(Shop.order, items={"milk", "tea"}) for _ in range(3)]
        assert await asyncio.gather(*asks) == [Order(1, {"tea", "milk"})] * 3
        with pytest.raises(TokenReused):
            await shop.once("a").ask(Shop.order, {"tea"})
        with contextlib.suppress(TimeoutError):  # it may or may not have run
            await shop.once("b").ask(Shop.order, {"jam"}, pause=0.05, timeout=0.01)
        assert await shop.once("b").ask(Shop.order, {"jam"}, pause=0.05) == Order(2, {"jam"})
        from_thread = await asyncio.to_thread(
            lambda: shop.once("c").ask(Shop.order, set()).result()
        )
        assert from_thread == Order(3, set())
