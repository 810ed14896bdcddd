cimport cython

from reactor._core.messaging cimport outboxes, refcore, system_messages
from reactor._core.scheduling cimport primitives
from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.refcore cimport RefCore
from reactor._remote.proxy cimport Forwarder

cdef object ABSENT


cdef class RemoteRefCore(RefCore):
    @cython.final
    @cython.locals(cell=Forwarder, handler=Handler)
    cdef _packed(self, method, tuple args)
    @cython.final
    cdef _tell(self, method, tuple args)
    @cython.final
    cdef _request(self, method, tuple args, timeout, bint is_ask)


@cython.locals(ref=RefCore)
cpdef ref_to(Cell cell, key)
