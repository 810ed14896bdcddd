"""Sending an exception to another process as a pickle, and explaining a failed import there."""

from __future__ import annotations

from types import FunctionType

from reactor._base.exception_state import attributes_of, rebuild
from reactor._remote import error_chain
from reactor._remote.error_chain import Chain
from reactor._remote.link import Encoding

HINT = (
    "A class or function that another process uses must be at the top level of the main script"
    " or of a module that `sys.path` leads to: not in a function, or under the `__main__` guard"
)


def is_failed_import(error: Exception) -> bool:
    """Return whether unpickling failed because a class or a function could not be found."""
    if isinstance(error, ImportError):
        return True
    return str(error).startswith(("Can't get attribute", "Can't resolve path", "module '"))


def pack(encoding: Encoding, origin: str, error: BaseException) -> Chain:
    def encode(error: BaseException, without_members: bool) -> object:
        if without_members and isinstance(error, BaseExceptionGroup):
            return encoding.pack((type(error), error.message, attributes_of(error)))
        return encoding.pack(_PickledError(error))

    return error_chain.pack(encode, origin, error)


def unpack(encoding: Encoding, chain: object) -> BaseException:
    def decode(payload: object, members: list[BaseException] | None) -> object:
        if members is None:
            return encoding.unpack(payload)
        cls, message, attributes = encoding.unpack(payload)
        return rebuild(cls, (message, members), attributes)

    return error_chain.unpack(decode, chain)


class _PickledError:
    """Pickles as its exception, but without a call of that exception's `__init__`.

    Pickle would call the class with the exception's `args`, which few `__init__` methods expect.
    """

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[object, ...]:
        error, cls = self.error, type(self.error)
        if isinstance(cls.__reduce__, FunctionType) or not isinstance(cls.__init__, FunctionType):
            return _itself, (error,)
        reduced = error.__reduce__()
        return rebuild, (cls, reduced[1], attributes_of(error))


def _itself(error: BaseException) -> BaseException:
    return error
