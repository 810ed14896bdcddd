cimport cython


@cython.final
cdef class Switch:
    cdef bint on


cdef Switch SWITCH
cdef object _variable

cdef bint is_in_use() noexcept
cpdef open_outbox()
