"""Compile every module that has a `.pxd` beside it. REACTOR_PURE=1 builds without C code."""

import os
from pathlib import Path

from Cython.Build import cythonize
from Cython.Compiler import Options
from setuptools import Extension, setup

ROOTS = {"reactor": "src", "reactor_nio": "src/transports/nio"}
# Its .pxd is the C form of the .py and is inlined into the modules that use it.
INLINED = {
    "reactor._core.messaging.keyword_verbs",
    "reactor._core.scheduling.primitives",
    "reactor._values.primitives",
    "reactor._core.streams.primitives",
    "reactor.codecs._http.scan",
    "reactor.codecs._resp.primitives",
    "reactor.codecs._websocket.primitives",
    "reactor.store._blocks.primitives",
    "reactor.store._commit.primitives",
    "reactor.store._commit.spinning",
}
# The garbage collector need not see a mailbox, which is empty once its actor has stopped.
NO_GC = {"reactor._core.messaging.mailbox"}
OPTIMISATION = [] if "-O" in os.environ.get("CFLAGS", "") else ["-O3", "-finline-limit=1200"]
C_FLAGS = [*OPTIMISATION, "-g0", "-fno-plt", "-Werror=incompatible-pointer-types"]
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # C types come from the .pxd alone
    "auto_pickle": False,
    "binding": False,
    "freethreading_compatible": True,
}


def extensions():
    for package, root in ROOTS.items():
        for declarations in sorted(Path(root, package).rglob("*.pxd")):
            name = ".".join(declarations.relative_to(root).with_suffix("").parts)
            if name not in INLINED:
                source = declarations.with_suffix(".py").as_posix()
                yield Extension(name, [source], extra_compile_args=C_FLAGS)


def compiled_modules():
    if os.environ.get("REACTOR_PURE", "").strip() not in ("", "0"):
        return []
    Options.warning_errors = True
    # Otherwise Cython takes this only as a decorator, which would import Cython at run time.
    Options.get_directive_defaults()["no_gc"] = False
    return [
        module
        for no_gc in (False, True)
        for module in cythonize(
            [each for each in extensions() if (each.name in NO_GC) == no_gc],
            build_dir="build/cython",
            include_path=list(ROOTS.values()),
            compiler_directives=DIRECTIVES | {"no_gc": no_gc},
        )
    ]


setup(
    package_dir={package: f"{root}/{package}" for package, root in ROOTS.items()},
    ext_modules=compiled_modules(),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
