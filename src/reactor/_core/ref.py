"""`Ref`, the only way to reach an actor."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, TypeVarTuple, Unpack, overload

from reactor._core import calls, lifecycle, primitives
from reactor._core.cell import Cell
from reactor._core.message import ReplyCore

if TYPE_CHECKING:
    from reactor._core.reply import Reply

A_co = TypeVar("A_co", covariant=True)
R = TypeVar("R")
Ts = TypeVarTuple("Ts")


class RefCore:
    """The compiled part of `Ref`; a compiled class cannot be `Generic`."""

    _cell: Cell

    def tell(self, method: Any, /, *args: Any) -> None:
        """Queue a call and return at once. Raises `MailboxFull` if there is no room."""
        self._cell.tell(method, args)

    def send(self, method: Any, /, *args: Any, timeout: float | None = None) -> Any:
        """Queue a call. The reply is over once the mailbox has had room for it."""
        return request(self._cell, method, args, timeout, False)

    def ask(self, method: Any, /, *args: Any, timeout: float | None = None) -> Any:
        """Queue a call. The reply gives its result or raises its exception."""
        return request(self._cell, method, args, timeout, True)

    def stop(self, *, grace: float | None = None) -> Any:
        """Refuse new messages, handle those queued, stop the children and run `on_stop`.

        After `grace` seconds (the system's by default), cancel and fail what is left.
        """
        cell = self._cell
        seconds = cell.host.grace if grace is None else calls.check_seconds("grace", grace)
        return calls.call_on(cell.thread, partial(lifecycle.stop, cell, seconds), calls.succeed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RefCore) and cell_of(other) is self._cell

    def __hash__(self) -> int:
        return hash(self._cell)

    def __repr__(self) -> str:
        return f"<Ref {self._cell}>"

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __reduce__(self) -> Any:
        raise TypeError(f"{self} names an actor in this process and cannot be pickled")


class Ref(RefCore, Generic[A_co]):
    """The address of an actor. Any thread may use it, and it survives the actor's restarts."""

    __slots__ = ()
    __module__ = "reactor"

    if TYPE_CHECKING:

        def tell(
            self, method: Callable[[A_co, Unpack[Ts]], object], /, *args: Unpack[Ts]
        ) -> None: ...

        def send(
            self,
            method: Callable[[A_co, Unpack[Ts]], object],
            /,
            *args: Unpack[Ts],
            timeout: float | None = None,
        ) -> Reply[None]: ...

        @overload
        def ask(
            self,
            method: Callable[[A_co, Unpack[Ts]], Coroutine[Any, Any, R]],
            /,
            *args: Unpack[Ts],
            timeout: float | None = None,
        ) -> Reply[R]: ...

        @overload
        def ask(
            self,
            method: Callable[[A_co, Unpack[Ts]], R],
            /,
            *args: Unpack[Ts],
            timeout: float | None = None,
        ) -> Reply[R]: ...

        def ask(self, *args: Any, **options: Any) -> Any: ...  # type: ignore[misc]

        def stop(self, *, grace: float | None = None) -> Reply[None]: ...


def cell_of(ref: RefCore) -> Cell:
    return ref._cell


def ref_of(cell: Cell) -> Any:
    if cell.ref is not None:
        return cell.ref
    ref = Ref()  # type: ignore[var-annotated]
    ref._cell = cell
    if not cell.stopping:  # the end of the actor breaks this cycle
        cell.ref = ref
    return ref


def request(
    cell: Cell, method: object, args: tuple[Any, ...], timeout: float | None, is_ask: bool
) -> ReplyCore:
    reply = ReplyCore.__new__(ReplyCore)
    reply.begin(cell.thread)
    reply.prepare(cell.resolve(method), args, primitives.copy_context())
    reply.recipient = cell
    reply.is_ask = is_ask
    if timeout is not None:
        seconds = timeout
        if seconds != seconds:
            raise ValueError("timeout must be a number of seconds, not NaN")
        if seconds < 1e9:  # beyond that is never, and more than a loop's timers can hold
            reply.deadline = primitives.now() + max(seconds, -1e-9)
    cell.offer(reply)
    return reply
