"""What an actor class can be sent: the table from methods to their handlers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_idle_hooks: set[object] = set()


def reserved(method: F) -> F:
    """Mark a method of a base class as one that is no message, however it is overridden."""
    method._reactor_reserved = True  # type: ignore[attr-defined]
    return method


def optional_hook(method: F) -> F:
    """Mark a hook that does nothing, so that it is called only where it is overridden."""
    _idle_hooks.add(method)
    return reserved(method)


class Handler:
    def __init__(self, name: str, function: Callable[..., Any], exclusive: bool = True) -> None:
        self.name = name
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.suspends = False  # it did the last time; a hint, which any thread may set
        self.exclusive = exclusive  # nothing else starts on the actor while it is suspended


class ActorType:
    """One per actor class. Any thread may use it: `handlers` only ever gains equal entries."""

    def __init__(self, cls: type, cell_type: type) -> None:
        self.cls = cls
        self.cell_type = cell_type
        self.handlers: dict[object, Handler] = {}
        self.on_start = self.hook("on_start")
        self.on_stop = self.hook("on_stop")

    def hook(self, name: str, exclusive: bool = True) -> Handler | None:
        function = getattr(self.cls, name)
        return None if function in _idle_hooks else Handler(name, function, exclusive)

    def resolve(self, method: object) -> Handler:
        handler = self.handlers.get(method)
        if handler is None:
            handler = self.handlers[method] = self.learn(method)
        return handler

    def learn(self, method: object) -> Handler:
        actor = self.cls.__name__
        if inspect.ismethod(method):
            raise TypeError(
                f"{method.__qualname__} is a bound method; pass it as {actor}.{method.__name__}"
            )
        name = _name_of(method, self.cls)
        if name is None or not callable(method):
            label = getattr(method, "__qualname__", repr(method))
            raise TypeError(f"{label} is not a method of {actor}; pass one as {actor}.method")
        if name.startswith("_"):
            raise TypeError(f"{actor}.{name} is private; only a public method is a message")
        for base in self.cls.__mro__:
            if getattr(vars(base).get(name), "_reactor_reserved", False):
                raise TypeError(f"{actor}.{name} is a hook or a built-in method, not a message")
        function = inspect.getattr_static(self.cls, name)
        if not _is_method(function):
            raise TypeError(f"{actor}.{name} is not an instance method")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"{actor}.{name} is a generator, whose body would run outside the actor"
            )
        return Handler(name, function)


def _is_method(value: object) -> bool:
    if isinstance(value, staticmethod):
        return False
    return isinstance(value, FunctionType) or (callable(value) and hasattr(value, "__get__"))


def _name_of(method: object, cls: type) -> str | None:
    """The name under which `cls` or a base holds `method`; a decorator may have changed its own."""
    names = [
        name for base in cls.__mro__ for name, value in list(vars(base).items()) if value is method
    ]
    return min(names, key=_is_private, default=None)


def _is_private(name: str) -> bool:
    return name.startswith("_")
