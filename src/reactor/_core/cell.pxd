cimport cython

from reactor._core cimport primitives, special
from reactor._core.handlers cimport ActorType, Handler
from reactor._core.mailbox cimport Mailbox
from reactor._core.message cimport Message, ReplyCore
from reactor._core.runner cimport Runner
from reactor._core.scheduler cimport ActorThread, RunQueue
from reactor._core.special cimport Batch, Notice

cdef int MAX_HAND_OFF_DEPTH, MAX_REENTERED
cdef object ABSENT


cdef class Cell(Runner):
    cdef readonly Cell parent
    cdef readonly ActorType kind
    cdef readonly Mailbox mailbox
    cdef readonly object host, name
    cdef readonly dict timers
    cdef public object policy, ref, steps, life
    cdef tuple args
    cdef public dict children
    cdef RunQueue queue
    cdef Handler last_handler
    cdef Py_ssize_t serial
    cdef public bint stopping, awaits_children
    cdef readonly bint is_entity
    cdef bint step_due, reports_rest, owes_turn

    cpdef construct(self)
    cpdef Cell find(self, key)
    cpdef Cell route(self, key)
    @cython.final
    @cython.locals(handler=Handler)
    cdef Handler resolve(self, method, bint is_current)
    @cython.final
    @cython.locals(message=Message, is_current=bint, target=Cell)
    cdef tell(self, key, method, first, second, tuple rest)
    @cython.locals(target=Cell, full=bint, posted=object, collect=object)
    cdef tell_from_afar(self, key, Message message)
    @cython.locals(message=Message, counted_in=Mailbox)
    cpdef collect(self, tuple posted)
    @cython.final
    @cython.locals(reply=ReplyCore)
    cdef take_posted(self, Message message)
    @cython.final
    @cython.locals(reply=ReplyCore, sending=Message, is_current=bint)
    cdef ReplyCore request(
        self, key, method, first, second, tuple rest, timeout, bint is_ask
    )
    @cython.final
    cdef accept(self, ReplyCore reply)
    @cython.locals(notice=Notice)
    cpdef notify(self, Handler handler, tuple args, context, claim, on_end)
    @cython.locals(victim=Message)
    cdef bint shed_for(self, Message message) except -1
    cdef shed(self, Message message)
    cdef refuse(self, Message message)
    @cython.locals(message=Message)
    cpdef refuse_queued(self)
    cpdef refuse_if_wanted(self, Message message)
    @cython.locals(message=Message)
    cdef Message own_message(self)
    @cython.locals(message=Message)
    cpdef stash_running(self)
    @cython.locals(message=Message)
    cpdef unstash(self)
    @cython.final
    cdef wake_for_message(self)
    cdef Message work_for(self, Cell child)
    cdef bint can_handle(self) except -1
    cdef handle_next(self)
    @cython.final
    @cython.locals(message=Message)
    cdef Message take_next(self)
    @cython.final
    cdef bint is_free(self) noexcept
    cdef bint has_work(self) except -1
    @cython.final
    cdef settle(self)
    cdef child_rests(self, Cell child)
    @cython.final
    cdef bint work_once(self) except -1
    @cython.locals(child=Cell, messages=list)
    cdef list under_way_below(self)
    cpdef call_hook(self, Handler handler, tuple args)
