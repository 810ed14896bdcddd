cimport cython

from reactor._core cimport spawning
from reactor._core.cell cimport Cell
from reactor._core.spawning cimport SpawnOptions


cdef class EntityGroup(Cell):
    cdef dict entities
    cdef public SpawnOptions options
    cdef public object idle
    cdef object resting, sweep_timer

    @cython.locals(cell=Cell)
    cpdef Cell route(self, key)
    @cython.locals(cell=Cell)
    cpdef sweep(self)


cdef class EntitiesCore:
    cdef EntityGroup _group
