cimport cython

from reactor._core cimport ref
from reactor._core.cell cimport Cell
from reactor._core.handlers cimport ActorType


@cython.locals(kind=ActorType)
cpdef ActorType kind_of(cls)
@cython.locals(cell=Cell, kind=ActorType)
cpdef spawn(Cell parent, cls, tuple args, name, capacity)
@cython.locals(depth=int)
cdef int depth_of(Cell cell) noexcept
