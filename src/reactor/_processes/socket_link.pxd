cimport cython

from reactor._core.scheduling cimport primitives
from reactor._core.scheduling.scheduler cimport ActorThread
from reactor._processes.pickling cimport Pickling
from reactor._remote.inbound cimport Inbound
from reactor._remote.link cimport PeerLink
from reactor.net._connection cimport Connection
from reactor.net._link cimport Consumer

cdef Py_ssize_t HEADER_SIZE, READ_SIZE
cdef double SPIN_BELOW, EXTRA_SPIN
cdef object pack_header, unpack_header, dumps, loads

cdef class SegmentReader


cdef class Poller:
    cdef ActorThread thread
    cdef object poll_transport
    cdef readonly bint polling


cdef class SocketLink(PeerLink):
    cdef readonly Connection connection
    cdef SegmentReader reader
    cdef object on_end, keep_buffer
    cdef Inbound inbound
    cdef list buffers, arrived
    cdef Py_ssize_t dispatched
    cdef public Pickling encoding
    cdef object sent_version

    @cython.locals(connection=Connection, queued=bint, is_idle=bint, size=Py_ssize_t)
    cpdef transmit(self, list batch)
    cpdef bint has_ended(self) except -1
    cpdef bint has_input(self) except -1
    cpdef dispatch(self)


cdef class SegmentReader(Consumer):
    cdef SocketLink link
    cdef bytes partial_header
    cdef object segment
    cdef bint segment_is_buffer
    cdef Py_ssize_t filled
    cdef list buffers

    @cython.locals(connection=Connection, thread=ActorThread)
    cpdef notify(self)
    @cython.locals(link=SocketLink, thread=ActorThread)
    cdef run(self)
    @cython.locals(
        start=Py_ssize_t, end=Py_ssize_t, word=Py_ssize_t, size=Py_ssize_t, is_buffer=bint
    )
    cdef split(self, bytes data)
    @cython.locals(count=Py_ssize_t)
    cdef Py_ssize_t fill(self, bytes data, Py_ssize_t start) except -1
    cdef take_batch(self, data)
