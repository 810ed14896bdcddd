cimport cython

from reactor.store._commit.waiters cimport CommitWaiters, CommitWaiter
from reactor.store._commit.engine cimport CommitBatch, Source
from reactor.store._entities.owner cimport Owner
from reactor.store._tables.records cimport Record

cdef int RUNNING, COMMITTING, COMMITTED, ROLLED_BACK
cdef bint IS_COMPILED
cdef object running_loop


@cython.final
cdef class TableUse:
    cdef readonly double began_at
    cdef public object order, first_scan, restart, contended
    cdef readonly dict versions, written

    @cython.locals(record=Record)
    cdef note_versions(self, dict records)


cdef class Transaction(CommitWaiter):
    cdef readonly CommitWaiters waiters
    cdef readonly Owner owner
    cdef readonly TableUse tables
    cdef readonly object actor, ticket, failure, future
    cdef public long epoch
    cdef int phase
    cdef readonly bint is_pending
    cdef public bint may_share, has_undone_savepoint
    cdef public dict records, letters
    cdef readonly list effects
    cdef readonly set actions
    cdef public object value, error, answer, claim, journal, clearing
    cdef public object outgoing, attributes, asks, turn, asking_turns, undoing, child_calls

    @cython.final
    cdef prepare(self, CommitWaiters waiters, Owner owner, actor)
    cpdef bint is_running(self) noexcept
    cpdef check_task(self)
    cdef bint is_in_undone_savepoint(self) except -1
    cpdef add(self, effect)
    cdef add_letter(self, list letter, tell)
    cpdef write_letter(self, name, change)
    @cython.locals(changes=list, owner=Owner, source=Source, batch=CommitBatch)
    cpdef submit(self)
    @cython.final
    cdef void end_running(self) noexcept
    @cython.locals(owner=Owner, source=Source)
    @cython.final
    cdef bint has_seen_only_stored(self) except -1
    @cython.locals(record=Record)
    @cython.final
    cdef collect(self, list changes)
    @cython.locals(record=Record)
    cdef roll_back(self)
    @cython.locals(owner=Owner)
    cdef settle(self, failure)
    @cython.locals(effects=list)
    cdef confirm_effects(self)
    cdef give_answer(self)
    cpdef outcome(self)


cpdef bint is_store_failure(error) except -1
@cython.locals(found=Transaction)
cpdef current(store)
cpdef _add_letter(Transaction transaction, list letter, tell)
