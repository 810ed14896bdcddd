"""The errors that Reactor raises to its users."""


class MailboxFull(Exception):
    """A `tell` found no room. The message was not queued."""


class ActorStopped(Exception):
    """The actor has stopped or is stopping. If it crashed, `__cause__` is the crash."""


class TransportError(Exception):
    """The transport that was asked for is not installed or cannot work here."""


class ChannelClosed(ConnectionError):
    """The channel takes no more writes. If it failed, `__cause__` is the failure."""


class WriteLimitExceeded(ConnectionError):
    """The peer let more than `write_limit` bytes pile up and was cut off."""


class CodecError(ValueError):
    """The peer sent something that the codec cannot accept."""
