"""Detecting cycles of waits that cross threads. `messaging.deadlock` finds those within a thread.

No thread may look at another's handlers, so each describes its own part of the graph of waits when
it is asked. The parts of one survey are therefore from different moments, and could show a cycle
that never existed. But a wait that is seen twice has lasted all the time between. So a cycle that
two surveys agree on was whole between them, and is a deadlock.

Each thread sweeps its waiting handlers every `SWEEP_INTERVAL`. Those that still await the same
reply as at the last sweep are checked together. A wait that is found not to be stuck is not checked
again.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from functools import partial
from typing import Any, Literal, NamedTuple

from reactor._base.errors import Deadlock
from reactor._core.messaging import deadlock
from reactor._core.messaging.message import Message, Recipient, ReplyCore, describe_handler
from reactor._core.messaging.once import latest_attempt
from reactor._core.scheduling import calls
from reactor._core.scheduling.scheduler import ActorThread

SWEEP_INTERVAL = 0.02


class WaitNode(NamedTuple):
    """A node of the graph of waits. Only `thread` may look into it.

    If `cell` is None, `subject` is a handler's message. Otherwise it is a reply, as far as that
    depends on this cell. True stands for the reply's recipient.
    """

    thread: ActorThread
    subject: Any
    cell: Recipient | Literal[True] | None = None


class WaitEdges(NamedTuple):
    """The nodes that a node waits for, and whether it needs all of them or any one."""

    nodes: tuple[WaitNode, ...] = ()  # empty if the node can end by itself
    all_of_them: bool = False
    label: str = ""  # names a handler in the `Deadlock` error


Graph = dict[WaitNode, WaitEdges]


class WaitingHandlers:
    """One thread's handlers that have begun to wait. Only that thread may use this."""

    def __init__(self, thread: ActorThread) -> None:
        self.thread = thread
        self.recent: dict[Message, None] = {}  # those that have begun to wait since the last sweep
        self.lasting: list[tuple[Message, object]] = []  # at the last sweep, with what each awaited
        self.timer: asyncio.TimerHandle | None = None
        self.check: ReplyCore | None = None

    def add(self, waiter: Message) -> None:
        self.recent[waiter] = None
        if self.timer is None:
            thread = self.thread
            self.timer = thread.loop.call_later(SWEEP_INTERVAL, self.sweep, context=thread.context)

    def discard(self, waiter: Message) -> None:
        self.recent.pop(waiter, None)

    def sweep(self) -> None:
        self.timer = None
        if self.check is None or self.check.done():
            waiters = [
                each for each, awaited in self.lasting if deadlock.awaited_by(each) is awaited
            ]
            waits = [(waiter, deadlock.awaited_by(waiter)) for waiter in self.recent]
            self.lasting = [wait for wait in waits if wait[1] is not None]
            self.recent = {}
            if waiters:
                self.check = calls.run_task(self.thread, partial(self.check_waits, waiters))
        if self.lasting or self.recent:
            thread = self.thread
            self.timer = thread.loop.call_later(SWEEP_INTERVAL, self.sweep, context=thread.context)

    async def check_waits(self, waiters: list[Message]) -> None:
        """Survey twice from these handlers, and break each cycle that both surveys show."""
        starts = [WaitNode(self.thread, waiter) for waiter in waiters]
        try:
            first = await survey(starts)
            stuck = stuck_in(first)
            starts = [node for node in starts if node in stuck]
            second = await survey(starts)
        except RuntimeError:  # a thread has closed
            return
        graph = {node: edges for node, edges in second.items() if first.get(node) == edges}
        stuck = stuck_in(graph)
        broken: set[WaitNode] = set()
        for start in starts:
            if start in stuck:
                break_cycle(graph, cycle_from(start, graph, stuck, broken))
            self.add(start.subject)  # it may be on a second cycle, or have changed meanwhile

    def close(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
        if self.check is not None:
            self.check.close()


async def survey(starts: list[WaitNode]) -> Graph:
    """Return the graph of all that these nodes wait for, asking each thread for its part."""
    graph: Graph = {}
    frontier = set(starts)
    while frontier:
        by_thread = defaultdict(list)
        for node in frontier:
            by_thread[node.thread].append(node)
        frontier = set()
        for thread, nodes in by_thread.items():
            found = await calls.call_on(thread, partial(_describe_all, nodes), _describe_none)
            graph.update(found)
            frontier.update(node for edges in found.values() for node in edges.nodes)
        frontier -= graph.keys()
        frontier -= {node for nodes in by_thread.values() for node in nodes}
    return graph


def _describe_all(nodes: list[WaitNode], reply: ReplyCore) -> None:
    reply.succeed({node: describe(node) for node in nodes})


def _describe_none(reply: ReplyCore) -> None:
    reply.succeed({})


def describe(node: WaitNode) -> WaitEdges:
    """Return a node's edges. Call this on the node's thread."""
    thread, subject, cell = node
    if cell is None:
        awaited = deadlock.awaited_by(subject)
        if awaited is None:
            return WaitEdges()
        return WaitEdges(
            (WaitNode(awaited.thread, awaited, True),), False, describe_handler(subject)
        )
    if cell is True:  # whichever cell the reply depends on now
        cell = deadlock.pending_recipient(subject)
        if cell is None:
            return WaitEdges()
        if (attempt := latest_attempt(subject)) is not subject:
            return WaitEdges((WaitNode(thread, attempt, True),))
    handlers, all_of_them = deadlock.blockers_at(cell, subject)
    nodes = [WaitNode(thread, handler) for handler in handlers]
    nodes += [WaitNode(other.thread, reply, other) for reply, other in cell.delegates(subject)]
    return WaitEdges(tuple(nodes), all_of_them)


def stuck_in(graph: Graph) -> set[WaitNode]:
    """Return the nodes that can never end: those left once all that can have been removed."""
    needed_by = defaultdict(list)
    lacking = {}
    for node, edges in graph.items():
        lacking[node] = len(edges.nodes) if edges.all_of_them else min(len(edges.nodes), 1)
        for needed in edges.nodes:
            needed_by[needed].append(node)
    free = [node for node in needed_by.keys() | graph.keys() if not lacking.get(node)]
    while free:
        for node in needed_by[free.pop()]:
            lacking[node] -= 1
            if not lacking[node]:
                free.append(node)
    return {node for node, count in lacking.items() if count > 0}


def cycle_from(
    node: WaitNode, graph: Graph, stuck: set[WaitNode], visited: set[WaitNode]
) -> list[WaitNode]:
    """Return the cycle that a stuck node leads to, or an empty list if that was found before."""
    path = []
    while node not in visited:
        visited.add(node)
        path.append(node)
        node = next(needed for needed in graph[node].nodes if needed in stuck)
    return path[path.index(node) :] if node in path else []


def break_cycle(graph: Graph, cycle: list[WaitNode]) -> None:
    """End an optional wait on the cycle, or else fail the wait that began last.

    Every thread that finds the cycle picks the same wait.
    """
    handlers = [node for node in cycle if node.cell is None]
    if not handlers:
        return
    waits = [graph[node].nodes[0] for node in handlers]
    ranks = [(wait.subject.is_optional, wait.subject.waited_at) for wait in waits]
    last = ranks.index(max(ranks))
    steps = []
    for index in range(last, last + len(handlers)):
        steps.append(graph[handlers[index % len(handlers)]].label)
        steps.append("-(stop)->" if graph[waits[index % len(waits)]].all_of_them else "->")
    error = Deadlock(" ".join([*steps, steps[0]]))
    calls.run_on(waits[last].thread, partial(waits[last].subject.give_up, error))
