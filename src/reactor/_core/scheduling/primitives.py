"""Small operations on the path of every message, each in a Python form and a C form.

This file has the Python forms, for the interpreted mode. The `.pxd` has the C forms, which Cython
inlines into compiled modules. Where the two differ, the docstring says how.

Call them as `primitives.name(...)`: Cython resolves only that spelling to C.
"""

import contextvars
import sys
import threading
import time
import types
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from reactor._base.keywords import KeywordNames, call_with

T = TypeVar("T")

now = time.monotonic  # the C form counts from another origin, so never mix it with other clocks
thread_id = threading.get_ident
copy_context = contextvars.copy_context
copy_of = contextvars.Context.copy
value_of = contextvars.ContextVar.get  # the variable must have a default
set_attribute = object.__setattr__


def is_reusable(context: contextvars.Context) -> bool:
    """Whether a handled message's context may serve the next message too.

    The C form says so if the context is empty, and only the message and one local variable refer to
    it. The Python form cannot tell.
    """
    return False


def can_count_references() -> bool:
    """Whether `is_unobserved` can ever say so. The C form can, except on Python 3.13t."""
    return False


def is_unobserved(task: object, weak_references: int) -> bool:
    """Whether a pooled Task may serve the next handler too.

    The C form says so if only its driver and one local variable refer to it, and it has no
    more than these weak references, which may be 0 or 1. The Python form cannot tell.
    """
    return False


def field_with(owner: object, value: object) -> int:
    """Return the place of a C object's field that holds the value, or 0 (C form only)."""
    return 0


def set_field(owner: object, place: int, value: object) -> None:
    """Store the value in a field that `field_with` has found, if it has found one (C form only)."""


def copy_context_unless_empty() -> contextvars.Context | None:
    """Copy the current context. If that is empty, the C form returns None."""
    return contextvars.copy_context()


def copy_context_or(spare: contextvars.Context | None) -> contextvars.Context:
    """Copy the current context. If that is empty, the C form returns the reusable `spare`."""
    return contextvars.copy_context()


_probe: contextvars.ContextVar[object] = contextvars.ContextVar("reactor probe")


def is_current_context(context: contextvars.Context) -> bool:
    """Whether the caller runs in this very context, and not in a copy of it."""
    probe = object()
    token = _probe.set(probe)
    is_current = context.get(_probe) is probe
    _probe.reset(token)
    return is_current


def is_coroutine(value: object) -> bool:
    return type(value) is types.CoroutineType


def new_instance(cls: type[T], args: tuple[()]) -> T:
    """Make an instance without `__init__`. The C form does not check that `cls` is a class."""
    return cls.__new__(cls, *args)


def as_method_of(cls: type, method: T) -> T:
    """Return the method. The C form makes an inherited compiled method into one of `cls`."""
    return method


def hide_from_collector(value: object) -> None:
    """Have the garbage collector skip an object whose cycles are broken by hand (C form only)."""


def show_to_collector(value: object) -> None:
    """Undo `hide_from_collector`."""


def reuse_memory(cls: type) -> None:
    """Give a class a free list, as CPython's lists and dicts have (C form with the GIL only).

    The class must be final, be seen by the collector and have no finalizer. A module may do this
    for only one class, since the list is the module's.
    """


def start_blank(cls: type) -> None:
    """Have each field that the class annotates start as None or zero, as in a compiled class."""
    blanks: dict[str, object] = {"bool": False, "int": 0, "float": 0.0}
    for name, annotation in cls.__annotations__.items():
        setattr(cls, name, blanks.get(annotation))


def call_method(
    function: Callable[..., T],
    instance: object,
    first: object,
    second: object,
    rest: tuple[object, ...],
    absent: object,
) -> T:
    """Call `function(instance, first, second, *rest)`, without the arguments that are `absent`.

    `rest` may end with the names of keywords; see `keywords`.
    """
    if rest and type(rest[-1]) is KeywordNames:
        leading = tuple(each for each in (first, second) if each is not absent)
        return call_with(function, instance, leading + rest)
    if first is absent:
        return function(instance, *rest)
    if second is absent:
        return function(instance, first, *rest)
    return function(instance, first, second, *rest)


def call_method_in(context: contextvars.Context, *call: Any) -> Any:
    """Do `call_method` within the context."""
    return context.run(call_method, *call)


def step_in(
    context: contextvars.Context,
    coroutine: Coroutine[object, None, object],
    error: BaseException | None,
    yielded: list[object],
) -> object:
    """Resume a coroutine within the context, with `error` unless that is None. Return its result.

    If it suspends, store what it has yielded in `yielded[0]`, and return `yielded` itself.
    """
    try:
        if error is None:
            yielded[0] = context.run(coroutine.send, None)
        else:
            yielded[0] = context.run(coroutine.throw, error)
    except StopIteration as stop:
        return stop.value
    return yielded


def caller_code(depth: int) -> object:
    """Return the code of a function on the stack. At a `depth` of 0 it is three calls out.

    The C form counts from the innermost interpreted function. So the caller, and the function that
    has called it, must both be compiled.
    """
    try:
        return sys._getframe(depth + 3).f_code
    except ValueError:
        return None


def call_with_options(
    function: Callable[..., T], argument: object, options: dict[str, object]
) -> T:
    """Call `function(argument, **options)`. The C form does not copy `options`."""
    return function(argument, **options)


def call_with_context(
    function: Callable[..., T], callback: object, context: contextvars.Context
) -> T:
    """Call `function(callback, context=context)`. The C form builds no tuple for the keyword."""
    return function(callback, context=context)


def add_done_callback(future: Any, callback: object, context: contextvars.Context) -> None:
    """Call that method of the future. The C form makes no bound method either."""
    future.add_done_callback(callback, context=context)


def copy_bytes(target: bytearray, offset: int, source: bytes, start: int, count: int) -> None:
    """Copy `count` bytes from `source` into `target`. The C form checks no bounds."""
    target[offset : offset + count] = source[start : start + count]
