"""Locks that one node keeps for all. What a lost node held, or waited for, is given back."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from reactor._core import calls
from reactor._core.message import ReplyCore
from reactor._remote.node import Node
from reactor._remote.peer import Peer
from reactor.locks import Lock, Locks, Terms


class Keeper:
    """Each claim of a peer's is a task here, which holds the lock until it is cancelled."""

    def __init__(self, node: Node, locks: Locks) -> None:
        self.node = node
        self.locks = locks
        self.claims: dict[Peer, dict[int, asyncio.Task[None]]] = {}
        node.services.update(claim=self.claim, release=self.release)
        node.on_loss.append(self.release_all)

    def claim(self, peer: Peer, number: int, terms: Terms, holder: str) -> ReplyCore:
        granted = ReplyCore(self.node.thread)
        holding = _hold(Lock(self.locks, *terms), granted)
        task = self.node.thread.loop.create_task(holding, name=f"{holder} in {peer}")
        self.claims.setdefault(peer, {})[number] = task
        return granted

    def release(self, peer: Peer, number: int) -> None:
        self.claims[peer].pop(number).cancel()

    def release_all(self, peer: Peer) -> None:
        for task in self.claims.pop(peer, {}).values():
            task.cancel()


async def _hold(lock: Lock, granted: ReplyCore) -> None:
    try:
        async with lock:
            granted.succeed(None)
            await asyncio.Event().wait()
    except Exception as error:
        granted.give_up(error)


class Claimant:
    """The `Arbiter` of every other node. Any thread may use it."""

    def __init__(self, node: Node, keeper: Peer) -> None:
        self.node = node
        self.keeper = keeper

    def claim(self, terms: Terms, holder: object) -> tuple[Any, Callable[[], object]]:
        thread, number = self.node.thread, self.node.directory.new_ident()
        request = partial(self.keeper.request, "claim", number, terms, str(holder))
        release = partial(self.keeper.notify, "release", number)
        return calls.wait_for_call(thread, request), partial(calls.run_on, thread, release)
