"""The actors that a program may send to, and how its output is split into messages for them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from reactor import Ref
from reactor._values.signatures import Annotations
from reactor.extension import class_of, is_method, method_named, name_of
from reactor.om._budget import OmError
from reactor.om._built_ins import WITH_NUMBERS
from reactor.om._terms import Value
from reactor.om._values import TargetOperator


class Target:
    """An actor and one of its handlers, under the name by which a program sends to it."""

    def __init__(self, name: str, target: tuple[Ref[Any], Callable[..., object]]) -> None:
        if not isinstance(name, str) or not name or name in WITH_NUMBERS:
            raise ValueError(f"a target needs a name that no operation has, got {name!r}")
        match target:
            case (Ref() as ref, method) if is_method(method):
                self.name, self.ref, self.method = name, ref, method
            case _:
                raise TypeError(f"the target {name!r} must be (ref, Class.method), got {target!r}")
        with contextlib.suppress(TypeError):  # sending says why it is no message
            method = method_named(class_of(ref), name_of(class_of(ref), method))
        self.signature = Annotations(method).signature
        # The numbers of arguments that are known to fit. Any number between two that fit does too.
        self.accepted = range(0)

    def check(self, arguments: list[Value]) -> None:
        """Raise `OmError` for a wrong number of arguments, which would crash the target."""
        count = len(arguments)
        if count not in self.accepted:
            try:
                self.signature.bind(None, *arguments)
            except TypeError as error:
                raise OmError(f"the message to {self.name!r} does not fit: {error}") from None
            known = self.accepted or range(count, count + 1)
            self.accepted = range(min(known.start, count), max(known.stop, count + 1))


TargetMessage = tuple[Target, list[Value]]


def split_output(
    values: list[Value | TargetOperator],
    targets: Mapping[str, Target],
    reply: list[Value],
    messages: list[TargetMessage],
) -> None:
    """Add the next values of an output to `reply`, or to `messages` once a target is named."""
    current = messages[-1][1] if messages else reply
    for value in values:
        if isinstance(value, TargetOperator):
            current = []
            messages.append((targets[value.name], current))
        else:
            current.append(value)


def check_messages(messages: list[TargetMessage]) -> None:
    for target, arguments in messages:
        target.check(arguments)
