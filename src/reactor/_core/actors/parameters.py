"""`Parameters`, which checks a call's keywords against a handler or an `__init__`, at the call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter

from reactor._base.keywords import split_keywords
from reactor._values.signatures import signature_of

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class Parameters:
    """The parameters of a method, apart from `self`."""

    def __init__(self, label: str, method: Callable[..., object] | None) -> None:
        self.label = label.partition(":")[0]  # as the caller wrote it: `pay`, and not `pay:once`
        # The place of each parameter among the positional arguments, or None if it has no place.
        self.places: dict[str, int | None] = {}
        self.keywords: frozenset[str] | None = None  # those that it takes; None if it takes any
        self.most: int | None = None  # positional arguments; None if it takes any number
        if method is None:
            return
        try:
            declared, outermost = signature_of(method), signature_of(method, follow_wrapped=False)
        except (TypeError, ValueError):  # compiled code may have no signature
            return
        for place, each in enumerate(declared.parameters.values(), -1):
            if each.kind in POSITIONAL and place >= 0:
                self.places[each.name] = place
            elif each.kind is Parameter.KEYWORD_ONLY:
                self.places[each.name] = None
        self.keywords = _keywords_of(outermost)  # a decorator may take keywords of its own
        kinds = [each.kind for each in outermost.parameters.values()]
        if method is object.__init__:  # whose signature claims to take anything
            self.keywords, self.most = frozenset(), 0
        elif Parameter.VAR_POSITIONAL not in kinds:
            self.most = sum(kind in POSITIONAL for kind in kinds) - 1

    def check_keywords(self, args: tuple[object, ...]) -> None:
        """Raise `TypeError` for a keyword that the method does not take."""
        if self.keywords is not None:
            for name in split_keywords(args)[1]:
                if name not in self.keywords:
                    known = ", ".join(each for each in self.places if each in self.keywords)
                    raise TypeError(
                        f"{self.label} has no parameter that takes the keyword {name!r}; "
                        + (f"it takes {known}" if known else "it takes no keywords")
                    )

    def has_too_many(self, args: tuple[object, ...]) -> bool:
        """Whether there are more positional arguments than the method takes."""
        return self.most is not None and len(split_keywords(args)[0]) > self.most

    def is_unfilled(self, name: str, args: tuple[object, ...]) -> bool:
        """Whether the method has a parameter of this name, for which there is no argument."""
        if name not in self.places:
            return False
        positional, keywords = split_keywords(args)
        place = self.places[name]
        return name not in keywords and (place is None or place >= len(positional))

    def check_timeout(self, verb: str, args: tuple[object, ...]) -> None:
        """Raise `TypeError` if a `timeout=` beside these arguments may be meant for the method."""
        if self.is_unfilled("timeout", args):
            by_position = "" if self.places["timeout"] is None else "pass it by position, or "
            raise TypeError(
                f"timeout= is ambiguous, as {self.label} has a parameter of that name too. "
                f"To give it to {self.label}, {by_position}"
                f"write {verb}(functools.partial({self.label}, timeout=...), ...). "
                "To limit the wait, put the await within `async with asyncio.timeout(...)`, "
                "or call .result(timeout)"
            )


def _keywords_of(signature: inspect.Signature) -> frozenset[str] | None:
    parameters = list(signature.parameters.values())
    if any(each.kind is Parameter.VAR_KEYWORD for each in parameters):
        return None
    return frozenset(each.name for each in parameters[1:] if each.kind in NAMED)


UNCHECKED = Parameters("a hook", None)
