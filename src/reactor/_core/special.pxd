cimport cython

from reactor._core.handlers cimport Handler
from reactor._core.mailbox cimport Mailbox
from reactor._core.message cimport Message


@cython.final
cdef class Notice(Message):
    cdef object claim


cdef class Batch(Message):
    cdef list members

    @cython.locals(member=Message, index=Py_ssize_t)
    cdef returned(self, value)
    cdef objection_to(self, value)
    @cython.locals(member=Message, taken=bint)
    cdef bint raised(self, error) except -1


@cython.locals(member=Message, members=list, items=list, batch=Batch, _=long)
cdef Message batch_from(Message first, Mailbox mailbox)
cdef check_batch_arguments(Handler handler, tuple args)
