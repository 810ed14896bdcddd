cimport cython

from reactor._core cimport primitives
from reactor._core.cell cimport Cell
from reactor._core.handlers cimport Handler
from reactor._core.message cimport Message, ReplyCore
from reactor._core.scheduler cimport RunQueue
from reactor.net._connection cimport Connection, Consumer

cdef int NEW, OPEN, INPUT_ENDED, HALF_OPEN, OVER
cdef object NOTHING

cdef class Call
cdef class Session


@cython.final
cdef class Hooks:
    cdef Handler on_open, on_message, on_eof, on_close
    cdef Call spare_call


@cython.final
cdef class Call(Message):
    cdef Session session
    cdef object value
    cdef bint over, failed

    cdef clear(self)


@cython.final
cdef class Session(Consumer):
    cdef Cell cell
    cdef RunQueue ready
    cdef Hooks hooks
    cdef readonly Connection connection
    cdef readonly bint accepted
    cdef Call first, last
    cdef object codec, context, channel, messages, upcoming, error, timer
    cdef Py_ssize_t window, inflight
    cdef int stage
    cdef bint running, draining, closing, writes_ended, muted, replied

    cdef bint step(self) except -1
    cdef next_message(self)
    cdef bint must_wait_for_peer(self) except -1
    cdef bint step_without_input(self) except -1
    cdef bint step_to_close(self) except -1
    @cython.locals(call=Call)
    cdef call(self, Handler handler, argument)
    cdef completed(self, Call call)
    @cython.locals(call=Call)
    cpdef interrupt_calls(self)
    cdef bint takes_no_writes(self) noexcept
    cdef bytes encode(self, message)
    cdef reply(self, message)
    cdef write(self, message)
    cdef send(self, message, ReplyCore reply)
