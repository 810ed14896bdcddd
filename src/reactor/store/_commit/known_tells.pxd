cimport cython

from reactor.store._tables cimport key_encoding

cdef Py_ssize_t TABLE, KEY, VERSION, SCHEMA, DATA, DUE
cdef Py_ssize_t MAX_RECIPIENTS, MAX_BYTES, MAX_TELL_BYTES, TELL_OVERHEAD


@cython.final
cdef class KnownTells:
    cdef object recipients
    cdef Py_ssize_t size

    @cython.locals(key=bytes, tells=dict)
    cdef note(self, list change, bint is_new, batch)
    @cython.locals(size=Py_ssize_t)
    cdef bint add(self, dict tells, tuple row, batch) except -1
    @cython.locals(tells=dict, rows=list, row=tuple, room=Py_ssize_t)
    cdef list page(self, tuple recipient, Py_ssize_t limit, Py_ssize_t max_bytes)
    @cython.locals(tells=dict)
    cdef forget(self, tuple recipient)


cdef Py_ssize_t _size_of(tuple row) except -1
