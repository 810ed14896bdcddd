cimport cython

from reactor.store._commit.engine cimport CommitBatch, Source
from reactor.store._entities.idle_states cimport IdleStates

cdef Py_ssize_t LARGE_GROUP


cdef class CommitWaiter:
    cdef settle(self, failure)


@cython.final
cdef class FutureWaiter(CommitWaiter):
    cdef object future


@cython.final
cdef class CommitWaiters:
    cdef readonly object store, loop
    cdef readonly Source source
    cdef readonly IdleStates idle_states
    cdef object context, queue, writers
    cdef readonly dict backlogs
    cdef object posted
    cdef bint is_running_posted
    cdef CommitBatch last_batch
    cdef list last_waiters

    cpdef run_posted(self)
    cdef wait(self, CommitBatch batch, CommitWaiter waiter)
    @cython.locals(batch=CommitBatch, group=list, waiter=CommitWaiter)
    cpdef settle(self)
