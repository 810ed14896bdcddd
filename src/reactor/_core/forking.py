"""What a forked child must let go of before any of its own code runs."""

import os
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

# Each is called once in the child, where it may close descriptors but must not write to them.
in_child: set[Callable[[], object]] = set()


def leave_child(error: BaseException | None) -> NoReturn:
    """End a child that has left the handler or `main` that forked it. The loop is the parent's."""
    status = error.code if isinstance(error, SystemExit) else error
    if isinstance(status, BaseException):
        traceback.print_exception(status)
    elif not isinstance(status, int | None):
        print(status, file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit((status or 0) if isinstance(status, int | None) else 1)


def _after_fork() -> None:
    while in_child:
        in_child.pop()()


os.register_at_fork(after_in_child=_after_fork)
