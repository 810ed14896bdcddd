cimport cython

from reactor._core.message cimport Message, ReplyCore


@cython.locals(following=list)
cpdef check(Message waiter)
@cython.locals(reply=ReplyCore)
cdef list blockers_of(Message handler)
@cython.locals(followed=list, blockers=list)
cdef bint can_go_on(Message handler, set path, set stuck, int depth) except -1
cdef str describe_cycle(Message handler)
