cimport cython

from reactor.store._commit.known_tells cimport KnownTells
from reactor.store._commit.wakeups cimport Wakeups

cdef Py_ssize_t TABLE, KEY, EXPECTED, VERSION, SCHEMA, DATA, DUE, CHANGE_OVERHEAD
cdef double FOR_EVER
cdef object APPEND, CACHED, DATED, TELL_TABLES, now


@cython.final
cdef class CommitBatch:
    cdef public dict changes
    cdef public list letters
    cdef object order
    cdef public Py_ssize_t size
    cdef readonly set listeners
    cdef readonly object error
    cdef readonly bint wanted, done

    cpdef finish(self, error)


cdef class Source:
    cdef public long epoch
    cdef public double fresh_until
    cdef public bint is_remote
    cdef public object claims, contention
    cdef public Py_ssize_t pending_bytes, max_pending_bytes

    cpdef bint is_congested(self) noexcept
    cpdef count_pending(self, list changes)
    @cython.final
    cdef bint is_fresh(self) except -1
    cpdef commit(self, list changes, long epoch, ticket, claim)
    cpdef list tells_in_memory(self, table, recipient, Py_ssize_t limit, Py_ssize_t max_bytes)


cdef class Engine(Source):
    cdef readonly bint periodic
    cdef Py_ssize_t cache_size, backlog, cached_bytes, max_cached_bytes
    cdef readonly object lock, cache, readers, holds
    cdef readonly Wakeups wakeups
    cdef readonly KnownTells tells
    cdef object acquire, release
    cdef public CommitBatch open, writing
    cdef public object sequence, refusal, on_letters
    cdef public bint closed
    cdef public long long commits
    cdef public list requests

    @cython.locals(batch=CommitBatch)
    cpdef commit(self, list changes, long epoch, ticket, claim)
    @cython.locals(change=list, earlier=list, latest=dict)
    cdef check(self, list changes, long epoch, ticket)
    @cython.locals(earlier=list, is_appended=bint, may_be_letter=bint)
    cpdef apply(self, list change, CommitBatch batch, bint may_be_cached)
    cpdef CommitBatch take_open_batch(self)
    cpdef number(self, list change)
    cpdef announce(self, CommitBatch batch)
    cpdef list tells_in_memory(self, table, recipient, Py_ssize_t limit, Py_ssize_t max_bytes)
    cpdef cache_row(self, address, row)


cdef Py_ssize_t _length(data) except -1
cdef Py_ssize_t _size_of(list change) except -1
