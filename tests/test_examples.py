"""The programs in `examples`, run as their docstrings say and driven by real clients."""

import contextlib
import signal
import socket
import subprocess
import sys

from support import ROOT


@contextlib.contextmanager
def running(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_chat():
    with running("chat.py", "0") as server, contextlib.ExitStack() as stack:
        port = int(server.stdout.readline().rpartition(":")[2])

        def join(name):
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            lines = stack.enter_context(sock.makefile())
            sock.sendall(name + b"\r\n")
            assert [next(lines), next(lines)[:2]] == ["What is your name?\n", "* "]
            return sock, lines

        (_, first_hears), (second, _) = join(b"one"), join(b"two")
        second.sendall(b"hi\n")
        second.shutdown(socket.SHUT_WR)
        heard = [next(first_hears) for _ in range(3)]
        assert heard == ["* two has joined\n", "two: hi\n", "* two has left\n"]
        server.send_signal(signal.SIGINT)
        assert (first_hears.read(), server.wait(), server.stderr.read()) == ("", 0, "")
