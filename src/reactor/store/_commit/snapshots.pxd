cimport cython

from reactor.store._commit cimport primitives
from reactor.store._commit.parts cimport SavedValue
from reactor.store._tables.records cimport Record


@cython.final
cdef class RecordSnapshot(SavedValue):
    cdef list natives
    cdef readonly Record record
    cdef object typed_key, encoding

    cpdef bint is_current(self) except -1
    cdef bint has_same_encoding(self) except -1


@cython.final
cdef class LatestSnapshots:
    cdef readonly Record state
    cdef list snapshots, entries
    cdef dict positions, suspects

    cpdef put(self, RecordSnapshot snapshot)
    @cython.locals(last=RecordSnapshot)
    cpdef discard(self, record)
    @cython.locals(snapshot=RecordSnapshot, position=Py_ssize_t, outdated=list)
    cpdef list sweep(self)
