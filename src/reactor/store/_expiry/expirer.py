"""`Expirer`, which runs the expiry passes of every class, in the process that has the database.

Only the system's first loop touches it. Its tasks are the letter scheduler's, and end with those.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from typing import TYPE_CHECKING

from reactor.store._backends.base import ENTITIES
from reactor.store._commit.engine import Engine
from reactor.store._errors import Fenced, StoreError
from reactor.store._expiry import dating
from reactor.store._expiry.lifetimes import Lifetime
from reactor.store._expiry.passes import ExpiryPasses, ResultPasses, StatePasses
from reactor.store._letters.retries import RETRY_DELAY
from reactor.store._letters.scheduler import LetterScheduler
from reactor.store._tables.records import logger

if TYPE_CHECKING:
    from reactor.store._store import Store


class Expirer:
    """Starts each class's passes, and the walk that dates its older rows."""

    def __init__(self, store: Store, engine: Engine, scheduler: LetterScheduler) -> None:
        self.store, self.engine, self.scheduler = store, engine, scheduler
        self.passes: dict[str, ExpiryPasses] = {}  # by the full name of their table
        self.states: dict[str, StatePasses | None] = {}  # of each class; None if it never expires
        # By class, the shards that await a walk, each with whether this node alone writes to it.
        self.unwalked: dict[str, dict[int, bool]] = {}
        self.walking: set[str] = set()

    def register(self, name: str, cls: type, lifetime: Lifetime | None) -> None:
        if self.scheduler.is_stopped or name in self.states:
            return
        store, engine = self.store, self.engine
        states = None if lifetime is None else StatePasses(store, engine, cls, name, lifetime)
        self.states[name] = states
        for passes in filter(None, (states, ResultPasses(store, engine, cls, name))):
            self.passes[passes.table] = passes
            self.scheduler.start(passes.run())
        self.take_over(name, [0] if engine.claims is None else [], True)

    def take_over(self, name: str, shards: Collection[int], is_sole_writer: bool) -> None:
        """Begin to look after the rows of these shards."""
        with self.engine.lock:  # another node may have changed a row since a pass has read it
            self.engine.holds.end_reservations(f"{ENTITIES}:{name}")
        self.unwalked.setdefault(name, {}).update(dict.fromkeys(shards, is_sole_writer))
        if name not in self.states or self.scheduler.is_stopped:
            return
        for passes in self.passes.values():
            if passes.name == name:
                passes.woken.set()
        if name not in self.walking:
            self.walking.add(name)
            self.scheduler.start(self._walk(name))

    def note_write(self, table: str) -> None:
        if table in self.passes:
            self.passes[table].note_write()

    async def _walk(self, name: str) -> None:
        states, claims = self.states[name], self.engine.claims
        while shards := self.unwalked.pop(name, None):
            held = [] if claims is None else claims.held(name)
            try:
                if states is None:
                    await dating.drop_bookmarks(self.store._waiters(), name)
                else:
                    held = [claim for claim in held if claim.shard in shards]
                    await dating.date_rows(states, held, all(shards.values()))
            except StoreError as error:
                self.unwalked[name] = shards | self.unwalked.get(name, {})
                if not isinstance(error, Fenced):
                    logger.warning("cannot date the rows of %s for now: %s", name, error)
                await asyncio.sleep(RETRY_DELAY)
        self.walking.discard(name)
