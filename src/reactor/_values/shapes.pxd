cimport cython

from reactor._values.plain cimport PlainForm, tag_of

cdef object _UTC


cdef class Shape:
    cdef readonly PlainForm plain
    cdef readonly tuple kinds
    cdef readonly str label

    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    cpdef write(self, value)
    cpdef read(self, tree)
    cdef read_content(self, tree)
    cdef bint is_called(self, name) except -1


cdef class AnyShape(Shape):
    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    cpdef read(self, tree)


cdef class ScalarShape(Shape):
    cdef object cls
    cdef bint is_sized, is_clock

    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    cpdef write(self, value)
    cdef read_content(self, tree)


cdef class InstanceShape(Shape):
    cdef object cls

    cpdef read(self, tree)
    cdef read_content(self, tree)


cdef class ChoiceShape(Shape):
    cdef object cls, allowed
    cdef readonly bint is_enum

    cpdef write(self, value)
    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    cdef read_content(self, tree)


cdef class ConstrainedShape(Shape):
    cdef readonly Shape inner
    cdef tuple constraints

    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    cpdef write(self, value)
    cpdef read(self, tree)


cpdef class_in(tree)
cpdef content_of(tree)
