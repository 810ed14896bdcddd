"""Reading the stack of a task or a thread: files, lines and functions, but never a variable.

Another thread's frames may be read only while that thread cannot run:

| Python | How |
|---|---|
| with the GIL | `sys._current_frames`. On 3.11 with the garbage collector off |
| free-threaded, from 3.14 | `faulthandler.dump_traceback`, which stops all threads meanwhile |
| free-threaded 3.13 | not at all: there is no safe way |
"""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import gc
import itertools
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from reactor._core.streams.driving import generator_in

if TYPE_CHECKING:
    from reactor.snapshot import Frame

# Judged by the build: a free-threaded one turns its GIL on briefly while it imports an extension.
HAS_GIL = "t" not in sys.abiflags
MAX_FRAMES = 100  # the innermost, as `faulthandler` has it
DUMP_ATTEMPTS = 3  # a dump ends early at a thread that is just starting
F_SETPIPE_SZ = 1031  # linux/fcntl.h; some builds of Python lack the name
RUNTIME_FILES = re.compile(r"/reactor/(_\w+|store/|net/)|/asyncio/(base_events|events|runners)\.py")
DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
DUMPED_THREAD = re.compile(r"^(?:Current thread|Thread) 0x([0-9a-f]+)", re.MULTILINE)
ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")

_collector_lock = threading.Lock()


def of_task(task: Any) -> list[Frame]:
    """Return the task's chain of awaits. `Task.get_stack` gives only its first frame."""
    frames = []
    step = task.get_coro()
    while frame := _attribute_of(step, "cr_frame", "gi_frame", "ag_frame"):
        frames.append(_described(frame))
        step = generator_in(frame) or _attribute_of(step, "cr_await", "gi_yieldfrom", "ag_await")
    return [frame for frame in frames[-MAX_FRAMES:] if not RUNTIME_FILES.search(frame["file"])]


def _attribute_of(step: object, *names: str) -> Any:
    """Return whichever of these a coroutine, a generator or an async generator has, or None."""
    return next(filter(None, (getattr(step, name, None) for name in names)), None)


def of_threads(idents: list[int]) -> dict[int, list[Frame]]:
    """Return the stack of each thread by its ident, except those that cannot be read safely."""
    if HAS_GIL:
        with _no_collection_on_allocation():
            tops = sys._current_frames()
            walks = {ident: traceback.walk_stack(tops[ident]) for ident in idents if ident in tops}
            return {
                ident: [_described(frame) for frame, _ in walk][::-1]
                for ident, walk in walks.items()
            }
    if sys.version_info < (3, 14):
        return {}
    dumps: dict[int, str] = {}
    for _ in range(DUMP_ATTEMPTS):
        parts = DUMPED_THREAD.split(_dump_of_all_threads())[1:]
        dumps = {int(ident, 16): dump for ident, dump in zip(parts[::2], parts[1::2], strict=True)}
        if dumps.keys() >= set(idents):
            break
        time.sleep(0.002)
    return {ident: parse(dumps[ident]) for ident in idents if ident in dumps}


@contextlib.contextmanager
def _no_collection_on_allocation() -> Iterator[None]:
    """On 3.11, making a frame object can start a collection, whose finalizers may release the GIL.

    The thread that is being read then runs on, and frees the frames that C code still points to.
    """
    if sys.version_info >= (3, 12):
        yield
        return
    with _collector_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def parse(dump: str) -> list[Frame]:
    """Parse one thread's stack, as `faulthandler` writes it."""
    return [
        {"file": _unescaped(file), "line": int(line), "function": _unescaped(function)}
        for file, line, function in reversed(DUMPED_FRAME.findall(dump))
    ]


def from_handler(stack: list[Frame]) -> list[Frame]:
    """Cut a thread's stack to begin at the last call from the loop or Reactor into other code."""
    stack = _without_wake_handler(stack)
    is_runtime = [bool(RUNTIME_FILES.search(frame["file"])) for frame in stack]
    calls = [at for at in range(1, len(stack)) if is_runtime[at - 1] and not is_runtime[at]]
    # Reactor itself may be waiting in the standard library, on a handler's behalf.
    own = [at for at in calls if not is_library(stack[at])] or calls
    return stack[own[-1] if own else 0 :][-MAX_FRAMES:]


def _without_wake_handler(stack: list[Frame]) -> list[Frame]:
    return list(
        itertools.takewhile(lambda frame: "/reactor/_inspection/" not in frame["file"], stack)
    )


def is_library(frame: Frame) -> bool:
    file = frame["file"]
    return file.startswith("<frozen") or "/lib/python3" in file or bool(RUNTIME_FILES.search(file))


def _described(frame: FrameType) -> Frame:
    code = frame.f_code
    return {"file": code.co_filename, "line": frame.f_lineno or 0, "function": code.co_name}


def _unescaped(text: str) -> str:
    return ESCAPE.sub(lambda match: chr(min(int(match[0][2:], 16), sys.maxunicode)), text)


def _dump_of_all_threads() -> str:
    """Run `faulthandler` into a pipe, as a container may have no writable directory."""
    reading, writing = os.pipe()
    with open(reading, "rb") as source:
        with open(writing, "wb") as sink:
            os.set_blocking(writing, False)
            if sys.platform == "linux":
                with contextlib.suppress(OSError):
                    fcntl.fcntl(writing, F_SETPIPE_SZ, 2**20)
            faulthandler.dump_traceback(sink, all_threads=True)
        return source.read1(2**20).decode(errors="replace")
