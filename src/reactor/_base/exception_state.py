"""Taking an exception apart, and making it again without running the code of its class."""

from types import FunctionType, MemberDescriptorType
from typing import Any


def attributes_of(error: BaseException) -> dict[str, object]:
    state = object.__getstate__(error)  # a pair if the class has `__slots__`
    return vars(error) | (state[1] if isinstance(state, tuple) else {})


def rebuild(
    cls: type[BaseException], args: tuple[object, ...], attributes: dict[str, object]
) -> BaseException:
    """Make an exception without running any `__new__` or `__init__` that is written in Python."""
    base = built_in_base(cls)
    error: BaseException = base.__new__(cls, *args)
    base.__init__(error, *args)
    for name, value in attributes.items():
        if isinstance(getattr(cls, name, None), MemberDescriptorType):
            object.__setattr__(error, name, value)
        else:
            vars(error)[name] = value
    return error


def built_in_base(cls: type[BaseException]) -> Any:
    """Return the nearest base class whose `__new__` and `__init__` are not written in Python."""
    return next(each for each in cls.__mro__ if _is_built_in(each))


def _is_built_in(cls: Any) -> bool:
    return not isinstance(cls.__init__, FunctionType) and not isinstance(cls.__new__, FunctionType)
