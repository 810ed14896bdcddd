from reactor._core.cell cimport Cell


cdef class RefCore:
    cdef Cell _cell
    cdef object _key


cdef tuple address_of(RefCore ref)
