from reactor._core cimport holding, special
from reactor._core.cell cimport Cell
from reactor._core.holding cimport Switch

cdef Switch SWITCH


cdef class RefCore:
    cdef Cell _cell
    cdef object _key

    cdef _hold(self, method, tuple args)


cdef tuple address_of(RefCore ref)
