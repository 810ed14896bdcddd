from Cython.Build import cythonize
from Cython.Compiler import Options
from setuptools import Extension, setup

Options.warning_errors = True
handler = Extension(
    "reactor_uring._handler",
    ["reactor_uring/_handler.pyx"],
    define_macros=[("_GNU_SOURCE", "1")],
    libraries=["uring"],
    extra_compile_args=["-O2", "-g0"],
)
setup(ext_modules=cythonize([handler], build_dir="build/cython"))
