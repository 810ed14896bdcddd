cimport cython

from reactor._core.scheduling cimport primitives


@cython.final
cdef class ActorExtras:
    cdef public object policy, worker, owned, hook_task
    cdef public dict timers
    cdef public list stash
