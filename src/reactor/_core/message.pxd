cimport cython

from reactor._core cimport primitives
from reactor._core.handlers cimport Handler
from reactor._core.scheduler cimport ActorThread, Runnable

cdef int PENDING, SUCCEEDED, FAILED
cdef object finished, finished_later, wait_here

cdef class ReplyCore


cdef class Recipient(Runnable):
    cdef hand_off(self, ReplyCore reply)
    cdef withdraw(self, ReplyCore reply)


cdef class Message:
    cdef Handler handler
    cdef tuple args
    cdef object context
    cdef Message next
    cdef readonly bint interrupted

    @cython.final
    cdef prepare(self, Handler handler, tuple args, context)
    cdef bint is_unwanted(self) except -1
    cdef returned(self, value)
    cdef bint raised(self, error) except -1
    cdef bint refused(self, error) except -1


@cython.final
cdef class ReplyCore(Message):
    cdef readonly ActorThread thread
    cdef Recipient recipient
    cdef bint is_ask
    cdef public bint given_up
    cdef int state
    cdef double deadline
    cdef object value, future, timer, unclaimed, steps
    cdef list callbacks

    cdef begin(self, ActorThread thread)
    cpdef succeed(self, value)
    cdef finish(self, int state, value)
    cpdef outcome(self)
    cpdef bint done(self) noexcept
