"""For libraries that make a new kind of actor, as `reactor.store` does."""

from reactor._core.deferring import Answer, defer_reply
from reactor._core.handlers import Extension, built_in, hook
from reactor._core.holding import Outbox, Tell, enable_outboxes, outbox_variable

__all__ = [
    "Answer",
    "Extension",
    "Outbox",
    "Tell",
    "built_in",
    "defer_reply",
    "enable_outboxes",
    "hook",
    "outbox_variable",
]
