"""A store that speaks Redis's protocol: `python examples/redis_store.py 6380`, then

redis-cli -p 6380 set greeting hello ex 60
redis-benchmark -p 6380 -t set,get,incr,mset -P 16

Keys are dealt over shards, and each shard is an entity. A command on one key is atomic. One on
several keys is not: another client may see it half done. Nor is a transaction: MULTI queues
commands and EXEC runs them in order, but those of other clients may come between. There is no
WATCH.
"""

import asyncio
import heapq
import math
import re
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any

import reactor
from reactor import Actor, Ref, System
from reactor.codecs import Resp
from reactor.net import Channel, ChannelsActor, Close, Many

SHARDS = 16
MAX_QUEUED = 1_000_000  # commands in one transaction
NEVER_QUEUED = (b"MULTI", b"EXEC", b"DISCARD", b"QUIT")
INTEGER = re.compile(rb"0|-?[1-9]\d{0,18}")
UNITS = {b"EX": 1.0, b"PX": 0.001}


def integer(word: bytes) -> int:
    if INTEGER.fullmatch(word) and -(2**63) <= (number := int(word)) < 2**63:
        return number
    raise Resp.Error("ERR value is not an integer or out of range")


def wrong_count(name: str) -> Resp.Error:
    return Resp.Error(f"ERR wrong number of arguments for '{name}' command")


class Shard(Actor):
    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}
        self.deadlines: dict[bytes, float] = {}
        self.due: list[tuple[float, bytes]] = []  # a heap; it also holds deadlines since replaced

    def on_start(self) -> None:
        self.every(0.1, Shard.sweep)

    def get(self, key: bytes) -> bytes | None:
        if key in self.deadlines and self.deadlines[key] <= time.monotonic():
            del self.values[key], self.deadlines[key]
        return self.values.get(key)

    def set(self, key: bytes, value: bytes, seconds: float = 0, only: bytes = b"") -> bool:
        if only and self.exists(key) != (only == b"XX"):
            return False
        self.values[key] = value
        self.deadlines.pop(key, None)
        if seconds:
            self.expire(key, seconds)
        return True

    def exists(self, key: bytes) -> bool:
        return self.get(key) is not None

    def delete(self, key: bytes) -> bool:
        return self.expire(key, 0)

    def add(self, key: bytes, amount: int) -> int:
        old = self.get(key)
        total = amount if old is None else integer(old) + amount
        if not -(2**63) <= total < 2**63:
            raise Resp.Error("ERR increment or decrement would overflow")
        self.values[key] = b"%d" % total
        return total

    def expire(self, key: bytes, seconds: float) -> bool:
        if not self.exists(key):
            return False
        if seconds <= 0:
            del self.values[key]
            self.deadlines.pop(key, None)
        else:
            self.deadlines[key] = time.monotonic() + seconds
            heapq.heappush(self.due, (self.deadlines[key], key))
        return True

    def ttl(self, key: bytes) -> int:
        if not self.exists(key):
            return -2
        return round(self.deadlines[key] - time.monotonic()) if key in self.deadlines else -1

    def sweep(self) -> None:
        """Free the expired keys that no one asks for."""
        now = time.monotonic()
        while self.due and self.due[0][0] <= now:
            self.get(heapq.heappop(self.due)[1])
        if len(self.due) > 2 * len(self.deadlines):
            self.due = sorted((deadline, key) for key, deadline in self.deadlines.items())


COMMANDS: dict[bytes, tuple[Callable[..., Any], int, float]] = {}


def command(fewest: int, most: float = math.inf) -> Callable[[Any], Any]:
    """Have the method serve the command of its name, given that many arguments."""

    def register(method: Any) -> Any:
        COMMANDS[method.__name__.lstrip("_").upper().encode()] = method, fewest, most
        return method

    return register


def method_for(words: list[bytes]) -> Callable[..., Any]:
    found = COMMANDS.get(words[0].upper())
    if found is None:
        raise Resp.Error(b"ERR unknown command '%b'" % words[0][:128])
    method, fewest, most = found
    if not fewest < len(words) <= most + 1:
        raise wrong_count(words[0].lower().decode())
    return method


class Transaction:
    """The commands since MULTI. If one is refused, none of them will run."""

    def __init__(self) -> None:
        self.commands: list[list[bytes]] = []
        self.spoiled = False

    def add(self, words: list[bytes]) -> object:
        if words[0].upper() == b"HELLO":  # the protocol cannot change inside the reply to EXEC
            raise Resp.Error("ERR Command not allowed inside a transaction")
        if len(self.commands) >= MAX_QUEUED:
            raise Resp.Error(f"ERR a transaction holds at most {MAX_QUEUED} commands")
        self.commands.append(words)
        return Resp.Simple("QUEUED")


class Front(ChannelsActor):
    """Serves the connections. It keeps no data, and asks the shards."""

    def on_start(self) -> None:
        shards = self.system.entities(Shard)
        self.shards = [shards[number] for number in range(SHARDS)]
        self.transactions: dict[Channel, Transaction] = {}

    async def on_message(self, channel: Channel, words: list[bytes]) -> object:
        transaction = self.transactions.get(channel)
        try:
            method = method_for(words)
            if transaction and words[0].upper() not in NEVER_QUEUED:
                return transaction.add(words)
            reply = await method(self, channel, *words[1:])
        except Resp.Error as error:
            if transaction:
                transaction.spoiled = True
            return error  # raised from here, it would close the connection
        return Resp.NULL if reply is None else reply

    def on_close(self, channel: Channel, error: BaseException | None) -> None:
        self.transactions.pop(channel, None)

    def _shard(self, key: bytes) -> Ref[Shard]:
        return self.shards[zlib.crc32(key) % SHARDS]

    @command(1, 1)
    def _get(self, channel: Channel, key: bytes) -> object:
        return self._shard(key).ask(Shard.get, key)

    @command(2)
    async def _set(self, channel: Channel, key: bytes, value: bytes, *options: bytes) -> object:
        seconds, only = set_options(options) if options else (0, b"")
        return Resp.OK if await self._shard(key).ask(Shard.set, key, value, seconds, only) else None

    @command(1)
    async def _mget(self, channel: Channel, *keys: bytes) -> object:
        return [await self._shard(key).ask(Shard.get, key) for key in keys]

    @command(2)
    async def _mset(self, channel: Channel, *words: bytes) -> object:
        if len(words) % 2:
            raise wrong_count("mset")
        for key, value in zip(words[::2], words[1::2], strict=True):
            await self._shard(key).ask(Shard.set, key, value)
        return Resp.OK

    @command(1)
    async def _del(self, channel: Channel, *keys: bytes) -> object:
        return sum([await self._shard(key).ask(Shard.delete, key) for key in keys])

    @command(1)
    async def _exists(self, channel: Channel, *keys: bytes) -> object:
        return sum([await self._shard(key).ask(Shard.exists, key) for key in keys])

    @command(1, 1)
    def _incr(self, channel: Channel, key: bytes) -> object:
        return self._shard(key).ask(Shard.add, key, 1)

    @command(2, 2)
    def _incrby(self, channel: Channel, key: bytes, amount: bytes) -> object:
        return self._shard(key).ask(Shard.add, key, integer(amount))

    @command(2, 2)
    async def _expire(self, channel: Channel, key: bytes, seconds: bytes) -> object:
        return int(await self._shard(key).ask(Shard.expire, key, integer(seconds)))

    @command(1, 1)
    def _ttl(self, channel: Channel, key: bytes) -> object:
        return self._shard(key).ask(Shard.ttl, key)

    @command(0, 0)
    async def _multi(self, channel: Channel) -> object:
        if channel in self.transactions:  # not raised: in Redis this spoils nothing
            return Resp.Error("ERR MULTI calls can not be nested")
        self.transactions[channel] = Transaction()
        return Resp.OK

    @command(0, 0)
    async def _exec(self, channel: Channel) -> object:
        transaction = self.transactions.pop(channel, None)
        if transaction is None:
            raise Resp.Error("ERR EXEC without MULTI")
        if transaction.spoiled:
            raise Resp.Error("EXECABORT Transaction discarded because of previous errors.")
        return [await self.on_message(channel, words) for words in transaction.commands]

    @command(0, 0)
    async def _discard(self, channel: Channel) -> object:
        if self.transactions.pop(channel, None) is None:
            raise Resp.Error("ERR DISCARD without MULTI")
        return Resp.OK

    @command(0, 1)
    async def _ping(self, channel: Channel, text: bytes = Resp.Simple("PONG")) -> object:
        return text

    @command(1, 1)
    async def _echo(self, channel: Channel, text: bytes) -> object:
        return text

    @command(0)
    async def _quit(self, channel: Channel, *ignored: bytes) -> object:
        return Many(Resp.OK, Close())

    # The rest are what clients send when they connect.

    @command(0)
    async def _hello(self, channel: Channel, *words: bytes) -> object:
        protocol = integer(words[0]) if words else channel.codecs[0].protocol
        if protocol not in (2, 3):
            raise Resp.Error("NOPROTO unsupported protocol version")
        if words[1:] and (len(words) != 3 or words[1].upper() != b"SETNAME"):
            raise Resp.Error("ERR the only option of HELLO here is SETNAME: there are no passwords")
        about = {"server": "reactor", "version": "7.0.0", "proto": protocol}
        return Resp.Hello(protocol, about | {"mode": "standalone", "role": "master", "modules": []})

    @command(1)
    async def _client(self, channel: Channel, action: bytes, *ignored: bytes) -> object:
        if action.upper() not in (b"SETINFO", b"SETNAME"):
            raise Resp.Error(b"ERR unknown subcommand '%b'" % action[:128])
        return Resp.OK

    @command(1, 1)
    async def _select(self, channel: Channel, database: bytes) -> object:
        if integer(database):
            raise Resp.Error("ERR DB index is out of range")
        return Resp.OK

    @command(2)
    async def _config(self, channel: Channel, action: bytes, *names: bytes) -> object:
        if action.upper() != b"GET":
            raise Resp.Error(b"ERR unknown subcommand '%b'" % action[:128])
        settings = {b"save": b"", b"appendonly": b"no"}  # nothing is kept on disk
        return {name: settings[name.lower()] for name in names if name.lower() in settings}


def set_options(options: tuple[bytes, ...]) -> tuple[float, bytes]:
    """The seconds that the key lives or 0, and NX, XX or nothing."""
    seconds, only = 0.0, b""
    words = map(bytes.upper, options)
    for option in words:
        if option in (b"NX", b"XX") and only in (b"", option):
            only = option
        elif option in UNITS and not seconds and (count := next(words, None)) is not None:
            seconds = integer(count) * UNITS[option]
            if seconds <= 0:
                raise Resp.Error("ERR invalid expire time in 'set' command")
        else:
            raise Resp.Error("ERR syntax error")
    return seconds, only


async def main(system: System) -> None:
    port = sys.argv[1] if len(sys.argv) > 1 else 6380
    server = await system.listen(Front, f"tcp://127.0.0.1:{port}", codec=Resp)
    print(f"listening on {server.address}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    reactor.run(main)
