cimport cython

cdef Py_ssize_t BITS_PER_TOKEN, LEAST_TOKENS, MOST_TOKENS, GROWTH


@cython.final
cdef class TokenFilter:
    cdef readonly bytes stop, unread_from
    cdef bytes start
    cdef bytearray bits
    cdef Py_ssize_t capacity, count
    cdef bint is_outgrown

    cdef begin(self, Py_ssize_t capacity)
    cpdef bint may_have(self, bytes key) except -1
    cpdef add(self, bytes key)
    cdef bint has_bit(self, Py_ssize_t number) except -1
    cdef set_bit(self, Py_ssize_t number)


@cython.locals(at=Py_ssize_t)
cdef Py_ssize_t _bit_of(bytes key, Py_ssize_t back) except -1
