cimport cython

from reactor._remote cimport sizes
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.message cimport ReplyCore
from reactor._core.streams.receiver cimport ItemReceiver
from reactor._remote.link cimport Encoding, PeerLink


@cython.final
cdef class RemoteReceiver(ItemReceiver):
    cdef PeerLink link
    cdef Encoding encoding
    cdef Handler handler
    cdef object number, unacknowledged


@cython.locals(receiver=RemoteReceiver)
cdef take_more(ReplyCore ask)
@cython.locals(receiver=ItemReceiver, batch=list)
cdef take_items(ReplyCore ask, tuple record, PeerLink link, Encoding encoding)
cpdef _ask_for_more(PeerLink link, number)
