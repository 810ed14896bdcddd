cimport cython

from reactor._values.codec cimport ValueCodec, is_exact

cdef int MARK, TAGGED, REQUIRED, KEYWORDS, ALL
cdef Py_ssize_t SHORT
cdef object SMALLEST, LARGEST, KeywordNames, encode


@cython.final
cdef class MessageCodec:
    cdef readonly object call, label, keywords
    cdef Py_ssize_t limit, fixed, required
    cdef dict codecs
    cdef ValueCodec result
    cdef frozenset inline_results
    cdef bytes tags_given, tags_returned, optional_head
    cdef object untagged_given, untagged_returned

    @cython.locals(codec=ValueCodec)
    cdef ValueCodec codec_for(self, count)
    @cython.locals(count=Py_ssize_t, codec=ValueCodec, data=bytes, head=bytes)
    cdef bytes pack_arguments(self, tuple args)
    @cython.locals(count=int, required=int, codec=ValueCodec)
    cdef unpack_arguments(self, bytes payload)
    @cython.locals(data=bytes)
    cdef pack_result(self, value)
    cdef unpack_result(self, payload)


cdef bytes without_tags(bytes payload, untagged)
cpdef bint is_inline(value) except -1
