cpdef bytes encode(key)
cpdef Py_ssize_t end_of(bytes data) except -1
cdef bytes _encoded(key, Py_ssize_t room)
cdef bytes _escaped(int tag, raw)
