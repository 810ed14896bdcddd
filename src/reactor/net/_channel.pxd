cimport cython

from reactor._core.message cimport ReplyCore
from reactor._core.scheduler cimport ActorThread
from reactor.net._session cimport Session


@cython.final
cdef class Channel:
    cdef Session _session
    cdef ActorThread _thread
    cdef object __weakref__
