"""The compiled and the interpreted mode, and what `import reactor` loads."""

import importlib
import os
import sys
import sysconfig
from pathlib import Path

import reactor
import reactor_nio
from tests.support import ROOT, python

PURE = os.environ.get("REACTOR_PURE") == "1"
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def hot_modules():
    for package in (reactor, reactor_nio):
        root = Path(package.__file__).parent
        for declarations in root.rglob("*.pxd"):
            if declarations.stem not in ("keyword_verbs", "primitives", "scan", "spinning"):
                parts = declarations.relative_to(root.parent).with_suffix("").parts
                yield importlib.import_module(".".join(parts))


def test_every_hot_module_is_in_the_mode_of_this_leg():
    compiled = {module.__name__: not module.__file__.endswith(".py") for module in hot_modules()}
    assert {"reactor._core.messaging.mailbox", "reactor.net._pages", "reactor_nio._keys"} <= set(
        compiled
    )
    assert set(compiled.values()) == {not PURE}
    assert reactor.compiled is not PURE
    running = "{}.{}".format(*sys.version_info) + "t" * FREE_THREADED
    assert running == os.environ.get("REACTOR_TEST_LEG", running)


def test_the_gil_stays_off_where_it_can():
    done = python("-W", "error", ROOT / "tests/support/import_everything.py")
    assert (done.stdout, done.stderr) == (f"GIL: {not FREE_THREADED}\nlacks:\n", "")


def test_the_interpreted_mode_needs_no_cython():
    check = "import sys; sys.modules['cython'] = None; import reactor; print(reactor.compiled)"
    assert python("-c", check, REACTOR_PURE="1").stdout == "False\n"


def test_importing_loads_no_extra_and_no_upper_layer():
    check = "import sys; before = set(sys.modules); import reactor; "
    loaded = set(python("-c", check + "print(*set(sys.modules) - before)").stdout.split())
    packages = {name.partition(".")[0] for name in loaded if "cython" not in name}
    assert packages - sys.stdlib_module_names == {"reactor"}
    layers = {name.split(".")[1] for name in loaded if name.startswith("reactor.")}
    assert {name for name in layers if name[0] != "_"} == {
        "extension",
        "locks",
        "tasks",
        "transport",
    }
    assert layers.isdisjoint({"_processes", "_remote", "_inspection", "_tracing"})
