"""The store's keys, and the values that come from other nodes."""

import contextlib
from typing import Any
from uuid import UUID

import numpy

from reactor._core.actors.handlers import Handler
from reactor._values.compare import difference
from reactor.cluster._links.encoding import MsgpackEncoding
from reactor.store._tables import key_encoding
from tests.cluster.values import ERRORS, Mirror, whole
from tests.fuzz import target
from tests.values.test_arrays import ARRAYS, SCALARS
from tests.values.test_models import KEPT, validation_error


def key_from(source, depth=0):
    kind, size = divmod(next(source, 0), 32)
    if kind >= 5 and depth < 8:
        return tuple(key_from(source, depth + 1) for _ in range(size % 4))
    raw = bytes(next(source, 0) for _ in range(16 if kind == 4 else size))
    if kind == 4:
        return UUID(bytes=raw)
    if kind == 3:
        return "".join(chr(int.from_bytes(raw[at : at + 2]) * 17) for at in range(0, size, 2))
    return raw if kind == 2 else int.from_bytes(raw, signed=True)


@target(b"\1\xff\2\1\0", b"\x42a\0\x43a\0\xff", b"\xa2\x62\0\1\x01\5\xa1\x62\0\1", b"\x80a\x80b")
def store_keys(data):
    source = iter(data)
    one, other = key_from(source), key_from(source)
    try:
        first, second = key_encoding.encode(one), key_encoding.encode(other)
    except ValueError:
        assert len(repr((one, other))) > key_encoding.MAX_KEY // 4
        return
    assert key_encoding.decode(first + second) == (one, len(first))
    assert key_encoding.decode(first + second, len(first)) == (other, len(first + second))
    assert (first == second) == (one == other)
    with contextlib.suppress(TypeError):  # Python does not order a number and a string
        assert (first < second) == (one < other)
    # What is stored under one key is the range from it to PAST, and no other key lies there.
    assert one == other or not first <= second < first + key_encoding.PAST


def no_ref(value):
    raise ValueError("there are no actors here")


ENCODING = MsgpackEncoding("this node", 2**20, no_ref, no_ref)
CASES = [(name, value) for name, value in whole("a Ref") if "a Ref" not in repr(value)]
NAMES = sorted({name for name, _ in CASES} | {"order", "many", "defaults"})
HANDLERS = [Handler(name, getattr(Mirror, name), cls=Mirror) for name in NAMES]
TAGS = [b"\xc1\1\xff", *(b"\xc7\0%c" % code for code in range(1, 20)), b"\xcf" + b"\x7f" * 8]


def packed(name, value):
    index = NAMES.index(name)
    return bytes([index]) + ENCODING.pack_arguments(HANDLERS[index], (value,))


@target(b"", *[packed(*case) for case in CASES], words=TAGS)
def cluster_values(data):
    check_payload(HANDLERS[sum(data[:1]) % len(HANDLERS)], data[1:])


def check_payload(handler, payload):
    for unpack, pack in (
        (ENCODING.unpack_arguments, ENCODING.pack_arguments),
        (ENCODING.unpack_result, ENCODING.pack_result),
    ):
        try:
            value = unpack(handler, payload)
            again = pack(handler, value)
        except TypeError:
            continue
        assert difference(value, unpack(handler, again), ()) is None


def handler_for(annotation):
    def echo(self, value):
        return value

    echo.__annotations__ = {"value": annotation, "return": tuple[annotation]}
    return Handler("echo", echo, cls=Mirror)


LIBRARY_CASES = [*KEPT, *[(numpy.ndarray, each) for each in ARRAYS], (Any, SCALARS)]
LIBRARY_HANDLERS = [handler_for(annotation) for annotation, _ in LIBRARY_CASES]
LIBRARY_SEEDS = [
    bytes([index]) + ENCODING.pack_arguments(LIBRARY_HANDLERS[index], (value,))
    for index, (_, value) in enumerate(LIBRARY_CASES)
]
LIBRARY_WORDS = [b"\xc7\0(", b"\xc7\0)", b"\xc7\0*", b"\xa3|O8", b"\xa3|V0", b"\xa8$pyunset"]


@target(b"", *LIBRARY_SEEDS, words=TAGS + LIBRARY_WORDS)
def models_and_arrays(data):
    check_payload(LIBRARY_HANDLERS[sum(data[:1]) % len(LIBRARY_HANDLERS)], data[1:])


SMALL_ERRORS = [make() for name, make in ERRORS.items() if name not in ("huge", "wide")]
SMALL_ERRORS.append(validation_error())
EMPTY_CHAIN = b"\x90"


@target(EMPTY_CHAIN, *map(ENCODING.pack_error, SMALL_ERRORS), words=TAGS)
def cluster_errors(payload):
    error = ENCODING.unpack_error(payload)
    assert isinstance(error, BaseException)
    assert isinstance(ENCODING.unpack_error(ENCODING.pack_error(error)), BaseException)
