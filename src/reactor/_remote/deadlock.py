"""Detection of deadlocks that cross nodes.

The method is the one that is used between threads: survey the graph of waits twice, and trust only
the edges that both surveys found. Each node describes its own part of the graph. Its names for
waits contain the `id` of objects, so it keeps those objects alive until the checking node sends
`forget_waits`.

An ask or a stop that has been sent has an edge to the reply that serves it on the peer. A message
that still waits for credit, or for a member of a pool, is assumed to make progress by itself.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from reactor._base.errors import ActorStopped, Deadlock
from reactor._core.messaging import deadlock
from reactor._core.messaging.message import ReplyCore
from reactor._core.messaging.once import is_awaited_by_handler
from reactor._core.scheduling import calls
from reactor._remote.peer import Peer
from reactor._remote.proxy import Proxy
from reactor._threads import deadlock_detection
from reactor._threads.deadlock_detection import WaitEdges

if TYPE_CHECKING:
    from reactor._remote.node import Node

SWEEP_INTERVAL = 0.05
# Old waits are checked again this often, because a later wait within one node may close a cycle.
SWEEPS_BETWEEN_REVIEWS = 20
# A node that does not describe its part within this time is assumed to make progress.
ANSWER_TIMEOUT = 1.0

# A name is (node, OWN, id, id), or (node, SERVED, the asking node, the ask's number).
OWN, SERVED = 0, 1
Name = tuple[Any, ...]
Graph = dict[Any, Any]


class DeadlockDetector:
    """Checks one node's lasting asks to peers, and describes its waits to other nodes' checks."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.thread = node.thread
        # How many asks had been sent to each peer at each of the last two sweeps.
        self.ask_counts: dict[Peer, tuple[int, int]] = {}
        self.sweeps = 0
        self.timer: asyncio.TimerHandle | None = None
        self.check: ReplyCore | None = None  # of the latest `check_waits`
        # The objects that were described, by the node that is checking.
        self.described: dict[Hashable, list[object]] = defaultdict(list)
        node.services.update(describe_waits=self.describe_for, forget_waits=self.forget)
        node.on_loss.append(self.forget)

    def arm(self) -> None:
        """Schedule a sweep, unless one is scheduled already."""
        if self.timer is None:
            thread = self.thread
            self.timer = thread.loop.call_later(SWEEP_INTERVAL, self.sweep, context=thread.context)

    def sweep(self) -> None:
        """Start a check of the waits that have lasted. Sweeps go on while any ask is unanswered."""
        self.timer = None
        if self.thread.inbox.closed:
            return
        if self.check is None or self.check.done():
            self.sweeps += 1
            peers = list(self.node.peers.values())
            replies = [reply for peer in peers for reply in self.lasting_waits_for(peer)]
            if replies:
                self.check = calls.run_task(self.thread, partial(self.check_waits, replies))
        for peer in list(self.node.peers.values()):
            peer.is_swept = any(reply.recipient is not None for reply in peer.asks.values())
            if peer.is_swept:
                self.arm()

    def lasting_waits_for(self, peer: Peer) -> list[ReplyCore]:
        """Return the handlers' waits for the peer that have lasted a whole sweep and are still
        unchecked.

        Every `SWEEPS_BETWEEN_REVIEWS` sweeps, those that were checked before are returned too.
        """
        older, newer = self.ask_counts.get(peer, (0, 0))
        self.ask_counts[peer] = newer, peer.asked
        if self.sweeps % SWEEPS_BETWEEN_REVIEWS == 0:
            older = 0
        replies = [reply for number, reply in peer.asks.items() if older < number <= newer]
        if older < newer:
            replies += [
                each
                for proxy in peer.flows.values()
                for each in proxy.supervision_state.waiters or ()
            ]
        return [reply for reply in replies if is_awaited_by_handler(reply)]

    async def check_waits(self, replies: list[ReplyCore]) -> None:
        """Survey twice from these replies, and break each cycle that both surveys contain."""
        involved: set[Peer] = set()
        try:
            first = await self.survey(replies, involved)
            stuck = deadlock_detection.stuck_in(first)
            suspects = {self.name_of_reply(reply): reply for reply in replies}
            suspects = {name: reply for name, reply in suspects.items() if name in stuck}
            second = await self.survey(list(suspects.values()), involved)
        except RuntimeError:  # a thread has closed
            return
        finally:
            self.described.pop(self.node.name, None)
            for peer in involved:
                peer.notify("forget_waits")
        graph = {name: edges for name, edges in second.items() if first.get(name) == edges}
        stuck, visited = deadlock_detection.stuck_in(graph), set()  # type: ignore[var-annotated]
        for name in suspects.keys() & stuck:
            self.break_if_ours(graph, deadlock_detection.cycle_from(name, graph, stuck, visited))  # type: ignore[arg-type]

    def break_if_ours(self, graph: Graph, cycle: list[Any]) -> None:
        """Fail one wait of the cycle, if this node owns it. All nodes choose the same wait."""
        crossings = [name for name in cycle if graph[name].nodes[0][1] == SERVED]
        if not crossings or max(crossings)[0] != self.node.name:
            return
        _, _, _, number = served = graph[max(crossings)].nodes[0]
        start = cycle.index(max(crossings))
        labels = [graph[name].label for name in cycle[start:] + cycle[:start] if graph[name].label]
        for reply in self.waits_behind(self.node.peer(served[0]), number):
            if self.name_of_reply(reply) == max(crossings):
                reply.give_up(Deadlock(" -> ".join([labels[-1], *labels])))

    def waits_behind(self, peer: Peer, number: int) -> list[ReplyCore]:
        """Return the local replies that wait for the ask or stop that was sent under
        this number.
        """
        stops = [
            proxy.supervision_state
            for proxy in peer.flows.values()
            if proxy.supervision_state.stop_number == number
        ]
        asks = [peer.asks[number]] if number in peer.asks else []
        return asks + [
            waiter for supervision_state in stops for waiter in supervision_state.waiters or ()
        ]

    async def survey(self, replies: list[ReplyCore], involved: set[Peer]) -> Graph:
        """Return the graph reachable from these replies.

        Each peer that is asked joins `involved`.
        """
        graph = await self.describe(self.node.name, replies)
        asked: set[Name] = set()
        while True:
            wanted = defaultdict(list)
            for name in {each for edges in graph.values() for each in edges.nodes} - asked:
                if name[1] == SERVED:
                    asked.add(name)
                    wanted[name[0]].append(name)
            if not wanted:
                return graph
            for owner, names in wanted.items():
                graph = await self.fetch(owner, names, involved) | graph

    async def fetch(self, owner: Hashable, names: list[Name], involved: set[Peer]) -> Graph:
        """Return the part of the graph that `owner` has behind these names, or none if it is
        silent.
        """
        if owner == self.node.name:
            return await self.describe_served(owner, names)
        peer = self.node.peer(owner)
        involved.add(peer)
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                part: Graph = await peer.request("describe_waits", names)
        except (ActorStopped, TimeoutError):
            return {}
        return {name: WaitEdges(*edges) for name, edges in part.items()}

    # Describing this node's part of the graph

    def describe_for(self, peer: Peer, names: list[Name]) -> object:
        """The service `describe_waits`."""

        async def describe() -> Graph:
            graph = await self.describe_served(peer.name, names)
            return {name: tuple(edges) for name, edges in graph.items()}

        return calls.run_task(self.thread, describe)

    def forget(self, peer: Peer) -> None:
        """Release the objects that were kept for the peer's check."""
        self.described.pop(peer.name, None)
        if peer.gone is not None:
            self.ask_counts.pop(peer, None)

    async def describe_served(self, checker: Hashable, names: list[Name]) -> Graph:
        """Return the local graph behind the asks that this node is serving under these names."""
        served = {name: self.node.peer(name[2]).serving.get(name[3]) for name in names}
        graph = await self.describe(checker, [each for each in served.values() if each])
        for name, reply in served.items():
            if reply is not None:
                graph[name] = WaitEdges((self.name_of_reply(reply),))  # type: ignore[arg-type]
        return graph

    async def describe(self, checker: Hashable, replies: list[ReplyCore]) -> Graph:
        starts = [deadlock_detection.WaitNode(reply.thread, reply, True) for reply in replies]
        part = await deadlock_detection.survey(starts)
        self.described[checker].append(part)
        graph: Graph = {}
        for each, edges in part.items():
            names: Any = tuple(map(self.name_of, edges.nodes)) or self.crossing_from(each)
            graph[self.name_of(each)] = edges._replace(nodes=names)
        return graph

    def crossing_from(self, wait: deadlock_detection.WaitNode) -> tuple[Name, ...]:
        """Return the edge to a peer, if this wait is for an ask or stop that has been
        sent there.
        """
        if wait.cell is not True or wait.thread is not self.thread:
            return ()
        proxy = deadlock.pending_recipient(wait.subject)
        if not isinstance(proxy, Proxy):
            return ()
        number = proxy.number_of(wait.subject)
        if not wait.subject.is_stop and proxy.peer.asks.get(number) is not wait.subject:
            return ()
        return ((proxy.peer.name, SERVED, self.node.name, number),)

    def name_of(self, each: deadlock_detection.WaitNode) -> Name:
        return self.node.name, OWN, id(each.subject), 0 if each.cell is True else id(each.cell)

    def name_of_reply(self, reply: ReplyCore) -> Name:
        return self.name_of(deadlock_detection.WaitNode(reply.thread, reply, True))
