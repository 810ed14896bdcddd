cimport cython

from reactor.store._commit.parts cimport SavedValue
from reactor.store._redo.object_kinds cimport ObjectKind
from reactor.store._redo.sharing cimport ObjectGraph


@cython.final
cdef class PrivateData:
    cdef readonly object actor
    cdef readonly Py_ssize_t size
    cdef readonly SavedValue parts
    cdef readonly list natives, fixed, skipped
    cdef public list clashes
    cdef list queues
    cdef public bint logs_queues
    cdef readonly dict known_shared, deferred
    cdef dict totals
    cdef readonly set seen, shared

    @cython.locals(graph=ObjectGraph, size=Py_ssize_t)
    cpdef bint save_first(self, Py_ssize_t limit, list large) except -1
    @cython.locals(graph=ObjectGraph)
    cdef ObjectGraph walk(self, list roots, Py_ssize_t limit)
    @cython.locals(position=Py_ssize_t, kind=ObjectKind)
    cpdef add(self, ObjectGraph graph)
    cdef save(self, target, ObjectKind kind)
    cpdef close(self)
