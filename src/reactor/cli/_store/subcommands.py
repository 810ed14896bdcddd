"""The subcommands of `reactor store`, which list, dump and load a store's rows."""

from __future__ import annotations

import base64
import contextlib
import datetime
import itertools
import json
import math
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any
from uuid import UUID

import msgspec
from msgspec import msgpack
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reactor._values.codec import encode_tree, is_exact, tree_of
from reactor._values.trees import as_key
from reactor.cli._store import retry
from reactor.store._backends import base, paging
from reactor.store._backends.base import (
    ENTITIES,
    FAILED,
    KEPT,
    KINDS,
    REMINDERS,
    TELLS,
    Backend,
    Change,
    KeyRange,
    ScannedRow,
)
from reactor.store._blocks import rows as block_rows
from reactor.store._errors import StoreError, StoreInUse
from reactor.store._letters import letter_rows
from reactor.store._storage import Storage
from reactor.store._tables import key_encoding
from reactor.store._tables.records import (
    MAX_RECORD,
    check_table,
    first_version,
    split_typed_key,
    with_typed_key,
)

LETTERS = (TELLS, REMINDERS, FAILED)
LISTS = {"reminders": REMINDERS, "tells": TELLS, "failed": FAILED}
ROWS_AT_ONCE = 1000  # a list's columns are fitted to this many rows at a time
LONGEST_CALL = 2000  # characters of a letter's arguments that a list shows
MAX_LOADED = MAX_RECORD + 2**16  # a letter's row holds a little more than its arguments

# A value that JSON cannot hold is written as an object with one of these tags as its only key.
UNTAGGED: dict[str, Callable[[Any], object]] = {
    "$bytes": lambda text: base64.b64decode(text, validate=True),
    "$float": float,
    "$map": lambda pairs: {as_key(key): value for key, value in pairs},
    "$time": datetime.datetime.fromisoformat,
    "$uuid": lambda text: UUID(str(text)),
    "$ext": lambda parts: msgpack.Ext(*parts),
}


def run(action: str, url: str, names: list[str]) -> None:
    try:
        storage = Storage(url)
    except ValueError as error:
        raise StoreError(str(error)) from None
    if action == "retry":
        print(f"letters to be tried again: {_retry(storage, names)}")
        return
    with contextlib.closing(base.open_backend(storage, read_only=action != "load")) as backend:
        if action == "load":
            _load(backend, names)
            return
        tables = _chosen(backend.tables(), names)
        if action == "tables":
            rows = [(*table.split(":", 1)[::-1], count) for table, count in tables.items()]
            _show(("name", "kind", "rows"), sorted(rows))
        elif action == "dump":
            for table in tables:
                for row in backend.scan_all(table):
                    row = _with_blocks(backend, table, row)
                    print(json.dumps(_line_of(table, row), separators=(",", ":")))
        else:
            headings = "table", "key", "name", "call", "due", "attempts", "error"
            _show(headings, map(_describe, _letters_in(backend, tables, LISTS[action])))


def _retry(storage: Storage, names: list[str]) -> int:
    try:
        backend, is_in_use = base.open_backend(storage), False
    except StoreInUse:
        backend, is_in_use = base.open_backend(storage, read_only=True), True
    with contextlib.closing(backend):
        letters = _letters_in(backend, _chosen(backend.tables(), names), FAILED)
        if is_in_use:
            return retry.retry_by_request(storage, letters)
        return retry.retry_directly(backend, letters)


def _chosen(tables: list[tuple[str, int]], names: list[str]) -> dict[str, int]:
    hidden = f"{base.BLOCKS}:", f"{base.SUSPECTS}:", f"{base.BOOKMARKS}:", base.REQUESTS
    tables = [each for each in tables if not each[0].startswith(hidden)]
    known = {table.split(":", 1)[1] for table, _ in tables}
    for name in names:
        if name not in known:
            raise StoreError(f"no table is called {name!r}; there are: {', '.join(sorted(known))}")
    return {table: n for table, n in tables if not names or table.split(":", 1)[1] in names}


def _letters_in(backend: Backend, tables: Iterable[str], kind: str) -> Iterator[letter_rows.Letter]:
    for table in tables:
        if table.startswith(f"{kind}:"):
            for row in backend.scan_all(table):
                yield letter_rows.letter_from(table, row)


def _describe(letter: letter_rows.Letter) -> tuple[object, ...]:
    due = ""
    if letter.due is not None:
        try:
            due = f"{datetime.datetime.fromtimestamp(letter.due, datetime.UTC):%FT%TZ}"
        except (OverflowError, OSError, ValueError):
            due = "never"
    named = [f"{name}={value!r}" for name, value in letter.keywords.items()]
    args = ", ".join([*map(repr, letter.args), *named])
    call = f"{letter.method}({args[:LONGEST_CALL]}{'...' * (len(args) > LONGEST_CALL)})"
    name, error = letter.name or "", letter.error or ""
    if letter.schedule is not None:
        due += f" {letter.schedule}"
    return letter.table, repr(letter.key), name, call, due, letter.attempts, error


def _show(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> None:
    console, rest = Console(width=None if sys.stdout.isatty() else 10_000), iter(rows)
    for number in itertools.count():
        table = Table(*headings, box=None, show_header=number == 0)
        for column in table.columns:
            column.overflow = "fold"
        for row in itertools.islice(rest, ROWS_AT_ONCE):
            texts = [text if text.isprintable() else repr(text) for text in map(str, row)]
            table.add_row(*map(Text, texts))
        if table.rows or number == 0:
            console.print(table)
        if len(table.rows) < ROWS_AT_ONCE:
            return


# JSON Lines


def _with_blocks(backend: Backend, table: str, row: ScannedRow) -> ScannedRow:
    """Return a row with all of its record's data, as a dump has one line for each record."""
    if not block_rows.is_head(row[3]):
        return row
    address = table, row[0]
    head, blocks = backend.read_with_range(address, block_rows.block_range(address))
    bundle = block_rows.bundled(head, blocks.values())[2] or b""
    try:
        return *row[:3], block_rows.unbundled(bundle)[0], row[4]
    except (msgspec.DecodeError, ValueError):  # it is dumped as corrupt, with what there is
        return *row[:3], bundle, row[4]


def _line_of(table: str, row: ScannedRow) -> dict[str, object]:
    kind, name = table.split(":", 1)
    key, end = key_encoding.decode(row[0])
    line = {"kind": kind, "table": name, "key": _tagged(key), "version": row[2]}
    if kind in LETTERS:
        line |= {"id": key_encoding.decode(row[0], end)[0], "due": row[4]}
        line["id"] = line["id"] if kind == REMINDERS else str(line["id"])  # jq would round it
    elif kind == KEPT:
        line["id"] = str(key_encoding.decode(row[0], end)[0])
    if kind not in LETTERS and row[4] is not None:
        line["changed"] = row[4]
    if row[3].startswith(block_rows.BUNDLE_START):
        return line | {"corrupt": _tagged(row[3])}
    try:
        typed_key, data = split_typed_key(row[3])
        keyed = {} if typed_key is None else {"typed_key": _tagged(typed_key)}
        exact = {"exact": True} if is_exact(data) else {}
        return line | keyed | exact | {"value": _tagged(tree_of(data))}
    except (msgspec.DecodeError, TypeError, ValueError, RecursionError):
        return line | {"corrupt": _tagged(row[3])}


def _tagged(value: object) -> object:
    """Return the value in a form that JSON can hold, with the tags of `UNTAGGED`."""
    if isinstance(value, dict):
        if all(type(key) is str and key not in UNTAGGED for key in value):
            return {key: _tagged(each) for key, each in value.items()}
        return {"$map": _tagged(list(value.items()))}
    if isinstance(value, list | tuple):
        return [_tagged(each) for each in value]
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, datetime.datetime):
        return {"$time": value.isoformat()}
    if isinstance(value, UUID):
        return {"$uuid": str(value)}
    if isinstance(value, msgpack.Ext):
        return {"$ext": [value.code, _tagged(bytes(value.data))]}
    return value


def _untagged(value: dict[str, object]) -> object:
    name = next(iter(value), "")
    return UNTAGGED[name](value[name]) if len(value) == 1 and name in UNTAGGED else value


def _load(backend: Backend, paths: list[str]) -> None:
    """Load the files in one transaction of the database. A line replaces the row of its key."""
    count = 0

    def chunks() -> Generator[list[Change]]:
        nonlocal count
        changes = itertools.chain.from_iterable(map(_changes_in, paths or ["-"]))
        for chunk in paging.chunks_of(changes):
            count += len(chunk)
            yield list({(each[base.TABLE], each[base.KEY]): each for each in chunk}.values())

    with contextlib.closing(chunks()) as each_chunk:
        backend.write_chunks(each_chunk, _outdated_by)
    print(f"records loaded: {count}")


def _outdated_by(changes: list[Change]) -> list[KeyRange]:
    """Return the blocks of the states that are replaced, and the bookmarks of their classes.

    Without its bookmarks a class is searched again for rows that have no time to expire from.
    """
    states = [each for each in changes if each[base.TABLE].startswith(f"{base.ENTITIES}:")]
    names = {each[base.TABLE].partition(":")[2] for each in states}
    blocks = [block_rows.block_range((each[base.TABLE], each[base.KEY])) for each in states]
    return blocks + [(f"{base.BOOKMARKS}:{name}", b"", key_encoding.PAST) for name in names]


def _changes_in(path: str) -> Iterator[Change]:
    number = 0
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            for number, data in enumerate(file, 1):  # noqa: B007
                text = data.decode("utf-8-sig")
                if "\0" in text:  # JSON never has one, and UTF-16 has one in each ASCII character
                    raise UnicodeError("it has a zero byte")
                if text.strip():
                    yield _change_from(json.loads(text, object_hook=_untagged))
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, UnicodeError) and not isinstance(error, UnicodeEncodeError):
            cause = f"the file is not UTF-8 ({error}); save it as UTF-8"
        raise StoreError(f"nothing is loaded, for line {number} of {path}: {cause}") from None


def _change_from(line: object) -> Change:
    if not isinstance(line, dict):
        raise ValueError("each line must be one JSON object")
    kind, name, version = line["kind"], line["table"], line.get("version", 1)
    if kind not in (*KINDS, KEPT):
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, {KEPT}")
    check_table(name, version)
    key, due = key_encoding.encode(as_key(line["key"])), None
    if kind in LETTERS:
        key += key_encoding.encode(_letter_id(kind, line["id"]))
        due = None if kind == FAILED else _time("due", line["due"])
    elif kind == KEPT:
        key += key_encoding.encode(UUID(str(line["id"])))
        due = _time("changed", line["changed"])
    elif kind == ENTITIES and "changed" in line:
        due = _time("changed", line["changed"])
    if "corrupt" in line:
        data = line["corrupt"]
    else:
        data = encode_tree(line["value"], line.get("exact") is True)
        data = with_typed_key(line.get("typed_key"), data)
    if not isinstance(data, bytes):
        raise ValueError('corrupt must be {"$bytes": ...}')
    if len(data) > MAX_LOADED:
        raise ValueError(f"its value takes {len(data)} bytes, and the limit is {MAX_RECORD}")
    return [f"{kind}:{name}", key, base.ANY, first_version(), version, data, due]


def _letter_id(kind: str, given: object) -> str | int:
    if kind == REMINDERS:
        if not isinstance(given, str):
            raise ValueError(f"the id of a reminder is its name, a string; got {given!r}")
        return given
    if not str(given).isdecimal():
        raise ValueError(f"id must be a whole number, not negative; got {given!r}")
    return int(str(given))


def _time(name: str, given: object) -> float:
    if not (type(given) is int or type(given) is float) or not abs(given) <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite number of seconds since 1970, got {given!r}")
    return float(given)
