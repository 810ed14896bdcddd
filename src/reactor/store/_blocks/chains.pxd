cimport cython

from reactor.store._blocks.elements cimport elements_in, size_of

cdef Py_ssize_t BLOCK_ITEMS, BLOCK_BYTES


@cython.final
cdef class BlockWrites:
    cdef public Py_ssize_t last_number
    cdef dict changed
    cdef set new

    cdef add(self, previous, count, bytes body)
    cpdef remove(self, list blocks)
    cpdef take(self, table, bytes key, list changes)


@cython.final
cdef class Chain:
    cdef BlockWrites writes
    cdef readonly list blocks, counts
    cdef public Py_ssize_t width
    cdef readonly Py_ssize_t count, size
    cdef Py_ssize_t cursor, cursor_position

    cpdef last_number(self)
    cpdef bytes body(self)
    @cython.locals(counts=list, index=Py_ssize_t, start=Py_ssize_t, count=Py_ssize_t)
    cdef seek(self, Py_ssize_t position)
    cdef list elements_of(self, Py_ssize_t index)
    @cython.locals(index=Py_ssize_t, first=Py_ssize_t, found=list)
    cpdef list between(self, Py_ssize_t start, Py_ssize_t stop)
    @cython.locals(
        done=Py_ssize_t, count_before=Py_ssize_t, shift=Py_ssize_t, base=Py_ssize_t,
        following=Py_ssize_t, copied=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t,
        old=list, new=list,
    )
    cpdef replace(self, list splices)
    @cython.locals(is_inner=bint, start=Py_ssize_t, old=list, new=list, blocks=list)
    cdef rewrite(self, Py_ssize_t stop, list elements)
    cdef bint is_sparse(self, list elements) except -1
    @cython.locals(
        max_count=Py_ssize_t, max_size=Py_ssize_t, size=Py_ssize_t, shares=Py_ssize_t,
        start=Py_ssize_t, index=Py_ssize_t, count=Py_ssize_t, is_full=bint, found=list,
    )
    cdef list cut(self, list elements, bint is_inner)
