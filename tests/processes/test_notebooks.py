"""Classes and functions of a `__main__` that no worker can import, also when defined again."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support import python

CELLS = Path(__file__).with_name("notebook_cells.txt").read_text().split("# cell\n")
OUTPUT = "refused Point(x=0)\nclosed\n"


def test_the_cells_run_at_the_interactive_prompt():
    typed = "".join(f"exec({cell!r})\n" for cell in CELLS)
    done = subprocess.run(
        [sys.executable, "-i"], input=typed, capture_output=True, text=True, timeout=100
    )
    assert done.stdout == OUTPUT, done.stderr
    assert 'File "<string>"' not in done.stderr


def test_a_definition_is_sent_once():
    source = """
        import reactor
        class Counted:
            pickled = 0
            def __reduce__(self):
                Counted.pickled += 1
                return int, ()
        class Value:
            marker = Counted()
        class Echo(reactor.Actor):
            def echo(self, value):
                return value
        system = reactor.System(processes=1).start()
        echo = system.spawn(Echo, process=0)
        kinds = {type(echo.ask(Echo.echo, Value()).result()) for _ in range(20)}
        print(kinds == {Value}, Counted.pickled)
    """
    done = python("-W", "error", "-c", textwrap.dedent(source))
    assert (done.stdout, done.stderr) == ("True 1\n", "")


@pytest.mark.tooling
def test_the_cells_run_in_a_jupyter_kernel():
    awaiting = "assert await first.ask(Worker.move, Point(1)) == Point(4)"
    done = python(Path(__file__).with_name("run_in_kernel.py"), *CELLS[:2], awaiting, *CELLS[2:])
    assert (done.stdout, done.returncode) == (OUTPUT, 0), done.stderr
