cimport cython

from reactor.store._commit.waiters cimport CommitWaiters
from reactor.store._commit.engine cimport CommitBatch, Source
from reactor.store._tables.records cimport Record

cdef Py_ssize_t MAX_PENDING, LARGE_STATE


cdef class Owner:
    cdef readonly CommitWaiters waiters
    cdef public Record record
    cdef public long epoch
    cdef public bint is_known_stored, is_unloaded
    cdef readonly bint is_running
    cdef public object claim, outgoing, lifetime, changed_at
    cdef readonly Py_ssize_t pending
    cdef readonly CommitBatch last_batch
    cdef readonly set actions

    @cython.final
    @cython.locals(source=Source)
    cdef bint is_ready(self) except -1
    @cython.locals(size=Py_ssize_t)
    @cython.final
    cdef count_state(self)
    @cython.locals(source=Source)
    cpdef bint needs_load(self) except -1
    cpdef bint is_full(self) except -1
