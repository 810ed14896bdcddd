cimport cython

from reactor.store._blocks.containers cimport LargeContainer
from reactor.store._blocks.elements cimport Elements
from reactor.store._commit cimport primitives
from reactor.store._commit.parts cimport ClassTraits


@cython.final
cdef class Route:
    cdef readonly object step, layout, place, cls
    cdef public list children
    cdef public LargeContainer container
    cdef bint needs_item

    cpdef get(self, holder)
    cdef put(self, holder, value)
    @cython.locals(child=Route, kept=Route, route=Route, children=list)
    cdef Route pruned(self, holder)
    @cython.locals(child=Route)
    cdef find_leaves(self, holder, bint copies, list found)
    @cython.locals(encoded=Elements, child=Route, offsets=list, indexes=dict, index=Py_ssize_t)
    cdef find_spans(self, value, data, Py_ssize_t offset, list found)
    cpdef Py_ssize_t index_among(self, dict indexes) except -1


@cython.locals(cls=object, traits=ClassTraits)
cpdef bint can_copy(record) except -1
@cython.locals(cls=object, traits=ClassTraits)
cdef _copy_of(record)
@cython.locals(indexes=dict, index=Py_ssize_t)
cpdef dict indexes_in(Elements encoded, holder, place)
