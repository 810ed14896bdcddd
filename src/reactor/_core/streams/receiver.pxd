cdef class ItemReceiver:
    cdef public bint packs

    cpdef pack(self, item)
    cpdef Py_ssize_t size_of(self, payload) except -1
