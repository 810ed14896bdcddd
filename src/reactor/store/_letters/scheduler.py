"""The entry point of letter delivery, which holds a `LetterDispatcher` for each class.

Each class has its own queue and limits, so no class waits for another. The classes share one
`TrialGate`, because they share the process that a letter can kill.

A dispatcher only asks an entity to handle its letters. The entity reads and deletes the rows
itself, so an unnecessary ask is harmless.

The scheduler is *running* until `stop`, which is called when the system begins to shut down. It is
then *stopped*: no delivery begins, but those under way go on. After `close` it is *closed*, and has
no tasks left.

Only the system's first loop touches the scheduler. Other threads go through `post`.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Collection, Coroutine
from contextvars import Context
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from reactor.store._backends.base import TELLS
from reactor.store._commit.engine import Engine
from reactor.store._letters.dispatch import LetterDispatcher
from reactor.store._letters.trials import TrialGate

if TYPE_CHECKING:
    from reactor import System

SWEEP_INTERVAL = 5.0  # seconds; the queue holds the letters that are due within twice that
QUEUE_CAPACITY = 20_000  # entities, and reminders, in one class's queue; the rest stay stored
REPORT_WAIT = 0.005  # seconds to wait for the report of a delivery that has just ended
CLOSE_WAIT = 1.0  # seconds that a shutdown waits for deliveries to record their outcomes


class LetterScheduler:
    """Routes news of letters and shards to the dispatchers, and owns their background tasks."""

    def __init__(self, engine: Engine, loop: asyncio.AbstractEventLoop) -> None:
        self.engine = engine
        self.loop = loop
        self.context = Context()
        self.create_task = partial(loop.create_task, context=self.context)
        self.gate = TrialGate(self.start)
        self.dispatchers: dict[str, LetterDispatcher] = {}  # by the name of their class's table
        # The arguments of each `take_over` that came before its class was registered.
        self.early_takeovers: dict[str, list[tuple[Collection[int], Collection[int]]]] = {}
        self.was_left_open = False  # whether the last program died; unused in a cluster
        self.tasks: set[asyncio.Task[None]] = set()
        # The deliveries that are counting the attempt of a cancelled handler.
        self.counting: set[asyncio.Task[None]] = set()
        self.is_stopped = self.is_closed = False
        engine.on_letters = lambda letters: self.post(self.announce, letters)

    def post(self, function: Callable[..., object], *args: object) -> None:
        """Call a function on the scheduler's loop. Any thread may call this."""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(function, *args, context=self.context)

    def register(self, name: str, system: System, cls: type) -> None:
        """Begin to deliver the letters of a class, whose table is called `name`."""
        if self.is_stopped:
            return
        if name in self.dispatchers:  # the class may have been defined again
            known = self.dispatchers[name]
            known.cls, known.suspects.cls, known.entities = cls, cls, system.entities(cls)
            return
        dispatcher = self.dispatchers[name] = LetterDispatcher(
            self, system, cls, name, QUEUE_CAPACITY, SWEEP_INTERVAL
        )
        if self.engine.claims is None:
            dispatcher.take_over([0], [0] if self.was_left_open else [])
        for shards, abandoned in self.early_takeovers.pop(name, ()):
            dispatcher.take_over(shards, abandoned)
        self.start(dispatcher.sweeper.run_sweeps())
        self.start(dispatcher.sweeper.run_walks())

    def take_over(self, name: str, shards: Collection[int], abandoned: Collection[int]) -> None:
        """Begin to deliver for shards that this node has taken.

        `abandoned` has those of them whose last owner died.
        """
        if name not in self.dispatchers:
            self.early_takeovers.setdefault(name, []).append((shards, abandoned))
        elif not self.is_stopped:
            self.dispatchers[name].take_over(shards, abandoned)

    def cleared_classes(self) -> set[str]:
        """Return the names of the registered classes that have no trials left from a death."""
        return {name for name, each in self.dispatchers.items() if not each.has_trials_left()}

    def sweep(self) -> None:
        """Have every class look for letters in the database now."""
        for dispatcher in self.dispatchers.values():
            dispatcher.sweeper.request()

    def announce(self, letters: list[tuple[str, bytes, float]]) -> None:
        """Queue letters that have been committed, each given as its table, key and due time."""
        notified = set()
        for table, run in groupby(letters, itemgetter(0)):
            kind, _, name = table.partition(":")
            if (dispatcher := self.dispatchers.get(name)) is not None:
                dispatcher.queue.add_all(kind == TELLS, map(itemgetter(1, 2), run), True)
                notified.add(dispatcher)
        for dispatcher in notified:
            dispatcher.dispatch()

    def start(self, coroutine: Coroutine[object, None, None]) -> asyncio.Task[None]:
        """Run a background task, which `stop` cancels."""
        task = self.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def finish_counting(self) -> None:
        """Wait until the attempts of cancelled handlers are counted, while we own their shards."""
        await asyncio.sleep(REPORT_WAIT)
        if self.counting:
            await asyncio.wait(self.counting, timeout=CLOSE_WAIT)

    def stop(self) -> None:
        """Begin no more deliveries. Those under way end as the actors stop."""
        self.is_stopped = True
        self.gate.close()
        for dispatcher in self.dispatchers.values():
            dispatcher.cancel_timer()
            dispatcher.give_all_tasks()
        for task in self.tasks:
            task.cancel()

    async def close(self) -> None:
        """End all tasks. Call it after the actors have stopped, and before the last checkpoint."""
        self.stop()
        deliveries = {
            task for each in self.dispatchers.values() for task in each.deliveries.values()
        }
        try:
            if deliveries:
                await asyncio.wait(deliveries, timeout=CLOSE_WAIT)
        finally:
            self.is_closed = True
            for task in deliveries:
                task.cancel()
        if self.tasks or deliveries:
            await asyncio.wait(self.tasks | deliveries)
