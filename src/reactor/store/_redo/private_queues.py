"""Undoing what a try has put on a private queue, or has taken from it.

A queue exists so that several tasks or threads can use it, and one of them may reach it through
`self` at any time. So it is not put back to a saved state. For the length of a call, a `QueueLog`
stands in for some of the queue's methods, and notes the calls of the running try.

A put whose item a consumer has already taken cannot be undone. The redo's equal put is left out.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import queue
from typing import Any

from reactor.extension import outbox_variable
from reactor.store._commit.copies import is_same

CURRENT = outbox_variable()
FIFO, LIFO = (asyncio.Queue, queue.Queue), (asyncio.LifoQueue, queue.LifoQueue)
HEAPS = (asyncio.PriorityQueue, queue.PriorityQueue)
QUEUE_TYPES = (*FIFO, *LIFO, *HEAPS)  # not their subclasses, which may keep their items otherwise


class QueueLog:
    """The operations of one entity's transaction on one queue, until `close`."""

    def __init__(self, target: Any, actor: object) -> None:
        self.target = target
        self.actor = actor
        self.moves: list[tuple[int | None, object]] = []  # where a got item was, or None for a put
        self.finished = 0  # calls of `task_done`
        self.taken: list[object] = []  # what earlier tries have put, and other code has taken
        self.repeated: list[object] = []  # those of them that this try has put again
        self.is_async = isinstance(target, asyncio.Queue)
        self.items: Any = vars(target)["_queue" if self.is_async else "queue"]
        self.entry = "put_nowait" if self.is_async else "put"  # every put goes through it
        vars(target).update(_put=self.put, _get=self.get, task_done=self.task_done)

    def close(self) -> None:
        for name in ("_put", "_get", "task_done", self.entry):
            vars(self.target).pop(name, None)

    def is_own_call(self) -> bool:
        transaction: Any = CURRENT.get()
        return getattr(transaction, "actor", None) is self.actor and transaction.is_running()

    def put_unless_taken(self, item: object, *args: object, **keywords: object) -> None:
        for index, each in enumerate(self.taken if self.is_own_call() else ()):
            if is_same(each, item):
                self.repeated.append(self.taken.pop(index))
                return
        getattr(type(self.target), self.entry)(self.target, item, *args, **keywords)

    def put(self, item: object) -> None:
        type(self.target)._put(self.target, item)
        if self.is_own_call():
            self.moves.append((None, item))

    def get(self) -> object:
        item = type(self.target)._get(self.target)
        if self.is_own_call():
            self.moves.append((0 if type(self.target) in FIFO else len(self.items), item))
        return item

    def task_done(self) -> None:
        type(self.target).task_done(self.target)
        self.finished += self.is_own_call()

    def undo(self) -> None:
        """Undo the operations, apart from a put whose item other code has taken."""
        target, items, unfinished, self.finished = self.target, self.items, self.finished, 0
        with contextlib.nullcontext() if self.is_async else target.mutex:
            while self.moves:
                index, item = self.moves.pop()
                if index is not None:
                    items.insert(index, item)
                elif _remove_last(items, item):
                    unfinished -= 1
                else:
                    self.taken.append(item)
            if type(target) in HEAPS:
                heapq.heapify(items)
            (_resume_tasks if self.is_async else _resume_threads)(target, unfinished)
        self.taken, self.repeated = self.taken + self.repeated, []
        if self.taken:
            vars(target)[self.entry] = self.put_unless_taken


def waiters_of(target: Any) -> int:
    """Return how many consumers wait for an item. Each refers to the queue while it does."""
    return len(target._getters if hasattr(target, "_getters") else target.not_empty._waiters)


def _remove_last(items: Any, item: object) -> bool:
    for back, each in enumerate(reversed(items)):
        if each is item:
            del items[-1 - back]
            return True
    return False


def _resume_tasks(target: Any, unfinished: int) -> None:
    """Add to an `asyncio.Queue`'s unfinished items, and have all its waiters look again."""
    target._unfinished_tasks = max(target._unfinished_tasks + unfinished, 0)
    (target._finished.clear if target._unfinished_tasks else target._finished.set)()
    for waiters in (target._getters, target._putters):
        while waiters:
            target._wakeup_next(waiters)


def _resume_threads(target: Any, unfinished: int) -> None:
    """Do the same for a `queue.Queue`, whose mutex is held."""
    target.unfinished_tasks = max(target.unfinished_tasks + unfinished, 0)
    for condition in (target.not_empty, target.not_full, target.all_tasks_done):
        condition.notify_all()
