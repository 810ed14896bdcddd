cimport cython

from reactor.store._commit.transactions cimport Transaction
from reactor.store._entities.handling cimport PlainHandler
from reactor.store._once.token_filter cimport TokenFilter

cdef object current_transaction, data_of, first_version
cdef frozenset IMMUTABLE
cdef Py_ssize_t TOKEN_END, DIGEST_END


@cython.final
cdef class OnceHandler:
    cdef PlainHandler for_any_token, for_new_token


cdef class ResultKeeper:
    cdef object name, adapter
    cdef dict codecs

    @cython.locals(tokens=TokenFilter, key=bytes)
    cpdef call(self, actor, bytes stamp, tuple args, dict keywords)
    cpdef run_method(self, actor, tuple args, dict keywords)
    @cython.locals(transaction=Transaction, tokens=TokenFilter)
    cpdef keep(self, actor, entity, bytes key, bytes stamp, value)
    cpdef tuple codecs_of(self, cls)
