from Cython.Build import cythonize
from Cython.Compiler import Options
from setuptools import Extension, setup

Options.warning_errors = True
handler = Extension(
    "reactor_epoll._handler",
    ["reactor_epoll/_handler.pyx"],
    define_macros=[("_GNU_SOURCE", "1")],
    extra_compile_args=["-O2", "-g0"],
)
setup(ext_modules=cythonize([handler], build_dir="build/cython"))
