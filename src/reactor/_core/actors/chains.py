"""The marks by which a shutdown knows what caused each message.

A shutdown waits for the work that was queued when it began, and for all that this causes. From then
on each message has a mark in its context, and whatever its handler sends inherits that mark:

| Mark | The message | The shutdown |
|---|---|---|
| none | was queued before the shutdown | waits for it |
| a `MessageChain` | descends from such a message, or from an `on_stop` | waits for it |
| `OUTSIDE` | comes from a thread, a task or a client | does not, and may refuse it |
| `UNTRACKED` | is a timer's, or descends from one that is not waited for | does not |

A message that the shutdown waits for is called *tracked*.

Nobody can know whether a chain of messages will end, so a chain that repeats gets a time limit. A
step is a repeat if the chain has already been through that method of that actor, or has `MAX_STEPS`
steps. A chain may repeat:

- for `ALLOWANCE` seconds;
- for `EXTENSION` seconds more, as long as it has had fewer than `FREE_REPEATS` repeats and its own
  handlers have taken less than `ALLOWANCE`. This keeps many short chains from being cut because
  they have waited for each other.

Both limits begin anew whenever the chain counts down, that is, when an argument is a smaller number
or a shorter collection than ever before. That cannot happen for ever.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sized
from contextvars import Context, ContextVar

ALLOWANCE = 0.5  # real seconds
EXTENSION, FREE_REPEATS = 1.5, 8
MAX_STEPS = 32  # a longer chain counts as repeating
COLLECTIONS = (list, tuple, dict, set, frozenset, deque, str, bytes)

OUTSIDE, UNTRACKED = "outside", "untracked"


class MessageChain:
    """The history of a tracked message.

    Each message has its own. It changes only as the message's handler begins, on that handler's
    thread.
    """

    __slots__ = ("began", "repeats", "repeats_until", "sizes", "spent", "steps")

    def __init__(
        self,
        steps: tuple[int, ...] = (),
        repeats_until: float = 0,
        repeats: int = 0,
        spent: float = 0,
        sizes: dict[str, int] | None = None,
    ) -> None:
        self.steps = steps  # a hash for each actor and method that it has been through
        self.repeats_until = repeats_until  # on `time.monotonic`, which processes share
        self.repeats = repeats
        self.spent = spent  # seconds, in its earlier handlers since it began to repeat
        # The least size so far, by method and argument. Copies share it, so it is never changed.
        self.sizes = sizes or {}
        self.began = 0.0  # when the message's handler began

    def fields(self) -> tuple[tuple[int, ...], float, int, float, dict[str, int]]:
        """Return the arguments that make a copy."""
        return self.steps, self.repeats_until, self.repeats, self.spent, self.sizes

    def followed_by(self, step: int) -> MessageChain | None:
        """Return the chain for a message that this one's handler sends.

        Returns None if that step is a repeat and the chain has used up its time.
        """
        if step not in self.steps and len(self.steps) < MAX_STEPS:
            return MessageChain((*self.steps, step), *self.fields()[1:])
        now = time.monotonic()
        # Count from the handler's start, so that a loop of slow steps does not get one more.
        began = self.began or now
        until = self.repeats_until or began + ALLOWANCE
        is_short = self.repeats < FREE_REPEATS and self.spent + now - began < ALLOWANCE
        if now < until + (EXTENSION if is_short else 0):
            return MessageChain(self.steps, until, self.repeats + 1, self.spent, self.sizes)
        return None

    def note_arguments(self, method: str, args: tuple[object, ...], grace: float) -> None:
        """Renew the allowance if an argument counts down fast enough to end within the grace."""
        for position, value in enumerate(args):
            size = len(value) if type(value) in COLLECTIONS and isinstance(value, Sized) else value
            if type(size) is not int or size < 0:
                continue
            key = f"{method} {position}"
            least = self.sizes.get(key)
            if least is None or size < least:
                self.sizes = {**self.sizes, key: size}
                if least is not None and self.spent and size // (least - size) < grace / self.spent:
                    self.repeats_until, self.repeats, self.spent = self.began + ALLOWANCE, 0, 0


Mark = MessageChain | str

MARK: ContextVar[Mark | None] = ContextVar("reactor shutdown mark", default=None)


def marked(context: Context, mark: Mark) -> Context:
    """Return a copy of the context with the mark set. The context itself may be in use."""
    copy = context.copy()
    copy.run(MARK.set, mark)
    return copy
