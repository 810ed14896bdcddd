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


def test_every_kind_of_method_reaches_a_worker_and_none_runs_outdated():
    source = """
        import functools, reactor
        class Kinds(reactor.Actor):
            @functools.singledispatchmethod
            def kind(self, value):
                return "other"
            @kind.register
            def _(self, value: int):
                return "int"
            @reactor.batch_handler
            @classmethod
            def double(cls, items):
                return [item * 2 for item in items]
            @functools.cached_property
            def base(self):
                return 10
            def add(self, left, right):
                return self.base + left + right
            add_one = functools.partialmethod(add, right=1)
            def items(self):
                yield "old"
        system = reactor.System(processes=1).start()
        methods = Kinds.kind, Kinds.double, Kinds.add_one
        for old in system.spawn(Kinds), system.pool(Kinds, size=1), system.spawn(Kinds, process=0):
            print([old.ask(method, 4).result() for method in methods])
        class Kinds(reactor.Actor):
            @classmethod
            def double(cls, item):
                return "new"
            def items(self):
                yield "new"
        print(system.spawn(Kinds).ask(methods[1], 4).result())
        try:
            old.stream(Kinds.items)
        except TypeError as error:
            print("defined twice" in str(error))
    """
    done = python("-W", "error", "-c", textwrap.dedent(source))
    assert (done.stdout, done.stderr) == ("['int', 8, 15]\n" * 3 + "new\nTrue\n", "")


@pytest.mark.tooling
def test_the_cells_run_in_a_jupyter_kernel():
    awaiting = "assert await first.ask(Worker.move, Point(1)) == Point(4)"
    done = python(Path(__file__).with_name("run_in_kernel.py"), *CELLS[:2], awaiting, *CELLS[2:])
    assert (done.stdout, done.returncode) == (OUTPUT, 0), done.stderr
