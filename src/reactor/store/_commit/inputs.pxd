cimport cython

from reactor.store._commit.transactions cimport Transaction
from reactor.store._redo.method_profiles cimport profile_of

cdef object UNKNOWN, PLAIN, ASYNC, TABLES


@cython.final
cdef class SavedInputs:
    cdef object function
    cdef tuple method_args
    cdef readonly tuple args
    cdef readonly object attributes
    cdef bint has_run, is_async
    cdef Transaction first

    cpdef before_call(self, Transaction first)
    cpdef before_await(self, Transaction first)
    cpdef before_submit(self, Transaction first)
    @cython.locals(first=Transaction)
    cpdef leave_turn(self)
    cpdef release(self, Transaction first)


cpdef save_attributes(Transaction transaction, method, tuple args)
cpdef bint needs_right_of_way(Transaction transaction) except -1
