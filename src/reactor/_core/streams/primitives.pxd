cdef extern from *:
    """
    /* What an async generator gives for a `yield`, as opposed to an `await`. CPython does not
       publish this layout, so it is used only on the versions that the tests run on. */
    typedef struct {
        PyObject_HEAD
        PyObject *value;
    } reactor_wrapped_value;

    static inline int reactor_can_resume(PyObject *generator) {
    #if PY_VERSION_HEX < 0x030F0000
        return PyAsyncGen_CheckExact(generator) && Py_TYPE(generator)->tp_as_async->am_send;
    #else
        return 0;
    #endif
    }

    static inline int reactor_is_wrapped_value(PyObject *value) {
        static PyTypeObject *cache;  /* threads that race store the same pointer */
        PyTypeObject *type = Py_TYPE(value);
        if (type == cache) return 1;
        if (cache || PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) return 0;
        if (strcmp(type->tp_name, "async_generator_wrapped_value")) return 0;
        cache = type;
        return 1;
    }

    static inline PyObject *reactor_resume(PyObject *generator, PyObject *awaited, PyObject *end) {
        PyObject *given, *item;
        PySendResult result = PyIter_Send(generator, Py_None, &given);
        if (result == PYGEN_ERROR) return NULL;
        if (result == PYGEN_RETURN) {
            item = end;
        } else if (reactor_is_wrapped_value(given)) {
            item = ((reactor_wrapped_value *)given)->value;
        } else {
            return PyList_SetItem(awaited, 0, given) < 0 ? NULL : Py_NewRef(awaited);
        }
        Py_INCREF(item);
        Py_DECREF(given);
        return item;
    }
    """
    bint can_resume "reactor_can_resume"(object) noexcept
    object resume "reactor_resume"(object, list, object)
