cimport cython


@cython.final
cdef class MethodProfile:
    cdef public object usage, names
    cdef public bint has_failed_redo
    cdef readonly dict known_shared
    cdef readonly set surely_shared


@cython.locals(profiles=dict)
cpdef MethodProfile profile_of(actor, method, tuple args)
