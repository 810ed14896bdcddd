# One thread's ring: its queues and its buffers.
#
# The host loop watches the ring's descriptor, which is readable while a completion is in the queue.
# With COOP_TASKRUN the kernel works on our requests whenever this thread leaves a system call, and
# wakes it for that. DEFER_TASKRUN would batch better, but recent kernels then wake a sleeping loop
# only after an RCU grace period, some milliseconds, also through an eventfd.

from libc.errno cimport EBADF, EBUSY, ENOMEM
from libc.stdint cimport uint64_t, uintptr_t
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from reactor_uring.liburing cimport *


cdef enum:
    SUBMISSIONS = 256
    COMPLETIONS = 4096  # the kernel keeps any more in a list
    BUFFER_SIZE = 2048
    PAGE_ENTRIES = 256  # in the list of free buffers
    STAGE_SIZE = 256 * 1024


cdef int check(int result) except -1:
    if result < 0:
        raise os_error(-result)
    return result


@cython.final
cdef class Ring:
    cdef io_uring queues
    cdef bint is_open
    cdef unsigned taken  # how many completions we have read, ever
    cdef unsigned kept  # and how many of those are still in the queue, to keep it readable

    # One mapping holds the list of free buffers, the buffers, and the stage.
    cdef void *memory
    cdef size_t memory_size
    cdef io_uring_buf_ring *free_buffers
    cdef char *buffers
    cdef int buffer_mask, buffers_returned
    cdef char *stage  # copies of the small writes that are queued
    cdef size_t staged

    def __dealloc__(self):
        self.close()

    cdef int open(self, int buffers) except -1:
        cdef io_uring_params params
        memset(&params, 0, sizeof(params))
        # Linux 6.0 has the last of these flags, and with it everything else that we use.
        params.flags = (
            IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_COOP_TASKRUN
            | IORING_SETUP_SINGLE_ISSUER
        )
        params.cq_entries = COMPLETIONS
        try:
            check(io_uring_queue_init_params(SUBMISSIONS, &self.queues, &params))
            self.is_open = True
            self.provide_buffers(buffers)
            check(io_uring_submit_and_get_events(&self.queues))  # a filter may refuse only this
        except BaseException:
            self.close()
            raise
        return 0

    cdef int provide_buffers(self, int count) except -1:
        cdef io_uring_buf_reg request
        cdef int index, entries = PAGE_ENTRIES
        while entries < count:
            entries *= 2
        cdef size_t list_size = entries * sizeof(io_uring_buf)
        self.memory_size = list_size + count * BUFFER_SIZE + STAGE_SIZE
        cdef void *memory = mmap(
            NULL, self.memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0
        )
        if memory == MAP_FAILED:
            raise os_error(errno)
        self.memory = memory
        self.free_buffers = <io_uring_buf_ring *>memory
        self.buffers = <char *>memory + list_size
        self.stage = self.buffers + count * BUFFER_SIZE
        self.buffer_mask = entries - 1
        memset(&request, 0, sizeof(request))
        request.ring_addr = <uintptr_t>memory
        request.ring_entries = entries
        check(io_uring_register_buf_ring(&self.queues, &request, 0))
        for index in range(count):
            self.return_buffer(index)
        self.offer_buffers()
        return 0

    cdef void close(self) noexcept:
        """This only unmaps and closes, so a forked child may call it."""
        if self.is_open:
            self.is_open = False
            io_uring_queue_exit(&self.queues)
        if self.memory != NULL:
            munmap(self.memory, self.memory_size)
            self.memory = NULL

    cdef char *return_buffer(self, int index) noexcept:
        """Its contents stay as they are until `offer_buffers`."""
        cdef char *buffer = self.buffers + index * BUFFER_SIZE
        io_uring_buf_ring_add(
            self.free_buffers, buffer, BUFFER_SIZE, index, self.buffer_mask, self.buffers_returned
        )
        self.buffers_returned += 1
        return buffer

    cdef void offer_buffers(self) noexcept:
        io_uring_buf_ring_advance(self.free_buffers, self.buffers_returned)
        self.buffers_returned = 0

    cdef int enter(self) except -1:
        """Hand over the queue, and let the kernel do the work that is ready. Never waits."""
        cdef int result
        if self.staged >= LARGE_COPY:
            with nogil:
                result = io_uring_submit_and_get_events(&self.queues)
        else:
            result = io_uring_submit_and_get_events(&self.queues)
        if not io_uring_sq_ready(&self.queues):
            self.staged = 0  # our sends never wait, so all are over
        if -result not in (EINTR, EAGAIN, EBUSY, ENOMEM):  # what is still queued goes next time
            check(result)
        return 0

    cdef bint must_enter(self) noexcept:
        return io_uring_sq_ready(&self.queues) or io_uring_cq_has_overflow(&self.queues)

    cdef unsigned untaken(self) noexcept:
        return io_uring_smp_load_acquire(self.queues.cq.ktail) - self.taken

    cdef io_uring_cqe *take(self) noexcept:
        """The next completion. It stays in the queue until `release`."""
        self.taken += 1
        self.kept += 1
        return &self.queues.cq.cqes[(self.taken - 1) & self.queues.cq.ring_mask]

    cdef void release(self, unsigned keep) noexcept:
        if self.kept > keep:
            io_uring_cq_advance(&self.queues, self.kept - keep)
            self.kept = keep

    cdef int set_readable(self, bint readable) except -1:
        """Completions that have not been taken make it readable in any case."""
        cdef io_uring_sqe *entry
        self.release(readable)
        if readable and not io_uring_cq_ready(&self.queues):
            entry = io_uring_get_sqe(&self.queues)
            if entry != NULL:
                io_uring_prep_nop(entry)
                entry.user_data = 0
            self.enter()
        return 0
