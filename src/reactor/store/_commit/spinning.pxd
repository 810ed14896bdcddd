cdef extern from *:
    """
    #include <time.h>

    static inline double reactor_spin_clock(void) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        return now.tv_sec + now.tv_nsec * 1e-9;
    }

    static inline int reactor_signal_and_spin(PyObject *flags, int signal, int awaited, double seconds) {
        char *all = PyByteArray_AS_STRING(flags);
        double end = reactor_spin_clock() + seconds;
        int is_set;
        Py_BEGIN_ALLOW_THREADS
        __atomic_store_n(all + signal, 1, __ATOMIC_RELEASE);
        /* No sched_yield: on a busy machine it would give away a whole time slice. */
        do is_set = __atomic_load_n(all + awaited, __ATOMIC_ACQUIRE);
        while (!is_set && reactor_spin_clock() < end);
        Py_END_ALLOW_THREADS
        return is_set;
    }
    """
    # It checks no bounds, and `flags` must never be resized.
    bint signal_and_spin "reactor_signal_and_spin"(bytearray flags, int signal, int awaited, double seconds) noexcept
