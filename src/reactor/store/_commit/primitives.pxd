cdef extern from *:
    """
    #include <structmember.h>

    /* Without a GIL, another thread of the transaction could resize a container that is read. */
    #ifdef Py_GIL_DISABLED
    #define REACTOR_PART_LOCK(target) Py_BEGIN_CRITICAL_SECTION(target)
    #define REACTOR_PART_UNLOCK() Py_END_CRITICAL_SECTION()
    #else
    #define REACTOR_PART_LOCK(target) {
    #define REACTOR_PART_UNLOCK() }
    #endif

    static inline Py_ssize_t reactor_part_count(PyObject *count) {
    #if PY_VERSION_HEX >= 0x030C0000
        if (PyUnstable_Long_IsCompact((PyLongObject *)count))
            return PyUnstable_Long_CompactValue((PyLongObject *)count);
    #endif
        return PyLong_AsSsize_t(count);
    }

    static inline PyObject *reactor_read_member(PyObject *target, PyObject *member, PyObject *unset) {
        PyObject *value = Py_TYPE(member)->tp_descr_get(member, target, NULL);
        if (value || !PyErr_ExceptionMatches(PyExc_AttributeError))
            return value;
        PyErr_Clear();
        return Py_NewRef(unset);
    }

    /* `held` is the class and then the members' values. An unset slot counts as changed. */
    static inline int reactor_instance_holds(PyObject *target, PyObject *members, PyObject **held) {
        Py_ssize_t i;
        if ((PyObject *)Py_TYPE(target) != held[0])
            return 0;
        for (i = 0; i < PyTuple_GET_SIZE(members); i++) {
            PyObject **place, *member = PyTuple_GET_ITEM(members, i);
            if (Py_IS_TYPE(member, &PyMemberDescr_Type)) {
                PyMemberDef *slot = ((PyMemberDescrObject *)member)->d_member;
                if (slot->type != T_OBJECT_EX && slot->type != T_OBJECT)
                    return 0;
                place = (PyObject **)((char *)target + slot->offset);
            } else {
                place = _PyObject_GetDictPtr(target);
            }
            if (!place || *place != held[i + 1])
                return 0;
        }
        return 1;
    }

    static inline int reactor_list_holds(PyObject *target, PyObject **held, Py_ssize_t count) {
        Py_ssize_t i;
        if (PyList_GET_SIZE(target) != count)
            return 0;
        for (i = 0; i < count; i++)
            if (PyList_GET_ITEM(target, i) != held[i])
                return 0;
        return 1;
    }

    static inline int reactor_dict_holds(PyObject *target, PyObject **held, Py_ssize_t count) {
        Py_ssize_t i, position = 0, size = PyDict_GET_SIZE(target);
        PyObject *key, *value;
        if (2 * size != count)
            return 0;
        for (i = 0; i < size; i++)
            if (!PyDict_Next(target, &position, &key, &value)
                || key != held[i] || value != held[size + i])
                return 0;
        return 1;
    }

    static inline int reactor_set_holds(PyObject *target, PyObject **held, Py_ssize_t count) {
        PySetObject *set = (PySetObject *)target;
        Py_ssize_t i, found = 0;
        if (set->used != count)
            return 0;
        for (i = 0; found < count && i <= set->mask; i++) {
            setentry *entry = &set->table[i];  /* a removed item leaves the hash -1 */
            if (entry->key && entry->hash != -1 && entry->key != held[found++])
                return 0;
        }
        return 1;
    }

    /* Returns 0 for any kind of part that it does not know. */
    static inline int reactor_part_holds(
        PyObject *kind, PyObject *target, PyObject **held, Py_ssize_t count
    ) {
        int is_same = 0;
        if (PyTuple_CheckExact(kind))
            return reactor_instance_holds(target, kind, held);
        REACTOR_PART_LOCK(target);
        if (kind == (PyObject *)&PyList_Type)
            is_same = reactor_list_holds(target, held, count);
        else if (kind == (PyObject *)&PyDict_Type)
            is_same = reactor_dict_holds(target, held, count);
        else if (kind == (PyObject *)&PySet_Type)
            is_same = reactor_set_holds(target, held, count);
        REACTOR_PART_UNLOCK();
        return is_same;
    }

    static inline Py_ssize_t reactor_skip_parts(PyObject *entries, Py_ssize_t start) {
        PyObject **all = ((PyListObject *)entries)->ob_item;
        Py_ssize_t size = PyList_GET_SIZE(entries);
        while (start < size) {
            Py_ssize_t count = reactor_part_count(all[start + 2]);
            if (!reactor_part_holds(all[start], all[start + 1], all + start + 3, count))
                break;
            start += 3 + count;
        }
        return start;
    }

    static inline Py_ssize_t reactor_skip_values(PyObject *values, Py_ssize_t start) {
        for (; start < PyList_GET_SIZE(values); start++) {
            PyObject *entries = PyList_GET_ITEM(values, start);
            if (reactor_skip_parts(entries, 0) < PyList_GET_SIZE(entries))
                break;
        }
        return start;
    }
    """
    object read_member "reactor_read_member"(object target, object member, object unset)
    # These check neither types nor bounds within `entries`.
    Py_ssize_t skip_parts "reactor_skip_parts"(list entries, Py_ssize_t start) noexcept
    Py_ssize_t skip_values "reactor_skip_values"(list values, Py_ssize_t start) noexcept
