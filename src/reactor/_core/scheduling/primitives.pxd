cdef extern from *:
    """
    #include <pthread.h>
    #include <time.h>

    #if defined(__aarch64__) && defined(__linux__)
    static double reactor_tick;

    __attribute__((constructor)) static void reactor_measure_tick(void) {
        unsigned long frequency;
        __asm__("mrs %0, cntfrq_el0" : "=r"(frequency));
        reactor_tick = 1.0 / (double)frequency;
    }

    /* The counter behind CLOCK_MONOTONIC, at half the cost: no barrier and no conversion. */
    static inline double reactor_now(void) {
        unsigned long ticks;
        __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
        return (double)ticks * reactor_tick;
    }

    #define reactor_thread_id() ((unsigned long)__builtin_thread_pointer())
    #else
    static inline double reactor_now(void) {
        struct timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
    }

    #define reactor_thread_id() ((unsigned long)pthread_self())
    #endif

    /* Whether a value is a `KeywordNames`. Each module would need its own copy of a pointer to
       that class, so the class is found when a module first meets some subclass of tuple. */
    static int reactor_is_keyword_names(PyObject *value) {
        static PyObject *cache;
        PyObject *module, *known = __atomic_load_n(&cache, __ATOMIC_ACQUIRE);
        if (!known) {
            if (!(module = PyImport_ImportModule("reactor._base.keywords")))
                return -1;
            known = PyObject_GetAttrString(module, "KeywordNames");
            Py_DECREF(module);
            if (!known)
                return -1;
            __atomic_store_n(&cache, known, __ATOMIC_RELEASE);
        }
        return (PyObject *)Py_TYPE(value) == known;
    }

    #define reactor_vectorcall(function, stack, count, names) (PyFunction_Check(function) \\
        ? ((PyFunctionObject *)(function))->vectorcall(function, stack, count, names) \\
        : PyObject_Vectorcall(function, stack, count, names))

    static PyObject *reactor_call_with_rest(
            PyObject *function, PyObject **leading, Py_ssize_t count, PyObject *rest) {
        Py_ssize_t i, size = PyTuple_GET_SIZE(rest);
        PyObject *small[10], **stack = small, *result, *names = NULL;
        PyObject *last = PyTuple_GET_ITEM(rest, size - 1);
        if (PyTuple_Check(last) && !PyTuple_CheckExact(last)) {
            int has_keywords = reactor_is_keyword_names(last);
            if (has_keywords < 0)
                return NULL;
            if (has_keywords)
                names = last, size--;
        }
        if (size > 7 && !(stack = PyMem_New(PyObject *, size + 3)))
            return PyErr_NoMemory();
        for (i = 0; i < count; i++)
            stack[i] = leading[i];
        for (i = 0; i < size; i++)
            stack[count++] = PyTuple_GET_ITEM(rest, i);
        if (names)
            count -= PyTuple_GET_SIZE(names);
        result = reactor_vectorcall(function, stack, count, names);
        if (stack != small)
            PyMem_Free(stack);
        return result;
    }

    static inline PyObject *reactor_call_method(
            PyObject *function, PyObject *instance,
            PyObject *first, PyObject *second, PyObject *rest, PyObject *absent) {
        PyObject *leading[] = {instance, first, second};
        Py_ssize_t count = 1 + (first != absent) + (second != absent);
        if (PyTuple_GET_SIZE(rest))
            return reactor_call_with_rest(function, leading, count, rest);
        return reactor_vectorcall(function, leading, count, NULL);
    }

    static inline PyObject *reactor_call_method_in(
            PyObject *context, PyObject *function, PyObject *instance,
            PyObject *first, PyObject *second, PyObject *rest, PyObject *absent) {
        PyObject *result;
        if (PyContext_Enter(context) < 0)
            return NULL;
        result = reactor_call_method(function, instance, first, second, rest, absent);
        if (PyContext_Exit(context) < 0)
            Py_CLEAR(result);
        return result;
    }

    static PyObject *reactor_throw(PyObject *coroutine, PyObject *error, PySendResult *status) {
        PyObject *type, *stop, *traceback, *value;
        value = PyObject_CallMethod(coroutine, "throw", "(O)", error);
        *status = PYGEN_NEXT;
        if (value || !PyErr_ExceptionMatches(PyExc_StopIteration))
            return value;
        *status = PYGEN_RETURN;
        PyErr_Fetch(&type, &stop, &traceback);
        PyErr_NormalizeException(&type, &stop, &traceback);
        value = PyObject_GetAttrString(stop, "value");
        Py_XDECREF(type);
        Py_XDECREF(stop);
        Py_XDECREF(traceback);
        return value;
    }

    static inline PyObject *reactor_step_in(
            PyObject *context, PyObject *coroutine, PyObject *error, PyObject *yielded) {
        PyObject *value = NULL;
        PySendResult status;
        if (PyContext_Enter(context) < 0)
            return NULL;
        if (error == Py_None)
            status = PyIter_Send(coroutine, Py_None, &value);
        else
            value = reactor_throw(coroutine, error, &status);
        if (PyContext_Exit(context) < 0)
            Py_CLEAR(value);
        if (value && status == PYGEN_NEXT)
            return PyList_SetItem(yielded, 0, value) < 0 ? NULL : Py_NewRef(yielded);
        return value;
    }

    static inline PyObject *reactor_caller_code(int depth) {
        PyFrameObject *frame = PyEval_GetFrame();
        PyObject *code;
        Py_XINCREF(frame);
        while (frame && depth--)
            Py_SETREF(frame, PyFrame_GetBack(frame));
        code = frame ? (PyObject *)PyFrame_GetCode(frame) : Py_NewRef(Py_None);
        Py_XDECREF(frame);
        return code;
    }

    #define reactor_is_empty(context) (PyContext_Type.tp_as_mapping->mp_length(context) == 0)

    #ifdef Py_GIL_DISABLED  /* the count that other threads hold is not in this one */
    #define reactor_is_unshared(value) (_Py_IsOwnedByCurrentThread(value) \\
        && (value)->ob_ref_local == 2 && !_Py_atomic_load_ssize_relaxed(&(value)->ob_ref_shared))
    #else
    #define reactor_is_unshared(value) (Py_REFCNT(value) == 2)
    #endif

    #if PY_VERSION_HEX >= 0x030F0000 || (defined(Py_GIL_DISABLED) && PY_VERSION_HEX < 0x030E0000)
    #define reactor_can_count_references() 0
    #define reactor_is_unobserved(task, weak_references) 0
    #else
    #define reactor_can_count_references() 1

    static inline int reactor_is_unobserved(PyObject *task, int weak_references) {
        PyWeakReference *weak;
        if (Py_REFCNT(task) != 2)
            return 0;
        weak = *(PyWeakReference **)PyObject_GET_WEAKREFS_LISTPTR(task);
        return !weak || (weak_references && !weak->wr_next);
    }
    #endif

    static inline Py_ssize_t reactor_field_with(PyObject *owner, PyObject *value) {
        Py_ssize_t place = sizeof(PyObject) / sizeof(PyObject *);
        for (; place < Py_TYPE(owner)->tp_basicsize / (Py_ssize_t)sizeof(PyObject *); place++)
            if (((PyObject **)owner)[place] == value)
                return place;
        return 0;
    }

    static inline void reactor_set_field(PyObject *owner, Py_ssize_t place, PyObject *value) {
        if (place)
            Py_XSETREF(((PyObject **)owner)[place], Py_NewRef(value));
    }

    #define reactor_is_reusable(context) (reactor_is_unshared(context) && reactor_is_empty(context))

    static inline PyObject *reactor_copy_context_or(PyObject *spare) {
        PyObject *current = PyThreadState_Get()->context;
        if (spare != Py_None && current && reactor_is_empty(current))
            return Py_NewRef(spare);
        return PyContext_CopyCurrent();
    }

    static inline PyObject *reactor_copy_context_unless_empty(void) {
        PyObject *current = PyThreadState_Get()->context;
        return current && reactor_is_empty(current) ? Py_NewRef(Py_None) : PyContext_CopyCurrent();
    }

    #define reactor_is_current_context(wanted) (PyThreadState_Get()->context == (wanted))

    static inline PyObject *reactor_value_of(PyObject *variable) {
        PyObject *value;
        return PyContextVar_Get(variable, NULL, &value) < 0 ? NULL : value;
    }

    #define reactor_call_with_options(function, argument, options) \\
        PyObject_VectorcallDict(function, (PyObject *[]){argument}, 1, options)

    /* A tuple of one name, made once. Threads that race to make it only waste a tuple. */
    static inline PyObject *reactor_name_tuple(PyObject **cache, const char *name) {
        PyObject *known = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
        if (!known && (known = Py_BuildValue("(N)", PyUnicode_InternFromString(name))))
            __atomic_store_n(cache, known, __ATOMIC_RELEASE);
        return known;
    }

    static inline PyObject *reactor_call_with_context(
            PyObject *function, PyObject *callback, PyObject *context) {
        static PyObject *cache;
        PyObject *stack[] = {callback, context}, *keywords = reactor_name_tuple(&cache, "context");
        return keywords ? PyObject_Vectorcall(function, stack, 1, keywords) : NULL;
    }

    static inline PyObject *reactor_add_done_callback(
            PyObject *future, PyObject *callback, PyObject *context) {
        static PyObject *caches[2];
        PyObject *stack[] = {future, callback, context}, *method, *keywords;
        if (!(method = reactor_name_tuple(caches, "add_done_callback"))
                || !(keywords = reactor_name_tuple(caches + 1, "context")))
            return NULL;
        return PyObject_VectorcallMethod(PyTuple_GET_ITEM(method, 0), stack, 2, keywords);
    }

    #ifdef Py_GIL_DISABLED  /* the list would need a lock */
    #define reactor_reuse_memory(cls) ((void)0)
    #else
    #define REACTOR_FREE_LIST 64
    static PyObject *reactor_freed[REACTOR_FREE_LIST];
    static int reactor_freed_count;

    static PyObject *reactor_allocate(PyTypeObject *cls, Py_ssize_t items) {
        PyObject *value;
        if (!reactor_freed_count)
            return PyType_GenericAlloc(cls, items);
        value = reactor_freed[--reactor_freed_count];
        memset(value, 0, cls->tp_basicsize);
        PyObject_Init(value, cls);
        PyObject_GC_Track(value);
        return value;
    }

    static void reactor_free(void *value) {
        if (reactor_freed_count == REACTOR_FREE_LIST) {
            PyObject_GC_Del(value);
            return;
        }
        PyObject_GC_UnTrack(value);
        reactor_freed[reactor_freed_count++] = value;
    }

    #define reactor_reuse_memory(cls) (((PyTypeObject *)(cls))->tp_alloc = reactor_allocate, \\
        (void)(((PyTypeObject *)(cls))->tp_free = reactor_free))
    #endif

    #define reactor_new_instance(cls, no_args) \\
        (((PyTypeObject *)(cls))->tp_new((PyTypeObject *)(cls), no_args, NULL))

    #define reactor_as_method_of(cls, method) (Py_IS_TYPE(method, &PyMethodDescr_Type) \\
        ? PyDescr_NewMethod((PyTypeObject *)(cls), ((PyMethodDescrObject *)(method))->d_method) \\
        : Py_NewRef(method))

    #define reactor_show_to_collector(value) \\
        (PyObject_GC_IsTracked(value) ? (void)0 : PyObject_GC_Track(value))

    #define reactor_copy_bytes(target, offset, source, start, count) \\
        memcpy(PyByteArray_AS_STRING(target) + (offset), PyBytes_AS_STRING(source) + (start), count)
    """
    double now "reactor_now"() noexcept
    unsigned long thread_id "reactor_thread_id"() noexcept
    object copy_context "PyContext_CopyCurrent"()
    object copy_context_or "reactor_copy_context_or"(object)
    bint is_reusable "reactor_is_reusable"(object) noexcept
    bint can_count_references "reactor_can_count_references"() noexcept
    bint is_unobserved "reactor_is_unobserved"(object, int) noexcept
    Py_ssize_t field_with "reactor_field_with"(object, object) noexcept
    void set_field "reactor_set_field"(object, Py_ssize_t, object) noexcept
    object step_in "reactor_step_in"(object, object, object, list)
    object caller_code "reactor_caller_code"(int)
    bint is_current_context "reactor_is_current_context"(object) noexcept
    object copy_of "PyContext_Copy"(object)
    object value_of "reactor_value_of"(object)
    int set_attribute "PyObject_GenericSetAttr"(object, object, object) except -1
    bint is_coroutine "PyCoro_CheckExact"(object) noexcept
    object call_method "reactor_call_method"(object, object, object, object, tuple, object)
    object call_method_in "reactor_call_method_in"(
        object, object, object, object, object, tuple, object
    )
    object call_with_options "reactor_call_with_options"(object, object, dict)
    object call_with_context "reactor_call_with_context"(object, object, object)
    object add_done_callback "reactor_add_done_callback"(object, object, object)
    object copy_context_unless_empty "reactor_copy_context_unless_empty"()
    object new_instance "reactor_new_instance"(object, tuple)
    object as_method_of "reactor_as_method_of"(object, object)
    void hide_from_collector "PyObject_GC_UnTrack"(object) noexcept
    void show_to_collector "reactor_show_to_collector"(object) noexcept
    void reuse_memory "reactor_reuse_memory"(object) noexcept
    void start_blank "(void)"(object) noexcept
    void copy_bytes "reactor_copy_bytes"(
        bytearray, Py_ssize_t, bytes, Py_ssize_t, Py_ssize_t
    ) noexcept
