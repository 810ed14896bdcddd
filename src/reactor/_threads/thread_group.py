"""Starting and ending a system's threads beyond the first, each with its own loop and runtime.

A `GroupThread` passes through three states, each marked by a future that any thread may wait on:

1. `started`: its runtime exists, or could not be made.
2. `closed`: its runtime has shut down.
3. `exited`: its loop has closed too. User code can delay that for ever, so it is awaited only for a
   limited time.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from reactor._base.bounds import UNWIND_TIMEOUT
from reactor._base.log import logger
from reactor._core.actors.actor_cell import raise_error
from reactor._core.actors.base_cell import BaseCell
from reactor._core.scheduling import affinity, calls
from reactor._core.scheduling.group_membership import GroupMembership
from reactor._threads.child_proxy import ProxiedRoot
from reactor._threads.executors import with_marked_executor

if TYPE_CHECKING:
    from reactor._core.actors.runtime import Runtime

MAX_THREADS = 1024


class ThreadGroup:
    """All the threads of a system. The first starts and ends it; once started, any may read it."""

    def __init__(self, first: Runtime, count: int, steal_below: int, pin: bool) -> None:
        self.runtimes = [first]
        self.root_type: type[BaseCell] = ProxiedRoot
        self.count = count
        self.steal_below = steal_below
        self.cores = affinity.plan(count) if pin else None
        self.members: list[GroupThread] = []

    async def start(self, make_runtime: Callable[[], Runtime]) -> None:
        """Start the further threads one by one, then give every thread its `GroupMembership`."""
        # Imported here, so that a program with one thread does not wait for them.
        from reactor._threads.deadlock_detection import WaitingHandlers
        from reactor._threads.stealing import StealableCell, StealQueue

        first = self.runtimes[0]
        first.thread_group = self
        try:
            for index in range(1, self.count):
                member = GroupThread(
                    first.thread.loop, make_runtime, self.cores[index] if self.cores else None
                )
                self.runtimes.append(member.start(index))
                self.members.append(member)
        except BaseException:
            await self.end(0)
            raise
        lock = threading.RLock()
        threads = [runtime.thread for runtime in self.runtimes]
        by_ident = {thread.ident: thread for thread in threads}
        steal_queues = [StealQueue(thread, lock, self.steal_below) for thread in threads]
        nodes = [core.node for core in self.cores] if self.cores else [0] * self.count
        for index, thread in enumerate(threads):
            # Each thief begins with the thread after its own, so that they do not all pick the same
            # victim, and tries the threads of its own NUMA node first.
            others = [(index + step) % self.count for step in range(1, self.count)]
            others.sort(key=lambda other: nodes[other] != nodes[index])
            steal_queues[index].neighbours = [steal_queues[other] for other in others]
            group = GroupMembership(
                by_ident, steal_queues[index], WaitingHandlers(thread), StealableCell
            )
            calls.wait_for_call(thread, partial(thread.join_group, group, index))
        if self.cores:
            affinity.pin(self.cores[0])

    async def end(self, grace: float) -> asyncio.CancelledError | None:
        """End the further threads, once every actor has ended.

        A cancellation cuts the grace short, and is returned for the caller to raise.
        """
        for member in self.members:
            member.request_exit()
        cancelled = None
        closed = [asyncio.wrap_future(member.closed) for member in self.members]
        exited = [asyncio.wrap_future(member.exited) for member in self.members]
        while self.members:
            try:
                await asyncio.wait(closed)
                # A loop waits for its tasks and its executor, which user code can hold for ever.
                await asyncio.wait(exited, timeout=max(grace, UNWIND_TIMEOUT))
                break
            except asyncio.CancelledError as error:
                cancelled, grace = error, 0
        for member, future in zip(self.members, exited, strict=True):
            if future.cancel():
                logger.error(
                    "%s is busy with work that is no actor's, and is left behind",
                    member.thread.name,
                )
            else:
                member.thread.join()
        self.members.clear()
        if self.cores:
            affinity.unpin()
        return cancelled


class GroupThread:
    """One further thread. `start` and `request_exit` are for the first thread to call."""

    def __init__(
        self,
        first_loop: asyncio.AbstractEventLoop,
        make_runtime: Callable[[], Runtime],
        core: affinity.Core | None,
    ) -> None:
        self.first_loop = first_loop
        self.make_runtime = make_runtime
        self.core = core
        self.started: concurrent.futures.Future[Runtime] = concurrent.futures.Future()
        self.exited: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.exited.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self.closed: concurrent.futures.Future[None] = concurrent.futures.Future()

    def start(self, index: int) -> Runtime:
        """Start the thread, and block until its runtime exists."""
        run = contextvars.copy_context().run
        self.thread = threading.Thread(None, run, f"reactor-{index}", (self.run,), daemon=True)
        self.thread.start()
        if self.started.exception() is not None:
            self.thread.join()
        return self.started.result()

    def request_exit(self) -> None:
        self.started.result().thread.loop.call_soon_threadsafe(self.shut_down)

    def run(self) -> None:
        try:
            if self.core is not None:
                affinity.pin(self.core)  # first, so that it allocates on its own NUMA node
            with new_runner() as runner:
                loop = runner.get_loop()
                self.started.set_result(loop.run_until_complete(self.open()))
                # A plain loop keeps the thread going, and not a task. So a handler cannot end the
                # thread by cancelling all tasks or by stopping the event loop.
                while not self.closed.done():
                    try:
                        loop.run_forever()
                    except (SystemExit, KeyboardInterrupt) as error:  # meant for the program
                        self.first_loop.call_soon_threadsafe(raise_error, error)
        except BaseException as error:
            if self.started.done():
                raise
            self.started.set_exception(error)
        finally:
            if not self.closed.done():
                self.closed.set_result(None)
            self.exited.set_result(None)

    async def open(self) -> Runtime:
        return self.make_runtime()

    def shut_down(self) -> None:
        self.closing = asyncio.create_task(self.started.result().shut_down())
        self.closing.add_done_callback(self.stop_loop)

    def stop_loop(self, closing: asyncio.Task[None]) -> None:
        self.closed.set_result(None)
        closing.get_loop().stop()


def new_runner() -> asyncio.Runner:
    import uvloop  # only a system that owns a loop pays for this import

    return asyncio.Runner(loop_factory=lambda: with_marked_executor(uvloop.new_event_loop()))
