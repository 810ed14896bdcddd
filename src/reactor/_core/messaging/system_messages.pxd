cimport cython

from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.mailbox cimport Mailbox
from reactor._core.messaging.message cimport Message, ReplyCore


@cython.final
cdef class SystemMessage(Message):
    cdef object claim, on_end


cdef class MessageBatch(Message):
    cdef list members

    @cython.locals(member=Message, taken=bint)
    cdef bint raised(self, error) except -1
    @cython.locals(member=Message)
    cdef list lost_items(self)


@cython.locals(reply=ReplyCore)
cdef bint _is_ask(Message message) except -1
@cython.locals(member=Message, members=list, items=list, batch=MessageBatch, _=long)
cdef Message batch_from(Message first, Mailbox mailbox, tracer)
@cython.locals(message=Message)
cdef list still_wanted(list messages)
cdef check_batch_arguments(Handler handler, tuple args)
@cython.locals(batch=MessageBatch)
cdef bint is_batch_with(Message running, Message member) except -1
