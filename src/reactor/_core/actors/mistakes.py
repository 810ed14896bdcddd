"""The texts of the errors for common mistakes. Each says what is wrong, and what to write."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from types import FunctionType
from typing import Any

CALLS_ELSEWHERE = ("remote", "delay", "apply_async", "proxy", "call", "cast")  # Ray, Celery, OTP


def not_an_actor_class(value: object) -> str:
    """Say why a value cannot be spawned."""
    start = f"expected a subclass of reactor.Actor, got {value!r}"
    if isinstance(value, type):
        return f"{start}; define it as class {value.__name__}(reactor.Actor)"
    if hasattr(type(value), "_reactor_cell_type"):
        actor = type(value).__name__
        return (
            f"expected a subclass of reactor.Actor, got an instance of {actor}. Write the class "
            f"and then its arguments, as in spawn({actor}, ...), so that a restart can make another"
        )
    if callable(value):
        return (
            f"{start}. Write the class and then its arguments, with functools.partial for "
            "keywords. To run a function, use system.tasks.run(function, ...)"
        )
    return start


def async_constructor(cls: type) -> str:
    return (
        f"{cls.__name__}.__init__ cannot be async; move what it awaits to "
        "`async def on_start(self)`, which runs before the first message"
    )


def misplaced_option(option: str, actor: str, verb: str, known: Collection[str]) -> str:
    """Say what to write in place of an option that is, or may be, meant for `__init__`."""
    for_init = f"{verb}(functools.partial({actor}, {option}=...), ...)"
    if option in known:
        return (
            f"{option}= is ambiguous, as it is an option of {verb} and a parameter of "
            f"{actor}.__init__ too. To give it to {actor}, write {for_init}. To use the option, "
            f"give {actor} its own {option} as well, in that way or by position"
        )
    return (
        f"{verb} has no option {option!r}. To give a keyword to {actor}.__init__, write "
        f"{for_init}. The options are {', '.join(known)}"
    )


def not_on_ref(cls: type, name: str) -> str:
    """Say what to write in place of an attribute that a `Ref` does not have."""
    actor, start = cls.__name__, f"'Ref' object has no attribute {name!r}"
    if name.startswith("_"):
        return start
    if name in CALLS_ELSEWHERE or callable(getattr(cls, name, None)):
        method = name if hasattr(cls, name) else "method"
        return (
            f"{start}; write await ref.ask({actor}.{method}, ...) for a result, "
            f"or ref.tell({actor}.{method}, ...) for none"
        )
    return f"{start}. A Ref is only an address; to read {actor}'s state, ask a method for it"


def not_a_message(cls: type, method: Any, names: list[str]) -> str:
    """Say why a value is not a message of the class, and what to write."""
    actor = cls.__name__
    if names:
        return (
            f"{actor}.{names[0]} is not a method, so it cannot be a message; "
            "add a method that returns its value"
        )
    if isinstance(method, str):
        spelled = method if method.isidentifier() else "method"
        return f"{method[:80]!r} is not a method of {actor}, but a string; write {actor}.{spelled}"
    if inspect.ismethod(method) and not isinstance(method.__self__, type):
        return f"{method.__qualname__} is a bound method; pass it as {actor}.{method.__name__}"
    if inspect.iscoroutine(method):
        method.close()
        return (
            f"{method.__qualname__} has been called, and not passed; write the method and then "
            f"its arguments, as in ask({actor}.{method.__name__}, ...)"
        )
    if not hasattr(method, "__qualname__") or isinstance(method, type):
        return (
            f"a value of type {type(method).__name__} is not a method of {actor}. A message is a "
            f"method followed by its arguments, as in ask({actor}.method, ...)"
        )
    owner, _, name = method.__qualname__.rpartition(".")
    twin = next((base for base in cls.__mro__ if base.__qualname__ == owner), None)
    if twin is not None and (twin.__module__ == method.__module__ or _share_file(twin, method)):
        return defined_twice(twin, method, name)
    if name == "<lambda>":
        return (
            f"a lambda is not a method of {actor}; write the method and then its arguments, as in "
            f"ask({actor}.method, ...) or after(seconds, {actor}.method, ...)"
        )
    hint = f"{actor}.{name}" if hasattr(cls, name) else f"one as {actor}.method"
    return f"{method.__qualname__} is not a method of {actor}; pass {hint}"


def _share_file(cls: type, method: object) -> bool:
    files = [getattr(inspect.getmodule(each), "__file__", None) for each in (cls, method)]
    return files[0] is not None and files[0] == files[1]


def defined_twice(cls: type, method: FunctionType, name: str) -> str:
    actor = cls.__name__
    problem = (
        f"the class {actor} has been defined twice, and this actor is of the other {actor} than "
        f"the one that {actor}.{name} comes from"
    )
    if cls.__module__ != method.__module__:
        return (
            f"{problem}. Its file has been imported both as {cls.__module__} and as "
            f"{method.__module__}; move the class to a module that is imported by one name"
        )
    return (
        f"{problem}, as happens when a notebook's cell or a reload runs the definition again. "
        f"Spawn the actor again from the new {actor}"
    )
