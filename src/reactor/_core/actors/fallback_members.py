"""Members of a base class that give way to any other use of their name.

A subclass overrides a base's member by itself. But a new member of `Actor` would hide that of a
mixin which is listed after `Actor`, and would become the default of a dataclass's field. A
`fallback` does neither, so such classes work as they did before the member was added.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any, TypeVar, cast

if sys.version_info >= (3, 14):
    import annotationlib

T = TypeVar("T")


class FallbackMember:
    """The descriptor that `fallback` makes. `member` is a descriptor too, such as a function."""

    def __init__(self, member: Any) -> None:
        self.member = member

    def __set_name__(self, base: Any, name: str) -> None:
        self.base, self.name = base, name

    def __get__(self, instance: object, cls: type) -> object:
        if hasattr(super(self.base, cls), self.name):
            return getattr(super(self.base, cls if instance is None else instance), self.name)
        if instance is None and any(self.name in _annotated_in(each) for each in cls.__mro__):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {self.name!r}")
        return self.member.__get__(instance, cls)

    def held_for(self, cls: type) -> Any:
        """Return what the next base of the class has under this name, or else the member."""
        later = cls.__mro__[cls.__mro__.index(self.base) + 1 :]
        return next((vars(e)[self.name] for e in later if self.name in vars(e)), self.member)


def fallback(member: T) -> T:
    """Mark a base class's member as one that gives way to any other of its name."""
    return cast(T, FallbackMember(member))


def declared_in(base: type) -> dict[str, Any]:
    """Return what the class's own body has defined, without the mark of `fallback`."""
    return {
        name: held.member if isinstance(held, FallbackMember) else held
        for name, held in list(vars(base).items())
    }


def held_by(cls: type, name: str) -> Any:
    """Return the class's attribute as it is stored, without calling a descriptor."""
    held = vars(cls).get(name) or inspect.getattr_static(cls, name)  # which is slow
    return held.held_for(cls) if isinstance(held, FallbackMember) else held


def adopt_properties(cls: type) -> None:
    """Give the class each property or slot that a fallback hides, or assigning would pass it by."""
    for base in cls.__mro__:
        for name, held in list(vars(base).items()):
            if isinstance(held, FallbackMember) and inspect.getattr_static(cls, name) is held:
                hidden = held.held_for(cls)
                if inspect.isdatadescriptor(hidden):
                    type.__setattr__(cls, name, hidden)


def _annotated_in(cls: type) -> dict[str, object]:
    if sys.version_info >= (3, 14):
        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(cls)
