cimport cython

from reactor.codecs._framer cimport Framer

cdef Py_ssize_t SEPARATE_FROM


cdef class LengthPrefixed(Framer):
    cdef Py_ssize_t _width
    cdef str _byte_order
    cdef bint _big_endian

    @cython.locals(
        data=cython.p_const_uchar,
        start=Py_ssize_t,
        end=Py_ssize_t,
        index=Py_ssize_t,
        at=Py_ssize_t,
        length=cython.ulonglong,
        limit=cython.ulonglong,
    )
    cpdef parse(self)
