cimport cython

from reactor._core.scheduling cimport primitives
from reactor._core.actors.cell cimport Cell
from reactor._core.actors.handlers cimport ActorType, Handler
from reactor._core.messaging.message cimport Message, Recipient, ReplyCore
from reactor._core.messaging.refcore cimport RefCore
from reactor._core.scheduling.scheduler cimport ActorThread


cpdef Handler stream_handler(ActorType kind, method)
cpdef Cell cell_of(RefCore ref)
@cython.locals(ask=ReplyCore, thread=ActorThread, cell=Cell, forwarder=object)
cpdef ReplyCore send_ask(RefCore ref, Handler handler, tuple args, buffer)
cpdef note_reader(ReplyCore ask, ActorThread own, Message reader)
cpdef forget_reader(ReplyCore ask, Message reader)
