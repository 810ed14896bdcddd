# For the C functions that compare one part with what it held.
cimport reactor.store._commit.primitives

cdef extern from *:
    """
    #define REACTOR_ITEMS(list) (((PyListObject *)(list))->ob_item)

    static inline Py_ssize_t reactor_same_count(PyObject **old, PyObject **now, Py_ssize_t most) {
        Py_ssize_t same = 0;
        while (same + 512 <= most && !memcmp(old + same, now + same, 512 * sizeof *old))
            same += 512;
        while (same < most && old[same] == now[same])
            same++;
        return same;
    }

    /* A deque's layout is private, and is the same in each version up to 3.14. */
    #if PY_VERSION_HEX < 0x030F0000
    typedef struct reactor_deque_block {
        struct reactor_deque_block *left;
        PyObject *data[64];
        struct reactor_deque_block *right;
    } reactor_deque_block;
    typedef struct {
        PyObject_VAR_HEAD
        reactor_deque_block *first, *last;
        Py_ssize_t first_index;
    } reactor_deque;

    static inline int reactor_deque_holds(PyObject *target, PyObject **held, Py_ssize_t count) {
        reactor_deque_block *block = ((reactor_deque *)target)->first;
        Py_ssize_t index = ((reactor_deque *)target)->first_index;
        if (Py_SIZE(target) != count)
            return 0;
        for (; count; block = block->right, index = 0) {
            Py_ssize_t some = Py_MIN(count, 64 - index);
            if (memcmp(block->data + index, held, some * sizeof *held))
                return 0;
            held += some;
            count -= some;
        }
        return 1;
    }
    #else
    #define reactor_deque_holds(target, held, count) 0
    #endif

    static inline int reactor_container_holds(PyObject *target, PyObject *items) {
        PyObject **held = REACTOR_ITEMS(items);
        Py_ssize_t count = PyList_GET_SIZE(items);
        int is_same;
        REACTOR_PART_LOCK(target);
        if (PyList_CheckExact(target) || PyTuple_CheckExact(target))
            is_same = PySequence_Fast_GET_SIZE(target) == count
                && (!count || !memcmp(PySequence_Fast_ITEMS(target), held, count * sizeof *held));
        else if (PySet_CheckExact(target))
            is_same = reactor_set_holds(target, held, count);
        else
            is_same = reactor_deque_holds(target, held, count);
        REACTOR_PART_UNLOCK();
        return is_same;
    }

    static inline Py_ssize_t reactor_common_run(
        PyObject *old, Py_ssize_t start, PyObject *now, Py_ssize_t at, Py_ssize_t most
    ) {
        REACTOR_PART_LOCK(now);
        most = Py_MIN(most, Py_MIN(PyList_GET_SIZE(old) - start, PyList_GET_SIZE(now) - at));
        most = most > 0
            ? reactor_same_count(REACTOR_ITEMS(old) + start, REACTOR_ITEMS(now) + at, most) : 0;
        REACTOR_PART_UNLOCK();
        return most;
    }

    static inline Py_ssize_t reactor_find_item(
        PyObject *items, PyObject *wanted, Py_ssize_t start, Py_ssize_t stop
    ) {
        for (stop = Py_MIN(stop, PyList_GET_SIZE(items)); start < stop; start++)
            if (REACTOR_ITEMS(items)[start] == wanted)
                return start;
        return -1;
    }

    static inline int reactor_add_change(PyObject *changes, PyObject *change) {
        int result = change ? PyList_Append(changes, change) : -1;
        Py_XDECREF(change);
        return result;
    }

    /* Advances `position`, as PyDict_Next has it, and `start` past the pairs that are unchanged.
       A dict's layout is private, and is the same in each version up to 3.14. */
    #if PY_VERSION_HEX < 0x030F0000
    typedef struct {
        Py_ssize_t references;
        uint8_t log2_size, log2_index_bytes, kind;
        uint32_t version;
        Py_ssize_t usable, entry_count;
        char indexes[];
    } reactor_dict_keys;

    static inline void reactor_skip_pairs(
        PyObject *dict, Py_ssize_t *position, PyObject **keys, PyObject **values, Py_ssize_t *start,
        Py_ssize_t size
    ) {
        reactor_dict_keys *table = (reactor_dict_keys *)((PyDictObject *)dict)->ma_keys;
        Py_ssize_t at = *position, index = *start, count = table->entry_count;
        Py_ssize_t width = table->kind ? 2 : 3;  /* only a dict of strings stores no hashes */
        PyObject **entry = (PyObject **)(table->indexes + ((size_t)1 << table->log2_index_bytes));
        if (((PyDictObject *)dict)->ma_values)
            return;
        for (entry += at * width + width - 2; at < count && index < size; at++, entry += width) {
            if (entry[0] == keys[index] && entry[1] == values[index])
                index++;
            else if (entry[1])  /* a removed pair leaves NULL */
                break;
        }
        *position = at;
        *start = index;
    }
    #else
    #define reactor_skip_pairs(dict, position, keys, values, start, size)
    #endif

    static inline PyObject *reactor_changed_pairs(PyObject *dict, PyObject *keys, PyObject *values) {
        PyObject *key, *value, *changes = PyList_New(0);
        PyObject **old_keys = REACTOR_ITEMS(keys), **old_values = REACTOR_ITEMS(values);
        Py_ssize_t position = 0, start = 0, size = PyList_GET_SIZE(keys);
        int failed = 0;
        if (!changes)
            return NULL;
        REACTOR_PART_LOCK(dict);
        while (!failed) {
            Py_ssize_t index, stop;
            reactor_skip_pairs(dict, &position, old_keys, old_values, &start, size);
            if (!PyDict_Next(dict, &position, &key, &value))
                break;
            index = start;
            while (index < size && old_keys[index] != key)
                index++;
            stop = Py_MIN(index + 1, size);
            if (index == size || old_values[index] != value)
                failed = reactor_add_change(changes, Py_BuildValue(
                    "nnNN", start, stop, Py_NewRef(key), Py_NewRef(value)));
            else if (index > start)
                failed = reactor_add_change(changes, Py_BuildValue("nn", start, index));
            start = stop;
        }
        REACTOR_PART_UNLOCK();
        if (!failed && start < size)
            failed = reactor_add_change(changes, Py_BuildValue("nn", start, size));
        if (failed)
            Py_CLEAR(changes);
        return changes;
    }

    #if PY_VERSION_HEX < 0x030E0000
    /* Each change gives a dict a new version. */
    static inline unsigned long long reactor_dict_stamp(PyObject *dict) {
        _Py_COMP_DIAG_PUSH
        _Py_COMP_DIAG_IGNORE_DEPR_DECLS
        return ((PyDictObject *)dict)->ma_version_tag;
        _Py_COMP_DIAG_POP
    }
    #define reactor_dict_has_stamp(dict, stamp) ((stamp) && reactor_dict_stamp(dict) == (stamp))
    #elif PY_VERSION_HEX < 0x030F0000
    /* A dict has no version. It is watched until its first change, and the stamp is the watcher's
       bit. Only one module may call these, since the watcher is static. */
    static int reactor_dict_watcher = -2;  /* not added yet; -1 if none was free */
    static PyMutex reactor_dict_watcher_lock;

    static inline int reactor_on_dict_change(
        PyDict_WatchEvent event, PyObject *dict, PyObject *key, PyObject *value
    ) {
        return PyDict_Unwatch(reactor_dict_watcher, dict);
    }

    static inline unsigned long long reactor_dict_stamp(PyObject *dict) {
        PyMutex_Lock(&reactor_dict_watcher_lock);
        if (reactor_dict_watcher == -2)
            reactor_dict_watcher = PyDict_AddWatcher(reactor_on_dict_change);
        PyMutex_Unlock(&reactor_dict_watcher_lock);
        if (reactor_dict_watcher >= 0 && !PyDict_Watch(reactor_dict_watcher, dict))
            return 1ULL << reactor_dict_watcher;
        PyErr_Clear();
        return 0;
    }
    #define reactor_dict_has_stamp(dict, stamp) \\
        ((((PyDictObject *)(dict))->_ma_watcher_tag & (stamp)) != 0)
    #else
    #define reactor_dict_stamp(dict) 0
    #define reactor_dict_has_stamp(dict, stamp) 0
    #endif

    /* The 3 is `watches.OWN_REFERENCES`. */
    static inline int reactor_watch_is_intact(PyObject *watch) {
        PyObject **entry = ((PyTupleObject *)watch)->ob_item, **end = entry + Py_SIZE(watch);
        while (entry < end) {
            PyObject *kind = entry[0], *target = entry[1];
            Py_ssize_t count = reactor_part_count(entry[2]);
            if (Py_REFCNT(target) != 3)
                return 0;
            if (kind != (PyObject *)&PyTuple_Type
                && !reactor_part_holds(kind, target, entry + 3, count))
                return 0;
            entry += 3 + count;
        }
        return 1;
    }

    static inline Py_ssize_t reactor_skip_watches(PyObject *watches, Py_ssize_t start) {
        PyObject **all = REACTOR_ITEMS(watches);
        Py_ssize_t size = PyList_GET_SIZE(watches);
        for (; start < size; start++) {
            if (start + 16 < size && all[start + 8] != Py_None) {  /* the scan waits for memory */
                __builtin_prefetch((char *)all[start + 16] + 24);
                __builtin_prefetch((char *)all[start + 16] + 88);
                __builtin_prefetch(PyTuple_GET_ITEM(all[start + 8], 1));
            }
            if (all[start] != Py_None && !reactor_watch_is_intact(all[start]))
                break;
        }
        return start;
    }
    """
    # These do not check the types of their arguments.
    bint holds "reactor_container_holds"(object container, list items) noexcept
    Py_ssize_t common_run "reactor_common_run"(
        list old, Py_ssize_t start, list new, Py_ssize_t at, Py_ssize_t most
    ) noexcept
    Py_ssize_t find "reactor_find_item"(
        list items, object wanted, Py_ssize_t start, Py_ssize_t stop
    ) noexcept
    list changed_pairs "reactor_changed_pairs"(object mapping, list keys, list values)
    unsigned long long stamp "reactor_dict_stamp"(object mapping) noexcept
    bint has_stamp "reactor_dict_has_stamp"(object mapping, unsigned long long number) noexcept
    Py_ssize_t skip_watches "reactor_skip_watches"(list watches, Py_ssize_t start) noexcept
    bint is_surely_intact "reactor_watch_is_intact"(tuple watch) noexcept
