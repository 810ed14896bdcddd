cimport cython

from reactor._values.compare cimport difference
from reactor.store._blocks cimport primitives
from reactor.store._blocks.edits cimport Edit, add_edit, edited, edits_between
from reactor.store._blocks.watches cimport is_immutable, is_intact, watch_of

cdef Py_ssize_t FEW_ITEMS, STATE_REFERENCES, _COUNTING
cdef object OrderedDict, defaultdict, deque


cdef class Tracker:
    cdef readonly object container, cls
    cdef object option
    cdef list items, keys, watches

    cdef bint has_same_objects(self) except -1
    cdef list compare(self)
    cdef build(self, list items, list keys)
    cdef accept(self, list edits, decoded)
    cdef mark(self)
    cdef unmark(self)
    cdef bint suits(self, container) except -1
    cdef bint is_unchanged(self) except -1
    @cython.locals(watches=list)
    cdef Py_ssize_t next_suspect(self, Py_ssize_t index) except -1
    cdef follow(self, container)
    cdef list find_edits(self)
    cdef list revert(self)
    @cython.locals(found=list, index=Py_ssize_t)
    cdef list suspects(self)
    @cython.locals(merged=list, edit=Edit, index=Py_ssize_t, done=Py_ssize_t, covered=Py_ssize_t)
    cdef list including(self, list edits, list indexes)
    @cython.locals(edit=Edit, items=list, keys=list)
    cdef excerpt(self, list edits)
    @cython.locals(watches=list)
    cdef remember(self, list edits, list items, list keys)


cdef class SequenceTracker(Tracker):
    cdef bint has_same_objects(self) except -1
    cdef list compare(self)
    cdef build(self, list items, list keys)
    @cython.locals(
        edit=Edit, items=list, used=Py_ssize_t, shift=Py_ssize_t, count=Py_ssize_t,
        offset=Py_ssize_t,
    )
    cdef accept(self, list edits, decoded)


cdef class MappingTracker(Tracker):
    cdef unsigned long long stamp

    cdef mark(self)
    cdef unmark(self)
    cdef bint has_same_objects(self) except -1
    @cython.locals(edits=list, change=tuple)
    cdef list compare(self)
    cdef build(self, list items, list keys)
    @cython.locals(edit=Edit, items=list, copies=list, keys=list, index=Py_ssize_t)
    cdef accept(self, list edits, decoded)


cdef class SetTracker(Tracker):
    cdef list order

    cdef mark(self)
    cdef bint has_same_objects(self) except -1
    @cython.locals(edit=Edit, gone=dict, come=list, added=list, edits=list, size=Py_ssize_t)
    cdef list compare(self)
    cdef build(self, list items, list keys)
    @cython.locals(edit=Edit, members=list)
    cdef accept(self, list edits, decoded)


cdef _option_of(container)
@cython.locals(watches=list, index=Py_ssize_t)
cdef list _watches_for(list items, list keys)
cdef list _no_watches(Py_ssize_t count)
cdef Py_ssize_t _references(Tracker tracker) except -1
