"""The compiled part of `Ref`, which as a `Generic` cannot be compiled itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from reactor._base.errors import MailboxFull
from reactor._base.keywords import KeywordNames, split_keywords, without_partial
from reactor._core.actors import lifecycle, own_asks, provisional
from reactor._core.actors.cell import Cell
from reactor._core.actors.handlers import ABSENT, Handler
from reactor._core.messaging import keyword_verbs, outboxes, system_messages
from reactor._core.messaging.message import joined
from reactor._core.messaging.outbox_asks import Ask
from reactor._core.scheduling import calls, primitives

if TYPE_CHECKING:
    from reactor._core.messaging.dead_letters import DeadLetters
    from reactor._core.messaging.message import ReplyCore
    from reactor._core.messaging.reply import Reply
    from reactor._core.scheduling.scheduler import ActorThread

R = TypeVar("R", bound="RefCore")

OUTBOX_USE = outboxes.outbox_use()  # tested before `open_outbox`, to spare most programs that call


class RefCore:
    """A cell and a key, and the methods that send to them. Any thread may use it.

    `tell`, `send` and `ask` name their first two arguments, so that most calls build no tuple.
    A call with keywords does not come to them: see `accept_keywords`.

    The class has no `cdef` method, because a pointer to those would make each `Ref` larger.
    """

    _cell: Cell  # for an entity, its group
    _key: object  # None unless it is an entity

    def tell(self, method: Any, first: Any = ABSENT, second: Any = ABSENT, /, *rest: Any) -> None:
        """Queue a call and return at once. Raises `MailboxFull` if there is no room."""
        if OUTBOX_USE.on and outboxes.open_outbox() is not None:
            self._hold("tell", method, joined(first, second, rest))
        else:
            self._cell.tell(self._key, method, first, second, rest)

    def send(
        self,
        method: Any,
        first: Any = ABSENT,
        second: Any = ABSENT,
        /,
        *rest: Any,
        timeout: Any = ABSENT,
    ) -> Any:
        """Queue a call. The reply is over once the mailbox has had room for it."""
        if timeout is ABSENT:
            timeout = None
        else:
            check_timeout(self._cell, "send", method, first, second, rest, timeout)
        if OUTBOX_USE.on and outboxes.open_outbox() is not None:
            return self._hold("send", method, joined(first, second, rest))
        return self._cell.request(self._key, method, first, second, rest, timeout, False)

    def ask(
        self,
        method: Any,
        first: Any = ABSENT,
        second: Any = ABSENT,
        /,
        *rest: Any,
        timeout: Any = ABSENT,
    ) -> Any:
        """Queue a call. The reply gives its result or raises its exception."""
        if timeout is ABSENT:
            timeout = None
        else:
            check_timeout(self._cell, "ask", method, first, second, rest, timeout)
        if OUTBOX_USE.on and outboxes.open_outbox() is not None:
            return self._ask_through_outbox(method, joined(first, second, rest), timeout)
        return self._cell.request(self._key, method, first, second, rest, timeout, True)

    def _ask_through_outbox(
        self, method: object, args: tuple[object, ...], timeout: float | None
    ) -> Any:
        name = self._cell.kind.resolve(method).name
        ask = Ask(self, name, args, partial(self._request_now, method, args, timeout, True))
        if self._cell.thread.is_current():
            ask.recipient_outbox = getattr(self._cell.supervision_state, "outbox", None)
        return outboxes.open_outbox().ask(ask)

    # These two ignore any outbox. `args` may have keywords.

    def _tell_now(self, method: object, args: tuple[object, ...]) -> None:
        self._cell.tell(self._key, method, ABSENT, ABSENT, args)

    def _request_now(
        self, method: object, args: tuple[object, ...], timeout: float | None, is_ask: bool
    ) -> Any:
        return self._cell.request(self._key, method, ABSENT, ABSENT, args, timeout, is_ask)

    def _hold(self, verb: str, method: object, args: tuple[object, ...]) -> Any:
        """Give a message to the open outbox. Return the reply that a send awaits."""
        wait = outboxes.open_outbox().hold_tell(held_tell(self, verb, method, args))
        return calls.finished_reply(self._cell.thread) if wait is None else wait

    def _capacity(self) -> int:
        return self._cell.recipient_capacity()

    def _prepare_send(self, method: object, args: tuple[object, ...]) -> Callable[[], Reply[None]]:
        return partial(self._request_now, method, args, None, False)

    def stop(self, *, grace: float | None = None) -> Any:
        """Refuse new messages, handle those queued, stop the children and run `on_stop`.

        After `grace` seconds (the system's by default), cancel and fail what is left.
        """
        cell = self._cell
        seconds = cell.host.grace if grace is None else calls.check_seconds("grace", grace)
        if OUTBOX_USE.on and outboxes.open_outbox() is not None:
            provisional.stop(outboxes.open_outbox(), cell, partial(self.stop, grace=seconds))
            return calls.finished_reply(cell.thread)
        is_own_cleanup = own_asks.AWAITING_CLEANUP and own_asks.refusal(cell, self._key) is not None
        stopped = calls.call_to_stop(cell.thread, partial(self._stop, seconds))
        return calls.finished_reply(cell.thread) if is_own_cleanup else stopped

    def _stop(self, grace: float, reply: ReplyCore) -> None:
        self._cell.thread.drain_inbox()
        target = self._cell.find(self._key)
        if target is None:
            reply.succeed(None)
        else:
            lifecycle.stop(target, grace, reply)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RefCore) and address_of(other) == address_of(self)

    def __hash__(self) -> int:
        return hash(address_of(self))

    def __repr__(self) -> str:
        key = "" if self._key is None else f"[{self._key!r}]"
        return f"<Ref {self._cell}{key}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self} names an actor in this process and cannot be pickled")


def check_timeout(
    cell: Cell,
    verb: str,
    method: object,
    first: object,
    second: object,
    rest: tuple[object, ...],
    timeout: Any,
) -> None:
    """Raise if the option `timeout` is no number, or may be meant for the handler."""
    is_usual = type(timeout) is float or type(timeout) is int or timeout is None
    if not is_usual and not hasattr(timeout, "__float__"):
        calls.check_seconds("timeout", timeout)
    handler = cell.resolve(method, cell.thread.ident == primitives.thread_id())
    if handler.has_timeout:
        handler.parameters.check_timeout(verb, joined(first, second, rest))


def checked_timeout(
    cell: Cell, verb: str, method: object, args: tuple[object, ...], timeout: Any
) -> Any:
    """Do `check_timeout` if the option has been given, and return it, or else None."""
    if timeout is ABSENT:
        return None
    check_timeout(cell, verb, method, ABSENT, ABSENT, args, timeout)
    return timeout


def tell_with_keywords(
    ref: RefCore, method: object, first: object, second: object, rest: tuple[object, ...]
) -> None:
    if is_ordinary(ref._cell, method, rest):
        ref._cell.tell(ref._key, method, first, second, rest)
    else:
        call_in_general(ref, "tell", method, joined(first, second, rest))


def send_with_keywords(
    ref: RefCore, method: object, first: object, second: object, rest: tuple[object, ...]
) -> object:
    if is_ordinary(ref._cell, method, rest):
        return ref._cell.request(ref._key, method, first, second, rest, None, False)
    return call_in_general(ref, "send", method, joined(first, second, rest))


def ask_with_keywords(
    ref: RefCore, method: object, first: object, second: object, rest: tuple[object, ...]
) -> object:
    if is_ordinary(ref._cell, method, rest):
        return ref._cell.request(ref._key, method, first, second, rest, None, True)
    return call_in_general(ref, "ask", method, joined(first, second, rest))


def is_ordinary(cell: Cell, method: object, rest: tuple[object, ...]) -> bool:
    """Whether a call may go straight to its cell, as all its keywords are the handler's own."""
    if type(method) is partial or cell.packs_arguments():
        return False
    if OUTBOX_USE.on and outboxes.open_outbox() is not None:
        return False
    handler = cell.resolve(method, cell.thread.ident == primitives.thread_id())
    names, known = rest[-1], handler.keywords
    if known is None or handler.has_timeout:
        return "timeout" not in names and (known is None or known.issuperset(names))  # type: ignore[operator,arg-type]
    return keyword_verbs.are_all_in(names, known)


def call_in_general(ref: RefCore, verb: str, method: object, args: tuple[object, ...]) -> object:
    """Make a call that may have keywords, a timeout among them, and a `partial` as its method."""
    timeout = ABSENT
    if type(method) is partial or (verb != "tell" and "timeout" in args[-1]):  # type: ignore[operator]
        positional, keywords = split_keywords(args)
        if verb != "tell":
            timeout = keywords.pop("timeout", ABSENT)
        method, args = without_partial(method, positional, keywords)
    check_keywords(ref._cell.kind.resolve(method), args)
    timeout = checked_timeout(ref._cell, verb, method, args, timeout)
    if outboxes.open_outbox() is None:
        if verb == "tell":
            ref._tell_now(method, args)
            return None
        return ref._request_now(method, args, timeout, verb == "ask")
    if verb == "ask":
        return ref._ask_through_outbox(method, args, timeout)
    return ref._hold(verb, method, args)


def check_keywords(handler: Handler, args: tuple[object, ...]) -> None:
    """Raise `TypeError` if the arguments have a keyword that the handler does not take."""
    known = handler.keywords
    has_keywords = len(args) > 1 and type(args[-1]) is KeywordNames
    if has_keywords and known is not None and not keyword_verbs.are_all_in(args[-1], known):
        handler.parameters.check_keywords(args)


def held_tell(ref: RefCore, verb: str, method: object, args: tuple[object, ...]) -> outboxes.Tell:
    kind = ref._cell.kind
    handler = kind.resolve(method)
    if handler.batch_limit:
        system_messages.check_batch_arguments(handler, args)
    tell = outboxes.Tell(ref, ref._cell.host.system, kind.cls, ref._key, handler, args)
    tell.cluster_name = ref._cell.cluster_name()
    tell.verb, tell.capacity = verb, ref._capacity()
    return tell


def tell_all(
    methods: Mapping[R, Callable[..., object]], args: tuple[object, ...], dead_letters: DeadLetters
) -> int:
    """Tell each ref its method, and return how many took the message."""
    has_keywords = len(args) > 1 and type(args[-1]) is KeywordNames
    first = args[0] if args else ABSENT
    second = args[1] if len(args) > 1 else ABSENT
    rest, told = args[2:], 0
    is_held = OUTBOX_USE.on and outboxes.open_outbox() is not None
    for ref, method in methods.items():
        try:
            if has_keywords:
                check_keywords(ref._cell.kind.resolve(method), args)
            if is_held:
                ref._hold("publish", method, args)
            elif has_keywords or ref._cell.packs_arguments():
                ref._tell_now(method, args)
            else:
                ref._cell.tell(ref._key, method, first, second, rest)
            told += 1
        except (MailboxFull, TypeError) as error:  # the latter if it cannot take the arguments
            dead_letters.record(ref, method.__name__, args, str(error))
    return told


def accept_keywords(cls: type) -> None:
    """Make the class's `tell`, `send` and `ask` take keywords, and a `partial` as the method."""
    for name, general, option in (
        ("tell", tell_with_keywords, None),
        ("send", send_with_keywords, "timeout"),
        ("ask", ask_with_keywords, "timeout"),
    ):
        classes = partial, KeywordNames, ABSENT
        verb = keyword_verbs.taking_keywords(cls, getattr(cls, name), general, option, classes)
        setattr(cls, name, verb)


def adopt_methods(cls: type) -> None:
    """Make `tell`, `send` and `ask` methods of `cls` itself, and not just inherited.

    The interpreter takes its fast path into a C method only from the very class that defines it.
    """
    for name in ("tell", "send", "ask"):
        setattr(cls, name, primitives.as_method_of(cls, getattr(cls, name)))


def class_of(ref: RefCore) -> type:
    """Return the class whose methods are the ref's messages."""
    cell: Cell = address_of(ref)[0]
    cls: type = cell.kind.cls
    return cls


def address_of(ref: RefCore) -> tuple[Cell, object]:
    return ref._cell, ref._key


def address_in(thread: ActorThread, ref: object) -> tuple[Cell, object]:
    """Return a ref's cell and key, after checking that it is a `Ref` of this thread's system."""
    if not isinstance(ref, RefCore):
        raise TypeError(f"expected a Ref, got {type(ref).__name__}")
    cell, key = address_of(ref)
    if cell.thread is not thread and not cell.thread.shares_group_with(thread):
        raise ValueError(f"{ref} belongs to another System")
    return cell, key
