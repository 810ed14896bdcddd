"""Runs an example that serves HTTP."""

import contextlib
import signal
import subprocess
import sys

from tests.support import ROOT


@contextlib.contextmanager
def serving(name):
    """Yield the example's URL. At the end, check that Ctrl-C stops it without a traceback."""
    command = [sys.executable, "-W", "always::ResourceWarning", ROOT / "examples" / name, "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            yield server.stdout.readline().split()[-1]
            server.send_signal(signal.SIGINT)
            _, logged = server.communicate(timeout=30)
            assert (server.returncode, "Traceback" in logged) == (0, False), logged
        finally:
            server.kill()
