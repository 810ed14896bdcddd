cimport cython

from reactor.store._redo.method_profiles cimport MethodProfile
from reactor.store._entities.owner cimport Owner
from reactor.store._commit.transactions cimport Transaction, is_store_failure

cdef object set_current, defer_outcome, defer_reply, PLAIN, KeywordNames
cdef frozenset IMMUTABLE

cpdef finish_message(actor, Transaction transaction)


@cython.final
cdef class PlainHandler:
    cdef object method, entity_of
    cdef MethodProfile profile

    @cython.locals(entity=Owner, transaction=Transaction, must_save=bint)
    cdef run(self, actor, tuple args)
