cimport cython

from reactor._values.codec cimport ValueCodec, is_exact
from reactor._values.compare cimport difference
from reactor.store._blocks.split_state cimport SplitState

cdef bytes _KEYED_HEAD, BUNDLE_START
cdef Py_ssize_t LARGE


@cython.final
cdef class TableSchema:
    cdef readonly object name, table, record_type, version, migrate
    cdef readonly ValueCodec codec
    cdef public object initial_variation


@cython.final
cdef class Record:
    cdef readonly TableSchema schema
    cdef public object key, version, value, known, stored
    cdef public object typed_key
    cdef public bint is_unsaved
    cdef bint may_split, is_legacy
    cdef SplitState split

    @cython.locals(schema=TableSchema, codec=ValueCodec)
    cdef load(self, bytes data, version)
    cpdef snapshot(self)
    cpdef accept(self, data)
    @cython.locals(schema=TableSchema)
    cdef take_change(self)
    @cython.locals(codec=ValueCodec, data=bytes)
    cdef accept_change(self)
    cdef accept_natural(self, bytes data)
    cdef copy_from(self, bytes data)
    cpdef detach(self)
    cpdef revert(self)
    cdef Py_ssize_t size(self) except -1
    cdef bint is_split(self) noexcept
    cdef bint try_split(self) except -1
    cdef join(self)
    cdef take_data(self)
    @cython.locals(split=SplitState)
    cdef take_split_data(self)
    cdef bytes head(self)
    cdef add_block_changes(self, list changes)
