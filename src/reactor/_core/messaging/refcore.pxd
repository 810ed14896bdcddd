cimport cython

from reactor._core.messaging cimport keyword_verbs, outboxes, system_messages
from reactor._core.scheduling cimport primitives
from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport Handler
from reactor._core.messaging.outboxes cimport OutboxUse
from reactor._core.messaging.message cimport joined

cdef object ABSENT, KeywordNames, partial
cdef OutboxUse OUTBOX_USE


cdef class RefCore:
    cdef Cell _cell
    cdef object _key


@cython.locals(handler=Handler, is_usual=bint)
cdef check_timeout(Cell cell, str verb, method, first, second, tuple rest, timeout)
cdef checked_timeout(Cell cell, str verb, method, tuple args, timeout)
cpdef tell_with_keywords(RefCore ref, method, first, second, tuple rest)
cpdef send_with_keywords(RefCore ref, method, first, second, tuple rest)
cpdef ask_with_keywords(RefCore ref, method, first, second, tuple rest)
@cython.locals(handler=Handler, known=frozenset)
cdef bint is_ordinary(Cell cell, method, tuple rest) except -1
cdef call_in_general(RefCore ref, str verb, method, tuple args)
@cython.locals(known=frozenset)
cpdef check_keywords(Handler handler, tuple args)
@cython.locals(ref=RefCore, told=Py_ssize_t, is_held=bint, has_keywords=bint)
cpdef tell_all(dict methods, tuple args, dead_letters)
@cython.locals(tell=outboxes.Tell)
cdef outboxes.Tell held_tell(RefCore ref, str verb, method, tuple args)
cdef tuple address_of(RefCore ref)
