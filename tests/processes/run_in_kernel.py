"""Runs the cells that are given as arguments in a Jupyter kernel, and prints what they print.

This is a program of its own because the client leaves descriptors and threads behind.
"""

import sys
import tempfile

from jupyter_client import KernelManager


def show(message):
    if message["msg_type"] == "stream" and message["content"]["name"] == "stdout":
        print(message["content"]["text"], end="")


with tempfile.TemporaryDirectory() as home:
    manager = KernelManager(transport="ipc", ip=f"{home}/k", connection_file=f"{home}/k.json")
    manager.start_kernel()
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=40)
        for cell in sys.argv[1:]:
            reply = client.execute_interactive(cell, output_hook=show, timeout=40)["content"]
            assert reply["status"] == "ok", "\n".join(reply["traceback"])
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
