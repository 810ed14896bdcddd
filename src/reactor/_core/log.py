"""The `reactor` logger and the record of messages that were not delivered."""

import logging
import threading
import time

logger = logging.getLogger("reactor")

LINES_PER_SECOND = 10


class DeadLetters:
    """Counts every undelivered message and logs up to ten a second. Any thread may use it."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.RLock()
        self._window_end = 0.0
        self._lines_left = 0
        self._unlogged = 0

    def record(self, recipient: object, what: str, reason: str) -> None:
        """Note one message. `what` names it; its contents stay out of the log."""
        with self._lock:
            self.count += 1
            now = time.monotonic()
            if now >= self._window_end:
                self._window_end = now + 1
                self._lines_left = LINES_PER_SECOND
            if not self._lines_left:
                self._unlogged += 1
                return
            self._lines_left -= 1
        self.flush()
        logger.warning("dead letter: %s to %s: %s", what, recipient, reason)

    def flush(self) -> None:
        """Log how many letters the rate limit has kept out of the log."""
        with self._lock:
            unlogged, self._unlogged = self._unlogged, 0
        if unlogged:
            logger.warning("dead letters: %d more were counted but not logged", unlogged)
