# cython: language_level=3, binding=False, auto_pickle=False, freethreading_compatible=True
"""io_uring behind the SPI.

Completions are taken in two steps. `collect` notes each in its registration, gives its buffer
back and calls nobody, so it is safe anywhere. `poll` and `submit` then make the callbacks.
"""

include "sockets.pxi"
include "datagrams.pxi"
include "ring.pxi"

from collections import deque


cdef extern from "<errno.h>":
    enum:
        ECANCELED, ENOBUFS


cdef extern from "<poll.h>":
    enum:
        POLLRDHUP


cdef enum:
    SOCKETS_PER_POLL = 128
    BYTES_PER_POLL = 128 * 1024  # what a turn reads should be in the cache when it is written


# A socket has at most one request of each kind. Its `user_data` is the registration's address
# plus the kind; 0 is for requests whose result does not matter.
cdef enum Kind:
    RECEIVE, ACCEPT, WRITABLE  # multishot: these run until they are cancelled or fail
    READABLE, HANG_UP, ERROR, SEND

cdef enum:
    KIND_MASK = 7
    MULTISHOT = 1 << RECEIVE | 1 << ACCEPT | 1 << WRITABLE


@cython.final
cdef class UringHandler:
    cdef Ring ring
    cdef object request_submit
    cdef bint submit_requested, calling_back
    cdef list flooded  # the streams that have had too much in this `collect`
    cdef set registrations  # owns each for as long as the kernel has its address
    cdef object due  # a queue of the registrations that have news for `poll`
    cdef list sent  # the streams whose SEND has completed
    cdef DatagramBatches batches  # made for the first UDP socket
    cdef char scratch[MAX_READ]

    def __cinit__(self, int buffers):
        self.registrations = set()
        self.due = deque()
        self.sent = []
        self.flooded = []
        self.ring = Ring()
        self.ring.open(buffers)

    def start_batching(self, request_submit):
        self.request_submit = request_submit

    def start(self, watch):
        watch(self.ring.queues.ring_fd)

    def register(self, sock, handle):
        cdef UringStream stream = UringStream.__new__(UringStream)
        stream.handle = handle
        return stream.join(self, sock)

    def register_datagram(self, sock, handle):
        cdef UringDatagrams datagrams = UringDatagrams.__new__(UringDatagrams)
        if self.batches is None:
            self.batches = DatagramBatches()
        datagrams.socket = DatagramSocket(self.batches, sock, handle)
        return datagrams.join(self, sock)

    def poll(self):
        cdef UringRegistration registration
        cdef ssize_t bytes_read = 0
        if not self.ring.is_open:
            return
        self.want_submit()  # which settles whether the ring stays readable
        self.exchange()
        self.calling_back = True
        try:
            self.report_sends()
            take = self.due.popleft
            for _ in range(min(len(self.due), SOCKETS_PER_POLL)):
                registration = take()
                registration.is_due = False
                bytes_read += registration.call_back()
                if bytes_read > BYTES_PER_POLL or not self.ring.is_open:
                    break
        finally:
            self.calling_back = False

    def submit(self):
        cdef bint nested = self.calling_back
        if not self.ring.is_open:
            return
        self.submit_requested = self.calling_back = True
        try:
            self.exchange()
            if not nested:
                self.report_sends()
        finally:
            self.submit_requested = False
            self.calling_back = nested
            if self.ring.is_open:
                self.ring.set_readable(len(self.due) or len(self.sent))
                if io_uring_sq_ready(&self.ring.queues):  # queued by a callback
                    self.want_submit()

    def close(self):
        self.ring.close()
        self.request_submit = None
        self.due.clear()
        self.sent.clear()

    def abandon(self):
        if self.ring.is_open:
            self.close_untaken_arrivals()
        self.ring.close()
        for registration in self.registrations:
            (<UringRegistration>registration).close_descriptors()

    cdef int close_untaken_arrivals(self) except -1:
        """The queue is shared with the parent, so it may also name what came after the fork."""
        cdef io_uring_cqe *completion
        cdef UringRegistration registration
        listeners = {}
        for registration in self.registrations:
            if registration.running & 1 << ACCEPT:
                listeners[<uintptr_t><void *>registration + <int>ACCEPT] = registration
        owned = {registration.descriptor for registration in self.registrations}
        for _ in range(min(self.ring.untaken(), <unsigned>COMPLETIONS)):
            completion = self.ring.take()
            listener = listeners.get(completion.user_data)
            if listener is not None and completion.res >= 0 and completion.res not in owned:
                (<UringStream>listener).note_if_ours(completion.res)
        return 0

    cdef int want_submit(self) except -1:
        if not self.submit_requested and self.ring.is_open:
            self.submit_requested = True
            self.request_submit()
        return 0

    cdef int make_room(self) except -1:
        if not self.ring.is_open:
            raise os_error(EBADF)
        while not io_uring_sq_space_left(&self.ring.queues):
            self.ring.enter()
        return 0

    cdef io_uring_sqe *next_entry(self) except NULL:
        self.make_room()
        self.want_submit()
        return io_uring_get_sqe(&self.ring.queues)

    cdef int exchange(self) except -1:
        if self.ring.must_enter():
            self.ring.enter()
        self.collect()
        # A flood is stopped before the kernel has buffers for it again.
        if self.flooded:
            while self.flooded:
                (<UringStream>self.flooded.pop()).cancel(1 << RECEIVE)
            self.ring.enter()
        self.ring.offer_buffers()
        self.ring.release(1)
        return 0

    cdef int collect(self) except -1:
        cdef io_uring_cqe *completion
        cdef UringRegistration registration
        cdef char *buffer
        cdef Kind kind
        for _ in range(self.ring.untaken()):
            completion = self.ring.take()
            if not completion.user_data:
                continue
            kind = <Kind>(completion.user_data & KIND_MASK)
            registration = <UringRegistration><void *><uintptr_t>(completion.user_data - kind)
            buffer = NULL
            if completion.flags & IORING_CQE_F_BUFFER:
                buffer = self.ring.return_buffer(completion.flags >> IORING_CQE_BUFFER_SHIFT)
            if not completion.flags & IORING_CQE_F_MORE:
                registration.running &= ~(1 << kind)
                registration.cancelled &= ~(1 << kind)
            registration.note(kind, completion.res, buffer)
        return 0

    cdef int report_sends(self) except -1:
        cdef Py_ssize_t done = 0
        try:
            while done < len(self.sent):
                done += 1
                (<UringStream>self.sent[done - 1]).report_send()
        finally:
            if done:
                del self.sent[:done]
        return 0


cdef class UringRegistration:
    """A socket's requests in the ring."""

    cdef UringHandler handler
    cdef object sock
    cdef int descriptor
    cdef unsigned running, cancelled  # a bit for each kind
    cdef bint is_due

    cdef join(self, UringHandler handler, sock):
        self.handler = handler
        self.sock = sock
        self.descriptor = sock.fileno()
        handler.registrations.add(self)
        return self

    cdef int leave(self) except -1:
        # A request keeps its socket, and so its port, open; and one that is only queued would
        # find whichever socket has the number next. Ours all end as soon as they are cancelled.
        while self.running and self.handler.ring.is_open:
            self.cancel(~(1 << SEND))
            self.handler.ring.enter()
            self.handler.exchange()
        self.close_descriptors()
        self.handler.registrations.discard(self)
        return 0

    cdef int close_descriptors(self) except -1:
        self.sock.close()
        return 0

    cdef int run_only(self, unsigned wanted) except -1:
        """Start and cancel requests. An unwanted one-shot poll is left to run out."""
        cdef int kind
        if self.running & MULTISHOT & ~wanted:
            self.cancel(MULTISHOT & ~wanted)
        if wanted & ~self.running:
            for kind in range(<int>SEND):
                if wanted & ~self.running & 1 << kind:
                    self.start(<Kind>kind)
        return 0

    cdef int start(self, Kind kind) except -1:
        cdef io_uring_sqe *entry = self.handler.next_entry()
        if kind == RECEIVE:
            io_uring_prep_recv_multishot(entry, self.descriptor, NULL, 0, 0)
            entry.ioprio |= IORING_RECVSEND_POLL_FIRST
            entry.flags |= IOSQE_BUFFER_SELECT
            entry.buf_group = 0
        elif kind == ACCEPT:
            io_uring_prep_multishot_accept(
                entry, self.descriptor, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK
            )
        elif kind == WRITABLE:
            # Every poll also reports POLLRDHUP. Once the peer has ended its stream, a one-shot
            # poll would complete at once each time; this one waits for a change.
            io_uring_prep_poll_multishot(entry, self.descriptor, POLLOUT)
        elif kind == READABLE:
            io_uring_prep_poll_add(entry, self.descriptor, POLLIN)
        else:
            io_uring_prep_poll_add(entry, self.descriptor, POLLERR | POLLRDHUP)
        self.own(entry, kind)
        return 0

    cdef void own(self, io_uring_sqe *entry, Kind kind) noexcept:
        entry.user_data = <uintptr_t><void *>self + kind
        self.running |= 1 << kind

    cdef int cancel(self, unsigned kinds) except -1:
        cdef io_uring_sqe *entry
        cdef int kind
        for kind in range(<int>SEND):
            if kinds & self.running & ~self.cancelled & 1 << kind:
                entry = self.handler.next_entry()
                io_uring_prep_cancel64(entry, <uintptr_t><void *>self + kind, 0)
                entry.user_data = 0
                self.cancelled |= 1 << kind
        return 0

    cdef int become_due(self) except -1:
        if not self.is_due:
            self.is_due = True
            self.handler.due.append(self)
        return 0

    cdef int note(self, Kind kind, int result, char *buffer) except -1:
        """Remember a completion, and make no callback."""
        raise NotImplementedError

    cdef ssize_t call_back(self) except -1:
        """Report what was noted, restart what has ended, and return how many bytes were read."""
        raise NotImplementedError


@cython.final
cdef class UringDatagrams(UringRegistration):
    """The ring only says when: one recvmmsg or sendmmsg costs less than a request for each."""

    cdef DatagramSocket socket
    cdef uint32_t events

    def read(self, bint reading):
        self.socket.reading = reading
        self.update_requests()

    def send(self, list datagrams not None):
        cdef int count = self.socket.send(datagrams)
        self.update_requests()
        return count

    def close(self):
        handle = self.socket.stop()
        self.leave()
        handle.closed()

    cdef int update_requests(self) except -1:
        cdef uint32_t interest = self.socket.interest()
        if not interest:
            return 0
        cdef unsigned wanted = 1 << (READABLE if interest & POLLIN else ERROR)
        return self.run_only(wanted | (1 << WRITABLE if interest & POLLOUT else 0))

    cdef int note(self, Kind kind, int result, char *buffer) except -1:
        if result > 0:
            self.events |= result
        return self.become_due()

    cdef ssize_t call_back(self) except -1:
        cdef uint32_t events = self.events
        self.events = 0
        try:
            return self.socket.ready(events)
        finally:
            self.update_requests()


include "stream.pxi"
