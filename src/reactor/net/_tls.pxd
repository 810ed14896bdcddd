cimport cython

cdef Py_ssize_t RECORD, SLICE, HEADER


@cython.final
cdef class Tls:
    cdef readonly object object
    cdef object outgoing, put_input, take_output, read, write, error
    cdef bint established, ended
    cdef list gathered
    cdef Py_ssize_t gathered_size, header_seen, body_left

    @cython.locals(pieces=list, start=Py_ssize_t, stop=Py_ssize_t, most=Py_ssize_t)
    cdef bytes decrypt(self, bytes data)
    @cython.locals(count=Py_ssize_t, step=Py_ssize_t)
    cdef Py_ssize_t count_records(self, bytes data, Py_ssize_t position, Py_ssize_t stop) except -1
    cdef open_records(self, Py_ssize_t count, Py_ssize_t most, list pieces)
    cdef bint gather(self, bytes data) except -1
    @cython.locals(data=bytes)
    cdef encrypt(self)
