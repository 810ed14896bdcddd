cimport cython


@cython.final
cdef class Page:
    cdef bytearray data
    cdef object view
    cdef Py_ssize_t used


@cython.final
cdef class PagePool:
    cdef list free
    cdef Py_ssize_t in_use, allocated

    @cython.locals(page=Page)
    cdef Page take(self)
    cdef give(self, Page page)
