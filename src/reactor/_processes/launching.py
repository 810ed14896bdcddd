"""Starting a worker: a new interpreter that imports the main script, as `multiprocessing` does.

The parent passes two sockets. One becomes the link. The other, the side socket, first carries the
`Setup`, then descriptors, and in the other direction the traceback of a worker that fails.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import multiprocessing.spawn  # which also lets the parent find classes of `__mp_main__`
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Any, NamedTuple

from reactor._core.scheduling import affinity, signals

PR_SET_PDEATHSIG = 1  # linux/prctl.h
BOOT = (
    "import sys; sys.path[:] = sys.argv[4:]; from reactor._system.worker_main import main;"
    " main(*map(int, sys.argv[1:4]))"
)
NO_GUARD = (
    "a worker process imports the main script, and the script started a System with processes="
    ' again; put that under `if __name__ == "__main__":`'
)

importing_main = False
import_in_workers: list[str] = []  # modules to import after the main script


class Setup(NamedTuple):
    """The settings that the parent sends to a new worker process."""

    index: int  # type: ignore[assignment]
    generation: int  # counts the processes that the parent has started, from 1
    delay: float  # seconds of backoff, which the worker sleeps before it starts
    options: dict[str, Any]  # for its `System`
    log_levels: dict[str | None, int]
    cores: set[int] | None


class Launched(NamedTuple):
    """A new worker process, and the parent's ends of its two sockets."""

    process: subprocess.Popen[bytes]
    link: socket.socket
    side: socket.socket  # see the module's docstring


def launch(setup: Setup) -> Launched:
    if importing_main:
        raise RuntimeError(NO_GUARD)
    # The options may hold classes of the main script, so they are unpickled after it.
    startup_data = pickle.dumps((_preparation(), pickle.dumps(setup)))
    with contextlib.ExitStack() as theirs, contextlib.ExitStack() as on_error:
        ours, descriptors = [], []
        for _ in range(2):
            our_end, their_end = socket.socketpair()
            ours.append(on_error.enter_context(our_end))
            descriptors.append(theirs.enter_context(their_end).fileno())
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        arguments = map(str, [*descriptors, os.getpid(), *sys.path])
        process = subprocess.Popen(
            [multiprocessing.spawn.get_executable(), *flags, "-c", BOOT, *arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            process_group=0,  # Ctrl-C is for the parent, which stops the workers in order
        )
        theirs.close()
        with contextlib.suppress(ConnectionError):  # the end of its link will report a death
            ours[1].sendall(startup_data)
        on_error.pop_all()
    return Launched(process, *ours)


def _preparation() -> dict[str, object]:
    """Return the data for `multiprocessing.spawn.prepare`.

    The function that `multiprocessing` has for this would fix the program's start method.
    """
    data: dict[str, object] = {"sys_argv": sys.argv, "modules": import_in_workers}
    main = sys.modules["__main__"]
    name = getattr(getattr(main, "__spec__", None), "name", None)
    path = os.path.join(multiprocessing.process.ORIGINAL_DIR or "", getattr(main, "__file__", ""))  # type: ignore[attr-defined]
    if name is not None:
        data["init_main_from_name"] = name
    elif os.path.isfile(path):
        data["init_main_from_path"] = os.path.normpath(path)
    return data


def imports_main() -> bool:
    """Whether a worker gets the classes and functions of `__main__` by importing it."""
    data = _preparation()
    name = str(data.get("init_main_from_name", "__main__"))
    return "init_main_from_path" in data or name.rpartition(".")[2] != "__main__"


# In the worker


def exit_with_parent(parent: int) -> None:
    """Make this process end when the parent does, and ignore the signals that stop the parent."""
    signals.handle_stop_signals(lambda *_: None)  # unlike SIG_IGN, subprocesses do not inherit it
    if sys.platform == "linux":
        # The signal comes when the thread that started us ends. That thread hosts the system.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    else:
        threading.Thread(target=_watch_parent, args=(parent,), daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)


def _watch_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def prepare(side: socket.socket) -> Setup:
    """Import the main script, take this worker's cores, and return its `Setup`."""
    global importing_main
    with side.makefile("rb") as file:  # nothing follows until the worker is ready
        preparation, pickled_setup = pickle.load(file)
    importing_main = True
    try:
        multiprocessing.spawn.prepare(preparation)
        for module in preparation["modules"]:
            importlib.import_module(module)
    finally:
        importing_main = False
    setup: Setup = pickle.loads(pickled_setup)
    if setup.cores is not None:
        _take_cores(setup.cores, setup.index, setup.options["threads"])
    return setup


def _take_cores(cores: set[int], index: int, threads: int) -> None:
    """Take the cores after those of the parent and of earlier workers, wrapping around."""
    affinity.restore(cores)
    order = [core.number for core in affinity.plan(len(cores))]
    first = (index + 1) * threads
    affinity.restore({order[each % len(order)] for each in range(first, first + threads)})
