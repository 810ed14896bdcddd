"""Finding the method of an actor's class that a sender means.

A sender names a method by what `Class.method` gives. For a static or a class method, a
`singledispatchmethod` or a `partialmethod`, that is not what the class holds, and it does not take
the actor as its first argument. Such a method gets an *adapter*, an ordinary method that calls it.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from functools import partialmethod, singledispatchmethod
from types import FunctionType
from typing import Any, Generic

from reactor._base.redefinition import has_same_code, is_current, other_definition_in
from reactor._core.actors import mistakes
from reactor._core.actors.fallback_members import declared_in, held_by
from reactor._values.signatures import either, signature_of

MADE_ON_ACCESS = (singledispatchmethod, partialmethod)  # each `Class.method` is a new object
ADAPTED = (staticmethod, classmethod, *MADE_ON_ACCESS)
SELF = inspect.Parameter("_self", inspect.Parameter.POSITIONAL_ONLY)
SCALARS = (None, bool, int, float, str, bytes)


def name_of(cls: type, method: object) -> str:
    """Return the name under which the class has the method, a public one if possible.

    Raises `TypeError` if it has none. The method's `__name__` will not do, as a decorator may have
    changed it.
    """
    names = [
        name
        for base in cls.__mro__
        for name, held in declared_in(base).items()
        if held is method or (isinstance(held, ADAPTED) and _has_given(held, method))
    ]
    if not names and isinstance(method, FunctionType):
        names = [name for name in _names_in_protocols(method) if hasattr(cls, name)]
    if not names and other_definition_in(cls, method) is not None:
        names = [method.__qualname__.rpartition(".")[2]]  # type: ignore[attr-defined]
    if not names or not (callable(method) or isinstance(method, ADAPTED)):
        raise TypeError(mistakes.not_a_message(cls, method, names))
    return min(names, key=lambda name: name.startswith("_"))


def check_not_outdated(cls: type, method: Any, name: str) -> None:
    """Refuse a method that was changed when its class was defined again, after `cls` was.

    The actor would silently run the old code. An unchanged or an older method just names its own.
    """
    base = other_definition_in(cls, method)
    own = None if base is None else vars(base)[method.__qualname__.rpartition(".")[2]]
    if base is None or (isinstance(own, ADAPTED) and _has_given(own, method)):
        return
    if not is_current(base) and not has_same_code(own, method):
        raise TypeError(mistakes.defined_twice(base, method, name))


def method_named(cls: type, name: str) -> Callable[..., object]:
    """Return the class's method of this name, as a function that takes the actor first."""
    held = held_by(cls, name)
    if isinstance(held, ADAPTED):
        known = vars(held).get("_reactor_adapter")
        held = known or vars(held).setdefault("_reactor_adapter", _adapter(held, cls, name))
    elif not (isinstance(held, FunctionType) or (callable(held) and hasattr(held, "__get__"))):
        raise TypeError(f"{cls.__name__}.{name} is not a method, so it cannot be a message")
    method: Callable[..., object] = held
    return method


def is_made_on_access(cls: type, name: str) -> bool:
    return isinstance(held_by(cls, name), MADE_ON_ACCESS)


def is_method(member: object) -> bool:
    """Return whether a class's member is a method, interpreted or compiled."""
    if inspect.ismethod(member):
        return isinstance(member.__self__, type)
    if callable(member) and isinstance(_dispatcher_of(member), singledispatchmethod):
        return True  # which from Python 3.14 is no function
    return inspect.isfunction(member) or (callable(member) and inspect.ismethoddescriptor(member))


def is_generator(method: object) -> bool:
    """Whether a result of `method_named` is a generator function, or the adapter of one."""
    if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
        return True
    return hasattr(method, "_reactor_adapts_generator")


def _has_given(held: Any, method: object) -> bool:
    """Whether `method` is what reading this attribute of a class gives, or its adapter."""
    if method is vars(held).get("_reactor_adapter", held):
        return True
    if isinstance(held, staticmethod):
        return held.__func__ is method
    if isinstance(held, classmethod):
        return held.__func__ is getattr(method, "__func__", None)
    if isinstance(held, singledispatchmethod):
        return _dispatcher_of(method) is held
    return isinstance(method, FunctionType) and any(each is held for each in vars(method).values())


def _dispatcher_of(method: object) -> object:
    """Return the `singledispatchmethod` that has given this method, if one has."""
    return getattr(getattr(method, "register", None), "__self__", None)


def _names_in_protocols(method: FunctionType) -> Iterator[str]:
    """Yield the method's names in the `Protocol`s that declare it."""
    for root in Generic.__subclasses__():  # typing_extensions may have a `Protocol` of its own
        for protocol in root.__subclasses__() if root.__name__ == "Protocol" else ():
            if vars(protocol).get("_is_protocol"):
                yield from (name for name, held in list(vars(protocol).items()) if held is method)


def _adapter(held: Any, cls: type, name: str) -> Callable[..., object]:
    def call(actor: object, /, *args: object, **keywords: object) -> object:
        return held.__get__(actor, type(actor))(*args, **keywords)

    async def call_async(actor: object, /, *args: object, **keywords: object) -> object:
        return await held.__get__(actor, type(actor))(*args, **keywords)

    function = held.func if isinstance(held, MADE_ON_ACCESS) else held.__func__
    is_async = inspect.iscoroutinefunction(function) and not isinstance(held, singledispatchmethod)
    adapter: Any = functools.wraps(function)(call_async if is_async else call)
    adapter.__name__, adapter.__signature__ = name, _signature_of(held, cls)
    bodies = _bodies_of(held, function)
    if all(map(is_generator, bodies)):
        adapter._reactor_adapts_generator, adapter.__wrapped__ = True, bodies[0]
    if "_reactor_options" in vars(held):  # `@handler` is the outer decorator
        adapter._reactor_options = held._reactor_options
    return typing.cast(Callable[..., object], adapter)


def _bodies_of(held: Any, function: Any) -> list[Any]:
    """Return the functions that do the work. The default of a dispatch often only raises."""
    registry = held.dispatcher.registry if isinstance(held, singledispatchmethod) else {}
    bodies = [each for kind, each in registry.items() if kind is not object] or [function]
    return [getattr(each, "__func__", each) for each in bodies]


def _signature_of(held: Any, cls: type) -> inspect.Signature:
    """Return the adapter's signature, whose annotations are the schema for other nodes."""
    if isinstance(held, singledispatchmethod):
        return _dispatched_signature(held)
    signature = signature_of(held.__get__(None, cls))
    if isinstance(held, partialmethod):
        return signature
    return signature.replace(parameters=[SELF, *signature.parameters.values()])


def _dispatched_signature(held: singledispatchmethod[Any]) -> inspect.Signature:
    """Return a signature that takes each registered class, and returns what any variant does."""
    variants = {
        kind: signature_of(getattr(each, "__func__", each))
        for kind, each in held.dispatcher.registry.items()
    }
    base = variants[object]
    parameters = [SELF, *list(base.parameters.values())[not isinstance(held.func, staticmethod) :]]
    if len(parameters) > 1 and len(variants) > 1:
        kinds = [kind for kind in variants if kind is not object]
        parameters[1] = parameters[1].replace(annotation=either(*kinds, *SCALARS))
    results = [each.return_annotation for each in variants.values()]
    result = base.empty if base.empty in results else either(*results)
    return base.replace(parameters=parameters, return_annotation=result)
