cimport cython

from reactor._values cimport primitives
from reactor._values.containers cimport pairs_in
from reactor._values.model_state cimport ModelStates
from reactor._values.plain cimport PlainForm, tag_of
from reactor._values.shapes cimport ScalarShape, Shape


cdef class ModelShape(Shape):
    cdef readonly object cls, layout
    cdef readonly dict shapes
    cdef public Shape extra
    cdef ModelStates states
    cdef object known_attributes
    cdef Py_ssize_t field_count
    cdef bint forbids_unknown, has_other_slots, has_privates

    @cython.locals(shape=Shape, attributes=dict, state=dict, count=Py_ssize_t, is_plain=bint)
    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    @cython.locals(shape=Shape, tree=dict, kind=object)
    cpdef write(self, value)
    @cython.locals(shape=Shape, state=dict, pairs=dict)
    cdef read_content(self, tree)
    cdef read_extra(self, dict state, key, tree)
    cdef bint is_called(self, name) except -1


cdef class CheckedShape(Shape):
    cdef Shape inner
    cdef tuple constraints, defaults

    cdef violation(self, value)
    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    cpdef write(self, value)
    cpdef read(self, tree)


cdef class WrapperShape(Shape):
    cdef object cls, wrapper
    cdef bint is_bare

    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    cpdef write(self, value)
    cdef read_content(self, tree)


cdef class ArrayShape(Shape):
    cdef object cls
    cdef tuple scalars

    cdef bint fits(self, array) except -1
    @cython.locals(size=Py_ssize_t)
    cdef Py_ssize_t room_if_natural(self, value, Py_ssize_t room, int levels) except? -2
    cdef read_content(self, tree)
