cimport cython

from reactor._core.cell cimport Cell
from reactor._core.handlers cimport Handler
from reactor._core.message cimport Message
from reactor._remote.proxy cimport Forwarder, Proxy


cdef class FarPool(Forwarder):
    cdef dict parts
    cdef public bint blocking

    @cython.locals(best=Proxy, part=Proxy, size=Py_ssize_t, room=Py_ssize_t)
    cdef Proxy free_part(self, Handler handler)
    @cython.locals(message=Message)
    cdef bint can_handle(self) except -1
    @cython.locals(message=Message, part=Proxy)
    cdef handle_next(self)
