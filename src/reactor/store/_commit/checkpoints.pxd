cimport cython

from reactor.store._commit.engine cimport CommitBatch, Engine


cdef class Checkpoints:
    cdef dict __dict__
    cdef public Engine engine
    cdef public object backend, meter, reads
    cdef public double next_checkpoint, next_renewal

    @cython.locals(engine=Engine)
    cpdef work(self)
    cpdef sleep(self, double until)
    @cython.locals(start=double)
    cpdef write(self, list changes)
    @cython.locals(engine=Engine, batch=CommitBatch)
    cpdef checkpoint(self)
    cpdef CommitBatch close_batch(self)
    cpdef write_batch(self, CommitBatch batch)
