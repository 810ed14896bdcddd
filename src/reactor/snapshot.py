"""The types of what `system.snapshot()` returns and `reactor top --json` prints.

All are plain dicts and lists, and none holds an argument, a result or an actor's state. `process`
is a worker's number, or None for the main process. Rates and loads cover the time since the
system's previous snapshot, or else since its start.
"""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

State = Literal["idle", "ready", "busy", "starting", "restarting", "stopping"]


class Frame(TypedDict):
    """One call in a stack."""

    file: str
    line: int
    function: str


class Placed(TypedDict):
    """The process and thread that something is on. `process` is None outside a worker."""

    process: int | None
    thread: int


class ThreadInfo(Placed):
    """The load and counts of one thread."""

    pid: int | None
    state: Literal["running", "blocked", "silent"]  # a silent thread's figures are unknown
    reason: NotRequired[str]  # why it is silent
    actors: int
    queued: int  # messages
    suspended: int  # handlers
    connections: int
    rate: float  # handlers begun per second
    load: float  # the share of the time that handlers took


class ActorInfo(Placed):
    """An actor, a pool, or the entities of one class."""

    path: str
    cls: str
    role: Literal["actor", "pool", "entities"]
    state: State
    mailbox: int
    capacity: int
    waiting: int  # senders in line for room
    crashes: int  # since it was spawned, whether or not they counted toward its restart limit
    handled: int
    seconds: float
    rate: float
    load: float


class TreeNode(ActorInfo):
    """A branch of the supervision tree."""

    children: list[TreeNode]
    omitted: int  # further children


class HandlerInfo(Placed):
    """A handler that is suspended or blocks its thread, or an actor's task, with its stack."""

    path: str | None  # None if the code that blocks a thread is not a handler
    cls: str | None
    method: str | None
    seconds: float  # a lower bound, for a handler that blocks its thread
    stack: list[Frame]  # outermost first; empty where it cannot be read safely


class Wait(Placed):
    """An ask, send or stop that has not ended."""

    waiter: str | None  # None unless an async or blocking handler sent it
    kind: Literal["ask", "send", "stop"]  # a send waits for room
    target: str
    method: str | None
    begun: bool  # whether its own handler has begun
    behind: str | None  # if not, the method that the target is running
    seconds: float


class ConnectionInfo(Placed):
    """A channel, with its requests in flight and its unsent bytes."""

    path: str  # of its actor
    cls: str
    peer: str
    accepted: bool
    tls: bool
    reading: bool
    inflight: int
    unsent: int  # bytes
    sent: int


class Snapshot(TypedDict):
    """The state of a system at one moment."""

    pid: int
    program: str
    transport: str
    uptime: float
    processes: int
    actors: int
    dead_letters: int
    threads: list[ThreadInfo]
    blocked: list[HandlerInfo]
    tree: list[TreeNode]
    omitted: int  # further top-level actors
    busiest: list[ActorInfo]
    deepest: list[ActorInfo]
    suspended: list[HandlerInfo]
    tasks: list[HandlerInfo]  # `method` is a task's function, `enter(TYPE)` or `leave(TYPE)`
    waits: list[Wait]
    listeners: list[str]
    connections: list[ConnectionInfo]
