cimport cython


cdef class Selectable:
    cdef ready(self, int events)


@cython.final
cdef class SelectedKeys:
    cdef list targets, events
    cdef Py_ssize_t size

    @cython.locals(index=Py_ssize_t)
    cdef fill(self, list selected)
    @cython.locals(index=Py_ssize_t, target=Selectable)
    cdef process(self)
