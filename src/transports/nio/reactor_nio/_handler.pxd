cimport cython

from reactor_nio._keys cimport Selectable, SelectedKeys

cdef int READ, WRITE, DATAGRAMS_PER_POLL
cdef object SEND_FLAGS, MAX_DATAGRAM


@cython.final
cdef class NioHandler:
    cdef object selector, watch
    cdef SelectedKeys keys
    cdef set registrations
    cdef Py_ssize_t rebuild_after, empty_polls


cdef class NioRegistration(Selectable):
    cdef NioHandler handler
    cdef readonly object sock
    cdef object descriptor, handle
    cdef int interest

    cdef join(self, NioHandler handler, sock, handle)
    cdef leave(self)
    cdef wait_for(self, int interest)


@cython.final
cdef class NioDatagrams(NioRegistration):
    @cython.locals(datagrams=list)
    cdef receive(self)


@cython.final
cdef class NioStream(NioRegistration):
    cdef object received
    cdef list unsent
    cdef Py_ssize_t read_size
    cdef bint accepting, connecting

    @cython.locals(interest=int)
    cdef update_interest(self)
    cdef Py_ssize_t send(self, list buffers) except -1
    cdef receive(self)
