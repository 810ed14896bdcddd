"""When to ping, and when to give up on a silent peer."""

from __future__ import annotations

from math import inf


class KeepAlive:
    """Two countdowns behind one deadline. Between deadlines it needs only to know of any input."""

    def __init__(self, interval: float, timeout: float | None) -> None:
        self._interval = interval
        self._timeout = inf if timeout is None else timeout
        self._until_ping = interval
        self._until_timeout = inf  # runs from the first ping that nothing has followed

    def next_wait(self) -> float:
        return min(self._until_ping, self._until_timeout)

    def waited(self, heard: bool) -> bool:
        """`next_wait` has passed, with or without input. Whether to ping now."""
        seconds = self.next_wait()
        self._until_ping -= seconds
        self._until_timeout = inf if heard else self._until_timeout - seconds
        if self._until_timeout <= 0:
            raise TimeoutError(f"the peer sent nothing for {self._timeout:g} s after a ping")
        if self._until_ping > 0:
            return False
        self._until_ping = self._interval
        self._until_timeout = min(self._until_timeout, self._timeout)
        return True
