cimport cython

from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._remote cimport inbound
from reactor._remote.peer cimport Peer
from reactor._remote.proxy cimport Proxy, ProxyGroup

cdef object ABSENT


@cython.final
cdef class Destination:
    cdef public object ownership, term, address, request
    cdef public Peer peer
    cdef public set keys
    cdef public bint is_closed, is_claim_gone, is_in_use


cdef class ShardRoute(ProxyGroup):
    cdef readonly object router, number
    cdef readonly Destination owner
    cdef readonly list destinations
    cdef dict returned

    @cython.final
    @cython.locals(each=Destination, found=Destination)
    cdef Destination destination_of(self, key)
    @cython.locals(message=Message, reply=ReplyCore)
    cpdef take_back(self, Peer peer, tuple call)
    @cython.locals(proxy=Proxy)
    cpdef forward(self, tuple call)
    @cython.locals(message=Message, handler=Handler)
    cdef Message rebuild_tell(self, tuple call)
    @cython.locals(message=Message, reply=ReplyCore, proxy=Proxy)
    cpdef resend(self, key, peer, ident)
    @cython.locals(former=Peer, to=Destination)
    cpdef assign_destination(self, Proxy proxy)
