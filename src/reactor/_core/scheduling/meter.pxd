cimport cython

from reactor._core.scheduling cimport primitives
from reactor._core.actors.handlers cimport Handler

cdef double[16] BOUNDS
cdef double FREQUENT_GAP
cdef int BUCKETS, MAX_SAMPLING_GAP


@cython.final
cdef class Sampling:
    cdef int meters
    cdef object lock

    @cython.locals(weight=int, now=double, is_frequent=bint)
    cdef int weigh(self, Handler handler) noexcept


cdef Sampling SAMPLING

cpdef Sampling process_sampling()


@cython.final
cdef class Timings:
    cdef readonly long long[17] counts
    cdef readonly double sum

    @cython.locals(index=int)
    cpdef void add(self, double seconds, int weight) noexcept


@cython.final
cdef class MethodMeter:
    cdef readonly object actor, method
    cdef readonly long long messages, errors, streams_opened, streams_closed, stream_items
    cdef readonly Timings durations, waits


@cython.final
cdef class Traffic:
    cdef readonly long long opened, closed, received, sent


@cython.final
cdef class Meter:
    cdef readonly dict methods, traffic, events
    cdef object last_series, lock
    cdef MethodMeter last
    cdef readonly Timings lags

    cdef MethodMeter of(self, Handler handler)
    cdef MethodMeter add_method(self, Handler handler)
