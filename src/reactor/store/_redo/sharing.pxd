cimport cython

from reactor.store._commit.parts cimport contents_of
from reactor.store._redo.ignored_references cimport ignored_counts, reference_counts
from reactor.store._redo.object_kinds cimport ObjectKind

cdef int INERT, RESOURCE, CONNECTION, PARTS, TUPLE, NATIVE, QUEUE
cdef ObjectKind LIST_KIND, DICT_KIND
cdef object kind_of


@cython.final
cdef class ObjectGraph:
    cdef Py_ssize_t root_count
    cdef readonly Py_ssize_t remaining, stops_met
    cdef object actor, package
    cdef dict known_shared, positions
    cdef readonly list objects, kinds, inner_counts, sizes, skipped
    cdef readonly dict held_outside
    cdef set stops
    cdef readonly set within_clients, shared
    cdef list children, resource_holders, connection_holders

    @cython.locals(position=Py_ssize_t, before=Py_ssize_t)
    cpdef bint walk(self) except -1
    @cython.locals(is_tuple=bint)
    cdef bint enter(self, Py_ssize_t position, target, ObjectKind kind) except -1
    @cython.locals(kind=ObjectKind, children=list)
    cdef add(self, Py_ssize_t parent, tuple held)
    @cython.locals(counts=list, ignored=dict, position=Py_ssize_t)
    cpdef bint find_shared(self) except -1
    @cython.locals(found=set)
    cdef set within(self, list pending)


@cython.locals(cls=object, own=object)
cpdef list shallow_containers(actor, Py_ssize_t limit)
@cython.locals(cls=object, is_long=bint)
cpdef bint has_long_container(actor, Py_ssize_t limit, dict known_shared) except -1
cdef bint _are_leaves(items) except -1
@cython.locals(cls=object)
cdef bint _is_leaf(target) except -1
@cython.locals(cls=object)
cdef ObjectKind _kind_for(target)
