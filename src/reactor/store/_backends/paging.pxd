cimport cython


@cython.locals(size=Py_ssize_t)
cpdef Py_ssize_t size_of(rows) except -1
cpdef bint is_full(page, Py_ssize_t limit, Py_ssize_t max_bytes=*) except -1
@cython.locals(size=Py_ssize_t, index=Py_ssize_t, change=list)
cpdef list split(list changes)
@cython.locals(kinds=int, checked=Py_ssize_t, change=list, expected=cython.longlong)
cpdef tuple kinds_of(list changes)
