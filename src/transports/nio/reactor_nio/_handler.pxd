cimport cython

from reactor_nio._keys cimport Selectable, SelectedKeys

cdef int READ, WRITE
cdef object SEND_FLAGS


@cython.final
cdef class NioHandler:
    cdef object selector, watch
    cdef SelectedKeys keys
    cdef set registrations
    cdef Py_ssize_t rebuild_after, empty_polls


@cython.final
cdef class NioRegistration(Selectable):
    cdef NioHandler handler
    cdef readonly object sock
    cdef object descriptor, handle, received
    cdef list unsent
    cdef Py_ssize_t read_size
    cdef int interest
    cdef bint accepting, connecting

    @cython.locals(interest=int)
    cdef update_interest(self)
    cdef Py_ssize_t send(self, list buffers) except -1
    cdef receive(self)
