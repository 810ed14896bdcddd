"""Encodes an exception, with its causes, as one payload for another node.

`error_chain` walks the causes and groups, and `reactor._values.exceptions` encodes each exception.
"""

from __future__ import annotations

import contextlib

from msgspec import msgpack

from reactor._base import exception_state
from reactor._base.errors import RemoteError
from reactor._remote import error_chain
from reactor._values import validation_errors
from reactor._values.exceptions import MAX_SIZE, ExceptionCodec, clipped, is_known_to_all
from reactor._values.plain import PlainForm, References


class ErrorChains:
    """Packs and unpacks exceptions, and never fails. `origin` names this node in tracebacks."""

    def __init__(self, origin: str, references: References) -> None:
        self.origin = origin
        self.errors = ExceptionCodec(references)
        self.plain = PlainForm()

    def pack(self, error: BaseException) -> bytes:
        """Encode the chain. If it is too large, drop the tracebacks, and then all but a summary."""
        with contextlib.suppress(Exception):
            chain = error_chain.pack(self.pack_one, self.origin, error)
            with contextlib.suppress(TypeError):
                return _encoded(self.plain.to_tree(chain))
            return _encoded(self.plain.to_tree(error_chain.without_tracebacks(chain)))
        return _encoded(self.plain.to_tree(self.summary(error)))

    def unpack(self, payload: object) -> BaseException:
        try:
            if not isinstance(payload, bytes):
                raise TypeError(f"expected bytes, got {type(payload).__name__}")
            return error_chain.unpack(
                self.unpack_one, self.plain.from_tree(msgpack.decode(payload), 0)
            )
        except Exception as problem:
            return RemoteError("Exception", f"another node's error cannot be read: {problem}", "")

    def pack_one(self, error: BaseException, is_shell: bool) -> bytes:
        return _encoded(self.errors.to_tree(error, exception_state.attributes_of(error), is_shell))

    def unpack_one(
        self, packed: bytes, members: list[BaseException] | None
    ) -> BaseException | None:
        """Rebuild one exception, or return None if that cannot be done safely here."""
        parts = self.errors.from_tree(msgpack.decode(packed))
        if parts is None:
            return None
        cls, args, attributes = parts
        if validation_errors.is_validation_error(cls):
            return validation_errors.error_from(cls, args, attributes)
        # The constructor of a class written in C could do anything.
        base = exception_state.built_in_base(cls)
        owners = base.__new__.__self__, base.__init__.__objclass__
        if any(each.__module__ != "builtins" for each in owners):
            return None
        return exception_state.rebuild(
            cls, args if members is None else (*args, members), attributes
        )

    def summary(self, error: BaseException) -> list[object]:
        """Return the chain for an oversized error: that error alone, with its message cut short."""
        cls, message = type(error), clipped(error_chain.message_of(error))
        packed = (
            _encoded(self.errors.message_to_tree(cls, message)) if is_known_to_all(cls) else None
        )
        note = f"This error took more than {MAX_SIZE} bytes, and has been cut short"
        return [(packed, None, (cls.__qualname__, message, ""), note, False)]


def _encoded(tree: object) -> bytes:
    data = msgpack.encode(tree)
    if len(data) > MAX_SIZE:
        raise TypeError(f"it takes more than {MAX_SIZE} bytes")
    return data
