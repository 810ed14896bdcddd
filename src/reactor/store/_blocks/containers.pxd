cimport cython

from reactor.store._blocks.chains cimport Chain
from reactor.store._blocks.edits cimport Edit
from reactor.store._blocks.elements cimport Elements, header, size_of
from reactor.store._blocks.trackers cimport SetTracker, Tracker


@cython.final
cdef class LargeContainer:
    cdef readonly Tracker tracker
    cdef readonly Chain chain
    cdef bint is_map
    cdef public bint needs_review
    cdef public Py_ssize_t review_size
    cdef list prefix, edits, old, new, new_prefix

    cdef bytes opening(self, Py_ssize_t count)
    @cython.locals(tracker=Tracker, edits=list, edit=Edit, following=list)
    cdef begin_commit(self, bint has_unknown_fields, bint needs_item)
    @cython.locals(first=Edit, kept=Py_ssize_t)
    cdef bint may_become_map(self, list edits) except -1
    @cython.locals(edit=Edit, width=Py_ssize_t)
    cdef begin(self, list edits)
    @cython.locals(edit=Edit, start=Py_ssize_t)
    cdef note_encoding(self, Elements encoded)
    @cython.locals(edit=Edit)
    cdef bint keeps_places(self) except -1
    cdef Py_ssize_t new_size(self) except -1
    @cython.locals(
        edit=Edit, splices=list, old=list, new=list, width=Py_ssize_t, used=Py_ssize_t,
        replaced=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t, count=Py_ssize_t, offset=Py_ssize_t,
    )
    cdef write(self)
    @cython.locals(tracker=Tracker)
    cdef finish(self, decoded)
