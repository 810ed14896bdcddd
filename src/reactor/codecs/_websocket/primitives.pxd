cdef extern from *:
    """
    #include <stdint.h>
    #include <string.h>

    typedef uint64_t reactor_block __attribute__((vector_size(16), aligned(1), may_alias));

    static inline uint64_t reactor_read_number(PyObject *data, Py_ssize_t start, int width) {
        const unsigned char *source = (const unsigned char *)PyBytes_AS_STRING(data) + start;
        uint64_t number = 0;
        for (int i = 0; i < width; i++)
            number = number << 8 | source[i];
        return number;
    }

    /* Copy and mask. With `check`, which is a constant, say whether the result is all ASCII. */
    static inline __attribute__((always_inline)) int reactor_mask(
            char *target, const char *source, size_t count, uint32_t key, int check) {
        const unsigned char bytes[8] = {
            key >> 24, key >> 16, key >> 8, key, key >> 24, key >> 16, key >> 8, key};
        uint64_t word, seen;
        size_t i;
        memcpy(&word, bytes, 8);
        reactor_block mask = {word, word}, bits = {0, 0};
        reactor_block *to = (reactor_block *)target;
        const reactor_block *from = (const reactor_block *)source;
        for (i = count / 64; i; i--, from += 4, to += 4) {
            reactor_block a = from[0] ^ mask, b = from[1] ^ mask;
            reactor_block c = from[2] ^ mask, d = from[3] ^ mask;
            to[0] = a, to[1] = b, to[2] = c, to[3] = d;
            bits |= (a | b) | (c | d);
        }
        for (i = count % 64 / 16; i; i--)
            bits |= *to++ = *from++ ^ mask;
        seen = bits[0] | bits[1];
        for (i = count - count % 16; i < count; i++)
            seen |= (unsigned char)(target[i] = source[i] ^ bytes[i % 4]);
        return check && !(seen & 0x8080808080808080u);
    }

    static inline void reactor_copy(char *target, const char *source, size_t count, uint32_t key) {
        if (key)
            reactor_mask(target, source, count, key, 0);
        else
            memcpy(target, source, count);
    }

    static inline PyObject *reactor_unmask(
            PyObject *data, Py_ssize_t start, Py_ssize_t count, uint32_t key) {
        PyObject *result = PyBytes_FromStringAndSize(NULL, count);
        if (result)
            reactor_copy(PyBytes_AS_STRING(result), PyBytes_AS_STRING(data) + start, count, key);
        return result;
    }

    static inline PyObject *reactor_unmask_text(
            PyObject *data, Py_ssize_t start, Py_ssize_t count, uint32_t key) {
        PyObject *text, *ascii = PyUnicode_New(count, 127);
        if (!ascii)
            return NULL;
        char *target = (char *)PyUnicode_1BYTE_DATA(ascii);
        if (reactor_mask(target, PyBytes_AS_STRING(data) + start, count, key, 1))
            return ascii;
        text = PyUnicode_DecodeUTF8(target, count, NULL); /* it was only scratch space */
        Py_DECREF(ascii);
        return text;
    }

    static inline PyObject *reactor_unmask_pieces(
            PyObject *pieces, Py_ssize_t start, Py_ssize_t count, uint32_t key) {
        PyObject *result = PyBytes_FromStringAndSize(NULL, count);
        Py_ssize_t done = 0;
        for (Py_ssize_t i = 0; result && done < count; i++, start = 0) {
            PyObject *piece = PyList_GET_ITEM(pieces, i);
            Py_ssize_t size = Py_MIN(PyBytes_GET_SIZE(piece) - start, count - done);
            int turn = done % 4 * 8;
            reactor_copy(PyBytes_AS_STRING(result) + done, PyBytes_AS_STRING(piece) + start, size,
                         key << turn | key >> (32 - turn) % 32);
            done += size;
        }
        return result;
    }

    #define reactor_utf8(text) \\
        (PyUnicode_IS_COMPACT_ASCII(text) ? Py_NewRef(text) : PyUnicode_AsUTF8String(text))

    static inline PyObject *reactor_pack(
            int lead, uint64_t length, int width, uint32_t key, PyObject *payload) {
        int is_text = PyUnicode_Check(payload), key_width = lead & 0x80 ? 4 : 0;
        const char *source = is_text ? PyUnicode_DATA(payload) : PyBytes_AS_STRING(payload);
        Py_ssize_t count = is_text ? PyUnicode_GET_LENGTH(payload) : PyBytes_GET_SIZE(payload);
        PyObject *frame = PyBytes_FromStringAndSize(NULL, 2 + width + key_width + count);
        if (!frame)
            return NULL;
        char *target = PyBytes_AS_STRING(frame);
        *target++ = (char)(lead >> 8);
        *target++ = (char)lead;
        while (width--)
            *target++ = (char)(length >> 8 * width);
        while (key_width--)
            *target++ = (char)(key >> 8 * key_width);
        reactor_copy(target, source, count, key);
        return frame;
    }
    """
    unsigned long long read_number "reactor_read_number"(bytes, Py_ssize_t, int) noexcept
    bytes unmask "reactor_unmask"(bytes, Py_ssize_t, Py_ssize_t, unsigned int)
    str unmask_text "reactor_unmask_text"(bytes, Py_ssize_t, Py_ssize_t, unsigned int)
    bytes unmask_pieces "reactor_unmask_pieces"(list, Py_ssize_t, Py_ssize_t, unsigned int)
    object utf8 "reactor_utf8"(object)
    bytes pack "reactor_pack"(int, Py_ssize_t, int, unsigned int, object)
