cimport cython

from reactor._values cimport primitives

cdef object _MISSING, _new
cdef frozenset _NO_NAMES


@cython.final
cdef class ModelStates:
    cdef object layout, cls
    cdef tuple fields, privates
    cdef frozenset names
    cdef dict quoted
    cdef bint allows_extras, is_root

    @cython.locals(attributes=dict, state=dict, unset=list, is_irregular=bint)
    cpdef dict state_of(self, model)
    cdef add_extras(self, dict state, list unset, extras, given)
    cpdef extra_name(self, str key)
    @cython.locals(unset=frozenset, attributes=dict, given=set, privates=dict, missing=list, cls=object)
    cpdef model_from(self, dict state)
    cdef dict extras_in(self, dict state, frozenset unset, set given)


cpdef frozenset names_in(marker)
