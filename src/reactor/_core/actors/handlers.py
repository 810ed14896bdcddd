"""Which methods of an actor class are messages, and the `Handler` that says how to call each.

`ActorType` is one class's table from methods to handlers, filled in as each is first sent. An
`Extension` lets a library change how the handlers of its own base class are called.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

from reactor._core.actors.fallback_members import adopt_properties, declared_in, held_by
from reactor._core.actors.method_lookup import (
    check_not_outdated,
    is_generator,
    is_made_on_access,
    method_named,
    name_of,
)
from reactor._core.actors.options import options_of
from reactor._core.actors.parameters import UNCHECKED, Parameters
from reactor._core.messaging.waiting import as_async_def

if TYPE_CHECKING:
    from reactor._core.actors.actor_cell import ActorCell

F = TypeVar("F", bound=Callable[..., object])
Wrapper = Callable[["Handler", Callable[..., object]], Callable[..., object]]
# Makes the async handler that serves a stream from a generator function.
StreamAdapter = Callable[[Callable[..., object]], Callable[..., object]]

# Ends the name by which another process asks for a stream. So a node on which the method is no
# generator refuses the call, and does not answer with an empty stream.
STREAM_MARK = "*"


class Absent:
    """The value of `ABSENT`.

    It is a class because a compiled class is immortal. Threads would contend for the reference
    count of an instance.
    """


ABSENT: object = Absent  # in place of a leading argument that was not passed

_idle_hooks: set[object] = set()
_built_in: set[object] = set()
_wrappers: list[Wrapper | None] = [None]  # holds tracing's wrapper while tracing is on


def hook(method: F) -> F:
    """Mark a method of a base class as a hook, which cannot be sent even where it is overridden."""
    method._reactor_hook = True  # type: ignore[attr-defined]
    return method


def optional_hook(method: F) -> F:
    """Mark a hook that does nothing, so that it is called only where it is overridden."""
    _idle_hooks.add(method)
    return hook(method)


def built_in(method: F) -> F:
    """Mark a method of a base class as one that cannot be sent.

    Unlike a hook's, its name is free for a subclass to use for a message.
    """
    _built_in.add(method)
    return method


class Extension:
    """Changes how the actors of a class run. Set an instance as the class's `__extension__`."""

    __module__ = "reactor.extension"

    stores_state = False
    """Whether an entity's state outlives it, so that a node which joins may take it over."""

    def wrap(
        self, cls: type, name: str, method: Callable[..., object], reentrant: bool
    ) -> Callable[..., object]:
        """Return what to call in place of a handler or a hook, with the same arguments."""
        return method

    def wrap_generator(
        self, cls: type, name: str, method: Callable[..., object], reentrant: bool
    ) -> Callable[..., object]:
        """Do as `wrap` does, for the method of a stream. The call must return a generator."""
        return method

    def wrap_task(self, actor: Any, awaitable: Awaitable[Any]) -> Awaitable[Any]:
        """Return what a task from the actor's `start_task` awaits in place of `awaitable`."""
        return awaitable

    def entity_limits(self, system: Any, cls: type) -> tuple[float | None, int | None]:
        """Return the default for `idle`, and the most idle entities that a thread keeps awake."""
        return None, None

    def on_entities(self, system: Any, cls: type) -> None:
        """Called when this process gets the class's entities. An exception goes to the caller."""

    def cluster_name(self, cls: type) -> str:
        """Return the name by which the nodes of a cluster know the class's entities."""
        return cls.__name__

    async def take_shards(
        self, system: Any, cls: type, shards: list[int], token: int, spared: list[int]
    ) -> None:
        """Called when this node has come to own the shards, under the fencing token `token`.

        No entity of those shards starts until this has returned. `spared` has the tokens of former
        owners that still have entities awake. If one of those is this node's own, the node goes on
        writing under that one.

        This is called again when a former owner has gone, and after it has raised an exception.
        """

    async def hand_over(self, system: Any, cls: type) -> None:
        """Return once another node would find all that the entities stopped so far have done.

        This is also called twice in each lease, as a probe. If it keeps raising on one node and not
        on another, the first gives up the class's shards until a call returns again.
        """

    def drop_shards(self, system: Any, cls: type, shards: list[int]) -> None:
        """Called when the last entity of these shards on this node has ended."""

    def once_token(self, cls: type, token: object) -> object:
        """Check the token of `ref.once(token)`, and return it in the form for `once_message`."""
        raise TypeError(
            f"once() needs a durable entity, which stores the result with its state. {cls.__name__}"
            " is not a subclass of reactor.store.DurableActor"
        )

    def once_message(
        self,
        cls: type,
        token: Any,
        name: str,
        args: tuple[object, ...],
        keywords: dict[str, object],
        is_ask: bool,
    ) -> tuple[Callable[..., object], object]:
        """Return a method of the class and a stamp, to send in place of the handler `name`.

        The method gets the stamp and then the call's arguments. It must take effect only once for
        the token. Equal calls must have equal stamps.
        """
        raise NotImplementedError

    def is_failover(self, error: BaseException) -> bool:
        """Whether an ask through `once` that has failed with this error should be sent again."""
        return False


PLAIN = Extension()


class Handler:
    """One method of one actor class: what to call for a message, and with which options.

    All threads share it. The fields marked as hints are written without a lock, as a lost write is
    harmless.
    """

    def __init__(
        self,
        name: str,
        method: Callable[..., object],
        exclusive: bool = True,
        is_hook: bool = False,
        cls: type | None = None,
        as_stream: StreamAdapter | None = None,
    ) -> None:
        self.options = options = options_of(method)
        if options.retry is not None and cls is not None and not extension_of(cls).stores_state:
            raise TypeError(
                f"{cls.__name__}.{name} has retry=, but only the letters of a DurableActor are"
                " retried; catch the exception in the method, or ask again"
            )
        reentrant = options.reentrant
        self.name = name
        self.method = method
        self.cls = cls
        self.is_stream = as_stream is not None
        self.wire_name = name + STREAM_MARK if self.is_stream else name
        if cls is None:
            self.function = method
        elif as_stream is None:
            self.function = extension_of(cls).wrap(cls, name, method, reentrant)
        else:
            self.function = as_stream(
                extension_of(cls).wrap_generator(cls, name, method, reentrant)
            )
        self.is_async = inspect.iscoroutinefunction(self.function)
        if self.is_async:
            self.function = as_async_def(self.function)
        self.is_hook = is_hook
        self.parameters = (
            UNCHECKED if cls is None or is_hook else Parameters(f"{cls.__name__}.{name}", method)
        )
        # Two facts of `parameters` that each call with keywords or a timeout needs quickly.
        self.keywords = self.parameters.keywords
        self.has_timeout = "timeout" in self.parameters.places
        self.plain = self.function  # without tracing
        self.wrapped: Callable[..., object] | None = None
        if cls is not None:
            self.wrap(_wrappers[0])
        self.suspends = False  # a hint: its last call suspended
        self.plain_calls = 0  # a hint: so many of its next calls should get no pooled Task
        self.seconds = -1.0  # a hint: its average time, measured for stealable actors only
        self.is_metered = cls is not None
        self.actor = "" if cls is None else cls.__name__
        self.series = sys.intern(f"{self.actor}\0{name}")  # its key in the meter
        # Hints, for sampling how long its messages wait.
        self.unsampled = self.sampling_gap = 0
        self.sampled_at = 0.0
        self.priority: int = options.priority
        self.reentrant: bool = reentrant
        self.cancellable: bool = options.cancellable and not self.is_stream  # which always is
        self.exclusive = exclusive and not reentrant  # nothing starts while it is suspended
        self.batch_limit: int = options.batch_limit  # 0 unless it takes a list

    def wrap(self, wrapper: Wrapper | None) -> None:
        """Call the method through tracing's `wrapper`, or with None go back to calling it plainly.

        Both forms are kept for good, as another thread may be about to call either.
        """
        if wrapper is not None and self.wrapped is None:
            self.wrapped = wrapper(self, self.plain)
        self.function = self.plain if wrapper is None or self.wrapped is None else self.wrapped


class ActorType:
    """The handlers and hooks of one actor class. `spawning.kind_of` makes it.

    All threads share it without a lock, since its tables only ever gain equivalent entries.
    """

    def __init__(self, cls: type, cell_type: type[ActorCell]) -> None:
        self.cls = cls
        self.cell_type = cell_type
        adopt_properties(cls)
        self.constructor = Parameters(f"{cls.__name__}.__init__", cls.__init__)  # type: ignore[misc]
        self.by_name: dict[str, Handler] = {}  # by `wire_name`
        self.streams: dict[object, Handler] = {}  # as `messages`, for generators
        self.messages: dict[object, Handler] = {}
        self.own_calls: dict[object, Handler] = {}  # for timers, which may call private methods
        self.waits_for_batches = False  # until a method with `wait=` is first sent
        self.on_start = self.hook("on_start")
        self.on_stop = self.hook("on_stop")
        self.on_terminated = self.hook("on_terminated")

    def hook(self, name: str, exclusive: bool = True) -> Handler | None:
        """Return a handler for the hook of that name, or None if the class does not override it."""
        function = getattr(self.cls, name)
        if hasattr(function, "_reactor_options"):
            raise TypeError(f"{self.cls.__name__}.{name} is a hook and takes no handler options")
        if function in _idle_hooks:
            return None
        return Handler(name, function, exclusive, True, self.cls)

    def resolve(self, method: object) -> Handler:
        """Return the handler for a method that a sender names, or raise `TypeError`."""
        try:
            handler = self.messages.get(method)
        except TypeError:  # it cannot be hashed, and `learn` says what is wrong with it
            handler = None
        if handler is None:
            handler = self.resolve_own(method)
            if handler.name.startswith("_"):
                raise _private_error(self.cls, handler.name)
            check_not_outdated(self.cls, method, handler.name)
            if method in self.own_calls:
                self.messages[method] = handler
        return handler

    def resolve_own(self, method: object) -> Handler:
        """As `resolve`, but allow a private method, as the actor's own timers may call one."""
        handler = self.own_calls.get(method) if callable(method) else None
        if handler is None:
            handler = self.learn(method)
            if method is handler.method or not is_made_on_access(self.cls, handler.name):
                self.own_calls[method] = handler
        return handler

    def learn(self, method: object) -> Handler:
        """Check a method that is named for the first time, and return its override's handler."""
        name = self.message_name(method)
        function = method_named(self.cls, name)
        if is_generator(function):
            label = f"{self.cls.__name__}.{name}"
            raise TypeError(
                f"{label} is a generator, which has items and no result; write"
                f" `async for item in ref.stream({label}, ...)`"
            )
        handler = self.by_name.get(name)  # one per name, as a batch needs the same handler
        if handler is None or handler.method is not function:
            if options_of(function).batch_wait:
                self.waits_for_batches = True
            handler = self.by_name[name] = Handler(name, function, cls=self.cls)
        return handler

    def message_name(self, method: object) -> str:
        name = name_of(self.cls, method)
        if method in _built_in or overrides_hook(self.cls, name, self.cls):
            label = f"{self.cls.__name__}.{name}"
            raise TypeError(f"{label} is a hook or a built-in method, not a message")
        return name

    def resolve_stream(self, method: object, as_stream: StreamAdapter) -> Handler:
        """As `resolve`, for the generator of a stream, which may be within a decorator."""
        handler = self.streams.get(method) if callable(method) else None
        if handler is not None:
            return handler
        name = self.message_name(method)
        label, function = f"{self.cls.__name__}.{name}", method_named(self.cls, name)
        if name.startswith("_"):
            raise _private_error(self.cls, name)
        check_not_outdated(self.cls, method, name)
        if not _makes_generator(function):
            raise TypeError(
                f"{label} is no generator, as it has no `yield`; for its one result, write"
                f" `await ref.ask({label}, ...)`"
            )
        if options_of(function).batch_limit:
            raise TypeError(f"{label} is a generator, so it cannot be a batch handler")
        handler = self.by_name.get(name + STREAM_MARK)
        if handler is None or handler.method is not function:
            handler = Handler(name, function, cls=self.cls, as_stream=as_stream)
            self.by_name[handler.wire_name] = handler
        if method is function or not is_made_on_access(self.cls, name):
            self.streams[method] = handler
        return handler

    def require_no_loop(self, option: str) -> None:
        """Refuse a class that is tied to an event loop by an async method."""
        for name in dir(self.cls):
            method = held_by(self.cls, name)
            if inspect.iscoroutinefunction(method):
                raise TypeError(
                    f"{option}=True needs plain methods, and {self.cls.__name__}.{name} is async"
                )


def wrap_all(base: type, wrapper: Wrapper | None) -> None:
    """Have the messages of `base` and its subclasses call `wrapper(handler, function)`'s result.

    None undoes that.
    """
    _wrappers[0] = wrapper
    classes = [base]
    while classes:
        cls = classes.pop()
        classes += type.__subclasses__(cls)
        kind: ActorType | None = vars(cls).get("_reactor_type")
        if kind is not None:
            for handler in kind.by_name.copy().values():
                handler.wrap(wrapper)


def extension_of(cls: type) -> Extension:
    return getattr(cls, "__extension__", PLAIN)


def _makes_generator(function: Callable[..., object]) -> bool:
    """Whether a method can be streamed: it is a generator function, or a decorator of one."""
    return is_generator(inspect.unwrap(function, stop=is_generator))


def _private_error(cls: type, name: str) -> TypeError:
    return TypeError(f"{cls.__name__}.{name} is private; only a public method is a message")


def overrides_hook(cls: type, name: str, base: type) -> bool:
    """Whether the class's attribute of this name is a hook that `base` declares or inherits.

    An ordinary method does not override a static hook, and so stays a message.
    """
    for declared in [declared_in(each)[name] for each in base.__mro__ if name in vars(each)]:
        if hasattr(getattr(declared, "__func__", declared), "_reactor_hook"):
            is_ordinary = isinstance(held_by(cls, name), FunctionType)
            return not (isinstance(declared, staticmethod) and is_ordinary)
    return False
