cimport cython

from reactor.store._blocks cimport primitives

cdef Py_ssize_t ALIGNED_AFTER, FEW_EDITS


@cython.final
cdef class Edit:
    cdef Py_ssize_t start, stop
    cdef list items, keys


@cython.locals(last=Edit)
cpdef add_edit(list edits, Edit edit)
@cython.locals(
    edits=list, start=Py_ssize_t, at=Py_ssize_t, same=Py_ssize_t, stop=Py_ssize_t, end=Py_ssize_t
)
cpdef list edits_between(list old, list new)
@cython.locals(step=Py_ssize_t, end=Py_ssize_t, stop=Py_ssize_t, found=Py_ssize_t)
cdef tuple _next_alignment(list old, Py_ssize_t start, list new, Py_ssize_t at)
@cython.locals(same=Py_ssize_t)
cdef bint _are_aligned(list old, Py_ssize_t start, list new, Py_ssize_t at) except -1
@cython.locals(
    edit=Edit, used=Py_ssize_t, shift=Py_ssize_t, count=Py_ssize_t, copied=Py_ssize_t, result=list
)
cpdef list edited(list target, list edits, list new)
