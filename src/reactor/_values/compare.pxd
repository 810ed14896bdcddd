cimport cython

cdef frozenset COMMON_LEAVES
cdef object COLLECTIONS, CLOCKS, UNSET, layout_of

cpdef Py_ssize_t room_after(value, Py_ssize_t room, int levels) except? -1
@cython.locals(kind=object)
cdef Py_ssize_t _room_after_leaf(value, Py_ssize_t room, int levels) except? -1
cpdef difference(given, read, reference)
cdef _in_model(cls, dict given, dict read, reference)
cdef _in_attributes(given, read, known)
@cython.locals(index=Py_ssize_t)
cdef _in_sequence(given, read, reference)
cdef _in_dict(given, read, reference)
cdef _in_set(given, read, reference)
@cython.locals(kind=object)
cdef bint _is_equal(given, read) except -1
