cimport cython

from reactor._core cimport primitives
from reactor._core.handlers cimport ActorType, Handler
from reactor._core.mailbox cimport Mailbox
from reactor._core.message cimport Message, Recipient, ReplyCore
from reactor._core.scheduler cimport ActorThread, RunQueue

cdef int MAX_HAND_OFF_DEPTH, SPARE_MESSAGES
cdef bint EAGER_TASKS
cdef object UNSET, run_and_report, task_done, task_result


cdef class Cell(Recipient):
    cdef readonly ActorThread thread
    cdef readonly Cell parent
    cdef readonly ActorType kind
    cdef readonly Mailbox mailbox
    cdef readonly object host, name
    cdef readonly dict tasks
    cdef readonly bint busy
    cdef public object instance, ref, steps, life
    cdef public tuple args
    cdef public dict children
    cdef public bint stopping
    cdef RunQueue queue
    cdef object last_method
    cdef Handler last_handler
    cdef Py_ssize_t serial
    cdef bint step_due

    cpdef build(self)
    @cython.final
    cdef Handler resolve(self, method)
    @cython.final
    @cython.locals(message=Message, is_current=bint)
    cdef tell(self, method, tuple args)
    @cython.final
    cdef recycle(self, Message message)
    cdef tell_from_afar(self, Message message)
    cpdef collect(self, Message message)
    @cython.final
    cdef offer(self, ReplyCore reply)
    cpdef accept(self, ReplyCore reply)
    cdef refuse(self, Message message)
    @cython.locals(message=Message)
    cpdef refuse_queued(self)
    @cython.final
    cdef wake_for_message(self)
    cdef bint has_work(self) except -1
    @cython.final
    cdef settle(self)
    @cython.final
    @cython.locals(reports=bint, is_async=bint)
    cdef deliver(self, Message message)
    cpdef call_hook(self, Handler handler)
    cdef suspend(self, task, Message message, bint reports)
    @cython.locals(message=Message)
    cdef Message release(self, task)
    cdef handler_failed(self, Message message, error)
    cdef cut_short(self, Message message)
    @cython.locals(message=Message)
    cpdef interrupt(self, task)


cdef ReplyCore as_send(Cell cell, Message message)
