"""Running a test of the store in virtual time, on either database."""

import asyncio
import functools
from datetime import UTC, datetime

from reactor.testing import IdleAwareLoop

HOUR, DAY = 3600, 86400
START = datetime(2030, 1, 1, tzinfo=UTC)


class Unhurried:
    """Wraps a `Database`, so that no virtual time passes while a test looks into it."""

    def __init__(self, db):
        self.db, self.url, self.system = db, db.url, db.system

    def __getattr__(self, name):
        method = getattr(self.db, name)
        return lambda *args: asyncio.to_thread(asyncio.run, method(*args))


def in_virtual_time(test):
    """Run an async test, which takes `db`, on a virtual loop that begins at `START`."""

    @functools.wraps(test)
    def run(db, **fixtures):
        with asyncio.Runner(loop_factory=lambda: IdleAwareLoop(True, START)) as runner:
            runner.run(test(db=Unhurried(db), **fixtures))

    return run
