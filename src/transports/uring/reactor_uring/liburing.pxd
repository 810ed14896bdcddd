# The part of liburing 2.3 that the transport uses.

from libc.stdint cimport uint16_t, uint64_t


cdef extern from "<liburing.h>" nogil:
    struct io_uring_params:
        unsigned flags, cq_entries

    struct io_uring_sqe:
        unsigned char flags
        uint16_t ioprio, buf_group
        uint64_t user_data

    struct io_uring_cqe:
        uint64_t user_data
        int res
        unsigned flags

    struct io_uring_cq:
        unsigned *ktail
        unsigned ring_mask
        io_uring_cqe *cqes

    struct io_uring:
        io_uring_cq cq
        int ring_fd

    struct io_uring_buf_ring:
        pass

    struct io_uring_buf:
        uint64_t addr

    struct io_uring_buf_reg:
        uint64_t ring_addr
        unsigned ring_entries
        uint16_t bgid

    enum:
        IORING_SETUP_CQSIZE, IORING_SETUP_SUBMIT_ALL
        IORING_SETUP_COOP_TASKRUN, IORING_SETUP_SINGLE_ISSUER
        IORING_CQE_F_BUFFER, IORING_CQE_F_MORE, IORING_CQE_BUFFER_SHIFT
        IORING_RECVSEND_POLL_FIRST, IOSQE_BUFFER_SELECT

    unsigned io_uring_smp_load_acquire(unsigned *shared)

    int io_uring_queue_init_params(unsigned entries, io_uring *ring, io_uring_params *params)
    void io_uring_queue_exit(io_uring *ring)
    int io_uring_register_buf_ring(io_uring *ring, io_uring_buf_reg *request, unsigned flags)
    void io_uring_buf_ring_add(
        io_uring_buf_ring *buffers, void *start, unsigned size, uint16_t id, int mask, int offset
    )
    void io_uring_buf_ring_advance(io_uring_buf_ring *buffers, int count)

    io_uring_sqe *io_uring_get_sqe(io_uring *ring)
    unsigned io_uring_sq_ready(io_uring *ring)
    unsigned io_uring_sq_space_left(io_uring *ring)
    int io_uring_submit_and_get_events(io_uring *ring)
    unsigned io_uring_cq_ready(io_uring *ring)
    bint io_uring_cq_has_overflow(io_uring *ring)
    void io_uring_cq_advance(io_uring *ring, unsigned count)

    void io_uring_prep_cancel64(io_uring_sqe *entry, uint64_t user_data, int flags)
    void io_uring_prep_multishot_accept(
        io_uring_sqe *entry, int descriptor, void *address, void *length, int flags
    )
    void io_uring_prep_nop(io_uring_sqe *entry)
    void io_uring_prep_poll_add(io_uring_sqe *entry, int descriptor, unsigned events)
    void io_uring_prep_poll_multishot(io_uring_sqe *entry, int descriptor, unsigned events)
    void io_uring_prep_recv_multishot(
        io_uring_sqe *entry, int descriptor, void *buffer, size_t size, int flags
    )
    void io_uring_prep_send(
        io_uring_sqe *entry, int descriptor, const void *buffer, size_t size, int flags
    )
