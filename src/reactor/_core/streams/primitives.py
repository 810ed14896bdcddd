"""Passing an item cheaply. The C form, in the `.pxd`, is inlined where it is used.

`async for` makes an awaitable and a `StopIteration` for each item, which cost more than the rest of
a stream. C can resume the generator as a coroutine is resumed. Python cannot, so interpreted code
takes every step in the ordinary way.
"""

from collections.abc import AsyncGenerator, Callable


def return_from_c(
    awaitable: type,
    result_of: Callable[[object], object],
    stop_of: Callable[[object], StopIteration],
) -> bool:
    """Make `await` on an instance of this compiled class give `result_of(instance)` directly.

    That spares the exception and the traceback of its `raise StopIteration`. Where Python needs an
    exception, `stop_of(instance)` carries the result. Return whether this could be done.
    """
    return False


def can_resume(generator: object) -> bool:
    """Whether `resume` may be used on it, once it has yielded in the ordinary way."""
    return False


def resume(generator: AsyncGenerator[object, None], awaited: list[object], end: object) -> object:
    """Run the generator from a `yield`, and return its next item, or `end` if it has no more.

    If it suspends in an `await`, put what it gave its Task in `awaited[0]`, and return `awaited`.
    A new `anext(generator)` then goes on from that `await`.
    """
    raise NotImplementedError
