"""`Channel`: a connection as users hold it, from any thread."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from reactor._core.message import ReplyCore
from reactor.net._session import Session, snapshot

if TYPE_CHECKING:
    from reactor._core.reply import Reply


class Channel:
    """One connection. Any actor or thread of the process may use it. It hashes by identity."""

    __slots__ = ("__weakref__", "_session", "_thread")

    def __init__(self, session: Session) -> None:
        self._session = session
        self._thread = session.connection.thread

    @property
    def peer(self) -> tuple[str, int]:
        """The remote host and port."""
        return self._session.connection.peer

    @property
    def closed(self) -> bool:
        """Whether it has closed or begun to."""
        return self._session.closing or self._session.connection.released

    def write(self, message: Any) -> None:
        """Queue a message and return at once. On a closed channel it is a dead letter."""
        if self._thread.is_current():
            self._thread.catch_up()
            self._session.write(message)
        elif not self._post(self._write_posted, snapshot(message)):
            self._session.drop("a write", message)

    def send(self, message: Any) -> Reply[None]:
        """Queue a message. The reply is over once it has room, or raises `ChannelClosed`."""
        reply: Any = ReplyCore(self._thread)
        if self._thread.is_current():
            self._thread.catch_up()
            self._session.send(message, reply)
        elif not self._post(partial(self._send_posted, snapshot(message)), reply):
            self._session.send(message, reply)  # closed for good, so this only refuses
        return reply  # type: ignore[no-any-return]

    def write_eof(self) -> None:
        """End the outgoing stream after what is queued and the replies owed, and read on."""
        self._call(Session.write_eof)

    def close(self) -> None:
        """Take no more messages, send what is queued and the replies owed, and close."""
        self._call(_close)

    def __repr__(self) -> str:
        return "<Channel {}:{}>".format(*self.peer)

    def _call(self, action: Callable[[Session], object]) -> None:
        if self._thread.is_current():
            self._thread.catch_up()
            action(self._session)
        else:
            self._post(action, self._session)

    def _post(self, function: Callable[[Any], object], argument: object) -> bool:
        self._thread.refuse_if_forked()
        return self._thread.inbox.post(function, argument)

    def _write_posted(self, message: object) -> None:
        try:
            self._session.write(message)
        except Exception as error:  # its writer is not here to be told
            self._session.hook_failed("a write from another thread", error)

    def _send_posted(self, message: object, reply: ReplyCore) -> None:
        try:
            self._session.send(message, reply)
        except Exception as error:
            reply.fail(error)


def _close(session: Session) -> None:
    session.close(None)
