cimport cython


cdef class Lines:
    cdef Py_ssize_t _max_length, _count
    cdef bytearray _partial

    @cython.locals(pieces=list, lines=list, rest=bytes)
    cpdef decode(self, data)
    @cython.locals(data=bytes)
    cpdef bytes encode(self, message)
    cdef _keep(self, bytes rest)
    @cython.locals(length=Py_ssize_t)
    cdef str _text(self, bytes line)
