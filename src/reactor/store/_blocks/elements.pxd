cimport cython

cdef int ARRAY_16, ARRAY_32, MAP_16, MAP_32, SMALL_MAP, SMALL_ARRAY
cdef object _split


@cython.final
cdef class Elements:
    cdef readonly bint is_map
    cdef readonly Py_ssize_t header_size
    cdef readonly list all


cpdef list elements_in(body, Py_ssize_t count)
cpdef bytes header(Py_ssize_t count, bint is_map)
@cython.locals(size=Py_ssize_t)
cpdef Py_ssize_t size_of(list elements) except -1
