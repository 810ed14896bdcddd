cimport cython

from reactor._values.compare cimport difference, room_after
from reactor._values.plain cimport PlainForm
from reactor._values.shapes cimport Shape

cdef object _encode
cdef bytes _EXACT_HEAD


@cython.final
cdef class Limits:
    cdef readonly Py_ssize_t size
    cdef readonly int depth


@cython.final
cdef class ValueCodec:
    cdef readonly object schema, decode_natural, reference
    cdef readonly Shape shape
    cdef readonly bint needs_round_trip, may_reorder, is_always_exact
    cdef Limits limits
    cdef int levels

    @cython.locals(data=bytes)
    cpdef bytes encode(self, value)
    @cython.locals(data=bytes, size=Py_ssize_t)
    cpdef bytes try_natural(self, value)
    @cython.locals(data=bytes)
    cpdef tuple round_trip(self, value, bytes natural)
    cpdef tuple round_trip_exact(self, value)
    cpdef bytes write_exact(self, value)
    cpdef bytes encode_copy(self, copy, bytes data)
    cpdef decode(self, bytes data)
    cdef check_extent(self, value)
    cdef bytes within_limit(self, bytes data)


cdef bint _begins_with_tag(bytes data) except -1
cpdef bint is_exact(bytes data) except -1
cdef _exact_tree(bytes data)
