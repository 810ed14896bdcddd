"""What a forked child must let go of before any of its own code runs."""

import os
from collections.abc import Callable

# Each is called once in the child, where it may close descriptors but must not write to them.
in_child: set[Callable[[], object]] = set()


def _after_fork() -> None:
    while in_child:
        in_child.pop()()


os.register_at_fork(after_in_child=_after_fork)
