"""For libraries that make a new kind of actor, as `reactor.store` does.

Such a library gives its users a subclass of `Actor`. These names let it:

- wrap the class's handlers, and take part in sharding: `Extension`;
- add methods that are not messages: `hook`, `built_in`, and `fallback` for a later addition;
- answer an ask after its handler has returned: `defer_reply`, `defer_outcome`, `Answer`;
- hold back what a handler sends: `Outbox`, with `enable_outboxes` and `outbox_variable`;
- check a call that is to be made later, and find its method then: `own_call`, `Parameters`,
  `method_named`, and `retry_of` for its policy;
- tell which attributes are messages: `class_of`, `is_method`, `name_of`, `overrides_hook`,
  `is_generator`;
- find out about an actor, whatever its attributes: `key_of`, `system_of`, `is_owned`.
"""

from reactor._core.actors.actor import is_owned, key_of, own_call, system_of
from reactor._core.actors.fallback_members import FallbackMember, fallback
from reactor._core.actors.handlers import Extension, built_in, hook, overrides_hook
from reactor._core.actors.method_lookup import is_generator, is_method, method_named, name_of
from reactor._core.actors.options import retry_of
from reactor._core.actors.parameters import Parameters
from reactor._core.messaging.deferred_replies import Answer, defer_outcome, defer_reply
from reactor._core.messaging.outbox_asks import Ask, wait_for_room, when_done
from reactor._core.messaging.outboxes import (
    Outbox,
    Tell,
    enable_outboxes,
    open_outbox,
    outbox_variable,
)
from reactor._core.messaging.refcore import class_of

__all__ = [
    "Answer",
    "Ask",
    "Extension",
    "FallbackMember",
    "Outbox",
    "Parameters",
    "Tell",
    "built_in",
    "class_of",
    "defer_outcome",
    "defer_reply",
    "enable_outboxes",
    "fallback",
    "hook",
    "is_generator",
    "is_method",
    "is_owned",
    "key_of",
    "method_named",
    "name_of",
    "open_outbox",
    "outbox_variable",
    "overrides_hook",
    "own_call",
    "retry_of",
    "system_of",
    "wait_for_room",
    "when_done",
]
