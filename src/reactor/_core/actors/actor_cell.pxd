cimport cython

from reactor._core.actors cimport batch_results, batch_waits, task_driver
from reactor._core.messaging cimport outboxes
from reactor._core.scheduling cimport metering, primitives
from reactor._core.actors.base_cell cimport BaseCell
from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport ActorType, Handler
from reactor._core.actors.extras cimport ActorExtras
from reactor._core.actors.task_driver cimport TaskDriver
from reactor._core.messaging.message cimport Message, ReplyCore
from reactor._core.messaging.system_messages cimport MessageBatch, SystemMessage
from reactor._core.scheduling.scheduler cimport ActorThread

cdef int NEW, RUNNING, STOP_PENDING, DRAINING, MAX_REENTERED, SPARE_MESSAGES
cdef double SLOW_HANDLER
cdef object ABSENT, SUSPENDED, on_this_thread, run_and_report, task_done, task_result

cdef class ActorCell


cdef class GroupCell(Cell):
    cdef Message message_for(self, ActorCell child)
    cdef on_child_idle(self, ActorCell child)


cdef class ActorCell(Cell):
    cdef public object instance
    cdef ActorExtras extras
    cdef readonly dict overlapping
    cdef readonly Py_ssize_t handled
    cdef public double worked
    cdef Message current
    cdef int reentered
    # A byte each, so that they fit in the padding.
    cdef readonly unsigned char is_entity
    cdef unsigned char offloads_next, shared_is_next, reports_to_parent

    @cython.final
    cdef int set_up_actor(
        self, ActorThread thread, BaseCell parent, ActorType kind, tuple args, name,
        Py_ssize_t capacity,
    ) except -1
    @cython.final
    cdef ActorExtras own_extras(self)
    cpdef construct(self)
    @cython.locals(group=GroupCell)
    cdef handle_next(self)
    @cython.locals(group=GroupCell)
    cdef int on_idle(self) except -1
    cpdef call_hook(self, Handler handler, tuple args)
    @cython.locals(running=Message)
    cdef bint is_calling(self) except -1
    @cython.locals(notice=SystemMessage)
    cpdef notify(self, Handler handler, tuple args, context, claim, on_end)
    @cython.locals(message=Message)
    cpdef unstash(self)
    @cython.final
    cdef bint is_free(self) noexcept
    @cython.final
    @cython.locals(start=double, worked=double)
    cdef deliver(self, Message message)
    @cython.final
    @cython.locals(driver=TaskDriver)
    cdef call(self, Handler handler, Message message)
    cdef offload(self, Message message)
    @cython.final
    cdef call_in_hook_task(self, hooks, Message message)
    cdef await_returned(self, Message message, awaitable)
    @cython.final
    @cython.locals(done=bint)
    cdef start_task(self, Message message, call, bint reports)
    @cython.final
    cdef start_pooled_task(self, TaskDriver driver, Message message)
    @cython.final
    cdef suspend(self, Message message, task, bint exclusive)
    @cython.final
    cdef int add_overlapping(self, Message message) except -1
    @cython.final
    cdef int remove_overlapping(self, Message message) except -1
    cdef make_current(self, Message message)
    cdef report_slow(self, Handler handler, double start)
    cdef bint report_if_slow(self, Handler handler, double seconds) except -1
    @cython.final
    cdef int release(self, Message message) except -1
    @cython.final
    cdef int leave_if_forked(self, error) except -1
    @cython.locals(ended=TaskDriver)
    cdef on_pooled_task_end(self, driver, Message message, value, error)
    cpdef on_task_returning(self, Message message, value)
    cpdef on_task_raising(self, Message message, error)
    cpdef on_hook_end(self, Message message, error)
    @cython.locals(message=Message)
    cpdef on_task_done(self, task)
    cdef handler_ended(self)
    @cython.locals(following=Message, chooses_alone=bint)
    cdef continue_after(self, context)
    @cython.final
    cdef int handler_returned(self, Message message, value) except -1
    @cython.final
    @cython.locals(batch=MessageBatch)
    cdef conclude(self, Message message, value)
    @cython.locals(batch=MessageBatch)
    cdef handler_failed(self, Message message, error)
    cpdef interrupt(self, Message message)
