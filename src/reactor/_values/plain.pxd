cimport cython

cdef object _SMALLEST, _LARGEST, Ext
cdef frozenset RESERVED_KEYS


cdef class PlainForm:
    cdef readonly object references, reference

    cpdef to_tree(self, value)
    @cython.locals(start=Py_ssize_t)
    cdef list append_trees(self, list trees_so_far, items)
    @cython.locals(pairs=list)
    cdef dict_to_tree(self, value)
    @cython.locals(found=dict, index=Py_ssize_t)
    cpdef as_map(self, list pairs)
    @cython.locals(kind=object)
    cpdef instance_to_tree(self, value)
    @cython.locals(items=list, found=dict)
    cpdef from_tree(self, tree, int depth)
    cpdef instance_from_tree(self, code, list items)


cdef class FieldwiseForm(PlainForm):
    cpdef instance_to_tree(self, value)


cdef class UntypedForm(FieldwiseForm):
    cpdef from_tree(self, tree, int depth)
    cpdef instance_to_tree(self, value)
    cdef dict_to_tree(self, value)


cpdef int tag_of(tree) except? -1
