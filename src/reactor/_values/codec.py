"""Encoding the values of one annotation so that they come back as they were, or refusing them.

The bytes have one of two forms, and both are msgpack:

- The natural form is msgspec's own encoding. It is used whenever it keeps the value, so most
  values have it. It is the only form that Reactor 0.2.0 stored.
- The exact form is `[tag, tree]`, with the tree that the annotation's shape writes.

A value whose parts have exactly the annotated classes needs no further check, unless decoding it
runs a hook or checks a constraint. Any other value makes a *round trip*: it is encoded, decoded and
compared with the copy by `difference`.

An annotation that names a class of Pydantic or NumPy has no natural form. Its values are spared the
round trip by the same check of their classes.
"""

from __future__ import annotations

from typing import Any, NoReturn

from msgspec import ValidationError, msgpack

from reactor._values import trees
from reactor._values.compare import TooDeep, difference, room_after
from reactor._values.plain import EXACT, TAGS, PlainForm
from reactor._values.refusal import Refusal, TooLarge
from reactor._values.schemas import Schema, natural_decoder
from reactor._values.signatures import Annotation
from reactor._values.trees import Tree

_encode = msgpack.Encoder().encode
_EXACT_HEAD = _encode([TAGS[EXACT], None])[:-1]


class Limits:
    """How large a value may be, in bytes, and how deeply nested."""

    def __init__(self, size: int, depth: int) -> None:
        self.size = size
        self.depth = depth


class ValueCodec:
    """Encodes and decodes the values of one annotation. Any thread may use it.

    `wrappers` is the number of levels around the user's values, such as 1 for a tuple of arguments.
    Those do not count against the limit of depth.
    """

    def __init__(
        self, annotation: Annotation, plain: PlainForm, limits: Limits, wrappers: int = 0
    ) -> None:
        self.schema = schema = Schema(annotation, plain)
        self.shape = schema.shape
        self.reference = plain.reference
        self.limits = limits
        self.levels = limits.depth + wrappers
        self.needs_round_trip = schema.needs_round_trip
        self.may_reorder = schema.may_reorder
        # Stored data may have msgpack's extension types. A message between nodes may not.
        hook = None if plain.references is None else _refuse_extension
        self.is_always_exact = schema.is_always_exact
        has_natural = schema.suits_msgspec and not schema.is_always_exact
        self.decode_natural = natural_decoder(annotation, hook) if has_natural else None

    def encode(self, value: object) -> bytes:
        """Return the value's bytes. Raise `Refusal` unless `decode` would return the same value."""
        data = self.try_natural(value)
        if data is None or self.needs_round_trip:
            data = self.round_trip(value, data)[0]
        return data

    def try_natural(self, value: object) -> bytes | None:
        """Return the natural form if each part has exactly the annotated class, or else None.

        Two values that get equal bytes here are the same. Unless `needs_round_trip` is set, the
        bytes are also certain to decode to the value. If `is_always_exact` is set, they are in the
        exact form.
        """
        size = self.limits.size
        try:
            if self.decode_natural is None and not self.is_always_exact:
                return None
            if self.shape.room_if_natural(value, size, self.levels) < 0:
                return None
            data: bytes = self.write_exact(value) if self.is_always_exact else _encode(value)
        except Exception:  # such as a big integer; `round_trip` encodes it or gives the reason
            return None
        return data if len(data) <= size else None

    def round_trip(self, value: object, natural: bytes | None) -> tuple[bytes, Any]:
        """Return the first form that decodes to the same value, and the decoded copy.

        `natural` is what `try_natural` has returned for the value.
        """
        if natural is None:
            self.check_extent(value)
        if self.decode_natural is None:
            return self.round_trip_exact(value)
        try:
            data = _encode(value) if natural is None else natural
            if not _begins_with_tag(data):
                copy = self.decode_natural(data)
                if difference(value, copy, self.reference) is None:
                    return self.within_limit(data), copy
        except TooLarge:
            raise
        except Exception:  # the exact form keeps the value, or gives the reason why it cannot
            pass
        return self.round_trip_exact(value)

    def round_trip_exact(self, value: object) -> tuple[bytes, Any]:
        """Return the exact form and its decoded copy, or raise `Refusal` if the copy differs."""
        try:
            data = self.within_limit(self.write_exact(value))
            copy = self.decode(data)
            refusal = difference(value, copy, self.reference)
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(str(error) or type(error).__name__) from error
        if refusal is not None:
            raise refusal
        return data, copy

    def write_exact(self, value: object) -> bytes:
        """Return the exact form without checking it."""
        data: bytes = _encode([TAGS[EXACT], self.shape.write(value)])
        return data

    def encode_copy(self, copy: object, data: bytes) -> bytes:
        """Encode a `copy` that was just decoded from checked `data`, without checking again."""
        return self.write_exact(copy) if data.startswith(_EXACT_HEAD) else _encode(copy)

    def decode(self, data: bytes) -> Any:
        """Decode either form, even from code of another version if it suits the annotation."""
        if data.startswith(_EXACT_HEAD):
            return self.shape.read(_exact_tree(data))
        if self.decode_natural is None:
            return self.shape.read(trees.decode(data))
        try:
            return self.decode_natural(data)
        except ValidationError as error:
            try:  # the shape accepts more, such as a missing field that a hook computes
                return self.shape.read(trees.decode(data))
            except Exception:
                raise error from None

    def check_extent(self, value: object) -> None:
        """Refuse a value that is too large or too deep, before any work is spent on encoding it."""
        try:
            room = room_after(value, self.limits.size, self.levels)
        except (TooDeep, RecursionError):
            depth = self.limits.depth
            raise Refusal(f"it is nested more than {depth} deep, or contains itself") from None
        except Exception as error:  # a field may be a property
            raise Refusal(str(error) or type(error).__name__) from error
        if room < 0:
            raise TooLarge(f"it takes too many bytes, and the limit is {self.limits.size}")

    def within_limit(self, data: bytes) -> bytes:
        if len(data) > self.limits.size:
            raise TooLarge(f"it takes {len(data)} bytes, and the limit is {self.limits.size}")
        return data


def _begins_with_tag(data: bytes) -> bool:
    """Return whether the data is a user's list that looks like the exact form or a typed key."""
    return len(data) > 3 and 0x92 <= data[0] <= 0x93 and data[1] == 0xC7 and data[2] == 0


def is_exact(data: bytes) -> bool:
    return data.startswith(_EXACT_HEAD)


def _exact_tree(data: bytes) -> Tree:
    tagged = trees.decode(data)
    assert type(tagged) is list
    return tagged[1]


def tree_of(data: bytes) -> Any:
    """Return the tree of data in either form."""
    return _exact_tree(data) if is_exact(data) else trees.decode(data)


def encode_tree(tree: object, exact: bool) -> bytes:
    """Encode a tree in the exact or the natural form. This is the reverse of `tree_of`."""
    data: bytes = _encode([TAGS[EXACT], tree] if exact else tree)
    return data


def without_type(data: bytes, plain: PlainForm) -> Any:
    """Decode data as far as possible without its annotation. A record becomes a dict or a list."""
    return plain.from_tree(tree_of(data), 0) if is_exact(data) else trees.decode(data)


def _refuse_extension(code: int, data: memoryview) -> NoReturn:
    raise ValueError("msgpack's extension types cannot be sent")
