cimport cython

from reactor.codecs cimport _resp_encoder as encoder
from reactor.codecs._resp_reader cimport RespReader

cdef object HELLO, PUSH
cdef int TLS_HANDSHAKE


cdef class Resp(RespReader):
    cdef Py_ssize_t _max_inline, _missing, _unanswered
    cdef bint _attributes, _resp3
    cdef list _command

    @cython.locals(
        data=cython.p_const_uchar,
        size=Py_ssize_t,
        end=Py_ssize_t,
        command=list,
        words=list,
        word=bytes,
    )
    cpdef parse(self)
    @cython.locals(start=Py_ssize_t, stop=Py_ssize_t, end=Py_ssize_t, line=bytes, words=list)
    cdef list _read_inline(self)
    cdef _check_count(self, long long count)
