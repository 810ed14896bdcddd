"""Runs three node processes under load, injects faults, and audits their history.

Each node reaches etcd, and is reached by the others, through relays that can be stalled. It always
reaches PostgreSQL, so only fencing keeps a node that is cut off from committing.
"""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import signal
import sys
import time
from collections import Counter, defaultdict, namedtuple
from pathlib import Path

import psutil

from reactor import System
from tests.cluster import bank as cluster_bank
from tests.cluster.bank import KEYS, REMIND_EVERY, TILLS, Account, Ledger, Seat
from tests.support.etcd_server import free_ports

Ask = namedtuple("Ask", "cls key client sent ended outcome life count")
Held = namedtuple("Held", "client token at")


class Relays:
    """The relays of one node. While `is_open` is clear they pass nothing on, not even a close.

    The other nodes' relays then also stall the connections that this node has dialled.
    """

    def __init__(self, nodes):
        self.nodes = nodes
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.servers, self.tasks = [], set()

    def cut_nodes(self):
        return [node for node in self.nodes if not node.relays.is_open.is_set()]

    async def passable(self, source):
        await self.is_open.wait()
        for node in self.cut_nodes():
            if source in node.sources:
                await node.relays.is_open.wait()

    async def to(self, port, *, for_peers=False):
        async def pump(reader, writer, source):
            with contextlib.closing(writer):
                with contextlib.suppress(OSError, RuntimeError):  # uvloop's, once it has closed
                    while data := await reader.read(65536):
                        await self.passable(source)
                        writer.write(data)
                await self.passable(source)

        async def relay(reader, writer):
            self.tasks.add(asyncio.current_task())
            with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
                source = writer.get_extra_info("peername")
                if for_peers and self.is_open.is_set():
                    for node in self.cut_nodes():
                        await node.find_sources()
                target_reader, target_writer = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(
                    pump(reader, target_writer, source), pump(target_reader, writer, source)
                )

        self.servers.append(await asyncio.start_server(relay, "127.0.0.1", 0))
        return self.servers[-1].sockets[0].getsockname()[1]

    async def close(self):
        for each in self.servers:
            each.close()
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)


@dataclasses.dataclass
class Node:
    process: asyncio.subprocess.Process
    relays: Relays
    name: str = ""
    sources: set = dataclasses.field(default_factory=set)

    async def find_sources(self):
        """Note the node's local TCP addresses.

        This reads the table of all the host's sockets, so it runs only during a cut, and on a
        thread.
        """
        found = await asyncio.to_thread(psutil.Process(self.process.pid).net_connections, "tcp4")
        self.sources = {tuple(each.laddr) for each in found}


class Trial:
    """The nodes under test, and an observing node that hosts no entities."""

    def __init__(self, etcd, store, lease, folder):
        self.etcd, self.store = etcd, store
        self.cluster = etcd.cluster(lease=lease, serve=False)
        self.path = Path(folder, "history")
        self.nodes, self.started = [], []
        self.asks, self.holds = [], []

    async def __aenter__(self):
        self.path.touch()
        self.history, self.stub = self.path.open("rb"), b""
        self.system = await System(cluster=self.cluster, store=self.store).__aenter__()
        for cls in (Account, Ledger, Seat):
            self.system.entities(cls)
        return self

    async def __aexit__(self, *exception):
        for node in self.started:
            if node.process.returncode is None:
                node.process.kill()
            await node.process.communicate()
            await node.relays.close()
        await self.system.__aexit__()
        self.history.close()

    async def start(self, tries=3):
        relays, [port] = Relays(self.started), free_ports(1)
        settings = {
            "etcd": [f"http://127.0.0.1:{await relays.to(e.port)}" for e in self.etcd.members],
            "listen": f"tcp://127.0.0.1:{port}",
            "advertise": f"tcp://127.0.0.1:{await relays.to(port, for_peers=True)}",
            **{name: getattr(self.cluster, name) for name in ("name", "secret", "lease")},
        }
        command = cluster_bank.__file__, self.path, self.store, json.dumps(settings)
        process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=-1)
        node = Node(process, relays)
        self.started.append(node)
        node.name = (await process.stdout.readline()).decode().strip()
        if node.name:
            self.nodes.append(node)
        else:  # a connection may have taken its port
            assert tries > 1, "a node could not start"
            await self.start(tries - 1)

    def read_history(self):
        *lines, self.stub = (self.stub + self.history.read()).split(b"\n")
        for kind, *fields in map(json.loads, lines):
            if kind == "ask":
                self.asks.append(Ask(*fields))
            else:
                self.holds.append(Held(*fields))

    async def answered(self, nodes, since):
        """Wait until each node has had an answer from every key, and some node has held the lock.

        Return the seconds from `since` to the last of those answers.
        """
        wanted = set(itertools.product(("Account", "Seat"), KEYS, [node.name for node in nodes]))
        seen, latest = 0, since
        while wanted or not any(each.at > since for each in self.holds[-1:]):
            await asyncio.sleep(0.02)
            assert all(node.process.returncode is None for node in nodes), "a node has ended"
            self.read_history()
            for ask in self.asks[seen:]:
                if ask[:3] in wanted and ask.outcome == "done" and ask.sent > since:
                    wanted.remove(ask[:3])
                    latest = max(latest, ask.ended)
            seen = len(self.asks)
        return latest - since

    async def recover(self):
        """Bring the cluster back to three working nodes."""
        await asyncio.gather(*[self.start() for _ in range(3 - len(self.nodes))])
        await self.system.cluster.settled(3)
        await self.answered(self.nodes, time.monotonic())

    async def dropped(self, victim, since):
        """Wait until the victim is dropped. Return how long the others went without some key."""
        seconds = await self.answered([node for node in self.nodes if node is not victim], since)
        while victim.name in self.system.cluster.nodes:
            await asyncio.sleep(0.02)
        return seconds

    # The faults. Each returns the seconds until all keys answered again.

    async def kill(self):
        victim = self.nodes.pop(0)
        victim.process.kill()
        return await self.dropped(victim, time.monotonic())

    async def pause(self):
        victim = self.nodes[0]
        victim.process.send_signal(signal.SIGSTOP)
        seconds = await self.dropped(victim, time.monotonic())
        victim.process.send_signal(signal.SIGCONT)
        return seconds

    async def cut_off(self):
        victim = self.nodes[1]
        await victim.find_sources()
        victim.relays.is_open.clear()
        seconds = await self.dropped(victim, time.monotonic())
        victim.relays.is_open.set()
        return seconds

    async def kill_etcd_leader(self):
        leader = await asyncio.to_thread(self.etcd.leader)
        leader.kill()
        seconds = await self.answered(self.nodes, time.monotonic())
        await asyncio.to_thread(self.etcd.leader)
        return seconds

    async def restart_each(self):
        """Restart the nodes in turn, with no ask failing. Return the longest time that one took."""
        since = time.monotonic()
        for node in list(self.nodes):
            self.nodes.remove(node)
            node.process.terminate()
            assert await node.process.wait() == 0
            await self.recover()
        asks = [ask for ask in self.asks if ask.sent > since]
        assert [ask for ask in asks if ask.outcome != "done"] == []
        return max(ask.ended - ask.sent for ask in asks)

    # The audit

    async def audit(self):
        """Stop the clients, have a fresh node deliver what is left, and check all of it."""
        for node in self.nodes:
            node.process.terminate()
        assert [await node.process.wait() for node in self.nodes] == [0] * len(self.nodes)
        self.read_history()
        serving = dataclasses.replace(self.cluster, serve=True)
        async with System(cluster=serving, store=self.store) as system:
            accounts, ledgers = system.entities(Account), system.entities(Ledger)
            for cls in (Account, Ledger):
                while [letter async for letter in system.store.letters(cls)]:
                    await asyncio.sleep(0.02)
            for key in KEYS:
                books = await accounts[key].ask(Account.books)
                ledger = await ledgers[key + 1000].ask(Ledger.books)
                assert books.faults == ledger.faults == []
                assert (ledger.count, books.reminded) == (books.count, books.count // REMIND_EVERY)
                check_account(self.asks_to("Account", key), books)
                check_one_at_a_time(self.asks_to("Seat", key))
            for key in TILLS:
                books = await ledgers[key].ask(Ledger.books)
                assert books.faults == []
                for ask in self.asks_to("Ledger", key):
                    assert ask.outcome != "done" or ask.count < books.applied[ask.client]
        check_mutex(self.holds)

    def asks_to(self, cls, key):
        return [ask for ask in self.asks if ask[:2] == (cls, key)]


def check_account(asks, books):
    done = sorted((ask for ask in asks if ask.outcome == "done"), key=lambda ask: ask.count)
    counts = [ask.count for ask in done]
    assert len(set(counts)) == len(counts) and counts[-1] <= books.count, "a deposit was lost"
    outcomes = Counter((ask.client, ask.outcome) for ask in asks)
    for client in {ask.client for ask in asks}:
        least = outcomes[client, "done"]
        most = least + outcomes[client, "unknown"] + 1  # the last was under way at its end
        assert least <= books.applied.get(client, 0) <= most
    turns = [life for life, _ in itertools.groupby(ask.life for ask in done)]
    assert len(set(turns)) == len(turns), "two owners committed in turn"


def check_one_at_a_time(asks):
    """No instance answers an ask that was sent after a later one had answered."""
    lives = defaultdict(list)
    for ask in asks:
        if ask.outcome == "done":
            lives[ask.life].append(ask)
    spans = [(min(a.ended for a in each), max(a.sent for a in each)) for each in lives.values()]
    for (began, lasted), (other_began, other_lasted) in itertools.combinations(spans, 2):
        assert lasted <= other_began or other_lasted <= began, "two instances answered"


def check_mutex(holds):
    holds = sorted(holds, key=lambda held: held.at)
    tokens = [held.token for held in holds]
    assert tokens == sorted(tokens), "two held the mutex"
    assert len({held[:2] for held in holds}) == len(set(tokens)) > 1
