cimport cython

from reactor.store._commit.parts cimport SavedValue
from reactor.store._entities.object_kinds cimport ObjectKind
from reactor.store._entities.sharing cimport ObjectGraph


@cython.final
cdef class PrivateData:
    cdef readonly object actor
    cdef readonly SavedValue parts
    cdef readonly list natives, fixed, skipped
    cdef set doubtful

    @cython.locals(position=Py_ssize_t)
    cdef fill(self, actor, ObjectGraph graph, set shared)
    cdef save(self, target, ObjectKind kind)


@cython.locals(graph=ObjectGraph, shared=set)
cpdef tuple save_private_data(actor, Py_ssize_t limit, dict known_shared)
