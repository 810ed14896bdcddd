"""Compiles IR and loads it as a Python built-in function, with LLVM's ORC JIT.

Only compiling threads call the loader, and its lock serialises them.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import deque

import llvmlite.binding as llvm

from reactor.om._cache import NativeCode

NAME = b"run"
METH_O = 8  # CPython's flag for a function of one argument
LIBRARIES_PER_ENGINE = 128  # an engine never frees a library's name, so engines are replaced
# Longer IR is not optimised. Optimising takes five times as long: about 25 ms for this many lines.
THOROUGH_LINES = 600

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


class MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`, which must outlive the function that is made from it."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class LoadedCode:
    """The `__self__` of a native function. The code stays loaded until this object is freed."""

    def __init__(self, referenced: list[object]) -> None:
        self.referenced = referenced


class Loader:
    """The LLVM target machines and the engine that all the `Jit`s of a process share."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.thorough, self.quick = _target_machine(1), _target_machine(0)
        self.engine: llvm.LLJIT | None = None
        self.libraries = 0
        # Code that is no longer referenced. Unloading takes LLVM's lock, which no actor should wait
        # for, so a finalizer on any thread only adds to this queue, and the next `load` unloads.
        self.unused: deque[tuple[llvm.ResourceTracker, llvm.LLJIT]] = deque()

    def assemble(self, ir: str) -> bytes:
        """Compile IR to an object file in memory."""
        target = self.thorough if ir.count("\n") <= THOROUGH_LINES else self.quick
        # A context keeps every constant that it has seen, so each module has its own.
        with (
            self.lock,
            llvm.create_context() as context,
            llvm.parse_assembly(ir, context) as module,
        ):
            module.triple, module.data_layout = target.triple, str(target.target_data)
            module.verify()
            image: bytes = target.emit_object(module)
        return image

    def load(self, image: bytes, referenced: list[object]) -> NativeCode:
        """Link an object file, and return its `run` as a function that keeps `referenced` alive."""
        with self.lock:
            while self.unused:
                self.unused[0][0].close()  # before the reference to its engine is dropped
                self.unused.popleft()
            if self.libraries % LIBRARIES_PER_ENGINE == 0:
                # The older linker may put sections further apart than Arm code can reach.
                self.engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
            self.libraries += 1
            builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
            library = builder.export_symbol("run").link(self.engine, f"om{self.libraries}")
            definition = bytes(MethodDefinition(NAME, library["run"], METH_O, None))
            owner = LoadedCode(referenced)
            loaded = library, self.engine
            weakref.finalize(owner, self.unused.append, loaded).atexit = False
        # CPython reads the definition while it frees the function, even as the interpreter exits.
        # So the function holds it, as its `__module__`, in bytes that the collector never clears.
        function: NativeCode = _new_function(definition, owner, definition)
        return function


def _target_machine(level: int) -> llvm.TargetMachine:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=level,
        reloc="pic",
        codemodel="small",
    )


LOADER = Loader()
