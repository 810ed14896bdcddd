"""Waits for another thread without sleeping, and without the GIL. The `.pxd` has the C form.

Call it as `spinning.signal_and_spin(...)`, because Cython resolves only that spelling to C.
"""


def signal_and_spin(flags: bytearray, signal: int, awaited: int, seconds: float) -> bool:
    """Set one flag, and return whether another is set within so many seconds.

    The C form sets the first only after it has released the GIL, so the thread that spins for that
    flag finds the GIL free. Python code cannot spin without the GIL, so this form does not wait.
    """
    flags[signal] = 1
    return flags[awaited] != 0
