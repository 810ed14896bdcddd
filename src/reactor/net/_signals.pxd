cimport cython


cdef class Signal:
    pass


@cython.final
cdef class Many(Signal):
    cdef readonly tuple items


@cython.final
cdef class Send(Signal):
    cdef readonly object data
    cdef readonly bint in_turn


@cython.final
cdef class Close(Signal):
    cdef readonly object error


@cython.final
cdef class Ready(Signal):
    cdef readonly object request


@cython.final
cdef class Deadline(Signal):
    cdef readonly object seconds


@cython.final
cdef class Switch(Signal):
    cdef readonly object codec


@cython.final
cdef class Open(Signal):
    cdef readonly object feed


@cython.final
cdef class Piece(Signal):
    cdef readonly object data
