"""`system.locks`: named mutexes, semaphores and read-write locks, first come first served."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, Protocol

__all__ = ["Lock", "Locks", "ReadWriteLock"]

LONG_WAIT = 30.0
EVERYONE = sys.maxsize

logger = logging.getLogger("reactor")


Terms = tuple[Hashable, str, int, int, float | None]  # what `Lock` is made from


class Arbiter(Protocol):
    """Decides in place of this process, where the locks are shared with others."""

    def claim(self, terms: Terms, holder: object) -> tuple[Any, Callable[[], object]]:
        """A reply that is over once it is granted, and what releases or withdraws the claim."""


class _Claim:
    __slots__ = ("granted", "holder", "wake", "weight")

    wake: Callable[[], object]

    def __init__(self, weight: int, holder: object) -> None:
        self.weight = weight
        self.holder = holder
        self.granted = False


class _State:
    """Every kind is a semaphore whose claims have weights; a writer's is the whole capacity."""

    __slots__ = ("free", "holders", "kind", "line")

    def __init__(self, kind: str, capacity: int) -> None:
        self.kind = kind
        self.free = capacity
        self.holders: dict[_Claim, None] = {}
        self.line: OrderedDict[_Claim, None] = OrderedDict()

    def grant(self, claim: _Claim) -> None:
        self.free -= claim.weight
        self.holders[claim] = None
        claim.granted = True


class Locks:
    """Any task or thread may use it. A lock takes memory only while it is held or waited for."""

    def __init__(self, caller: Callable[[], object]) -> None:
        self._caller = caller  # names whoever is running, for the log
        self._guard = threading.RLock()
        self._states: dict[Hashable, _State] = {}
        self._arbiter: Arbiter | None = None

    def mutex(self, name: Hashable, *, timeout: float | None = None) -> Lock:
        """One holder at a time. It is not re-entrant."""
        return Lock(self, name, "mutex", 1, 1, timeout)

    def semaphore(self, name: Hashable, n: int, *, timeout: float | None = None) -> Lock:
        """Up to `n` holders at a time."""
        if type(n) is not int or n < 1:
            raise ValueError(f"n must be a positive integer, got {n!r}")
        return Lock(self, name, f"semaphore of {n}", n, 1, timeout)

    def rwlock(self, name: Hashable, *, timeout: float | None = None) -> ReadWriteLock:
        """Many readers or one writer. Entering it as it is means writing."""
        return ReadWriteLock(self, name, "read-write lock", EVERYONE, EVERYONE, timeout)


class Lock:
    """Enter it with `async with`, or with `with` on a thread that runs no loop.

    Past its timeout, entering raises `TimeoutError`.
    """

    def __init__(
        self,
        locks: Locks,
        name: Hashable,
        kind: str,
        capacity: int,
        weight: int,
        timeout: float | None,
    ) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, got {timeout!r}")
        self._locks = locks
        self._name = name
        self._kind = kind
        self._capacity = capacity
        self._weight = weight
        self._timeout = None if timeout is None or timeout > 1e9 else timeout
        self._held: list[_Claim] = []  # all of one weight, so it matters little which is released
        self._releases: list[Callable[[], object]] = []  # the same, under an arbiter

    def __str__(self) -> str:
        return f"the {self._kind} {self._name!r}"

    async def __aenter__(self) -> None:
        if self._locks._arbiter is not None:
            with self._claiming_from(self._locks._arbiter) as granted:
                await granted
            return
        claim = _Claim(self._weight, self._locks._caller())
        with self._locks._guard:
            if self._claim(claim):
                return
            loop = asyncio.get_running_loop()
            woken: asyncio.Future[None] = loop.create_future()
            claim.wake = partial(loop.call_soon_threadsafe, _finish, woken)
        report = loop.call_later(LONG_WAIT, self._report, claim)
        expiry = None if self._timeout is None else loop.call_later(self._timeout, _finish, woken)
        try:
            await woken
        except BaseException:
            self._release(claim)
            raise
        finally:
            report.cancel()
            if expiry is not None:
                expiry.cancel()
        self._conclude(claim)

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def __enter__(self) -> None:
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("`with` would block this thread's event loop; use `async with`")
        if self._locks._arbiter is not None:
            with self._claiming_from(self._locks._arbiter) as granted:
                granted.result()
            return
        claim = _Claim(self._weight, self._locks._caller())
        with self._locks._guard:
            if self._claim(claim):
                return
            woken = threading.Event()
            claim.wake = woken.set
        timeout = self._timeout
        try:
            if timeout is not None and timeout <= LONG_WAIT:
                woken.wait(timeout)
            elif not woken.wait(LONG_WAIT):
                self._report(claim)
                woken.wait(None if timeout is None else timeout - LONG_WAIT)
        except BaseException:
            self._release(claim)
            raise
        self._conclude(claim)

    def __exit__(self, *exception: object) -> None:
        if self._releases:
            self._releases.pop()()
        else:
            self._release(self._held.pop())

    @contextlib.contextmanager
    def _claiming_from(self, arbiter: Arbiter) -> Iterator[Any]:
        terms = self._name, self._kind, self._capacity, self._weight, self._timeout
        granted, release = arbiter.claim(terms, self._locks._caller())
        try:
            yield granted
        except BaseException:
            release()
            raise
        self._releases.append(release)

    def _claim(self, claim: _Claim) -> bool:
        """Take it, or else get in line."""
        state = self._locks._states.get(self._name)
        if state is None:
            state = self._locks._states[self._name] = _State(self._kind, self._capacity)
        elif state.kind != self._kind:
            raise ValueError(f"{self._name!r} is in use as a {state.kind}, not a {self._kind}")
        if state.line or state.free < claim.weight:
            state.line[claim] = None
            return False
        state.grant(claim)
        self._held.append(claim)
        return True

    def _conclude(self, claim: _Claim) -> None:
        with self._locks._guard:
            if not claim.granted:
                self._release(claim)
                raise TimeoutError(f"{self} was not free within {self._timeout:g} s")
            self._held.append(claim)

    def _release(self, claim: _Claim) -> None:
        """Give it back, or leave the line."""
        with self._locks._guard:
            state = self._locks._states.get(self._name)
            if state is None or not (claim.granted or claim in state.line):
                return  # it was passed over, as its loop had closed
            if claim.granted:
                del state.holders[claim]
                state.free += claim.weight
            else:
                del state.line[claim]
            while state.line and (first := next(iter(state.line))).weight <= state.free:
                del state.line[first]
                try:
                    first.wake()
                except RuntimeError:  # its loop has closed, so it would never release
                    continue
                state.grant(first)
            if not state.holders:
                del self._locks._states[self._name]

    def _report(self, claim: _Claim) -> None:
        with self._locks._guard:
            holders = [str(held.holder) for held in self._locks._states[self._name].holders][:3]
        logger.warning(
            "for over %g s, %s waits for %s, held by %s",
            *(LONG_WAIT, claim.holder, self, ", ".join(holders)),
        )


class ReadWriteLock(Lock):
    def read(self) -> Lock:
        """Shared with other readers. A reader that comes after a waiting writer waits too."""
        return Lock(self._locks, self._name, self._kind, EVERYONE, 1, self._timeout)

    def write(self) -> Lock:
        return self


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
