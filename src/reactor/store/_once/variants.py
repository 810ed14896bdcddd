"""The variants of handlers that `once` sends to.

The variant of `pay` is the attribute `pay:once` of the class that defines `pay`. It takes a stamp
and then the handler's own arguments, and has the handler's annotations and options. To the rest of
Reactor it is an ordinary handler. So it has a priority, crosses to other nodes, is stored as a
letter, and runs as a transaction, all by the usual rules.

Any thread may add variants, under `_adding`.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from reactor._values.signatures import signature_of
from reactor.extension import is_generator, method_named, overrides_hook
from reactor.store._letters.letter_rows import ONCE_SUFFIX
from reactor.store._once.kept_calls import KeptCalls
from reactor.store._once.stamps import Stamper

Method = Callable[..., object]

_adding = threading.Lock()


def add_variants(cls: type, base: type) -> None:
    """Give each message of a subclass of `base` its variant, before any can arrive by name."""
    with _adding:
        for owner in cls.__mro__:
            for name in [] if owner in base.__mro__ else list(vars(owner)):
                method = (
                    None if name + ONCE_SUFFIX in vars(owner) else _message_named(owner, base, name)
                )
                if method is not None:
                    setattr(owner, name + ONCE_SUFFIX, _variant_of(owner, name, method))


@functools.lru_cache(4096)
def sender_of(cls: type, base: type, name: str) -> tuple[Method, Stamper]:
    """Return the variant of a handler and the maker of its stamps, or raise `TypeError`."""
    add_variants(cls, base)
    method = _message_named(cls, base, name)
    if method is None or not hasattr(cls, name + ONCE_SUFFIX):
        raise TypeError(f"{cls.__name__}.{name} has no single result, so once() cannot keep one")
    return getattr(cls, name + ONCE_SUFFIX), Stamper(cls, name, method)


def _message_named(cls: type, base: type, name: str) -> Method | None:
    """Return the attribute as a method, if it is a message that has one result."""
    if name.startswith("_") or not name.isidentifier():
        return None
    if overrides_hook(cls, name, base):
        return None
    try:
        method = method_named(cls, name)
    except (TypeError, ValueError):
        return None
    return None if is_generator(method) or isinstance(method, type) else method


def _variant_of(owner: type, name: str, method: Method) -> Method:
    calls = KeptCalls(name, None if method is vars(owner)[name] else method)

    def call_once(actor: Any, stamp: bytes, /, *args: object, **keywords: object) -> object:
        return calls.call(actor, stamp, args, keywords)

    @functools.wraps(method)
    def call_anew(actor: Any, stamp: bytes, /, *args: object, **keywords: object) -> object:
        return calls.call(actor, stamp, args, keywords)

    async def await_once(actor: Any, stamp: bytes, /, *args: object, **keywords: object) -> object:
        return await calls.look_up_and_call(actor, stamp, args, keywords)

    variant: Any = await_once if inspect.iscoroutinefunction(method) else call_once
    functools.update_wrapper(variant, method, ("__module__", "__name__", "__qualname__"))
    variant._reactor_call_anew = call_anew  # see `OnceHandler`
    variant.__signature__ = _with_stamp(method)
    return variant  # type: ignore[no-any-return]


def _with_stamp(method: Method) -> inspect.Signature | None:
    """Return the method's signature with a parameter for the stamp, or None if it has none."""
    try:
        signature = signature_of(method)
    except (TypeError, ValueError):
        return None
    own = list(signature.parameters.values())
    if own and own[0].kind < inspect.Parameter.VAR_POSITIONAL:
        del own[0]
    actor = inspect.Parameter("_reactor_actor", inspect.Parameter.POSITIONAL_ONLY)
    stamp = actor.replace(name="_reactor_stamp", annotation=bytes)
    return signature.replace(parameters=[actor, stamp, *own])
