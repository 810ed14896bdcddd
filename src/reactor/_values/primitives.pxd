cdef extern from "Python.h":
    object get_attribute "PyObject_GenericGetAttr"(object target, object name)
    int set_attribute "PyObject_GenericSetAttr"(object target, object name, object value) except -1
