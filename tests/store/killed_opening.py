"""Opens a store again and again, each time in a process that is killed one statement later.

It prints how many were killed before one got through.
"""

import asyncio
import itertools
import os
import signal
import sqlite3
import sys

import asyncpg

from reactor import System
from reactor.store import Storage
from tests.store.nodes import node


def die_at(last):
    """Have the process killed between two statements, once `last` such points have passed."""
    points = itertools.count()

    def pass_point(*_):
        if next(points) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect(*args, connect=sqlite3.connect, **options):
        connection = connect(*args, **options)
        connection.set_trace_callback(pass_point)
        return connection

    def counted(method):
        async def call(*args, **options):
            result = await method(*args, **options)
            pass_point()
            return result

        return call

    sqlite3.connect = connect
    for name in ("execute", "fetchrow"):
        setattr(asyncpg.Connection, name, counted(getattr(asyncpg.Connection, name)))


async def open_and_leave(kind, url):
    async with node(url, lease=0.01) if kind == "node" else System(store=Storage(url, lease=0.01)):
        os._exit(0)


if __name__ == "__main__":
    for killed in itertools.count():
        if not (child := os.fork()):
            die_at(killed)
            asyncio.run(open_and_leave(*sys.argv[1:]))
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            print(killed)
            sys.exit(status)
