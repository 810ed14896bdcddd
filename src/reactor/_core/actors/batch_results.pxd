cimport cython

from reactor._core.scheduling cimport metering
from reactor._core.actors.cell cimport Cell
from reactor._core.messaging.message cimport Message
from reactor._core.messaging.system_messages cimport MessageBatch

cdef object Failed


@cython.locals(count=Py_ssize_t)
cdef list results_in(MessageBatch batch, value)
cdef bint _has_positions(value, Py_ssize_t count) except -1
@cython.locals(member=Message, index=Py_ssize_t)
cdef share_out(Cell cell, MessageBatch batch, list results)
cdef _fail_item(Cell cell, Message member, error)
