"""Calls of `start_task` and `enter`. A type checker must reject the lines marked as wrong."""

import asyncio
import contextlib
import io
from typing import assert_type

from reactor import Actor, Ref, batch_handler, handler


class Owner(Actor):
    async def _poll(self, url: str, *, every: float = 1) -> int:
        return 1

    def _plain(self) -> int:
        return 1

    async def on_start(self) -> None:
        assert_type(self.start_task(self._poll, "url", every=2), asyncio.Task[int])
        self.start_task(self._poll, 3)  # wrong
        self.start_task(self._poll, "url", evry=2)  # wrong
        self.start_task(self._poll("url"))  # wrong
        self.start_task(self._plain)  # wrong
        assert_type(await self.enter(asyncio.TaskGroup()), asyncio.TaskGroup)
        assert_type(await self.enter(io.StringIO()), io.StringIO)
        assert_type(await self.enter(contextlib.nullcontext(1)), int)
        await self.enter(3)  # wrong

    @handler(cancellable=True)
    async def find(self, text: str) -> int:
        return 1

    @batch_handler(cancellable=True)
    async def embed(self, texts: list[str]) -> list[int]:
        return [1]


async def ask(owner: Ref[Owner]) -> None:
    assert_type(await owner.ask(Owner.find, "text"), int)
    assert_type(await owner.ask(Owner.embed, "text"), int)
