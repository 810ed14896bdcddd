cimport cython

from reactor._core.message cimport ReplyCore
from reactor._core.scheduler cimport ActorThread, Runnable
from reactor.net._outbound cimport Outbound
from reactor.net._pages cimport PagePool

cdef Py_ssize_t MIN_READ, MAX_READ, HIGH_WATER


cdef class Consumer(Runnable):
    cpdef notify(self)


@cython.final
cdef class Connection(Runnable):
    cdef readonly ActorThread thread
    cdef readonly Outbound outbound
    cdef readonly object sock, peer, options, error
    cdef readonly bint peer_ended, shut, released
    cdef Consumer consumer
    cdef object registration, flush_batch, connecting, senders, linger
    cdef bytes unread
    cdef Py_ssize_t read_size, small_reads, write_limit, high_water, awaited
    cdef long long admitted
    cdef bint cut_short, reading, wants_input, flushing, stalled, ending, is_closed

    cdef notify(self)
    cdef set_reading(self, bint reading)
    cpdef received(self, bytes data)
    @cython.locals(size=Py_ssize_t)
    cdef adapt_read_size(self, Py_ssize_t count)
    cdef bytes take_input(self)
    cdef bint is_full(self) noexcept
    @cython.locals(had_room=bint)
    cdef write(self, bytes data)
    @cython.locals(behind=cython.longlong)
    cdef bint is_over_limit(self) except -1
    @cython.locals(size=Py_ssize_t)
    cdef send(self, bytes data, ReplyCore reply)
    @cython.locals(count=Py_ssize_t)
    cdef bint flush_once(self) except -1
    cdef progress(self, Py_ssize_t count)


@cython.final
cdef class _Discount:
    cdef Connection connection
    cdef Py_ssize_t count
