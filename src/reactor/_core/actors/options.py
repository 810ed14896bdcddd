"""`handler` and `batch_handler`, the decorators that give a method its options.

They store the options on the function, where `handlers.Handler` finds them.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, NamedTuple, Never, Protocol, TypeVar, overload

from reactor._base.failed import Failed

if TYPE_CHECKING:
    from reactor.store import Retry

from reactor._core.actors.method_lookup import ADAPTED

A = TypeVar("A")
T = TypeVar("T")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
F = TypeVar("F", bound=Callable[..., object])

MAX_PRIORITY = 1000
MAX_BATCH_WAIT = 3600  # seconds


class HandlerOptions(NamedTuple):
    """What the decorators have said of one method."""

    priority: int = 0
    reentrant: bool = False
    batch_limit: int = 0  # 0 unless it takes a list
    batch_wait: float = 0.0  # the seconds for which its batch may wait to fill
    cancellable: bool = False
    retry: Retry | None = None  # the core only carries it


NO_OPTIONS = HandlerOptions()


def options_of(method: object) -> HandlerOptions:
    return getattr(method, "_reactor_options", NO_OPTIONS)


def retry_of(method: object) -> Retry | None:
    """Return what `@handler(retry=...)` has given a method, or None."""
    return options_of(method).retry


@overload
def handler(method: F, /) -> F: ...
@overload
def handler(
    *,
    priority: int = 0,
    reentrant: bool = False,
    cancellable: bool = False,
    retry: Retry | None = None,
) -> Callable[[F], F]: ...
def handler(
    method: Callable[..., object] | None = None,
    /,
    *,
    priority: int = 0,
    reentrant: bool = False,
    cancellable: bool = False,
    retry: Retry | None = None,
) -> object:
    """Give a method options. Messages of a higher `priority` are handled first.

    While a `reentrant` method awaits, the actor may handle other messages. A `cancellable` one is
    cancelled at its `await` when its asker gives up, which is no crash. `retry` is the policy for
    the durable tells and reminders that call a method of a `DurableActor`.
    """
    options = HandlerOptions(priority, bool(reentrant), cancellable=bool(cancellable), retry=retry)
    return _with_options(method, options)


class BatchResults(Protocol[R_co]):
    """What a batch handler may return: a sequence, or an array, which is no `Sequence`."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[R_co]: ...

    def __getitem__(self, index: int, /) -> object: ...


class BatchDecorator(Protocol):
    """The result of `batch_handler(...)`. It types the method as senders see it: with one item."""

    @overload
    def __call__(
        self, method: Callable[[A, list[T]], Coroutine[object, Never, BatchResults[R | Failed]]], /
    ) -> Callable[[A, T], R]: ...

    @overload
    def __call__(
        self, method: Callable[[A, list[T]], BatchResults[R | Failed]], /
    ) -> Callable[[A, T], R]: ...

    @overload
    def __call__(
        self, method: Callable[[A, list[T]], Coroutine[object, Never, None] | None], /
    ) -> Callable[[A, T], None]: ...


@overload
def batch_handler(
    method: Callable[[A, list[T]], Coroutine[object, Never, BatchResults[R | Failed]]], /
) -> Callable[[A, T], R]: ...
@overload
def batch_handler(
    method: Callable[[A, list[T]], BatchResults[R | Failed]], /
) -> Callable[[A, T], R]: ...
@overload
def batch_handler(
    method: Callable[[A, list[T]], Coroutine[object, Never, None] | None], /
) -> Callable[[A, T], None]: ...
@overload
def batch_handler(
    *, limit: int = 1024, wait: float = 0, priority: int = 0, cancellable: bool = False
) -> BatchDecorator: ...
def batch_handler(
    method: Callable[..., object] | None = None,
    /,
    *,
    limit: int = 1024,
    wait: float = 0,
    priority: int = 0,
    cancellable: bool = False,
) -> object:
    """Make a method take a list of items, of which each sender passes one.

    The list has up to `limit` items that were queued in a row. A free actor waits up to `wait`
    seconds for it to fill. The method returns None, or a sequence or an array with one result for
    each item. An item that was an ask gets its result as the reply, or the error of a `Failed`.

    A `cancellable` method is cancelled when all its items were asks, and all have been given up.
    """
    if type(limit) is not int or not 1 <= limit < 2**31:
        raise ValueError(f"limit must be a positive integer, got {limit!r}")
    if not isinstance(wait, int | float) or not 0 <= wait <= MAX_BATCH_WAIT:
        raise ValueError(f"wait must be from 0 to {MAX_BATCH_WAIT} seconds, got {wait!r}")
    options = HandlerOptions(priority, batch_limit=limit, cancellable=bool(cancellable))
    return _with_options(method, options._replace(batch_wait=wait))


def check_priority(name: str, value: int) -> int:
    if not isinstance(value, int) or abs(value) > MAX_PRIORITY:
        raise ValueError(f"{name} must be an integer within ±{MAX_PRIORITY}, got {value!r}")
    return value


def _with_options(method: Callable[..., object] | None, options: HandlerOptions) -> object:
    """Return the decorator, or the decorated method if it was written without parentheses."""
    check_priority("priority", options.priority)

    def decorate(method: F) -> F:
        if isinstance(method, type):
            raise TypeError(f"{method.__name__} is a class; decorate each of its methods instead")
        if not callable(method) and not isinstance(method, ADAPTED):
            raise TypeError(f"expected a method, got {method!r}; options are passed by keyword")
        if hasattr(method, "_reactor_options"):
            label = getattr(method, "__qualname__", "the method")
            raise TypeError(f"{label} has options already; use one decorator")
        method._reactor_options = options  # type: ignore[attr-defined]
        return method

    return decorate if method is None else decorate(method)
