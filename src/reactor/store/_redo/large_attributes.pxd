cimport cython

from reactor.store._redo.ignored_references cimport ignored_counts, reference_counts

cdef object ABSENT, defaultdict
cdef frozenset IMMUTABLE
cdef dict USES


@cython.final
cdef class DeferredValue:
    cdef readonly object value
    cdef object save
    cdef public DeferredValue outer
    cdef readonly bint is_saved
    cdef readonly dict earlier

    cdef item_at(self, key)
    cdef place_of(self, key)
    cdef before_change(self, place)
    cdef before_read(self, place)


@cython.final
cdef class LargeAttribute:
    cdef readonly object name, default
    cdef dict uses

    cdef dict uses_in(self, code)


cpdef list deferrable_values(actor)
