cimport cython

cdef object blake2b, encode, by_name, room_after, SMALLEST, LARGEST
cdef bytes HASH_TAG


@cython.final
cdef class Stamper:
    cdef str name, label
    cdef list positional
    cdef dict defaults

    @cython.locals(names=list, index=Py_ssize_t, digest=bytes, hashed=bytes)
    cpdef bytes stamp(self, bytes token, tuple args, dict keywords, bint is_ask)
    cdef add(self, list pairs, name, value)
    cdef canonical(self, name, value)


cdef _canonical(value)
