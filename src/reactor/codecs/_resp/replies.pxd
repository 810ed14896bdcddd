cimport cython

from reactor.codecs cimport _framer as framer
from reactor.codecs._resp.reader cimport RespReader

cdef object OK, PUSH, OPENED
cdef Py_ssize_t STREAMED, MAX_BIG_KEYS


@cython.final
cdef class Aggregate:
    cdef unsigned char kind
    cdef Py_ssize_t missing, depth
    cdef Aggregate outer
    cdef list members


cdef class ReplyReader(RespReader):
    cdef bint _attributes
    cdef Aggregate _open
    cdef Py_ssize_t _elements, _big_keys, _streamed_bytes

    @cython.locals(aggregate=Aggregate)
    cdef _read_reply(self)
    @cython.locals(
        data=cython.p_const_uchar,
        kind=cython.uchar,
        end=Py_ssize_t,
        count=Py_ssize_t,
        text=bytes,
        aggregate=Aggregate,
    )
    cdef _read_element(self)
    @cython.locals(
        data=cython.p_const_uchar,
        size=Py_ssize_t,
        start=Py_ssize_t,
        end=Py_ssize_t,
        room=Py_ssize_t,
        most=Py_ssize_t,
    )
    cdef _read_line(self, unsigned char kind)
    @cython.locals(aggregate=Aggregate)
    cdef _line_value(self, unsigned char kind, bytes text)
    @cython.locals(end=Py_ssize_t, chunk=bytes)
    cdef _read_chunk(self, unsigned char kind, Aggregate string)
    cdef _count(self, long long elements)
    @cython.locals(aggregate=Aggregate)
    cdef Aggregate _begin(self, unsigned char kind, Py_ssize_t count)
    @cython.locals(kind=cython.uchar, members=list)
    cdef _close(self, Aggregate aggregate)
    @cython.locals(keys=list)
    cdef _as_map(self, list members)
    cdef bint _can_hash(self, list keys) except -1


cdef special_string(unsigned char kind, bytes text)
