cimport cython


@cython.final
cdef class Handler:
    cdef readonly object name, function
    cdef readonly bint is_async, exclusive
    cdef bint suspends


@cython.final
cdef class ActorType:
    cdef readonly object cls, cell_type
    cdef readonly Handler on_start, on_stop
    cdef dict handlers

    @cython.locals(handler=Handler)
    cdef Handler resolve(self, method)
