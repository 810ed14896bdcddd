cimport cython

from reactor.store._commit.parts cimport SavedValue
from reactor.store._entities.method_profiles cimport MethodProfile
from reactor.store._entities.private_data cimport PrivateData, save_private_data
from reactor.store._entities.sharing cimport is_flat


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
    cdef object method
    cdef tuple args
    cdef bint is_redone, is_flat
    cdef PrivateData data
    cdef public object waiting
