"""`Reply`, the public type of a reply. The class that implements it is `message.ReplyCore`."""

from abc import abstractmethod
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, Self, TypeVar

from reactor._core.messaging.message import ReplyCore

R_co = TypeVar("R_co", covariant=True)


class Reply(Coroutine[Any, Any, R_co]):
    """The outcome of an operation that is already under way, whether or not it is awaited.

    Await it on any asyncio loop, hand it to `gather` or `create_task`, or block on `result`.
    """

    __module__ = "reactor"

    @abstractmethod
    def result(self, timeout: float | None = None) -> R_co:
        """Block until it is over. Past `timeout`, give it up and raise `TimeoutError`.

        On a thread that runs an event loop, raises `RuntimeError` unless the reply is over.
        """

    @abstractmethod
    def done(self) -> bool:
        """Whether it is over."""

    @abstractmethod
    def cancel(self, msg: object = None) -> bool:
        """Give it up, so that waiting for it raises `CancelledError`. False if it is over.

        A message that is still queued is skipped. A handler that has begun is cancelled if it is
        `cancellable`, and is otherwise left to finish.
        """

    @abstractmethod
    def cancelled(self) -> bool:
        """Whether it has ended by being cancelled."""

    @abstractmethod
    def exception(self) -> BaseException | None:
        """Return the exception of a reply that is over, or None if it has succeeded.

        Raises `CancelledError` if it was cancelled, and `InvalidStateError` if it is not over.
        """

    @abstractmethod
    def add_done_callback(
        self, callback: Callable[[Self], object], /, *, context: Context | None = None
    ) -> None:
        """Have `callback(reply)` called once it is over, by default in a copy of this context.

        The callback runs on the caller's event loop, or on the actor's if the caller has none.
        """


Reply.register(ReplyCore)
