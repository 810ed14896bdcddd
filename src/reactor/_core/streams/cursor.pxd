cimport cython

from reactor._core.streams cimport primitives

cdef bint RETURNS_FROM_C


@cython.final
cdef class BatchCursor:
    cdef list batch
    cdef Py_ssize_t index
    cdef object stop
    cdef public bint is_closed

    cpdef begin(self, list batch)
    cpdef bint has_item(self) except -1
    cpdef take(self)


@cython.final
@cython.freelist(4)
@cython.no_gc
cdef class NextItem:
    cdef BatchCursor cursor
    cdef object iterator


@cython.locals(next_item=NextItem)
cdef object next_item_of(BatchCursor cursor, iterator)
@cython.locals(next_item=NextItem)
cdef object result_of(object awaitable)
@cython.locals(next_item=NextItem)
cdef object stop_of(object awaitable)


@cython.final
cdef class AsyncStreamIterator:
    cdef object stream
    cdef BatchCursor cursor
