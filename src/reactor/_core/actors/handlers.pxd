cimport cython


cdef class Absent:
    pass


@cython.final
cdef class Handler:
    cdef readonly object name, wire_name, method, function, cls, options, parameters
    cdef frozenset keywords
    cdef bint has_timeout
    cdef readonly bint is_async, is_stream, exclusive, reentrant, cancellable, is_hook
    cdef readonly long priority, batch_limit
    cdef bint suspends, is_metered
    cdef double seconds, sampled_at
    cdef int unsampled, sampling_gap, plain_calls
    cdef object actor, series, plain, wrapped


@cython.final
cdef class ActorType:
    cdef readonly object cls, cell_type, constructor
    cdef readonly Handler on_start, on_stop, on_terminated
    cdef bint waits_for_batches
    cdef dict by_name, messages, own_calls, streams

    @cython.locals(handler=Handler)
    cpdef Handler resolve(self, method)
    @cython.locals(handler=Handler)
    cpdef Handler resolve_own(self, method)


@cython.locals(kind=ActorType)
cpdef wrap_all(base, wrapper)
