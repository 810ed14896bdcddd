"""One thread's part of a snapshot. Its size depends on the limit, not on the number of actors.

The methods that fill it are generators, which yield wherever the thread's loop may run.
"""

from __future__ import annotations

import heapq
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, cast

from reactor._core.actors.base_cell import BaseCell
from reactor._core.messaging.message import ReplyCore
from reactor._inspection import cell_filter, details, merging, stacks
from reactor._inspection.cell_filter import CellFilter
from reactor._inspection.labels import label_of, path_of
from reactor._inspection.target import InspectedSystem
from reactor.net._cell import ChannelsCell
from reactor.net._runtime import NetRuntime
from reactor.net._server import Acceptor
from reactor.net._session import Session

if TYPE_CHECKING:
    from reactor.snapshot import Snapshot, State, TreeNode

NODES_PER_LIMIT = 10  # in the tree of one thread
CHILDREN_SEEN = 512  # of one parent, to choose from
SHORTEST_WINDOW = 0.2  # seconds; so that two clients do not spoil each other's rates

Steps = Generator[None, None, None]


def of_thread(limit: int, runtime: NetRuntime) -> Generator[None, None, Snapshot]:
    """The job of a survey: report on the thread that runs it."""
    report = ThreadReport(runtime, limit)
    yield from report.of_cells(runtime.thread.registry.walk())
    yield from report.of_details()
    if runtime.marks is None or report.filter.window >= SHORTEST_WINDOW:
        runtime.marks = report.filter.marks
    return report.snapshot


class ThreadReport:
    """Builds `snapshot`.

    `of_cells` keeps to the rules of `cell_filter`, so any thread may run it.
    """

    def __init__(self, runtime: NetRuntime, limit: int) -> None:
        system = cast(InspectedSystem, runtime.system)  # the core knows it only as an object
        self.runtime = runtime
        self.limit = limit
        self.filter = CellFilter(
            runtime.thread, limit, runtime.began, time.monotonic(), runtime.marks
        )
        self.place = {"process": system.process, "thread": system._runtimes.index(runtime)}
        self.snapshot = merging.blank(os.getpid())
        self.snapshot["program"] = _program()
        self.snapshot["transport"] = system.transport
        self.snapshot["uptime"] = round(self.filter.uptime, 3)
        self.snapshot["processes"] = system.processes
        # The other threads and processes report their dead letters to this one.
        if runtime is runtime.first and system.process is None:
            self.snapshot["dead_letters"] = system.dead_letters.count

    def row(self, **fields: object) -> Any:
        return self.place | fields

    def of_cells(self, batches: Iterable[list[BaseCell]]) -> Steps:
        found, snapshot = self.filter, self.snapshot
        for cells in batches:
            found.add_cells(cells)
            yield
        snapshot["actors"] = found.actors
        snapshot["threads"].append(
            self.row(
                pid=os.getpid(),
                state="running",
                actors=found.actors,
                queued=found.queued,
                suspended=len(self.runtime.thread.handler_tasks.suspended),
                connections=found.connections,
                rate=round(found.thread_rate, 1),
                load=round(found.thread_load, 6),
            )
        )
        for rows, heap in (
            (snapshot["busiest"], found.busiest),
            (snapshot["deepest"], found.deepest),
        ):
            for entry in heap:
                rows.append(self.actor(entry[-1]))
                yield
        for close in self.runtime.listeners.copy():
            acceptor = getattr(close, "__self__", None)
            if isinstance(acceptor, Acceptor):
                snapshot["listeners"].append(str(acceptor.address))
        yield from self.of_tree()

    def actor(self, cell: BaseCell) -> Any:
        figures = self.filter.figures(cell)
        return self.row(
            path=path_of(cell),
            cls=cell.kind.cls.__name__,
            state=_state_of(cell),
            crashes=0 if cell.supervision_state is None else cell.supervision_state.crash_count,
            **figures,
        )

    def of_tree(self) -> Steps:
        """Fill the tree breadth first. The top level takes each class in turn, up to half the
        nodes.
        """
        room = NODES_PER_LIMIT * self.limit
        groups = map(reversed, [*self.filter.named.values(), *self.filter.unnamed.values()])
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*groups))
        tops = sorted(itertools.islice(filter(None, in_turn), room // 2), key=cell_filter.serial_of)
        self.snapshot["omitted"] = self.filter.top_level - len(tops)
        room -= len(tops)
        coming: deque[tuple[BaseCell, list[TreeNode]]] = deque(
            (cell, self.snapshot["tree"]) for cell in tops
        )
        while coming:
            cell, siblings = coming.popleft()
            children = cell.children or {}
            first = _first(children, CHILDREN_SEEN) if room else []
            first = sorted(first, key=_is_plain)[: min(self.limit, room)]
            shown = [child for child in first if self.filter.role_of(child) is not None]
            room -= len(shown)
            omitted = max(len(children) - len(first), 0)
            siblings.append(self.actor(cell) | {"children": [], "omitted": omitted})
            coming.extend((child, siblings[-1]["children"]) for child in shown)
            yield

    def of_details(self) -> Steps:
        yield from self.of_handlers()
        yield from self.of_tasks()
        yield from self.of_waits()
        yield from self.of_connections()

    def of_handlers(self) -> Steps:
        suspended = self.runtime.thread.handler_tasks.suspended
        on_threads = {}
        for task in list(itertools.islice(suspended, self.limit)):
            message = suspended.get(task)
            cell, method, seconds = details.handler_of(message) if message else (None, "", 0)
            if cell is None:
                continue
            row = self.handler(cell, method, seconds)
            self.snapshot["suspended"].append(row)
            if hasattr(task, "get_coro"):
                row["stack"] = stacks.of_task(task)
            elif (worker := cell.worker) is not None:
                on_threads[worker.ident] = row
            yield
        if on_threads:
            for ident, stack in stacks.of_threads(list(on_threads)).items():
                on_threads[ident]["stack"] = stacks.from_handler(stack)

    def of_tasks(self) -> Steps:
        for task in list(itertools.islice(self.runtime.owned_tasks, self.limit)):
            row = self.handler(task.cell, task.activity, time.monotonic() - task.began)
            self.snapshot["tasks"].append(row | {"stack": stacks.of_task(task)})
            yield

    def handler(self, cell: BaseCell | None, method: str | None, seconds: float) -> Any:
        path, cls = (None, None) if cell is None else (path_of(cell), cell.kind.cls.__name__)
        return self.row(path=path, cls=cls, method=method, seconds=round(seconds, 3), stack=[])

    def of_waits(self) -> Steps:
        for reply, seconds in details.oldest_waits(self.runtime.thread, self.limit):
            if type(reply) is ReplyCore and not reply.done() and reply.recipient is not None:
                waiter, target = (
                    reply.sender and label_of(reply.sender),
                    label_of(reply.recipient),
                )
                wait = details.wait_of(reply, seconds)
                self.snapshot["waits"].append(self.row(waiter=waiter, target=target, **wait))
            yield

    def of_connections(self) -> Steps:
        """List the connections with the most unsent bytes, and then the most requests in flight."""
        most: list[tuple[tuple[int, int, int], int, Session, ChannelsCell]] = []
        for cell in self.filter.connected:
            for session in details.sessions_of(cell):
                entry = details.backlog_of(session), id(session), session, cell
                (heapq.heappush if len(most) < self.limit else heapq.heappushpop)(most, entry)
                yield
        for _, _, session, cell in most:
            row = self.row(path=path_of(cell), cls=cell.kind.cls.__name__, peer=session.link.name())
            self.snapshot["connections"].append(row | details.connection_of(session))
            yield


def _state_of(cell: BaseCell) -> State:
    if cell.stopping:
        return "stopping"
    if cell.supervision_state is not None and cell.supervision_state.restart is not None:
        return "restarting"
    if cell_filter.is_in_step(cell):
        return "starting"
    if cell.busy or cell_filter.overlaps(cell):
        return "busy"
    return "ready" if cell.has_messages() else "idle"


def _is_plain(cell: BaseCell) -> bool:
    return not (cell.children or cell.has_messages() or cell.busy)


def _first(children: dict[object, BaseCell], count: int) -> list[BaseCell]:
    try:
        return list(itertools.islice(children.values(), count))
    except RuntimeError:  # its own thread has changed it meanwhile
        return []


def _program() -> str:
    """Return the program's name without its arguments, which may be secret."""
    return os.path.basename(sys.argv[0].removesuffix("/__main__.py")) if sys.argv else ""
