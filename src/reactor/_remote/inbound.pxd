cimport cython

from reactor._core.scheduling cimport primitives
from reactor._remote cimport streams
from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._core.scheduling.scheduler cimport ActorThread
from reactor._remote.link cimport Encoding, PeerLink
from reactor._remote.peer cimport Peer
from reactor._remote.proxy cimport Forwarder, Proxy

cdef int STOP_PENDING
cdef int CALL, JOB, RESULT, FAILURE, CREDIT, CANCEL, RETURNED, ITEMS, MORE, CALL_FIELDS
cdef object ABSENT

cdef class RemoteDelivery
cdef class RemoteTell


cdef class Inbound:
    cdef object node, context
    cdef readonly Peer peer
    cdef PeerLink link
    cdef ActorThread thread
    cdef Encoding encoding
    cdef dict cells, serving
    cdef bint keeps_calls

    @cython.locals(operation=int, proxy=Proxy)
    cpdef receive(self, tuple record)
    @cython.locals(reply=ReplyCore)
    cdef take_result(self, number, payload)
    @cython.locals(reply=ReplyCore)
    cdef take_failure(self, number, error, bint is_unreported)
    cdef answer(self, tuple record)
    cdef credit(self, flow)
    @cython.locals(
        cell=Cell, handler=Handler, delivery=RemoteDelivery, tell=RemoteTell, reply=ReplyCore,
        is_here=bint, args=tuple,
    )
    cdef take_call(self, tuple record, bint is_job)
    @cython.locals(reply=ReplyCore, delivery=RemoteDelivery)
    cdef take_request(self, number, service, payload)


cdef class RemoteDelivery:
    cdef Inbound inbound
    cdef ReplyCore reply
    cdef object flow, number, call
    cdef bint is_job, is_request

    cdef prepare(self, Inbound inbound, flow, number, bint is_job)
    @cython.locals(reply=ReplyCore, target=Cell)
    cdef offer(self, Cell cell, key)
    cdef credit(self)


cdef class RemoteTell(Message):
    cdef Inbound inbound
    cdef object flow, call
    cdef bint is_job

    cdef credit(self)


cpdef _offer(RemoteDelivery delivery, Cell cell, key)
@cython.locals(target=Cell, reply=ReplyCore)
cpdef _queue(RemoteTell tell, Cell cell, key)
cpdef _credit_after_wait(RemoteTell tell, ReplyCore reply, bint sheds)
cdef context_for(ActorThread thread, base, tuple call)
@cython.locals(known=Handler)
cpdef Handler handler_named(Cell cell, name)
