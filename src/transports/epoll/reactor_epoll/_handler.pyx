# cython: language_level=3, binding=False, auto_pickle=False, freethreading_compatible=True
"""Level-triggered epoll behind the SPI. An event allocates nothing but the bytes that it read.

No call here blocks. Those that can take a while (a large copy, an accept) release the GIL; for
the rest, getting it back from a busy thread would cost far more than the call.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.errno cimport EAGAIN, ECONNABORTED, EINPROGRESS, EINTR, errno
from libc.stdint cimport uint32_t
from libc.string cimport memset
from posix.uio cimport iovec
from posix.unistd cimport close as close_descriptor

import os
from socket import SO_ERROR, SOL_SOCKET


cdef extern from "<sys/epoll.h>" nogil:
    ctypedef union epoll_data_t:
        void *ptr

    struct epoll_event:
        uint32_t events
        epoll_data_t data

    enum:
        EPOLLIN, EPOLLOUT, EPOLLERR, EPOLLHUP
        EPOLL_CLOEXEC, EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL

    int epoll_create1(int flags)
    int epoll_ctl(int epoll, int operation, int descriptor, epoll_event *event)
    int epoll_wait(int epoll, epoll_event *events, int capacity, int timeout)


cdef extern from "<sys/socket.h>" nogil:
    struct msghdr:
        iovec *msg_iov
        size_t msg_iovlen

    enum:
        MSG_NOSIGNAL, SOCK_CLOEXEC, SOCK_NONBLOCK

    int accept4(int descriptor, void *address, void *length, int flags)
    ssize_t recv(int descriptor, void *buffer, size_t size, int flags)
    ssize_t send(int descriptor, const void *buffer, size_t size, int flags)
    ssize_t sendmsg(int descriptor, const msghdr *message, int flags)


cdef enum:
    MAX_EVENTS = 256
    MAX_BUFFERS = 64
    MAX_READ = 256 * 1024
    BYTES_PER_POLL = 128 * 1024
    LARGE_COPY = 32 * 1024
    ACCEPTS_PER_POLL = 64


cdef os_error(int code):
    return OSError(code, os.strerror(code))


cdef inline ssize_t read_into(int descriptor, char *buffer, size_t size) noexcept nogil:
    cdef ssize_t count = recv(descriptor, buffer, size, 0)
    return count if count >= 0 else -errno


cdef inline ssize_t write_from(int descriptor, iovec *parts, size_t count) noexcept nogil:
    cdef msghdr message
    cdef ssize_t sent
    if count == 1:
        sent = send(descriptor, parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
    else:
        memset(&message, 0, sizeof(message))
        message.msg_iov = parts
        message.msg_iovlen = count
        sent = sendmsg(descriptor, &message, MSG_NOSIGNAL)
    return sent if sent >= 0 else -errno


@cython.final
cdef class EpollHandler:
    cdef int epoll
    cdef bint polling
    cdef int batch  # how many events the next poll takes
    cdef ssize_t bytes_read  # in this poll
    # The kernel holds borrowed pointers. `registrations` owns each until it is closed, and
    # `retired` from then to the end of the poll, whose events may still point to it.
    cdef set registrations
    cdef list retired
    cdef epoll_event events[MAX_EVENTS]
    cdef char scratch[MAX_READ]

    def __cinit__(self):
        self.epoll = epoll_create1(EPOLL_CLOEXEC)
        if self.epoll < 0:
            raise os_error(errno)
        self.batch = MAX_EVENTS
        self.registrations = set()
        self.retired = []

    def __dealloc__(self):
        if self.epoll >= 0:
            close_descriptor(self.epoll)

    def start(self, watch):
        watch(self.epoll)

    def register(self, sock, handle):
        cdef EpollRegistration registration = EpollRegistration.__new__(EpollRegistration)
        registration.handler = self
        registration.sock = sock
        registration.descriptor = sock.fileno()
        registration.handle = handle
        self.registrations.add(registration)
        return registration

    def poll(self):
        cdef int index, count = epoll_wait(self.epoll, self.events, self.batch, 0)
        if count < 0 and errno != EINTR:
            raise os_error(errno)
        self.polling = True
        self.bytes_read = 0
        try:
            for index in range(count):
                (<EpollRegistration>self.events[index].data.ptr).ready(self.events[index].events)
        finally:
            self.polling = False
            if self.retired:
                self.retired.clear()
        # What a turn reads should still be in the cache when it is written. The kernel goes round
        # the ready sockets, so a small batch is fair.
        if self.bytes_read > BYTES_PER_POLL:
            self.batch = max(count * BYTES_PER_POLL // self.bytes_read, 2)
        elif count == self.batch and self.bytes_read * 2 <= BYTES_PER_POLL:
            self.batch = min(count * 2, MAX_EVENTS)

    def close(self):
        if self.epoll >= 0:
            close_descriptor(self.epoll)
            self.epoll = -1

    def abandon(self):
        for registration in self.registrations:
            (<EpollRegistration>registration).sock.close()
        self.close()


@cython.final
cdef class EpollRegistration:
    cdef EpollHandler handler
    cdef object sock, handle, received
    cdef list unsent
    cdef int descriptor
    cdef uint32_t interest
    cdef size_t read_size
    cdef bint accepting, connecting

    def accept(self):
        self.accepting = True
        self.update_interest()

    def connect(self, address):
        cdef int code = self.sock.connect_ex(address)
        if code != 0 and code != EINPROGRESS:
            raise os_error(code)
        self.connecting = True
        self.update_interest()

    def read(self, size_t size):
        self.received = self.handle.received
        self.read_size = min(size, <size_t>MAX_READ)
        self.update_interest()

    def flush(self, list buffers not None):
        cdef ssize_t count = self.send(buffers)
        if count == 0:
            self.unsent = buffers
            self.update_interest()
        return count

    def close(self):
        # Leave the epoll set first: closing does not, while a forked child holds the socket.
        self.stop()
        if self.handler.polling:
            self.handler.retired.append(self)
        self.handler.registrations.discard(self)
        self.sock.close()
        handle = self.handle
        self.handle = self.received = None
        handle.closed()

    cdef int stop(self) except -1:
        self.accepting = self.connecting = False
        self.read_size = 0
        self.unsent = None
        return self.update_interest()

    cdef int update_interest(self) except -1:
        cdef epoll_event event
        cdef int operation = EPOLL_CTL_MOD
        event.events = EPOLLIN if self.accepting or self.read_size else 0
        if self.connecting or self.unsent is not None:
            event.events |= EPOLLOUT
        if event.events == self.interest:
            return 0
        event.data.ptr = <void *>self
        if not self.interest:
            operation = EPOLL_CTL_ADD
        elif not event.events:  # an entry with no events would still report a hang-up, for ever
            operation = EPOLL_CTL_DEL
        if epoll_ctl(self.handler.epoll, operation, self.descriptor, &event) < 0:
            raise os_error(errno)
        self.interest = event.events
        return 0

    cdef ssize_t send(self, list buffers) except -1:
        cdef Py_buffer views[MAX_BUFFERS]
        cdef iovec parts[MAX_BUFFERS]
        cdef Py_ssize_t index, held = 0, total = 0
        cdef ssize_t count
        try:
            for index in range(min(len(buffers), MAX_BUFFERS)):
                PyObject_GetBuffer(buffers[index], &views[index], PyBUF_SIMPLE)
                held += 1
                parts[index].iov_base = views[index].buf
                parts[index].iov_len = views[index].len
                total += views[index].len
            if total >= LARGE_COPY:
                with nogil:
                    count = write_from(self.descriptor, parts, held)
            else:
                count = write_from(self.descriptor, parts, held)
        finally:
            for index in range(held):
                PyBuffer_Release(&views[index])
        # EINPROGRESS: a Fast Open handshake has begun, and has taken no data.
        if count == -EAGAIN or count == -EINTR or count == -EINPROGRESS:
            return 0
        if count < 0:
            raise os_error(-count)
        return count

    cdef int ready(self, uint32_t events) except -1:
        # A callback may have stopped this registration since the poll, so each step checks.
        try:
            if events & (EPOLLIN | EPOLLERR | EPOLLHUP):
                if self.read_size:
                    self.receive()
                elif self.accepting:
                    self.accept_some()
            if events & (EPOLLOUT | EPOLLERR | EPOLLHUP):
                if self.connecting:
                    self.finish_connect()
                elif self.unsent is not None:
                    self.finish_flush()
        except OSError as error:
            self.stop()
            self.handle.failed(error)
        return 0

    cdef int receive(self) except -1:
        cdef char *scratch = self.handler.scratch
        cdef ssize_t count
        if self.read_size >= LARGE_COPY:
            with nogil:
                count = read_into(self.descriptor, scratch, self.read_size)
        else:
            count = read_into(self.descriptor, scratch, self.read_size)
        if count == -EAGAIN or count == -EINTR:
            return 0
        if count < 0:
            raise os_error(-count)
        if count == 0:
            self.read_size = 0
            self.update_interest()
        self.handler.bytes_read += count
        self.received(PyBytes_FromStringAndSize(scratch, count))
        return 0

    cdef int accept_some(self) except -1:
        cdef int descriptor, code
        for _ in range(ACCEPTS_PER_POLL):
            if not self.accepting:
                break
            with nogil:
                descriptor = accept4(self.descriptor, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)
                code = errno
            if descriptor >= 0:
                self.handle.accepted(descriptor)
            elif code == EAGAIN:
                break
            elif code != ECONNABORTED and code != EINTR:
                raise os_error(code)
        return 0

    cdef int finish_connect(self) except -1:
        cdef int code = self.sock.getsockopt(SOL_SOCKET, SO_ERROR)
        if code:
            raise os_error(code)
        self.connecting = False
        self.update_interest()
        self.handle.connected()
        return 0

    cdef int finish_flush(self) except -1:
        cdef ssize_t count = self.send(self.unsent)
        if count:
            self.unsent = None
            self.update_interest()
            self.handle.flushed(count)
        return 0
