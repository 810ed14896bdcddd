cimport cython

from reactor.store._blocks cimport primitives
from reactor.store._commit cimport primitives as part_primitives
from reactor.store._commit.parts cimport ClassTraits, contents_of, still_holds

cdef Py_ssize_t HEADER, _COUNTING
cdef dict KINDS
cdef object OPAQUE, _UNSET, defaultdict


@cython.locals(traits=ClassTraits)
cpdef _traits_for(cls)
cpdef bint is_immutable(value) except -1
@cython.locals(cls=object, traits=ClassTraits)
cdef bint _needs_watch(value, left_out) except -1
cdef bint _any_needs_watch(tuple values, left_out) except -1
@cython.locals(entries=list)
cpdef tuple watch_of(value, key, left_out)
@cython.locals(cls=object, kind=object, traits=ClassTraits, held=tuple)
cdef _add_parts(list entries, target, left_out)
cdef tuple _held_by(kind, target)
@cython.locals(start=Py_ssize_t, stop=Py_ssize_t, held=tuple)
cpdef bint is_intact(tuple watch) except -1
cdef Py_ssize_t _references(tuple watch, Py_ssize_t index) except -1
