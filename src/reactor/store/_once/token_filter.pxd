cimport cython

cdef Py_ssize_t BITS_PER_TOKEN, LEAST_TOKENS, MOST_TOKENS, BITS_SET, GROWTH


@cython.final
cdef class TokenFilter:
    cdef readonly bytes stop, unread_from
    cdef bytes start
    cdef bytearray bits
    cdef Py_ssize_t capacity, count
    cdef bint is_outgrown

    cdef begin(self, Py_ssize_t capacity)
    @cython.locals(index=Py_ssize_t, bit=Py_ssize_t)
    cpdef bint may_have(self, bytes key) except -1
    @cython.locals(index=Py_ssize_t, bit=Py_ssize_t)
    cpdef add(self, bytes key)
    @cython.locals(at=Py_ssize_t, number=Py_ssize_t)
    cdef Py_ssize_t bit_of(self, bytes key, Py_ssize_t index) except -1
