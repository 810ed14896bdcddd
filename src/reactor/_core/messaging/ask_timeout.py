"""The timeout of an `ask` or a `send`: how its deadline is set, and where it is enforced.

`ref.ask(..., timeout=t)` stores a deadline in the reply, on the clock of the recipient's thread. It
starts no timer, because most asks are answered before anyone has to wait. The deadline is enforced
by whichever of these comes first:

1. A task on the reply's own thread has to wait for it. `ReplyCore.wait` then starts a loop timer.
   An ask on a channel starts that timer at once, and so does a cancellable handler that suspends.
2. A caller on another thread waits for it. `waiting.wait_from_other_thread` and `waiting.block` use
   a timer or a timed lock of the caller's own, so the timeout holds even while the recipient's
   thread is blocked. They set `given_up`, and post the failure to that thread.
3. The message comes to be handled, or to be given room in the mailbox. `ReplyCore.is_unwanted` then
   reads the clock. This covers a reply that no one is waiting for.

Each way ends in `ReplyCore.give_up`, which fails the reply with `TimeoutError`. What becomes of the
message depends on how far it has got:

- If it is waiting for room, it is withdrawn.
- If it is in the mailbox or the stash, it stays there and is skipped when its turn comes.
- If its handler has begun, that goes on. Its result is dropped and its exception logged.
- If that handler is `cancellable`, it is cancelled; see `cancelling`.

A reply that is over before anyone waits for it gives its outcome, however late that came.
"""

from __future__ import annotations

from asyncio import TimerHandle
from collections.abc import Callable

from reactor._base.bounds import NEVER
from reactor._core.scheduling.scheduler import ActorThread


def deadline_after(thread: ActorThread, seconds: float) -> float:
    """Return the deadline for a timeout that begins now, or 0 if it is too long to need one."""
    if seconds != seconds:
        raise ValueError("timeout must be a number of seconds, not NaN")
    if seconds >= NEVER:
        return 0
    # A virtual clock starts at 0, which would mean no deadline. -1 has passed just as well.
    deadline: float = thread.clock() + max(seconds, 0)
    return deadline or -1.0


def has_passed(thread: ActorThread, deadline: float) -> bool:
    return thread.clock() >= deadline


def time_left(thread: ActorThread, deadline: float) -> float:
    return max(deadline - thread.clock(), 0)


def start_timer(thread: ActorThread, deadline: float, time_out: Callable[[], None]) -> TimerHandle:
    """Have the thread's loop call `time_out` at the deadline. Call this on that thread."""
    return thread.loop.call_later(time_left(thread, deadline), time_out)
