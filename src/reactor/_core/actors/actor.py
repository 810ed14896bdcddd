"""`Actor`, the base class of actors. Its methods are thin wrappers over the actor's cell."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    ParamSpec,
    Self,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from reactor._base.keywords import without_partial
from reactor._core.actors import owned_work, spawning, watching
from reactor._core.actors.actor_cell import ActorCell
from reactor._core.actors.constructors import (
    ACTOR_OPTIONS,
    class_and_arguments,
    named,
)
from reactor._core.actors.fallback_members import fallback
from reactor._core.actors.handlers import built_in, optional_hook
from reactor._core.actors.spawning import DEFAULT_OPTIONS, SpawnOptions
from reactor._core.actors.supervision import Restart
from reactor._core.groups.pool import spawn_pool
from reactor._core.groups.pool_ref import Pool
from reactor._core.messaging import stash
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import address_in
from reactor._core.scheduling import calls
from reactor._core.scheduling.timers import Timer

if TYPE_CHECKING:
    from typing import TypedDict

    from reactor._system.system import System

    class ActorOptions(TypedDict, total=False):
        mailbox: int
        restart: Restart | None
        blocking: bool
        stealable: bool
        shed_below: int | None


A = TypeVar("A", bound="Actor")
T = TypeVar("T")
P = ParamSpec("P")
Ts = TypeVarTuple("Ts")

SPAWN_OPTIONS = ("name", *ACTOR_OPTIONS)
POOL_OPTIONS = ("size", *SPAWN_OPTIONS)


class _KeyAttribute:
    """The descriptor for `Actor.key`. Unlike a property, it lets an actor assign its own `key`."""

    def __get__(self, actor: Actor | None, owner: object = None) -> object:
        return self if actor is None else key_of(actor)


class Actor:
    """State that one handler at a time may touch. Each public method is a message.

    `__init__` need not call `super()`, and may use every attribute and method of this class.
    """

    __module__ = "reactor"

    _reactor_cell_type: ClassVar[type[ActorCell]] = ActorCell
    _reactor_cell: ActorCell

    key: Any
    """The key of this entity. Reading it raises `AttributeError` in any other actor."""

    @property
    def ref(self) -> Ref[Self]:
        """This actor's address."""
        ref: Ref[Self] = spawning.ref_of(cell_of(self))
        return ref

    @property
    def system(self) -> System:
        """The system that this actor is in."""
        system: System = cell_of(self).host.system
        return system

    def __getstate__(self) -> object:
        """Leave out the cell, so that a copy or a pickle has the state but is not an actor."""
        state = super().__getstate__()
        attributes = {name: value for name, value in vars(self).items() if name != "_reactor_cell"}
        return (attributes, state[1]) if isinstance(state, tuple) else attributes  # with slots

    @built_in
    def spawn(
        self,
        cls: Callable[[Unpack[Ts]], A],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        **options: Unpack[ActorOptions],
    ) -> Ref[A]:
        """Make a child actor, which is stopped when this actor stops or restarts."""
        given: tuple[object, ...] = args
        if options or name is not None or not isinstance(cls, type):
            cls, given = class_and_arguments(
                cls, args, "spawn", named(name, options), SPAWN_OPTIONS
            )
        checked = SpawnOptions(**options) if options else DEFAULT_OPTIONS
        child: Ref[A] = spawning.spawn(cell_of(self), cls, given, name, checked)
        return child

    @fallback
    @built_in
    def pool(
        self,
        cls: Callable[[Unpack[Ts]], A],
        /,
        *args: Unpack[Ts],
        size: int,
        name: str | None = None,
        **options: Unpack[ActorOptions],
    ) -> Pool[A]:
        """Make a pool as a child, on this actor's thread. It stops when this stops or restarts."""
        chosen = named(name, ("size", *options))
        cls, given = class_and_arguments(cls, args, "pool", chosen, POOL_OPTIONS)
        child: Pool[A] = spawn_pool(cell_of(self), cls, given, size, name, SpawnOptions(**options))
        return child

    @built_in
    def after(
        self,
        seconds: float,
        method: Callable[Concatenate[Self, P], object],
        /,
        *args: P.args,
        **keywords: P.kwargs,
    ) -> Timer:
        """Call one of this actor's methods, which may be private, once after `seconds`."""
        cell = cell_of(self)
        if keywords or type(method) is partial:
            own, _, given = own_call(self, method, args, keywords)
            return cell.host.timers.start(cell, seconds, own, given, False)
        return cell.host.timers.start(cell, seconds, method, args, False)

    @built_in
    def every(
        self,
        seconds: float,
        method: Callable[Concatenate[Self, P], object],
        /,
        *args: P.args,
        **keywords: P.kwargs,
    ) -> Timer:
        """Call one of this actor's methods at each multiple of `seconds` from now.

        At most one call is queued at a time.
        """
        cell = cell_of(self)
        if keywords or type(method) is partial:
            own, _, given = own_call(self, method, args, keywords)
            return cell.host.timers.start(cell, seconds, own, given, True)
        return cell.host.timers.start(cell, seconds, method, args, True)

    @fallback
    @built_in
    def start_task(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **keywords: P.kwargs
    ) -> asyncio.Task[T]:
        """Run an async function beside the handlers, in a copy of the system's context.

        The task is cancelled and awaited before `on_stop`, and its exception is a crash. It keeps
        an entity awake. In a transaction it begins after the commit, and not at all after a
        rollback.
        """
        return owned_work.start_task(cell_of(self), self, function, args, keywords)

    @overload
    def enter(self, manager: AbstractAsyncContextManager[T], /) -> Coroutine[Any, Any, T]: ...
    @overload
    def enter(self, manager: AbstractContextManager[T], /) -> Coroutine[Any, Any, T]: ...
    @fallback
    @built_in
    def enter(
        self, manager: AbstractAsyncContextManager[T] | AbstractContextManager[T], /
    ) -> Coroutine[Any, Any, T]:
        """Enter a context manager, plain or async, and give its value. Await this.

        The managers are left after `on_stop`, newest first, each in the Task that entered it. One
        that fails before then, as a task group does with its child, crashes the actor.
        """
        return owned_work.enter(cell_of(self), self, manager)

    @built_in
    def watch(self, ref: Ref[object]) -> None:
        """Have `on_terminated` called once that actor has stopped, even if it has already."""
        cell = cell_of(self)
        owner, key = address_in(cell.thread, ref)
        calls.wait_for_call(cell.thread, partial(watching.watch, cell, owner, key, ref))

    @built_in
    def unwatch(self, ref: Ref[object]) -> None:
        """End a watch. A notice that is already queued is withdrawn."""
        cell = cell_of(self)
        calls.wait_for_call(cell.thread, partial(watching.unwatch, cell, ref))

    @built_in
    def stash(self) -> None:
        """Keep the message being handled until `unstash`. What the handler returns is ignored."""
        cell = cell_of(self)
        calls.wait_for_call(cell.thread, partial(stash.stash_current_message, cell))

    @built_in
    def unstash(self) -> None:
        """Put the stashed messages back, in order, ahead of those that are queued."""
        cell = cell_of(self)
        calls.wait_for_call(cell.thread, cell.unstash)

    @optional_hook
    def on_start(self) -> object:
        """Called before the first message, and again after a restart. An exception is a crash."""
        return None

    @optional_hook
    def on_stop(self) -> object:
        """Called after the last message, and after a crash. An exception is logged."""
        return None

    @optional_hook
    def on_terminated(self, ref: Ref[Any], error: BaseException | None, /) -> object:
        """Called when a watched actor has stopped, cleanly if `error` is None.

        An exception is a crash.
        """
        return None


Actor.key = _KeyAttribute()


def own_call(
    actor: Actor, method: object, args: tuple[object, ...], keywords: Mapping[str, object]
) -> tuple[Callable[..., object], str, tuple[object, ...]]:
    """Check a call of one of the actor's own methods, which is to be made later.

    Return the method, its name, and all the arguments as one tuple.
    """
    method, args = without_partial(method, args, keywords)
    handler = cell_of(actor).kind.resolve_own(method)
    handler.parameters.check_keywords(args)
    return handler.method, handler.name, args


def key_of(actor: Actor) -> Any:
    """Return an entity's key, whatever its code has assigned to `key`."""
    cell = cell_of(actor)
    if not cell.is_entity:
        raise AttributeError(f"{cell} is not an entity, so it has no key")
    return cell.name


def system_of(actor: Actor) -> System:
    """Return an actor's system, even if its class uses the name `system` for something else."""
    system: System = cell_of(actor).host.system
    return system


def is_owned(actor: Actor, value: object) -> bool:
    """Whether the value is a task from `start_task`, or has been given to or by `enter`."""
    cell: ActorCell | None = getattr(actor, "_reactor_cell", None)
    return cell is not None and owned_work.is_owned(cell, value)


def cell_of(actor: Actor) -> ActorCell:
    """Return an instance's cell. Raises `RuntimeError` if the instance was not spawned."""
    try:
        return actor._reactor_cell
    except AttributeError:
        name = type(actor).__name__
        raise RuntimeError(f"this {name} is not running; use system.spawn({name})") from None
