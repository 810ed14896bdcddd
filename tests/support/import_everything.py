"""Import every module that can be. Print the GIL's state, and the packages that others lack."""

import importlib
import sys
from pathlib import Path

import reactor
from reactor.transport import list_transports

root = Path(reactor.__file__).parent
lacking = set()
for path in sorted(root.rglob("*.py")):
    parts = path.relative_to(root.parent).with_suffix("").parts
    # `_casty` is a benchmark's peer, which the tests do not install.
    if parts[-1] not in ("__main__", "_casty") and "conformance" not in parts:
        try:
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
        except ImportError as error:
            lacking.add(error.name.partition(".")[0])
list_transports()  # which loads each plugin
print("GIL:", getattr(sys, "_is_gil_enabled", lambda: True)())
print("lacks:", *sorted(lacking))
