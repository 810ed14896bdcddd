cimport cython

from reactor._remote.link cimport Encoding

cdef Py_ssize_t LARGE
cdef object dumps, loads, in_use


cdef class Pickling(Encoding):
    cdef readonly object label
    cdef public object directory
    cdef readonly object definitions
    cdef readonly bint sends_main


cdef bint is_plain(value) except -1
cdef bint is_atom(value) noexcept


@cython.final
cdef class Buffers:
    cdef list payload
    cdef bint met_read_only


@cython.locals(buffers=Buffers, payload=list)
cdef list snapshot(value, dump)
