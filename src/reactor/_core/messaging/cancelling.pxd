cimport cython

from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._core.messaging.system_messages cimport MessageBatch


@cython.final
cdef class AskerWatch:
    cdef Message message
    cdef Py_ssize_t askers


@cython.locals(reply=ReplyCore)
cpdef watch_askers(Message message)
@cython.locals(reply=ReplyCore)
cpdef bint is_abandoned(Message message) except -1
@cython.locals(batch=MessageBatch, reply=ReplyCore)
cdef list _asks_of(Message message)
