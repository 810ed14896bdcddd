"""`Ref`, the only way to reach an actor, with the signatures that type checkers see.

The methods that run are those of `RefCore`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from reactor._core.actors import mistakes
from reactor._core.messaging.once import OnceCore
from reactor._core.messaging.refcore import RefCore, accept_keywords, class_of
from reactor._core.messaging.reply import Reply

if TYPE_CHECKING:
    from uuid import UUID

    from reactor._core.streams.reading import ReplyStream

    Token = str | int | bytes | UUID | tuple[object, ...]

A_co = TypeVar("A_co", covariant=True)
P = ParamSpec("P")
R = TypeVar("R")
Ts = TypeVarTuple("Ts")


@functools.cache
def _stream_opener() -> Callable[..., ReplyStream[Any]]:
    from reactor._core.streams.reading import open_stream  # slow to import, and often not needed

    return open_stream


class Ref(RefCore, Generic[A_co]):
    """The address of an actor. Any thread may use it, and it survives the actor's restarts."""

    __slots__ = ()
    __module__ = "reactor"

    def __init__(self, *args: object) -> None:
        raise TypeError("a Ref comes from spawn, pool, entities or lookup")

    def once(self, token: Token, /) -> Once[A_co]:
        """Return a sender whose call to this durable entity takes effect once for the token.

        The result is committed with the state and kept for a day. A repeat gets it without running
        the handler.
        """
        return Once(self, token)

    @overload
    def stream(
        self,
        method: Callable[Concatenate[A_co, P], AsyncIterable[R]],
        /,
        *args: P.args,
        **keywords: P.kwargs,
    ) -> ReplyStream[R]: ...

    @overload
    def stream(
        self,
        method: Callable[Concatenate[A_co, P], Iterable[R]],
        /,
        *args: P.args,
        **keywords: P.kwargs,
    ) -> ReplyStream[R]: ...

    def stream(self, method: object, /, *args: object, **keywords: object) -> ReplyStream[Any]:
        """Queue a call of a generator, plain or async, and return its items for `async for`."""
        return _stream_opener()(self, method, args, keywords)

    if TYPE_CHECKING:

        def tell(
            self,
            method: Callable[Concatenate[A_co, P], object],
            /,
            *args: P.args,
            **keywords: P.kwargs,
        ) -> None:
            """Queue a call and return at once. Raises `MailboxFull` if there is no room."""

        @overload
        def send(
            self,
            method: Callable[Concatenate[A_co, P], object],
            /,
            *args: P.args,
            **keywords: P.kwargs,
        ) -> Reply[None]: ...

        @overload
        def send(
            self,
            method: Callable[[A_co, Unpack[Ts]], object],
            /,
            *args: Unpack[Ts],
            timeout: float | None,
        ) -> Reply[None]: ...

        def send(self, *args: Any, **options: Any) -> Any:  # type: ignore[misc]
            """Queue a call. The reply is over once the mailbox has had room for it."""

        @overload
        def ask(
            self,
            method: Callable[Concatenate[A_co, P], Coroutine[Any, Any, R]],
            /,
            *args: P.args,
            **keywords: P.kwargs,
        ) -> Reply[R]: ...

        @overload
        def ask(
            self, method: Callable[Concatenate[A_co, P], R], /, *args: P.args, **keywords: P.kwargs
        ) -> Reply[R]: ...

        @overload
        def ask(
            self,
            method: Callable[[A_co, Unpack[Ts]], Coroutine[Any, Any, R]],
            /,
            *args: Unpack[Ts],
            timeout: float | None,
        ) -> Reply[R]: ...

        @overload
        def ask(
            self,
            method: Callable[[A_co, Unpack[Ts]], R],
            /,
            *args: Unpack[Ts],
            timeout: float | None,
        ) -> Reply[R]: ...

        def ask(self, *args: Any, **options: Any) -> Any:  # type: ignore[misc]
            """Queue a call. The reply is its result or exception, or `TimeoutError`."""

        def stop(self, *, grace: float | None = None) -> Reply[None]:
            """Handle what is queued and end. After `grace` seconds, cancel what is left."""

    elif sys.version_info >= (3, 12):  # on 3.11, having this method would slow down every call

        def __getattr__(self, name):
            raise AttributeError(mistakes.not_on_ref(class_of(self), name))


class Once(OnceCore, Generic[A_co]):
    """What `ref.once(token)` returns. Any thread may use it."""

    __slots__ = ()
    __module__ = "reactor"

    if TYPE_CHECKING:

        def tell(
            self,
            method: Callable[Concatenate[A_co, P], object],
            /,
            *args: P.args,
            **keywords: P.kwargs,
        ) -> None:
            """Queue the call, which is skipped if one with this token has taken effect."""

        @overload
        def ask(
            self,
            method: Callable[Concatenate[A_co, P], Coroutine[Any, Any, R]],
            /,
            *args: P.args,
            **keywords: P.kwargs,
        ) -> Reply[R]: ...

        @overload
        def ask(
            self, method: Callable[Concatenate[A_co, P], R], /, *args: P.args, **keywords: P.kwargs
        ) -> Reply[R]: ...

        @overload
        def ask(
            self,
            method: Callable[[A_co, Unpack[Ts]], Coroutine[Any, Any, R]],
            /,
            *args: Unpack[Ts],
            timeout: float | None,
        ) -> Reply[R]: ...

        @overload
        def ask(
            self,
            method: Callable[[A_co, Unpack[Ts]], R],
            /,
            *args: Unpack[Ts],
            timeout: float | None,
        ) -> Reply[R]: ...

        def ask(self, *args: Any, **options: Any) -> Any:  # type: ignore[misc]
            """Queue the call. The reply is its result, or that of an earlier one with this token.

            If the entity's node or worker is lost, the call is sent again within its timeout.
            """


accept_keywords(Ref)
