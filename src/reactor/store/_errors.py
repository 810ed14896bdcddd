"""The errors of the store."""


class StoreError(Exception):
    """The store has failed an operation. Unless this is a `CommitUnknown`, nothing changed."""

    __module__ = "reactor.store"

    # The database was unreachable, locked or too slow, as opposed to refusing these changes.
    _is_outage = False


class StoreInUse(StoreError):
    """Another program has this store open, or has opened it since this one was cut off."""

    __module__ = "reactor.store"


class CommitUnknown(StoreError):
    """The change is stored whole or not at all, and the store could not learn which."""

    __module__ = "reactor.store"

    _is_outage = True


class Fenced(StoreError):
    """Another node of the cluster has taken over a shard, and this one may not write to it."""

    __module__ = "reactor.store"


class BadRecord(StoreError):
    """A stored record does not load, or a value would not load again if it were stored."""

    __module__ = "reactor.store"


class Conflict(StoreError):
    """A record that a transaction has read has changed.

    The transaction is redone. Its caller sees this error only if no further redo is possible.
    """

    __module__ = "reactor.store"


class ProcessDied(Exception):
    """The error of a letter whose process ended while it was being handled. It is never raised."""

    __module__ = "reactor.store"


class TokenReused(StoreError, ValueError):
    """The token of `once` has been used for another method or other arguments. Nothing has run."""

    __module__ = "reactor.store"


class ResultDeleted(StoreError):
    """A call through `once` has taken effect earlier, and its result has gone with the state."""

    __module__ = "reactor.store"


class ChangedOutside(StoreError):
    """A write has not found the version that it expected."""


class CommitsLost(ChangedOutside):
    """The database has gone back in time, as after a failover to a standby that was behind."""

    _is_outage = True


def store_error(message: str, is_outage: bool) -> StoreError:
    error = StoreError(message)
    error._is_outage = is_outage
    return error


def copy_of(error: StoreError) -> StoreError:
    """Return a copy of the error. Each asker needs its own, as raising an exception changes it."""
    copy = type(error)(*error.args)
    copy.__cause__ = error.__cause__
    copy._is_outage = error._is_outage
    return copy
