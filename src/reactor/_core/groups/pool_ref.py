"""`Pool`, the `Ref` of a pool, with the two verbs that only a pool has."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, overload

from reactor._base.keywords import without_partial
from reactor._core.groups import broadcast
from reactor._core.groups.map_window import Window
from reactor._core.groups.mapping import MapRun, PoolResults, UnorderedMapRun
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import adopt_methods

if TYPE_CHECKING:
    from reactor._core.actors.cell import Cell
    from reactor._core.actors.handlers import Handler
    from reactor._core.messaging.message import ReplyCore

A_co = TypeVar("A_co", covariant=True)
P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Pool(Ref[A_co]):
    """The address of a pool. A message goes to one free member."""

    __slots__ = ()
    __module__ = "reactor"

    _home: Cell  # the same as `_cell`, which interpreted code cannot read
    _size: int

    @property
    def size(self) -> int:
        """How many members the pool was made with."""
        return self._size

    @overload
    def map(
        self,
        method: Callable[[A_co, T], Coroutine[Any, Any, R]],
        items: Iterable[T] | AsyncIterable[T],
        /,
        *,
        ordered: bool = True,
        return_exceptions: Literal[False] = False,
        ahead: int | None = None,
    ) -> PoolResults[R]: ...

    @overload
    def map(
        self,
        method: Callable[[A_co, T], R],
        items: Iterable[T] | AsyncIterable[T],
        /,
        *,
        ordered: bool = True,
        return_exceptions: Literal[False] = False,
        ahead: int | None = None,
    ) -> PoolResults[R]: ...

    @overload
    def map(
        self,
        method: Callable[[A_co, T], Coroutine[Any, Any, R]],
        items: Iterable[T] | AsyncIterable[T],
        /,
        *,
        ordered: bool = True,
        return_exceptions: bool,
        ahead: int | None = None,
    ) -> PoolResults[R | Exception]: ...

    @overload
    def map(
        self,
        method: Callable[[A_co, T], R],
        items: Iterable[T] | AsyncIterable[T],
        /,
        *,
        ordered: bool = True,
        return_exceptions: bool,
        ahead: int | None = None,
    ) -> PoolResults[R | Exception]: ...

    def map(
        self,
        method: Callable[..., object],
        items: Iterable[object] | AsyncIterable[object],
        /,
        *,
        ordered: bool = True,
        return_exceptions: bool = False,
        ahead: int | None = None,
    ) -> PoolResults[object]:
        """Ask a member to handle each item, and return an async iterator of the results.

        Results come in the order of the items, or with `ordered=False` as they are ready. An item's
        exception is raised in its place, or with `return_exceptions` is yielded. At most `ahead`
        items have been drawn and not yet yielded; by default, enough to keep every member busy.
        """
        window = Window(self._home.mailbox, self._size, self._handler_of(method), ahead)
        source = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        run = (MapRun if ordered else UnorderedMapRun)(self, method, source, window)
        return PoolResults(run, return_exceptions)

    @overload
    async def broadcast(
        self,
        method: Callable[Concatenate[A_co, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **keywords: P.kwargs,
    ) -> list[R]: ...

    @overload
    async def broadcast(
        self, method: Callable[Concatenate[A_co, P], R], /, *args: P.args, **keywords: P.kwargs
    ) -> list[R]: ...

    async def broadcast(
        self, method: Callable[..., object], /, *args: object, **keywords: object
    ) -> list[Any]:
        """Ask every member once, and return their results, oldest member first.

        The messages that were sent to the pool before begin first. If members raise, the first
        one's exception is raised once all have ended.
        """
        return await broadcast.ask_members(self, method, args, keywords)

    def _handler_of(self, method: object) -> Handler:
        return self._home.kind.resolve(without_partial(method, (), {})[0])

    def _list_members(self, priority: int) -> ReplyCore:
        home: Any = self._home
        listing: ReplyCore = home.list_members(priority)
        return listing


def pool_class(bases: tuple[type, ...], **members: object) -> type[Pool[Any]]:
    """Make a class that has the fields of a `Pool`.

    `Pool` cannot have them itself, as it is also combined with the compiled class of remote refs.
    """
    cls = type("Pool", bases, {"__slots__": ("_home", "_size"), "__module__": "reactor", **members})
    adopt_methods(cls)
    return cls


LocalPoolRef = pool_class((Pool,))
