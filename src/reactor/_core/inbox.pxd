cimport cython


@cython.final
cdef class Inbox:
    cdef readonly object lock, emptied
    cdef object wake
    cdef list calls
    cdef readonly bint closed
    cdef bint draining, attended

    cpdef bint post(self, function, argument) except -1
    cdef bint post_locked(self, function, argument) except -1
    cpdef attend(self, bint attended)
    @cython.locals(calls=list, fresh=list, index=Py_ssize_t)
    cpdef drain(self)
