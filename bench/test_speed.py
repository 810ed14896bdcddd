"""Each public interface under pytest-benchmark, to compare one commit with another.

pytest bench --benchmark-autosave
pytest bench --benchmark-compare
"""

import asyncio
import socket
import threading

import pytest
import uvloop

from reactor import System
from reactor.bench.actors import Counter, Relay
from reactor.codecs import Lines
from reactor.net import ChannelsActor
from reactor.transport import list_transports

BATCH = 1000


@pytest.fixture(params=[uvloop.new_event_loop, asyncio.new_event_loop], ids=["uvloop", "asyncio"])
def timed(request, benchmark):
    """Times `await batch(system)`, which does BATCH operations and returns how many took effect."""
    with asyncio.Runner(loop_factory=request.param) as runner:
        run = runner.get_loop().run_until_complete
        system = run(System().__aenter__())
        yield lambda batch: benchmark(lambda: run(batch(system)))
        run(system.__aexit__())


async def total_of(counter):
    total = await counter.ask(Counter.add, 0)
    await counter.stop()
    return total


@pytest.mark.parametrize("timeout", [None, 10])
@pytest.mark.parametrize("method", [Counter.add, Counter.add_async, Counter.add_after_yield])
@pytest.mark.parametrize("operation", ["ask", "send"])
def test_awaited(timed, operation, method, timeout):
    async def batch(system):
        counter = system.spawn(Counter, mailbox=100)
        call = getattr(counter, operation)
        for _ in range(BATCH):
            await call(method, 1, timeout=timeout)
        return await total_of(counter)

    assert timed(batch) == BATCH


@pytest.mark.parametrize("method", [Counter.add, Counter.add_async])
def test_tell(timed, method):
    async def batch(system):
        counter = system.spawn(Counter)
        for _ in range(BATCH):
            counter.tell(method, 1)
        return await total_of(counter)

    assert timed(batch) == BATCH


def test_gathered_asks_through_a_relay(timed):
    async def batch(system):
        relay = system.spawn(Relay, counter := system.spawn(Counter))
        await asyncio.gather(*(relay.ask(Relay.add, 1) for _ in range(BATCH)))
        await relay.stop()
        return await total_of(counter)

    assert timed(batch) == BATCH


def test_spawn_ask_stop(timed):
    async def batch(system):
        total = 0
        for _ in range(BATCH):
            counter = system.spawn(Counter)
            counter.tell(Counter.add, 1)
            total += await total_of(counter)
        return total

    assert timed(batch) == BATCH


@pytest.mark.parametrize("operation", ["tell", "send", "ask"])
def test_from_another_thread(benchmark, operation):
    def batch():
        counter = system.spawn(Counter)
        for _ in range(BATCH):
            if reply := getattr(counter, operation)(Counter.add, 1):
                reply.result()
        total = counter.ask(Counter.add, 0).result()
        counter.stop()
        return total

    with System() as system:
        assert benchmark(batch) == BATCH


@pytest.mark.parametrize("length", [10, 1000, 100_000])
def test_lines_decode(benchmark, length):
    count = 1_000_000 // length
    data = (b"x" * (length - 2) + b"\r\n") * count
    chunks = [data[start : start + 16384] for start in range(0, len(data), 16384)]
    codec = Lines()
    assert benchmark(lambda: sum(len([*codec.decode(chunk)]) for chunk in chunks)) == count


class Echo(ChannelsActor):
    def on_message(self, channel, message):
        return message


@pytest.fixture(params=[info.name for info in list_transports() if info.problem is None])
def line_server(request):
    with System(transport=request.param) as system:
        yield "127.0.0.1", system.listen(Echo, "tcp://:0", codec=Lines).result().port


def converse(address, request):
    with socket.create_connection(address) as sock, sock.makefile("rb") as replies:
        writer = threading.Thread(target=lambda: (sock.sendall(request), sock.shutdown(1)))
        writer.start()
        reply = replies.read()
        writer.join()
        return reply


@pytest.mark.parametrize(("count", "length"), [(1, 10), (100_000, 10), (20, 500_000)])
def test_a_connection_of_pipelined_lines(benchmark, line_server, count, length):
    request = (b"x" * (length - 1) + b"\n") * count
    assert benchmark(converse, line_server, request) == request
