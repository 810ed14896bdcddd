cimport cython

from reactor._core.message cimport Message, ReplyCore


@cython.final
cdef class Mailbox:
    cdef readonly Py_ssize_t capacity, size
    cdef Py_ssize_t posted, collected
    cdef Message head, tail
    cdef object line

    cdef bint is_full(self) noexcept
    cdef push(self, Message message)
    cdef offer(self, ReplyCore reply)
    cdef admit(self, ReplyCore reply)
    cdef withdraw(self, ReplyCore reply)
    @cython.locals(message=Message)
    cdef Message pop(self)
    @cython.locals(reply=ReplyCore)
    cdef advance_line(self)
    cdef list take_all(self)
