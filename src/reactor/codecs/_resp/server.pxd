cimport cython

from reactor.codecs._resp cimport encoder
from reactor.codecs._resp cimport primitives
from reactor.codecs._resp.reader cimport RespReader

cdef object HELLO, PUSH
cdef Py_ssize_t SHORT_COMMAND, SHORT_NAME, NAME_SLOTS, TLS_HANDSHAKE


cdef class Resp(RespReader):
    cdef Py_ssize_t _max_inline, _missing, _unanswered
    cdef bint _attributes, _resp3
    cdef list _command, _names

    @cython.locals(
        data=cython.p_const_uchar,
        size=Py_ssize_t,
        end=Py_ssize_t,
        command=list,
        words=list,
        word=bytes,
    )
    cdef _parse_any(self)
    @cython.locals(
        data=cython.p_const_uchar,
        at=Py_ssize_t,
        size=Py_ssize_t,
        end=Py_ssize_t,
        count=Py_ssize_t,
        index=Py_ssize_t,
        number=Py_ssize_t,
        command=list,
    )
    cpdef parse(self)
    @cython.locals(slot=size_t, name=bytes)
    cdef bytes _name(self, const unsigned char *data, Py_ssize_t start, Py_ssize_t length)
    @cython.locals(start=Py_ssize_t, stop=Py_ssize_t, end=Py_ssize_t, line=bytes, words=list)
    cdef list _read_inline(self)
    cdef _check_count(self, long long count)
