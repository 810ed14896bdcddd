"""The store's input: records, records of newer code, letters, and the lines of a dump."""

import contextlib
import datetime
import io
import json
import sys
from itertools import chain
from types import SimpleNamespace
from unittest import mock

import msgspec
from msgspec import Struct, msgpack

from reactor._values.trees import decode
from reactor.cli._store import subcommands
from reactor.store import StoreError
from reactor.store._letters import letter_rows
from reactor.store._tables import key_encoding
from reactor.store._tables.unknown_fields import carry_over, has_more
from tests.fuzz import target

KEY = key_encoding.encode("key")
NOW = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
VALUES = [
    {"a": [1, -2.5, None, True, "é"], "$bytes": b"\0"},
    {(1, 2): float("inf"), 3: NOW},
    [msgpack.Ext(5, b"x"), 2**64 - 1],
    {"method": "add", "args": [1], "attempts": 2, "error": "no"},
    {"method": "add", "args": 1},
]
STRUCT_AS_KEY = b"\x81\x81\xa1a\1\2"
EXTENSION_AS_KEY = b"\x81\x81\1\xd4\5x\2"
HEADERS = [b"\xd6\xff", b"\xc7\x0c\xff", b"\xde\0\1"]


def loaded(text):
    """The rows that `reactor store load` would write for this text."""
    changes, stdin = [], SimpleNamespace(buffer=io.BytesIO(text))
    with mock.patch.object(sys, "stdin", stdin), contextlib.redirect_stdout(io.StringIO()):
        subcommands._load(
            SimpleNamespace(write_chunks=lambda all, _: changes.extend(chain(*all))), []
        )
    return [(table, (key, 1, schema, data, due)) for table, key, _, _, schema, data, due in changes]


def dumped(table, row):
    return json.dumps(subcommands._line_of(table, row)).encode()


@target(*map(msgpack.encode, VALUES), STRUCT_AS_KEY, EXTENSION_AS_KEY, words=HEADERS)
def store_values(data):
    """Whatever a row holds, it can be dumped, and loads as it was."""
    line = dumped("table:t", (KEY, 1, 1, data, None))
    [(table, row)] = loaded(line)
    assert dumped(table, row) == line
    subcommands._describe(letter_rows.letter_from("failed:t", (KEY, 1, 1, data, None)))


LINES = [dumped("table:t", (KEY, 1, 1, msgpack.encode(value), None)) for value in VALUES]
LINES += [dumped("reminder:t", (KEY + KEY, 1, 1, b"\xc1", 5.0))]
LINES += [b'{"kind":"tell","table":"t","key":[1,{"$bytes":""}],"id":"7","due":0,"value":{}}']
TAGS = [b'{"%b":1}' % name.encode() for name in subcommands.UNTAGGED]


@target(*LINES, words=[*TAGS, b"null", b"1e999", b"NaN", b"[]", b'"corrupt"', b"\\ud800"])
def store_dumps(text):
    try:
        rows = loaded(text)
    except StoreError:
        return
    for table, row in rows:
        [(_, again)] = loaded(dumped(table, row))
        assert (again[0], again[2], again[4]) == (row[0], row[2], row[4])


class Item(Struct):
    name: str = ""
    count: int = 0


class Order(Struct):
    items: list[Item] = []
    by_name: dict[str, Item] = {}
    tags: set[int] = set()
    serial: int = 0


ITEMS = [{"name": "a", "count": 1, "new": [1]}, {"name": "b", "count": 2}]
NEWER = {"items": ITEMS, "by_name": {"a": ITEMS[0]}, "tags": [9, 1], "serial": 1, "new": {"a": 1}}


def extras(value, known):
    return sorted(
        msgpack.encode(item) for item in value.items() if item[0] not in known.__struct_fields__
    )


def unknown_in(data):
    order = decode(data)
    items = [*order.get("items", ()), *order.get("by_name", {}).values()]
    return extras(order, Order), sorted(extras(item, Item) for item in items)


@target(msgpack.encode(NEWER), words=[msgpack.encode(each) for each in (*NEWER, *ITEMS)])
def store_unknown_fields(data):
    """Unknown fields survive a change elsewhere in the record, and a reordering of their items."""
    try:
        order = msgpack.decode(data, type=Order)
        if not has_more(data, known := msgpack.encode(order)):
            return
    except (msgspec.DecodeError, TypeError, ValueError):  # the store calls it a `BadRecord`
        return
    order.serial ^= 1
    order.items.reverse()
    written = carry_over(data, known, msgpack.encode(order))
    assert msgpack.decode(written, type=Order) == order
    assert unknown_in(written) == unknown_in(data)
