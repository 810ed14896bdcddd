"""A letter's last exception in stored form, so that `on_letter_failed` gets it after a restart too.

This module has no state, so any thread may use it.
"""

from __future__ import annotations

import contextlib

from msgspec import msgpack

from reactor._base.exception_state import attributes_of, rebuild
from reactor._values import validation_errors
from reactor._values.exceptions import ExceptionCodec

MAX_TEXT = 2000  # characters of an error's text that are stored with the letter
MAX_PACKED = 16 * 2**10  # bytes; a larger exception keeps only its class and its text

_codec = ExceptionCodec(None)  # type: ignore[arg-type]  # a `Ref` cannot be stored


def describe(error: BaseException) -> str:
    """Return the name of the exception's class and its text, as `reactor store failed` shows."""
    text = _text_of(error)
    return _storable(type(error).__name__ if text is None else f"{type(error).__name__}: {text}")


def pack(error: BaseException) -> bytes:
    """Encode the exception with its arguments and attributes, or else with only its text."""
    with contextlib.suppress(Exception):
        data = msgpack.encode(_codec.to_tree(error, attributes_of(error), False))
        if len(data) <= MAX_PACKED:
            return data
    return msgpack.encode(_codec.message_to_tree(type(error), _storable(_text_of(error) or "")))


def unpack(data: bytes, description: str) -> BaseException:
    """Undo `pack`. An exception that this code cannot rebuild becomes a `RuntimeError`."""
    with contextlib.suppress(Exception):
        if (parts := _codec.from_tree(msgpack.decode(data))) is not None:
            is_pydantics = validation_errors.is_validation_error(parts[0])
            return validation_errors.error_from(*parts) if is_pydantics else rebuild(*parts)
    return RuntimeError(description)


def _text_of(error: BaseException) -> str | None:
    try:
        return str(error)
    except Exception:  # the user's `__str__` may raise
        return None


def _storable(text: str) -> str:
    return text[:MAX_TEXT].encode(errors="replace").decode()
