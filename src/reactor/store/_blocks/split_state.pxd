cimport cython

from reactor._values.codec cimport ValueCodec, is_exact
from reactor.store._blocks.chains cimport BlockWrites, Chain
from reactor.store._blocks.containers cimport LargeContainer
from reactor.store._blocks.elements cimport Elements, size_of
from reactor.store._blocks.routes cimport Route
from reactor.store._blocks.watches cimport is_intact, watch_of


@cython.final
cdef class SplitState:
    cdef ValueCodec codec
    cdef BlockWrites writes
    cdef Route route
    cdef object state
    cdef tuple watch
    cdef list spare, containers, pieces
    cdef Py_ssize_t max_size, review_size, size
    cdef bint is_exact, has_unknown_fields

    cdef bytes unbundle(self, bytes bundle)
    cdef bint split(self, state, bytes data, bint has_unknown_fields) except -1
    @cython.locals(container=LargeContainer, current=dict)
    cdef plan(self, bytes data)
    cdef bytes join(self)
    @cython.locals(container=LargeContainer)
    cdef release(self)
    @cython.locals(chain=Chain)
    cdef drop_spare(self)
    @cython.locals(container=LargeContainer)
    cdef bint is_unchanged(self) except -1
    @cython.locals(route=Route, leaf=Route, root=list, leaves=list)
    cdef int commit(self) except -1
    @cython.locals(
        container=LargeContainer, leaf=Route, data=bytes, spans=list, pieces=list, size=Py_ssize_t,
        index=Py_ssize_t, keeps_places=bint, is_same=bint, may_reorder=bint,
    )
    cdef tuple prepare(self, Route route, excerpt)
    @cython.locals(codec=ValueCodec)
    cdef tuple round_trip(self, excerpt)
    cdef bytes encoded_again(self, bytes data)
    @cython.locals(container=LargeContainer, leaf=Route)
    cdef write(self, Route route, list spans, list pieces)
    @cython.locals(container=LargeContainer)
    cdef revert(self)
    @cython.locals(leaf=Route, root=list, leaves=list)
    cdef go_on_with(self, decoded)
    @cython.locals(container=LargeContainer, left_out=set)
    cdef watch_state(self)
    @cython.locals(container=LargeContainer, size=Py_ssize_t, is_needed=bint)
    cdef bint needs_review(self) except -1
    cdef review(self)
    cdef content_of(self, bytes data)
    @cython.locals(spans=list)
    cdef list spans_in(self, Route route, state, bytes data)
    @cython.locals(leaf=Route)
    cdef take_layout(self, list spans, list pieces)
    @cython.locals(container=LargeContainer, parts=list, index=Py_ssize_t)
    cdef bytes joined(self, bint is_excerpt)
    @cython.locals(container=LargeContainer, entries=list, index=Py_ssize_t)
    cdef bytes head(self, bytes start)


@cython.locals(pieces=list)
cdef list _pieces_between(list spans, bytes data)
