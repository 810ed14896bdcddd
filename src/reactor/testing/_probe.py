"""`Probe`, a test double for an actor, which records the messages that it receives."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Mapping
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

from reactor import Actor, Pool, Ref, Reply, System, handler
from reactor._base.keywords import split_keywords, without_partial
from reactor._values.signatures import signature_of
from reactor.extension import Parameters, is_method, method_named, name_of
from reactor.net import ChannelsActor
from reactor.testing._equality import are_equal

A = TypeVar("A", bound=Actor)
P = ParamSpec("P")
Ts = TypeVarTuple("Ts")

HOOKS = [name for name in dir(ChannelsActor) if name.startswith("on_")]
Answers = dict[tuple[Hashable, object], Callable[..., object]]  # by key, or None, and method


class CallFields(NamedTuple):
    method: Callable[..., Any]
    args: tuple[Any, ...]


class Call(CallFields):
    """A message that a `Probe` got: `(method, args)`, with `keywords` and `key` as attributes."""

    keywords: dict[str, Any]
    key: Any
    """The key of the entity that an `EntityProbe` stood in for, or else None."""

    def __new__(
        cls,
        method: Callable[..., Any],
        args: tuple[Any, ...],
        keywords: Mapping[str, Any] | None = None,
        key: Hashable = None,
    ) -> Self:
        call = super().__new__(cls, method, args)
        call.keywords, call.key = dict(keywords or {}), key
        return call

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple):
            return False
        return are_equal((*self, self.keywords), (*other, getattr(other, "keywords", {})))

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


class Recording(Actor):
    """Keeps a probe's calls, and has the handlers that its checks call.

    A check's `key` is that of the one entity whose calls it looks at, or None for all calls.
    """

    def __init__(self, answers: Answers, built: list[Recording] | None = None) -> None:
        """`built` gets the probe's own instance. Its pools' members share that one's calls."""
        self.probe_answers = answers
        self.probe_calls: list[Call] = built[0].probe_calls if built else []
        self.probe_arrival: asyncio.Event = built[0].probe_arrival if built else asyncio.Event()
        if built is not None and not built:
            built.append(self)

    def probe_note(self, call: Call) -> None:
        self.probe_calls.append(call)
        self.probe_arrival.set()

    @handler(reentrant=True)
    async def probe_receive(self, timeout: float, expected: Call | None, key: Hashable) -> Call:
        try:
            async with asyncio.timeout(timeout):
                while (call := _take_first(self.probe_calls, key)) is None:
                    self.probe_arrival.clear()
                    await self.probe_arrival.wait()
        except TimeoutError:
            wanted = "a message" if expected is None else expected
            raise AssertionError(f"expected {wanted}, got nothing in {timeout:g} s") from None
        if expected is not None and _by_position(call) != _by_position(expected):
            raise AssertionError(f"expected {expected}, got {call}")
        return call

    @handler(reentrant=True)
    async def probe_silence(self, seconds: float, key: Hashable) -> None:
        await asyncio.sleep(seconds)
        if (call := _take_first(self.probe_calls, key)) is not None:
            raise AssertionError(f"expected nothing, got {call}")


def _take_first(calls: list[Call], key: Hashable) -> Call | None:
    for index, call in enumerate(calls):
        if key is None or call.key == key:
            return calls.pop(index)
    return None


class CallChecks(Generic[A]):
    """The checks and answers of a `Probe`, of an `EntityProbe`, or of one key of the latter.

    Await each check, or call `result()` on it in a plain test. A failure is an `AssertionError`.
    """

    def __init__(self, cls: type[A], recording: Ref[Any], answers: Answers, key: Hashable) -> None:
        self._cls = cls
        self._recording = recording
        self._answers = answers
        self._key = key

    def answer(self, method: Callable[..., object], function: Callable[..., object]) -> None:
        """Answer with `function(*args, **keywords)` from now on, in place of None.

        For a generator, the function returns an iterable of the stream's items, plain or async.
        """
        self._answers[self._key, self._own(method)] = function

    def _own(self, method: object) -> Callable[..., object]:
        """Return the class's method that a sender of this one would reach."""
        return method_named(self._cls, name_of(self._cls, method))

    def receive(self, *, timeout: float = 3) -> Reply[Call]:
        """Wait for the next call and return it."""
        return self._recording.ask(Recording.probe_receive, timeout, None, self._key)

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
        method = self._own(method)
        if has_timeout:
            label = f"{self._cls.__name__}.{method.__name__}"
            Parameters(label, method).check_timeout("expect", args)
        expected = Call(method, *split_keywords(args))
        return self._recording.ask(Recording.probe_receive, timeout, expected, self._key)

    def expect_nothing(self, seconds: float = 0.05) -> Reply[None]:
        """Check that no call is waiting, and that none comes in that time."""
        return self._recording.ask(Recording.probe_silence, seconds, self._key)


class Probe(CallChecks[A]):
    """A test double for an actor of class `cls`.

    `ref` takes the messages of `cls`, and none of that class's code runs.
    """

    def __init__(self, system: System, cls: type[A]) -> None:
        if getattr(getattr(cls, "__extension__", None), "stores_state", False):
            raise TypeError(f"{cls.__name__} is durable; use EntityProbe(system, {cls.__name__})")
        answers: Answers = {}
        members: dict[str, object] = {
            name: _recorder(method_named(cls, name))
            for name, method in inspect.getmembers(cls, is_method)
            if not name.startswith("_") and method is not getattr(ChannelsActor, name, None)
        }
        members |= {name: getattr(ChannelsActor, name) for name in HOOKS}
        probe_class: Any = type(cls)(f"Probe[{cls.__name__}]", (Recording, cls), members)  # type: ignore[misc]
        self._built: list[Recording] = []
        super().__init__(cls, system.spawn(probe_class, answers, self._built), answers, None)
        self.ref: Ref[A] = self._recording
        """Give this out in place of the real actor."""

    def pool(self, size: int = 1) -> Pool[A]:
        """Return a double for a pool, whose members all record their calls in this probe."""
        actor: Any = self._built[0]
        return Actor.pool(actor, type(actor), self._answers, self._built, size=size)


def _recorder(method: Callable[..., object]) -> Callable[..., object]:
    def record(self: Recording, /, *args: object, **keywords: object) -> object:
        call = Call(method, args, keywords)
        self.probe_note(call)
        return answer_to(call, self.probe_answers)

    return with_signature_of(method, record)


def answer_to(call: Call, answers: Answers) -> object:
    answer = answers.get((call.key, call.method)) or answers.get((None, call.method))
    return None if answer is None else answer(*call.args, **call.keywords)


def _as_generator(record: Callable[..., Any]) -> Callable[..., object]:
    @functools.wraps(record)
    async def record_stream(*args: object, **keywords: object) -> AsyncIterator[object]:
        items = record(*args, **keywords)
        if isinstance(items, AsyncIterable):
            async for item in items:
                yield item
        else:
            for item in () if items is None else items:
                yield item

    return record_stream


def with_signature_of(
    method: Callable[..., object], record: Callable[..., object]
) -> Callable[..., object]:
    """Return `record`, made to refuse the keywords and the verbs that the method would."""
    body = inspect.unwrap(method)
    if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        record = _as_generator(record)
    with contextlib.suppress(ValueError):
        record.__signature__ = signature_of(method, follow_wrapped=False)  # type: ignore[attr-defined]
    return record
