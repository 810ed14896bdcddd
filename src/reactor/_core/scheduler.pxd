cimport cython

from reactor._core cimport primitives
from reactor._core.inbox cimport Inbox
from reactor._core.long_waits cimport LongWaits

cdef double ACTOR_SLICE, PHASE_BUDGET, STAY_AWAKE
cdef object Task, current_task


cdef class Runnable:
    cdef bint queued

    cdef run(self)


@cython.final
cdef class RunQueue:
    cdef list items
    cdef Py_ssize_t taken

    cdef Py_ssize_t size(self) except -1
    cdef push(self, Runnable item)
    @cython.locals(item=Runnable)
    cdef Runnable pop(self)


@cython.final
cdef class ActorThread:
    cdef readonly object loop, io, dead_letters, context, operations, clock
    cdef readonly Inbox inbox
    cdef readonly bint forked
    cdef unsigned long ident
    cdef LongWaits long_waits
    cdef dict suspended
    cdef object starting, starting_coroutine
    cdef public Py_ssize_t offloaded
    cdef RunQueue channel_actors, state_actors, flushes
    cdef double state_share, time, deadline, io_ended, blamed_until
    cdef int depth, watched, naps_owed
    cdef Py_ssize_t spawned, spare_count
    cdef object spare_message
    cdef dict task_options
    cdef bint turn_requested, in_turn, backlog_served, staying_awake, submit_requested
    cdef object requested_turn_callback, stay_awake_callback, poll, submit

    cpdef bint is_current(self) except -1
    cpdef catch_up(self)
    cdef schedule(self, RunQueue queue, Runnable item)
    cdef request_turn(self)
    cdef submit_io(self)
    cdef bint slice_spent(self) noexcept
    cdef void read_time(self) noexcept
    cpdef running_message(self)
    cdef bint may_continue(self) except -1
    cpdef start_task(self, coroutine, context)
    @cython.locals(budget=double, start=double, work=Py_ssize_t)
    cdef turn(self, bint readable)
    @cython.locals(end=double)
    cdef run_actors(self, RunQueue queue, double budget)
    @cython.locals(_=Py_ssize_t)
    cdef flush(self)
