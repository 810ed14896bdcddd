cimport cython

from reactor._core cimport primitives
from reactor._core.cell cimport Cell
from reactor._core.message cimport ReplyCore


cdef class RefCore:
    cdef Cell _cell


cpdef Cell cell_of(RefCore ref)
@cython.locals(ref=RefCore)
cpdef ref_of(Cell cell)
@cython.locals(reply=ReplyCore, seconds=double)
cdef ReplyCore request(Cell cell, method, tuple args, timeout, bint is_ask)
