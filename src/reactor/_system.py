"""`System`: the public face of a runtime, in a loop of the caller's or on a thread of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar, TypeVarTuple, Unpack

from reactor._core import calls, spawning
from reactor._core.actor import Actor
from reactor._core.log import DeadLetters
from reactor._core.ref import Ref
from reactor._core.reply import Reply
from reactor._threaded import SystemThread
from reactor.net import ChannelsActor, Server, _options, _server
from reactor.net._pages import PageStats
from reactor.net._runtime import NetRuntime
from reactor.transport import TransportFactory, choose_transport

A = TypeVar("A", bound=Actor)
C = TypeVar("C", bound=ChannelsActor)
Ts = TypeVarTuple("Ts")


class System:
    """A tree of actors. Enter it with `async with` inside a loop, or `with` in threaded code.

    `transport` forces a transport by name or gives a configured one. `io_ratio` is the
    percentage of a busy thread that goes to I/O and channel actors. `grace` is how many seconds
    a stop may take before it cancels what is left.
    """

    __module__ = "reactor"

    def __init__(
        self,
        *,
        transport: str | TransportFactory | None = None,
        io_ratio: int = 50,
        grace: float = 10.0,
    ) -> None:
        if type(io_ratio) is not int or not 1 <= io_ratio <= 100:
            raise ValueError(f"io_ratio must be an integer from 1 to 100, got {io_ratio!r}")
        self._io_ratio = io_ratio
        self._grace = calls.check_seconds("grace", grace)
        self._transport = choose_transport(transport)
        self._runtime: NetRuntime | None = None
        self._own_thread: SystemThread | None = None

    @property
    def transport(self) -> str:
        """The name of the transport in use."""
        return self._transport.name

    @property
    def dead_letters(self) -> DeadLetters:
        """Its `count` is the number of messages and writes that were not delivered."""
        return self._started().thread.dead_letters

    def page_stats(self) -> PageStats:
        """Where the pages that gather writes are."""
        return self._started().pages.stats()

    def spawn(
        self,
        cls: Callable[[Unpack[Ts]], A],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        mailbox: int = spawning.DEFAULT_MAILBOX,
    ) -> Ref[A]:
        """Make a top-level actor from `cls(*args)`. An exception in `__init__` is raised here."""
        runtime = self._runtime or self._started()
        ref: Ref[A] = spawning.spawn(runtime.root, cls, args, name, mailbox)
        return ref

    def lookup(self, name: str) -> Ref[Any] | None:
        """The top-level actor of this name, if there is one."""
        runtime = self._started()
        ref: Ref[Any] | None = calls.wait_for_call(runtime.thread, partial(runtime.lookup, name))
        return ref

    def listen(
        self,
        cls: Callable[[Unpack[Ts]], C],
        address: str,
        /,
        *args: Unpack[Ts],
        codec: _options.CodecOption = None,
        workers: int = 1,
        inflight: int = 1,
        write_limit: int = _options.WRITE_LIMIT,
        close_timeout: float = _options.CLOSE_TIMEOUT,
        fast_open: bool = False,
    ) -> Reply[Server[C]]:
        """Serve `tcp://host:port` with `workers` actors, each made from `cls(*args)`."""
        runtime = self._started()
        options = _options.ChannelOptions(codec, inflight, write_limit, close_timeout, fast_open)
        start = partial(_server.listen, runtime, cls, address, args, workers, options)
        reply: Reply[Server[C]] = calls.run_task(runtime.thread, start)
        return reply

    async def __aenter__(self) -> Self:
        if self._runtime is not None:
            raise RuntimeError("a System is entered once; make a new one")
        self._runtime = NetRuntime(self, self._transport, self._io_ratio, self._grace)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._started().shut_down()

    def __enter__(self) -> Self:
        thread = SystemThread(self)
        thread.start()
        self._own_thread = thread
        return self

    def __exit__(self, *exception: object) -> None:
        if self._own_thread is not None:
            self._own_thread.stop()

    def _started(self) -> NetRuntime:
        if self._runtime is None:
            raise RuntimeError("the System is not running; enter it with `async with` or `with`")
        return self._runtime
