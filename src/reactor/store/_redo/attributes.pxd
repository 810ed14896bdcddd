cimport cython

from reactor.store._commit.parts cimport SavedValue
from reactor.store._redo.ignored_references cimport reference_counts
from reactor.store._redo.large_attributes cimport deferrable_values
from reactor.store._redo.method_profiles cimport MethodProfile
from reactor.store._redo.private_data cimport PrivateData
from reactor.store._redo.sharing cimport has_long_container, shallow_containers

cdef object UNKNOWN, PLAIN, ASYNC, TABLES, SMALL


cdef class SavedAttributes:
    cdef readonly object actor, ignored
    cdef readonly set shared
    cdef readonly dict values, containers

    @cython.locals(saved=SavedValue, cls=object)
    cdef save_handles(self)
    cdef bint is_handle(self, value) except -1
    cdef bint has_handle(self, value) except -1


@cython.final
cdef class CallAttributes(SavedAttributes):
    cdef MethodProfile profile
    cdef object method, owner
    cdef tuple args
    cdef bint is_redone, is_large
    cdef list copies
    cdef PrivateData data
    cdef public object waiting

    @cython.locals(data=PrivateData, large=list)
    cdef save_data(self, Py_ssize_t limit)
    @cython.locals(profile=MethodProfile)
    cpdef finish(self, usage)


@cython.locals(found=list)
cdef list _shallow_copies(actor)
