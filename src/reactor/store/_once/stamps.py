"""Stamps: the bytes that say which token a call has, and which call it is.

| Bytes | Content |
|---|---|
| up to `TOKEN_END` | a hash of the token, encoded as a key |
| up to `DIGEST_END` | the *digest*: a hash of the token, the method's name and the arguments |
| the last | `ASKED` or `TOLD` |

The token itself is never stored, so no one can use a stored digest to guess the arguments.

Equal calls have equal digests in every process. Each argument is named by its parameter, left out
if it equals the default, and reduced to a *canonical* form. Digests are stored, so that form must
not change.
"""

from __future__ import annotations

import datetime
import enum
import inspect
import numbers
from collections import deque
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from hashlib import blake2b
from operator import itemgetter
from typing import Any

from msgspec import UNSET

from reactor._values.classes import layout_of
from reactor._values.compare import room_after
from reactor._values.plain import INTEGERS
from reactor._values.refusal import Refusal
from reactor._values.signatures import signature_of
from reactor.store._tables import key_encoding
from reactor.store._tables.records import MAX_DEPTH, MAX_RECORD, PLAIN, encode

TOKEN_END, DIGEST_END = 17, 25
ASKED, TOLD = b"a", b"t"
HASH_TAG = bytes((key_encoding.IDENTIFIER,))
SMALLEST, LARGEST = INTEGERS
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

by_name = itemgetter(0)


def encode_token(token: object) -> bytes:
    """Return the token's bytes, or raise `TypeError` or `ValueError`."""
    try:
        encoded = key_encoding.encode(token)
    except TypeError:
        raise TypeError(
            f"{token!r} cannot be a token; use a string, an integer, bytes, a UUID"
            " or a tuple of those"
        ) from None
    except ValueError:
        raise ValueError(f"a token takes at most {key_encoding.MAX_KEY} bytes") from None
    if len(encoded) == 2 and not isinstance(token, int):
        raise ValueError("a token cannot be empty, or all calls that lack one would share it")
    return encoded


class Stamper:
    """Makes the stamps of one method's calls. Any thread may use it."""

    def __init__(self, cls: type, name: str, method: Callable[..., object]) -> None:
        self.name = name
        self.label = f"{cls.__name__}.{name}"
        parameters = list(signature_of(method).parameters.values())[1:]
        self.positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        self.defaults: dict[str, bytes] = {}
        for each in parameters:
            if each.default is not inspect.Parameter.empty:
                try:
                    self.defaults[each.name] = encode(self.canonical(each.name, each.default))
                except TypeError:  # a marker object, which no caller can pass either
                    continue

    def stamp(
        self, token: bytes, args: tuple[object, ...], keywords: dict[str, object], is_ask: bool
    ) -> bytes:
        """Return a call's stamp, or raise `TypeError` for an argument that is no plain value."""
        names = self.positional
        pairs: list[tuple[str, object]] = []
        for index, value in enumerate(args):
            self.add(pairs, names[index] if index < len(names) else f"*{index}", value)
        for name, value in keywords.items():
            self.add(pairs, name, value)
        if len(pairs) > 1:
            pairs.sort(key=by_name)
        digest = blake2b(encode((token, self.name, pairs))).digest()[: DIGEST_END - TOKEN_END]
        hashed = blake2b(token).digest()[: TOKEN_END - 1]
        return HASH_TAG + hashed + digest + (ASKED if is_ask else TOLD)

    def add(self, pairs: list[tuple[str, object]], name: str, value: object) -> None:
        form = self.canonical(name, value)
        if name not in self.defaults or self.defaults[name] != encode(form):
            pairs.append((name, form))

    def canonical(self, name: str, value: object) -> object:
        if type(value) is int and SMALLEST <= value <= LARGEST:
            return value
        try:
            if room_after(value, MAX_RECORD, MAX_DEPTH) < 0:
                raise Refusal(f"it takes more than {MAX_RECORD} bytes")
            return _canonical(value)
        except (Refusal, RecursionError) as refusal:
            raise TypeError(
                f"the argument {name!r} of {self.label} cannot be compared with that of a repeat,"
                f" as once() requires: {refusal}"
            ) from None


def _canonical(value: Any) -> object:
    """Return a tree for msgpack that is the same for equal values.

    Every list in it begins with a word that names the kind of value.
    """
    if value is None or type(value) is bytes:
        return value
    if type(value) is int:
        return value if SMALLEST <= value <= LARGEST else ["integer", hex(value)]
    if isinstance(value, str):
        text = str.__str__(value)
        return text if text.isascii() else ["text", text.encode("utf-8", "surrogatepass")]
    if isinstance(value, int | float | Decimal | Fraction):
        return _number(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, enum.Enum):
        return ["member", type(value).__name__, _canonical(value.value)]
    items, layout = _items(value), layout_of(type(value))
    if layout is not None:
        fields = {name: getattr(value, name, UNSET) for name in layout.names}
        fields = {name: each for name, each in fields.items() if each is not UNSET}
        fields |= getattr(value, "__pydantic_extra__", None) or {}
        return ["record", type(value).__name__, _canonical(fields), items]
    if items is not None:
        return items
    if isinstance(value, numbers.Integral):  # such as NumPy's
        return _canonical(int(value))
    if isinstance(value, datetime.datetime) and value.utcoffset() is not None:
        return ["moment", (value - EPOCH) // datetime.timedelta.resolution]
    return ["plain", encode(PLAIN.to_tree(value))]


def _items(value: object) -> list[object] | None:
    """Return the canonical form of a container, or None for any other value."""
    if isinstance(value, Mapping):
        return ["map", *sorted([encode([_canonical(k), _canonical(v)]) for k, v in value.items()])]
    if isinstance(value, set | frozenset):
        return ["set", *sorted([encode(_canonical(each)) for each in value])]
    if isinstance(value, list | tuple | deque):
        return ["sequence", *[_canonical(each) for each in value]]
    return None


def _number(value: int | float | Decimal | Fraction) -> object:
    """Return one form for equal numbers of any type, such as 1, 1.0 and `Decimal("1.00")`."""
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) > 1000:
        return ["decimal", str(value)]  # its ratio could take gigabytes
    try:
        numerator, denominator = value.as_integer_ratio()
    except OverflowError:
        return ["infinity", value > 0]
    except ValueError:
        return ["nan"]
    if denominator == 1:
        return _canonical(int(numerator))
    return ["ratio", hex(numerator), hex(denominator)]
