cimport cython

from reactor._core cimport primitives
from reactor._core.cell cimport Cell
from reactor._core.message cimport Message, ReplyCore


cdef class RefCore:
    cdef Cell _cell


cpdef Cell cell_of(RefCore ref)
@cython.locals(ref=RefCore)
cpdef ref_of(Cell cell)
@cython.locals(seconds=double)
cdef ReplyCore request(Cell cell, method, tuple args, timeout, bint is_ask)
