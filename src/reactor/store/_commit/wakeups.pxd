cimport cython

from reactor.store._commit cimport spinning

cdef double IDLE_SPIN, PASS_SPIN, ROW_SECONDS, QUICK_SYNC, SYNC_DRIFT
cdef int LEAST_BACKOFF, MOST_BACKOFF, WOKEN, PASSED
cdef object now


@cython.final
cdef class Backoff:
    cdef int left, after_failure

    cdef bint may_spin(self) noexcept
    cdef void note_spin(self, bint has_succeeded) noexcept


@cython.final
cdef class Wakeups:
    cdef readonly object queue
    cdef bytearray flags
    cdef bint is_spinning
    cdef double woken_at, last_idle, last_pass, sync_seconds
    cdef Backoff thread_backoff, loop_backoff

    cpdef wake(self)
    cpdef wake_and_spin(self)
    cpdef wake_and_pause(self)
    cpdef note_write(self, Py_ssize_t rows, double seconds)
    @cython.locals(ended=double)
    cpdef wait(self, double until)
    cpdef bint take(self) except -1
