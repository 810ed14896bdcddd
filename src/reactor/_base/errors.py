"""The errors that Reactor raises to its users."""


class MailboxFull(Exception):
    """A `tell` found no room, or the message was shed. It will not be handled."""

    __module__ = "reactor"


class ActorStopped(Exception):
    """The actor has stopped or is stopping. If it crashed, `__cause__` is the crash."""

    __module__ = "reactor"

    _is_lost = False  # its process, or the link to it, has ended while the ask was under way


class Deadlock(Exception):
    """A wait would close a cycle of handlers that await each other. The message names the cycle."""

    __module__ = "reactor"


class LockLost(Exception):
    """A lock was taken from its holder, so another may have been inside it at the same time."""

    __module__ = "reactor"


class RemoteError(Exception):
    """Takes the place of an exception from another process that cannot be rebuilt in this one."""

    __module__ = "reactor"

    def __init__(self, name: str, message: str, traceback: str) -> None:
        super().__init__(name, message, traceback)
        self.name, self.message, self.traceback = name, message, traceback

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"


class TransportError(Exception):
    """The transport that was asked for is not installed or cannot work here."""

    __module__ = "reactor"


class ChannelClosed(ConnectionError):
    """The channel takes no more writes. If it failed, `__cause__` is the failure."""

    __module__ = "reactor.net"


class WriteLimitExceeded(ConnectionError):
    """The peer let more than `write_limit` bytes pile up and was cut off."""

    __module__ = "reactor.net"


class Stopping(Exception):
    """The cause that a codec's `farewell` gets when its channel closes because the actor stops."""

    __module__ = "reactor.net"


class CodecError(ValueError):
    """The peer sent something that the codec cannot accept."""

    __module__ = "reactor.net"
