"""The threads of one pool.

They are daemon threads, so that a function that outlasts the system cannot keep the process alive.
`ThreadPoolExecutor` will not do, because Python waits for its threads at exit.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue


class WorkerThreads:
    """Up to `size` threads, started on demand. Any thread may call it; `_lock` guards it."""

    def __init__(self, name: str, size: int, on_start: Callable[[], object]) -> None:
        self._name = name
        self._size = size
        self._on_start = on_start
        self._lock = threading.RLock()
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._free = 0  # idle threads; if negative, calls that wait for a thread to become idle
        self._ended = False

    def call(self, function: Callable[[], object]) -> bool:
        """Have a thread call `function`.

        Return False if the threads have been ended, or if a new one is needed and cannot start.
        """
        with self._lock:
            if self._ended:
                return False
            if self._free > 0 or len(self._threads) >= self._size:
                self._free -= 1
            else:
                name = f"{self._name}_{len(self._threads)}"
                thread = threading.Thread(target=self._serve, name=name, daemon=True)
                self._threads.append(thread)  # before it can ask `has_current_thread`
                try:
                    thread.start()
                except RuntimeError:  # no more threads, or the interpreter is exiting
                    self._threads.pop()
                    return False
            self._calls.put(function)
        return True

    def has_current_thread(self) -> bool:
        return threading.current_thread() in self._threads

    def end(self, wait: bool) -> None:
        with self._lock:
            self._ended = True
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _serve(self) -> None:
        self._on_start()
        while (function := self._calls.get()) is not None:
            function()
            with self._lock:
                self._free += 1
