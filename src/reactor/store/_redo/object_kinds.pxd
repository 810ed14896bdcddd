cimport cython


@cython.final
cdef class ObjectKind:
    cdef readonly object package, base
    cdef readonly int code
    cdef readonly tuple members
    cdef readonly bint is_library
