cimport cython

from reactor._core.scheduling.mutex cimport Mutex
from reactor.tasks._coroutines cimport CoroutineTasks
from reactor.tasks._work cimport Work

cdef Py_ssize_t MAX_UNFINISHED


@cython.final
cdef class ThreadPool:
    cdef str name
    cdef readonly object threads, ready
    cdef readonly Py_ssize_t serving
    cdef readonly Py_ssize_t size
    cdef bint thread_starting

    cdef bint needs_thread(self) except -1


@cython.final
cdef class Dispatcher:
    cdef readonly CoroutineTasks coroutines
    cdef object start_on_actor_thread, on_drained
    cdef Mutex lock
    cdef readonly dict pools
    cdef dict key_queues
    cdef readonly Py_ssize_t unfinished
    cdef readonly bint closed

    @cython.locals(must_wait=bint)
    cpdef submit(self, Work work)
    @cython.locals(pool=ThreadPool, needed=bint)
    cdef start(self, Work work)
    @cython.locals(following=Work)
    cpdef done(self, Work work)
    @cython.locals(work=Work, following=Work, needed=bint)
    cpdef serve(self, ThreadPool pool)
    cdef Work finish_and_take_next(self, Work work)
    cdef report_if_drained(self)


cpdef _done(Dispatcher dispatcher, Work work)
