cdef extern from *:
    """
    #define REACTOR_VERBS 6  /* three for local refs, and three for remote ones */
    #define REACTOR_KEPT_ENDINGS 512
    #define REACTOR_ENDING_PROBES 4

    typedef PyObject *(*reactor_fastcall)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);

    static struct reactor_verb {
        PyMethodDef definition;
        reactor_fastcall plain;
        PyObject *general, *option;
    } reactor_verbs[REACTOR_VERBS];

    static PyObject *reactor_partial_class, *reactor_names_class, *reactor_absent;

    /* Each is `(KeywordNames(names),)`. An entry is never replaced, so no lock is needed. */
    static PyObject *reactor_endings[REACTOR_KEPT_ENDINGS];

    /* Return the tuple that ends the arguments of a call with these keywords. */
    static PyObject *reactor_ending_for(PyObject *names) {
        Py_ssize_t i, probe, count = PyTuple_GET_SIZE(names);
        PyObject *ending, *marker, **slot = NULL, *empty = NULL;
        size_t hash = 0;
        for (i = 0; i < count; i++)
            hash = hash * 31 + ((size_t)PyTuple_GET_ITEM(names, i) >> 4);
        for (probe = 0; probe < REACTOR_ENDING_PROBES && !slot; probe++) {
            PyObject **place = reactor_endings + (hash + probe) % REACTOR_KEPT_ENDINGS;
            if (!(ending = __atomic_load_n(place, __ATOMIC_ACQUIRE))) {
                slot = place;
                continue;
            }
            marker = PyTuple_GET_ITEM(ending, 0);
            if (PyTuple_GET_SIZE(marker) != count)
                continue;
            for (i = 0; i < count && PyTuple_GET_ITEM(marker, i) == PyTuple_GET_ITEM(names, i); i++);
            if (i == count)
                return Py_NewRef(ending);
        }
        if (!(marker = PyObject_CallOneArg(reactor_names_class, names)))
            return NULL;
        ending = PyTuple_Pack(1, marker);
        Py_DECREF(marker);
        /* Names that are not in the program's source may come from data, and are not kept. */
        for (i = 0; i < count; i++)
            if (!PyUnicode_CheckExact(PyTuple_GET_ITEM(names, i))
                    || !PyUnicode_CHECK_INTERNED(PyTuple_GET_ITEM(names, i)))
                slot = NULL;
        if (ending && slot && !__atomic_compare_exchange_n(
                slot, &empty, Py_NewRef(ending), 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            Py_DECREF(ending);
        return ending;
    }

    static PyObject *reactor_call_general(
            struct reactor_verb *verb, PyObject *ref,
            PyObject *const *args, Py_ssize_t count, PyObject *names) {
        PyObject *stack[5], *ending = NULL, *rest, *result;
        Py_ssize_t i, more;
        if (names && PyTuple_GET_SIZE(names)) {
            if (!(ending = reactor_ending_for(names)))
                return NULL;
            count += PyTuple_GET_SIZE(names);
        }
        more = count > 3 ? count - 3 : 0;
        if (ending && !more) {
            rest = Py_NewRef(ending);
        } else if ((rest = PyTuple_New(more + (ending != NULL)))) {
            for (i = 0; i < more; i++)
                PyTuple_SET_ITEM(rest, i, Py_NewRef(args[i + 3]));
            if (ending)
                PyTuple_SET_ITEM(rest, more, Py_NewRef(PyTuple_GET_ITEM(ending, 0)));
        }
        Py_XDECREF(ending);
        if (!rest)
            return NULL;
        stack[0] = ref;
        stack[1] = args[0];
        stack[2] = count > 1 ? args[1] : reactor_absent;
        stack[3] = count > 2 ? args[2] : reactor_absent;
        stack[4] = rest;
        result = PyObject_Vectorcall(verb->general, stack, 5, NULL);
        Py_DECREF(rest);
        return result;
    }

    static inline PyObject *reactor_call_verb(
            struct reactor_verb *verb, PyObject *ref,
            PyObject *const *args, Py_ssize_t count, PyObject *names) {
        int is_plain = !names || !PyTuple_GET_SIZE(names)
            || (PyTuple_GET_SIZE(names) == 1 && PyTuple_GET_ITEM(names, 0) == verb->option);
        if (!count || (is_plain && (PyObject *)Py_TYPE(args[0]) != reactor_partial_class))
            return verb->plain(ref, args, count, names);
        return reactor_call_general(verb, ref, args, count, names);
    }

    /* The interpreter calls a method's function directly, and gives it no data of its own. */
    #define REACTOR_VERB(n) static PyObject *reactor_verb_##n( \\
            PyObject *ref, PyObject *const *args, Py_ssize_t count, PyObject *names) { \\
        return reactor_call_verb(reactor_verbs + n, ref, args, count, names); \\
    }
    REACTOR_VERB(0) REACTOR_VERB(1) REACTOR_VERB(2) REACTOR_VERB(3) REACTOR_VERB(4) REACTOR_VERB(5)

    static PyObject *reactor_taking_keywords(
            PyObject *cls, PyObject *plain, PyObject *general, PyObject *option, PyObject *classes) {
        static const reactor_fastcall entries[REACTOR_VERBS] = {
            reactor_verb_0, reactor_verb_1, reactor_verb_2,
            reactor_verb_3, reactor_verb_4, reactor_verb_5,
        };
        PyMethodDef *definition =
            Py_IS_TYPE(plain, &PyMethodDescr_Type) ? ((PyMethodDescrObject *)plain)->d_method : NULL;
        int n;
        if (!definition || definition->ml_flags != (METH_FASTCALL | METH_KEYWORDS))
            return PyErr_Format(PyExc_SystemError, "%R is not compiled as a fast method", plain);
        for (n = 0; n < REACTOR_VERBS; n++) {
            struct reactor_verb *verb = reactor_verbs + n;
            reactor_fastcall function = (reactor_fastcall)(void (*)(void))definition->ml_meth;
            if (verb->plain && verb->plain != function)
                continue;
            reactor_partial_class = Py_NewRef(PyTuple_GET_ITEM(classes, 0));
            reactor_names_class = Py_NewRef(PyTuple_GET_ITEM(classes, 1));
            reactor_absent = Py_NewRef(PyTuple_GET_ITEM(classes, 2));
            verb->definition = *definition;
            verb->definition.ml_meth = (PyCFunction)(void (*)(void))entries[n];
            verb->plain = function;
            verb->general = Py_NewRef(general);
            verb->option = Py_NewRef(option);
            return PyDescr_NewMethod((PyTypeObject *)cls, &verb->definition);
        }
        return PyErr_Format(PyExc_SystemError, "no more than %d verbs take keywords", REACTOR_VERBS);
    }

    static inline int reactor_are_all_in(PyObject *names, PyObject *known) {
        Py_ssize_t i;
        int found = 1;
        for (i = 0; i < PyTuple_GET_SIZE(names) && found > 0; i++)
            found = PySet_Contains(known, PyTuple_GET_ITEM(names, i));
        return found;
    }
    """
    bint are_all_in "reactor_are_all_in"(object, frozenset) except -1
    object taking_keywords "reactor_taking_keywords"(object, object, object, object, tuple)
