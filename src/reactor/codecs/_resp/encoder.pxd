cimport cython

from reactor.codecs._resp cimport primitives

cdef object OK, NULL_ARRAY, SIMPLE, ATTRIBUTED, DONE, NIL

@cython.locals(data=bytes, parts=list, outer=list)
cpdef bytes encode_reply(value, bint resp3, Py_ssize_t max_depth)
cdef bytes encode_scalar(value, bint resp3)
@cython.locals(pushed=bint, unordered=bint, count=Py_ssize_t)
cdef open_aggregate(value, bint resp3, bint outermost, list parts)
@cython.locals(parts=list)
cpdef bytes encode_command(words)
cpdef bytes as_word(argument)
cdef bytes format_double(value)
