"""`Probe`, a test double for an actor, which records the messages that it receives."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import (
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Self,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from reactor import Actor, Ref, Reply, System, handler
from reactor._base.keywords import split_keywords, without_partial
from reactor._values.signatures import signature_of
from reactor.extension import Parameters, method_named
from reactor.net import ChannelsActor

A = TypeVar("A", bound=Actor)
P = ParamSpec("P")
Ts = TypeVarTuple("Ts")

HOOKS = [name for name in dir(ChannelsActor) if name.startswith("on_")]


class CallFields(NamedTuple):
    method: Callable[..., Any]
    args: tuple[Any, ...]


class Call(CallFields):
    """A message that a `Probe` got: `(method, args)`, with its `keywords` as an attribute."""

    keywords: dict[str, Any]

    def __new__(
        cls,
        method: Callable[..., Any],
        args: tuple[Any, ...],
        keywords: Mapping[str, Any] | None = None,
    ) -> Self:
        call = super().__new__(cls, method, args)
        call.keywords = dict(keywords or {})
        return call

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.keywords == getattr(other, "keywords", {})

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = CallFields.__hash__

    def __repr__(self) -> str:
        named = [f"{name}={value!r}" for name, value in self.keywords.items()]
        return f"{self.method.__name__}({', '.join([*map(repr, self.args), *named])})"


def _by_position(call: Call) -> Call:
    """Return the same call, with each argument by position that can be passed so."""
    try:
        bound = signature_of(call.method).bind_partial(None, *call.args, **call.keywords)
    except (TypeError, ValueError):
        return call
    return Call(call.method, bound.args[1:], bound.kwargs)


class _Recording(Actor):
    """The base of a probe's actor, with the handlers that the probe's checks call."""

    def __init__(self, answers: dict[str, Callable[..., object]]) -> None:
        self.probe_answers = answers
        self.probe_calls: asyncio.Queue[Call] = asyncio.Queue()

    @handler(reentrant=True)
    async def probe_receive(self, timeout: float, expected: Call | None) -> Call:
        try:
            async with asyncio.timeout(timeout):
                call = await self.probe_calls.get()
        except TimeoutError:
            wanted = "a message" if expected is None else expected
            raise AssertionError(f"expected {wanted}, got nothing in {timeout:g} s") from None
        if expected is not None and _by_position(call) != _by_position(expected):
            raise AssertionError(f"expected {expected}, got {call}")
        return call

    @handler(reentrant=True)
    async def probe_silence(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        if not self.probe_calls.empty():
            raise AssertionError(f"expected nothing, got {self.probe_calls.get_nowait()}")


class Probe(Generic[A]):
    """A test double for an actor of class `cls`.

    `ref` takes the messages of `cls`, and none of that class's code runs. Await each check, or call
    `result()` on it in a plain test. A failed check raises `AssertionError`.
    """

    def __init__(self, system: System, cls: type[A]) -> None:
        self._cls = cls
        self._answers: dict[str, Callable[..., object]] = {}
        members: dict[str, object] = {
            name: _recorder(method_named(cls, name))
            for name, method in inspect.getmembers(cls, _is_method)
            if not name.startswith("_") and method is not getattr(ChannelsActor, name, None)
        }
        members |= {name: getattr(ChannelsActor, name) for name in HOOKS}
        probe_class: Any = type(cls)(f"Probe[{cls.__name__}]", (_Recording, cls), members)  # type: ignore[misc]
        self._recording: Ref[Any] = system.spawn(probe_class, self._answers)
        self.ref: Ref[A] = self._recording
        """Give this out in place of the real actor."""

    def answer(self, method: Callable[..., object], function: Callable[..., object]) -> None:
        """Answer with `function(*args, **keywords)` from now on, in place of None."""
        self._answers[method.__name__] = function

    def receive(self, *, timeout: float = 3) -> Reply[Call]:
        """Wait for the next call and return it."""
        return self._recording.ask(_Recording.probe_receive, timeout, None)

    @overload
    def expect(
        self, method: Callable[Concatenate[A, P], object], /, *args: P.args, **keywords: P.kwargs
    ) -> Reply[Call]: ...

    @overload
    def expect(
        self, method: Callable[[A, Unpack[Ts]], object], /, *args: Unpack[Ts], timeout: float
    ) -> Reply[Call]: ...

    def expect(self, method: Any, /, *args: Any, **keywords: Any) -> Reply[Call]:  # type: ignore[misc]
        """Check that this is the next call, and that it comes within `timeout`, 3 s by default.

        An argument matches whether it was passed by position or by keyword.
        """
        has_timeout, timeout = "timeout" in keywords, keywords.pop("timeout", 3)
        method, args = without_partial(method, args, keywords)
        method = method_named(self._cls, method.__name__)
        if has_timeout:
            label = f"{self._cls.__name__}.{method.__name__}"
            Parameters(label, method).check_timeout("expect", args)
        expected = Call(method, *split_keywords(args))
        return self._recording.ask(_Recording.probe_receive, timeout, expected)

    def expect_nothing(self, seconds: float = 0.05) -> Reply[None]:
        """Check that no call is waiting, and that none comes in that time."""
        return self._recording.ask(_Recording.probe_silence, seconds)


def _is_method(member: object) -> bool:
    """Return whether a class's member is a method, interpreted or compiled."""
    if inspect.ismethod(member):
        return isinstance(member.__self__, type)
    return inspect.isfunction(member) or (callable(member) and inspect.ismethoddescriptor(member))


def _recorder(method: Callable[..., object]) -> Callable[..., object]:
    def record(self: _Recording, /, *args: object, **keywords: object) -> object:
        self.probe_calls.put_nowait(Call(method, args, keywords))
        answer = self.probe_answers.get(method.__name__)
        return None if answer is None else answer(*args, **keywords)

    with contextlib.suppress(
        ValueError
    ):  # so that the probe refuses the keywords that the actor would
        record.__signature__ = signature_of(method, follow_wrapped=False)  # type: ignore[attr-defined]
    return record
