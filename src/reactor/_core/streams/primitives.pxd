cdef extern from *:
    """
    /* CPython does not document what sending to an async generator gives. So that is done only on
       the versions that the tests run on, and later ones take the ordinary way. */
    static inline int reactor_can_resume(PyObject *generator) {
    #if PY_VERSION_HEX < 0x030F0000
        return PyAsyncGen_CheckExact(generator) && Py_TYPE(generator)->tp_as_async->am_send;
    #else
        return 0;
    #endif
    }

    /* Whether the generator has given this for a `yield`, as opposed to an `await`. */
    static inline int reactor_is_wrapped_value(PyObject *value) {
        static PyTypeObject *cache;  /* threads that race store the same pointer */
        PyTypeObject *type = Py_TYPE(value);
        if (type == cache) return 1;
        if (cache || PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) return 0;
        if (strcmp(type->tp_name, "async_generator_wrapped_value")) return 0;
        cache = type;
        return 1;
    }

    static int reactor_note_referent(PyObject *referent, void *found) {
        *(PyObject **)found = referent;
        return 0;
    }

    static inline PyObject *reactor_resume(PyObject *generator, PyObject *awaited, PyObject *end) {
        PyObject *given, *item;
        PySendResult result = PyIter_Send(generator, Py_None, &given);
        if (result == PYGEN_ERROR) return NULL;
        if (result == PYGEN_RETURN) {
            item = end;
        } else if (reactor_is_wrapped_value(given)) {
            /* The item is the wrapper's one referent. Its layout is private, and is not used. */
            Py_TYPE(given)->tp_traverse(given, reactor_note_referent, &item);
        } else {
            return PyList_SetItem(awaited, 0, given) < 0 ? NULL : Py_NewRef(awaited);
        }
        Py_INCREF(item);
        Py_DECREF(given);
        return item;
    }

    typedef PyObject *(*reactor_getter)(PyObject *);
    static reactor_getter reactor_result_of, reactor_stop_of;  /* each module has its own */

    static PySendResult reactor_send_result(PyObject *self, PyObject *sent, PyObject **result) {
        *result = reactor_result_of(self);
        return *result ? PYGEN_RETURN : PYGEN_ERROR;
    }

    /* From Python 3.12, `await` calls this in place of the one above. */
    static PyObject *reactor_raise_result(PyObject *self) {
        PyObject *stop, *result = reactor_result_of(self);
        if (!result) return NULL;
        if (!(stop = reactor_stop_of(self))) {
            Py_DECREF(result);
            return NULL;
        }
        Py_XSETREF(((PyStopIterationObject *)stop)->value, result);
        PyErr_Restore(Py_NewRef(PyExc_StopIteration), stop, NULL);
        return NULL;
    }

    static inline int reactor_return_from_c(
            PyObject *type, reactor_getter result_of, reactor_getter stop_of) {
        reactor_result_of = result_of;
        reactor_stop_of = stop_of;
        ((PyTypeObject *)type)->tp_as_async->am_send = reactor_send_result;
        ((PyTypeObject *)type)->tp_iternext = reactor_raise_result;
        return 1;
    }
    """
    bint return_from_c "reactor_return_from_c"(
        object, object (*)(object), object (*)(object)
    ) noexcept
    bint can_resume "reactor_can_resume"(object) noexcept
    object resume "reactor_resume"(object, list, object)
