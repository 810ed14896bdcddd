cimport cython

from reactor._core.actors.handlers cimport ActorType, Handler
from reactor._core.messaging.message cimport Message, Recipient, ReplyCore
from reactor._core.messaging.refcore cimport RefCore


cdef class OnceCore:
    cdef RefCore _ref
    cdef object _extension, _token

    @cython.final
    @cython.locals(kind=ActorType, handler=Handler)
    cdef tuple _message(self, method, tuple args, dict keywords, bint is_ask)


cdef class Resender(Recipient):
    cdef object extension, send, context
    cdef readonly ReplyCore attempt, reply
    cdef bint is_sharded
    cdef Py_ssize_t losses, resends

    cdef prepare_reply(self, ReplyCore reply, ReplyCore first)
    @cython.locals(attempt=ReplyCore)
    cdef bint may_resend(self) except -1
    cdef give_error(self)
    cdef forget(self)
    cdef hand_off(self, ReplyCore reply)
    cdef withdraw(self, ReplyCore reply)
    cdef list blockers(self, ReplyCore reply)
    cdef bint needs_all(self, ReplyCore reply) except -1
    cdef check_for_deadlock(self, Message waiter)
