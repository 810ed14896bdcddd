"""Routes each piece of work to where it runs, and runs the work of one key in order.

Work passes through three states. It is *waiting* in `key_queues` while earlier work of its key is
unfinished. It is *ready* in a pool's queue until a thread takes it. It is then *running*.
`unfinished` counts the work in all three states.

Any thread may call the dispatcher. `Dispatcher.lock` guards its fields and those of its pools, and
is never held while work runs. In compiled mode a thread seldom releases the GIL while it holds the
lock, so threads seldom contend for it.
"""

from __future__ import annotations

import os
import queue
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial

from reactor._core.scheduling.mutex import Mutex
from reactor._core.scheduling.scheduler import ActorThread
from reactor.tasks._coroutines import CoroutineTasks
from reactor.tasks._threads import WorkerThreads
from reactor.tasks._work import Work

CORES = os.cpu_count() or 1
POOL_SIZES = {"default": 30 * CORES, "critical": max(4, CORES), "scheduled": max(4, 2 * CORES)}
MAX_UNFINISHED = 1_000_000


class ThreadPool:
    """A queue of ready work, and the threads that take from it until it is empty.

    While work is ready and the pool is below its size, exactly one more thread is starting. That
    thread starts the next one when it takes its own work. So functions that block get a thread
    each, and short functions stay on a few threads.
    """

    def __init__(self, name: str, size: int, on_start: Callable[[], object]) -> None:
        self.name = name
        self.size = size
        self.threads = WorkerThreads(f"reactor-{name}", size, on_start)
        self.ready: deque[Work] = deque()
        self.serving = 0  # threads that run the pool's work, with the one that is starting
        self.thread_starting = False

    def needs_thread(self) -> bool:
        """Return whether the caller must start a thread. If so, the thread is counted now."""
        if self.thread_starting or self.serving == self.size or not self.ready:
            return False
        self.thread_starting = True
        self.serving += 1
        return True


class Dispatcher:
    """The pools of one system, and a queue for each key that has unfinished work.

    `start_on_actor_thread` receives the work for the actors' threads. It must call `done` when that
    work has ended.
    """

    def __init__(
        self,
        thread: ActorThread,
        start_on_actor_thread: Callable[[Work], object],
        on_thread_start: Callable[[], object],
    ) -> None:
        self.coroutines = CoroutineTasks(thread, partial(_done, self))
        self.start_on_actor_thread = start_on_actor_thread
        self.pools = {
            name: ThreadPool(name, size, on_thread_start) for name, size in POOL_SIZES.items()
        }
        self.lock = Mutex()
        # A key is present while it has unfinished work. Its queue is made when more work arrives.
        self.key_queues: dict[Hashable, deque[Work] | None] = {}
        self.unfinished = 0
        self.on_drained: Callable[[], object] | None = None
        self.closed = False

    def busy_threads(self) -> int:
        return sum([pool.serving for pool in self.pools.values()])

    def submit(self, work: Work) -> None:
        key = work.key
        self.lock.acquire()
        try:
            if self.closed:
                raise RuntimeError("the System is not running")
            if self.unfinished >= MAX_UNFINISHED and work.place != "critical":
                raise queue.Full(f"{MAX_UNFINISHED} tasks are waiting already")
            must_wait = key is not None and key in self.key_queues
            self.unfinished += 1
            if must_wait:
                key_queue = self.key_queues[key]
                if key_queue is None:
                    key_queue = self.key_queues[key] = deque()
                key_queue.append(work)
                return
            if key is not None:
                self.key_queues[key] = None
        finally:
            self.lock.release()
        self.start(work)

    def start(self, work: Work | None) -> None:
        """Start work that no earlier work of its key holds back. Direct work runs here."""
        while work is not None and work.place == "direct":
            try:
                work.perform()
            except BaseException:
                self.done(work)
                raise
            with self.lock:
                work = self.finish_and_take_next(work)
        if work is None:
            return
        if work.place == "loop":
            self.coroutines.submit(work)
            return
        if work.place == "actors":
            self.start_on_actor_thread(work)
            return
        pool, needed = self.pools[work.place], False
        with self.lock:
            pool.ready.append(work)
            needed = pool.needs_thread()
        if needed:
            self.start_worker(pool)

    def start_worker(self, pool: ThreadPool) -> None:
        """Have a thread serve the pool. If none can be started, the caller serves it."""
        if not pool.threads.call(partial(self.serve, pool)):
            self.serve(pool)

    def done(self, work: Work) -> None:
        self.lock.acquire()
        try:
            following = self.finish_and_take_next(work)
        finally:
            self.lock.release()
        self.start(following)

    def serve(self, pool: ThreadPool) -> None:
        """Run the pool's ready work on the calling thread until there is none."""
        work: Work | None = None
        needed = False
        with self.lock:
            pool.thread_starting = False
        while True:
            with self.lock:
                following = None if work is None else self.finish_and_take_next(work)
                if following is not None and following.place == pool.name:
                    pool.ready.append(following)  # last, so that one key cannot keep the thread
                    following = None
                work = None
                if following is None:
                    if not pool.ready:
                        pool.serving -= 1
                        self.report_if_drained()
                        return
                    work = pool.ready.popleft()
                needed = pool.needs_thread()
            if needed:
                self.start_worker(pool)
            if work is None:
                self.start(following)
            else:
                work.perform()

    def finish_and_take_next(self, work: Work) -> Work | None:
        """Count `work` as finished and return the next work of its key. Needs the lock."""
        self.unfinished -= 1
        if work.key is not None:
            key_queue = self.key_queues[work.key]
            if key_queue:
                return key_queue.popleft()
            del self.key_queues[work.key]
        self.report_if_drained()
        return None

    def report_if_drained(self) -> None:
        if self.on_drained is not None and not self.unfinished and not self.busy_threads():
            on_drained, self.on_drained = self.on_drained, None
            on_drained()

    def when_drained(self, callback: Callable[[], object] | None) -> None:
        """Call `callback` once, as soon as no work is unfinished and no thread is busy."""
        with self.lock:
            self.on_drained = callback
            self.report_if_drained()

    def close(self) -> list[Work]:
        """Refuse further work, and return the work that has not started."""
        dropped: list[Work] = []
        with self.lock:
            self.closed = True
            for key, key_queue in self.key_queues.items():
                dropped += key_queue or ()
                self.key_queues[key] = None
            for pool in self.pools.values():
                dropped += pool.ready
                pool.ready.clear()
            self.unfinished -= len(dropped)
        return dropped

    def end_threads(self, wait: bool) -> None:
        for pool in self.pools.values():
            pool.threads.end(wait)

    def abandon(self) -> None:
        """Close in a forked child, where the threads are gone and one may have held the lock."""
        self.lock = Mutex()
        self.closed = True


def _done(dispatcher: Dispatcher, work: Work) -> None:
    """Call the method of this name, which compiled code cannot take as a value."""
    dispatcher.done(work)
