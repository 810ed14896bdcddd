cimport cython


@cython.final
cdef class LetterRecipient:
    cdef readonly bytes key
    cdef public Py_ssize_t trials_left
    cdef bint is_announced, has_tells, has_backlog, reminder_is_next
    cdef object reminders
    cdef Py_ssize_t reminder_count, needed_bytes


@cython.final
cdef class BytePool:
    cdef Py_ssize_t used
    cdef object waiting

    cdef bint has_room(self, Py_ssize_t size) except -1


@cython.final
cdef class LetterDelivery:
    cdef readonly LetterRecipient recipient
    cdef readonly object reminder, key, limit, max_bytes
    cdef BytePool pool

    cdef reserve(self, BytePool pool, limit, max_bytes)


@cython.final
cdef class LetterQueue:
    cdef readonly Py_ssize_t capacity
    cdef readonly double horizon
    cdef readonly dict recipients, timers
    cdef readonly list timer_heap
    cdef readonly object announced, backlog
    cdef public set fast
    cdef public double missed_since, next_distant
    cdef public bint has_missed_reminders
    cdef readonly object clock
    cdef object trials_for
    cdef bint backlog_is_next
    cdef readonly Py_ssize_t reminder_count, under_way
    cdef BytePool medium, huge, read_ahead

    @cython.locals(recipient=LetterRecipient)
    cpdef bint has_reminders_for(self, key) except -1
    @cython.locals(recipient=LetterRecipient)
    cpdef add(self, key, double due, double now, bint is_announced)
    cdef _add_reminder(self, LetterRecipient recipient, key)
    @cython.locals(recipient=LetterRecipient)
    cdef LetterRecipient _recipient(self, key, bint is_announced)
    cdef _enqueue(self, LetterRecipient recipient, Py_ssize_t room)
    cdef _append(self, queue, LetterRecipient recipient, Py_ssize_t room)
    @cython.locals(recipient=LetterRecipient, pool=BytePool)
    cpdef LetterDelivery take(self)
    @cython.locals(delivery=LetterDelivery)
    cdef LetterDelivery _begin(self, LetterRecipient recipient, BytePool pool)
    @cython.locals(recipient=LetterRecipient)
    cpdef finish(self, LetterDelivery delivery, report)
    cdef _remove(self, LetterRecipient recipient)
