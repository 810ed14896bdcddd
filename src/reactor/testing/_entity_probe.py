"""`EntityProbe`, a test double for a whole class of entities."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Callable, Hashable
from contextvars import Context
from typing import Any

from reactor import Actor, Ref, System
from reactor.extension import is_method, key_of, method_named, overrides_hook
from reactor.testing._probe import (
    A,
    Answers,
    Call,
    CallChecks,
    Recording,
    answer_to,
    with_signature_of,
)


class EntityProbe(CallChecks[A]):
    """Takes the place of the entities of `cls`, durable or not. None of that class's code runs.

    From now on `system.entities(cls)[key]`, and letters to it, reach the probe. Its checks and
    answers are for the calls to any key, and those of `probe[key]` for one.
    """

    def __init__(self, system: System, cls: type[A]) -> None:
        answers: Answers = {}
        recording = system.spawn(Recording, answers)
        system.replace_entities(cls, _stand_in_for(cls, recording, answers))
        super().__init__(cls, recording, answers, None)

    def __getitem__(self, key: Hashable) -> CallChecks[A]:
        """Return the checks and answers for the calls to one entity."""
        return CallChecks(self._cls, self._recording, self._answers, key)


def _stand_in_for(cls: type[A], recording: Ref[Recording], answers: Answers) -> type[A]:
    """Return a subclass whose methods only record their calls, and whose hooks do nothing."""
    store = sys.modules.get("reactor.store")  # which needs an extra
    base: Any = Actor
    members: dict[str, object] = {"__init__": lambda self: None}
    bases: tuple[object, ...] = (cls,)
    options: dict[str, object] = {}
    if store is not None and issubclass(cls, store.DurableActor):
        base = store.DurableActor
        # It keeps the table, to get the letters. Its state takes any record, and never changes.
        bases = types.new_class("AnyState", (base[Any],)), cls
        durable: Any = cls
        options["table"] = durable.__extension__.cluster_name(cls)
        members["initial_state"] = lambda self: 0
    for name, _ in inspect.getmembers(cls, is_method):
        if name.startswith("on_") and hasattr(base, name):
            members[name] = getattr(base, name)
        elif not name.startswith("__") and name.isidentifier() and _is_own(cls, name, base):
            members[name] = _recorder(method_named(cls, name), recording, answers)
    return types.new_class(
        f"Probe[{cls.__name__}]", bases, options, lambda body: body.update(members)
    )


def _is_own(cls: type, name: str, base: type) -> bool:
    """Whether the method is the class's own, even if `base` has a built-in one of that name."""
    if not hasattr(base, name):
        return True
    is_inherited = name.startswith("_") or getattr(cls, name) is getattr(base, name)
    return not is_inherited and not overrides_hook(cls, name, base)


def _recorder(
    method: Callable[..., object], recording: Ref[Recording], answers: Answers
) -> Callable[..., object]:
    def record(self: Actor, /, *args: object, **keywords: object) -> object:
        call = Call(method, args, keywords, key_of(self))
        # Outside the transaction, so that a call whose answer raises is recorded too.
        Context().run(recording.tell, Recording.probe_note, call)
        return answer_to(call, answers)

    record.__wrapped__ = method  # type: ignore[attr-defined]  # a letter needs its annotations
    return with_signature_of(method, record)
