cimport cython

from reactor.store._commit cimport primitives

cdef object UNSET, _traits_of
cdef object Counter, OrderedDict, defaultdict
cdef frozenset OTHER_KINDS
cdef Py_ssize_t HEADER


@cython.final
cdef class ClassTraits:
    cdef bint is_atom, is_tuple, is_frozen, is_opaque
    cdef tuple members
    cdef object base_kind
    cdef Py_ssize_t dict_index


cdef class SavedValue:
    cdef readonly object value
    cdef readonly list entries
    cdef bint is_mutable, is_opaque

    @cython.locals(pending=list, seen=set)
    cdef save_all(self, SavedValue earlier)
    @cython.locals(entries=list, start=Py_ssize_t, held=tuple, now=tuple, before=tuple, after=tuple)
    cdef bint reuse(self, SavedValue earlier, list pending) except -1
    @cython.locals(cls=object, traits=ClassTraits, index=Py_ssize_t, values=tuple, items=tuple)
    cdef tuple save(self, target)
    cpdef tuple add_part(self, kind, target)
    @cython.locals(entries=list, changed=list, start=Py_ssize_t, held=tuple)
    cdef list changed_parts(self)
    @cython.locals(entries=list, first=list, last=list, start=Py_ssize_t, held=tuple)
    cpdef restore(self)


cdef tuple _held_at(list entries, Py_ssize_t start)
@cython.locals(contents=list)
cpdef tuple contents_of(kind, target)
cpdef bint still_holds(kind, target, tuple held) except -1
@cython.locals(compound=list, kept=list, traits=ClassTraits)
cdef tuple _without_atoms(tuple objects)
@cython.locals(is_number=bint)
cdef _add_compound(list pending, tuple objects)
