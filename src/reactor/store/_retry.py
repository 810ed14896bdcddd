"""`Retry`: how often failed work is tried again, after what waits, and for which exceptions."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

DEFAULT_ATTEMPTS, DEFAULT_BACKOFF = 10, 1.0
MAX_BACKOFF = 300.0  # seconds


@dataclass(frozen=True, kw_only=True)
class Retry:
    """A policy of retries, as in `@handler(retry=Retry(attempts=5, on=ConnectionError))`.

    `attempts` counts the first try too. The wait begins at `backoff` seconds and doubles up to
    `max_backoff`, or stays at `backoff` if that is longer. Left out, `attempts` and `backoff` are
    those of the `Storage`.

    `on` is a class of exceptions or a tuple of them. Any other exception ends the tries at once.
    """

    __module__ = "reactor.store"

    attempts: int | None = None
    backoff: float | None = None
    max_backoff: float = MAX_BACKOFF
    on: type[BaseException] | tuple[type[BaseException], ...] = BaseException

    def __post_init__(self) -> None:
        attempts = self.attempts
        if attempts is not None and (type(attempts) is not int or not 1 <= attempts < 2**60):
            raise ValueError(f"attempts must be a positive integer, got {attempts!r}")
        if self.backoff is not None:
            _check_wait("backoff", self.backoff)
        _check_wait("max_backoff", self.max_backoff)
        classes = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
            raise TypeError(f"on must be a class of exceptions or a tuple of them, got {self.on!r}")

    def with_defaults(self, attempts: int, backoff: float) -> Retry:
        """Return this policy with these values in place of any that it leaves out."""
        backoff = backoff if self.backoff is None else self.backoff
        return dataclasses.replace(self, attempts=self.attempts or attempts, backoff=backoff)

    def covers(self, error: BaseException) -> bool:
        """Return whether `on` names the exception or, in a group, one of its members."""
        if isinstance(error, self.on):
            return True
        return isinstance(error, BaseExceptionGroup) and any(map(self.covers, error.exceptions))

    def wait_after(self, failures: int) -> float | None:
        """Return the seconds to wait after so many failed tries, or None if none is left."""
        if failures >= (self.attempts or DEFAULT_ATTEMPTS):
            return None
        backoff = DEFAULT_BACKOFF if self.backoff is None else self.backoff
        return min(backoff * 2.0 ** min(failures - 1, 64), max(backoff, self.max_backoff))


def _check_wait(name: str, seconds: object) -> None:
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise ValueError(f"{name} must be a number of seconds, zero or more, got {seconds!r}")
