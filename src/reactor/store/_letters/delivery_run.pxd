cimport cython

from reactor.store._backends cimport paging
from reactor.store._commit.engine cimport Source
from reactor.store._commit.inputs cimport SavedInputs
from reactor.store._commit.transactions cimport Transaction
from reactor.store._entities.owner cimport Owner

cdef object now, running_loop
cdef frozenset IMMUTABLE


@cython.final
cdef class DeliveryRun:
    cdef readonly object actor, store, table, reminder
    cdef readonly Owner entity
    cdef readonly Source source
    cdef public long epoch
    cdef readonly Py_ssize_t limit, max_bytes, page_bytes
    cdef readonly list rows
    cdef readonly bint is_trial
    cdef Transaction last
    cdef double deadline
    cdef public Py_ssize_t handled
    cdef public object erasures
    cdef public SavedInputs inputs
    cdef public bint may_retry, has_called
    cdef public Transaction first

    cpdef take_page(self, list rows)
    cpdef advance_from_memory(self)
    @cython.locals(rows=list, row=tuple)
    cpdef advance(self)
    @cython.locals(entity=Owner, transaction=Transaction, inputs=SavedInputs)
    cdef bint handle_at_once(self, tuple row) except -1
    cpdef bint has_expired(self) except -1
    cpdef end_letter(self, Transaction transaction, tuple row, ending)
    cpdef call_handler(self, tuple row, content)
    cpdef call(self, content, name, method, tuple args)
    @cython.locals(last=Transaction)
    cpdef answer(self, report)


cdef bint _can_submit(Transaction transaction) except -1
