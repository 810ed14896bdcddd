cimport cython

from reactor._core cimport primitives
from reactor._core.cell cimport Cell
from reactor._core.message cimport Message, ReplyCore


cdef class RefCore:
    cdef Cell _cell
    cdef object _key


cdef tuple address_of(RefCore ref)
@cython.locals(reply=ReplyCore, seconds=double, sending=Message)
cdef ReplyCore request(RefCore ref, method, tuple args, timeout, bint is_ask)
