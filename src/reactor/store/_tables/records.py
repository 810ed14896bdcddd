"""A record in memory: its typed value, and the encoding by which a change is found or undone.

Code changes a value in place. A commit finds the change by encoding the value again, and comparing
that with the last encoding. The record then goes on with a decoded copy. That proves that the value
would load, and detaches it from any reply or message that holds a part of it.

An entity's state that has large containers is *split*, and `_blocks.split_state` then does all that
for only the items that have changed.

A record belongs to one transaction or to one entity, and only that one's loop commits it.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import random
from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw, msgpack

from reactor._values import keys, trees, variation
from reactor._values.codec import Limits, ValueCodec, encode_tree, is_exact, without_type
from reactor._values.compare import difference
from reactor._values.plain import KEYED, TAGS, FieldwiseForm, PlainForm, UntypedForm
from reactor._values.refusal import WOULD_ARRIVE, Refusal
from reactor._values.trees import Tree
from reactor._values.variation import Variation
from reactor.store._backends.base import Change, Row
from reactor.store._blocks.containers import LARGE
from reactor.store._blocks.rows import BUNDLE_START, block_table
from reactor.store._blocks.split_state import NEEDS_WHOLE, UNCHANGED, SplitState
from reactor.store._errors import BadRecord
from reactor.store._tables import key_encoding
from reactor.store._tables.unknown_fields import carry_over, has_more

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor

S = TypeVar("S")

MAX_RECORD = 64 * 2**20  # bytes
MAX_DEPTH = 256  # levels of nesting in a record
MAX_NAME = 200  # characters in a table's name
LIMITS, PLAIN, UNTYPED = Limits(MAX_RECORD, MAX_DEPTH), FieldwiseForm(), UntypedForm()

Migration = Callable[[Any, int], Any]

logger = logging.getLogger("reactor.store")
encode = msgpack.Encoder().encode
_split = msgpack.Decoder(tuple[Any, Any, Raw]).decode
# How the data of a row with a typed key begins.
_KEYED_HEAD = encode([TAGS[KEYED], None, None])[:-2]

# A program may seed the `random` module's own generator, and `os.urandom` gives up the GIL.
_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)


def first_version() -> int:
    """Return a random version, so that a row made again is not taken for a deleted one."""
    return 1 + _random.getrandbits(56)


def check_table(name: str, version: int) -> None:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME:
        raise ValueError(f"a table's name is 1 to {MAX_NAME} printable characters, got {name!r}")
    if type(version) is not int or not 1 <= version < 2**31:
        raise ValueError(f"version must be a positive integer, got {version!r}")


def with_typed_key(typed_key: object, data: bytes) -> bytes:
    """Wrap a row's data with the types of its key, if the key's bytes do not tell them."""
    return data if typed_key is None else encode([TAGS[KEYED], typed_key, Raw(data)])


def split_typed_key(data: bytes) -> tuple[Tree, bytes]:
    """Reverse `with_typed_key`: return the key's types or None, and the data."""
    if not data.startswith(_KEYED_HEAD):
        return None, data
    _, typed_key, content = _split(data)
    return typed_key, bytes(content)


class Unstorable:
    """The snapshot of a value that has no encoding."""

    def __init__(self, value: object) -> None:
        self.value = value


# A value's encoding, a deep copy of one that has none, or None for a record with no value.
Snapshot = bytes | Unstorable | None


class TableSchema:
    """The name of a table or a class of entities, and the type and version of its records."""

    def __init__(
        self, kind: str, name: str, record_type: Any, version: int, migrate: Migration | None
    ) -> None:
        check_table(name, version)
        self.name = name
        self.table = f"{kind}:{name}"
        self.record_type = record_type
        self.version = version
        self.migrate = migrate
        self.codec = _codec_of(record_type)
        self.initial_variation: Variation | None = None  # of an entity's `initial_state`

    def value_from(self, snapshot: bytes | Unstorable) -> object:
        """Return a new copy of the value that `Record.savepoint_snapshot` has saved."""
        if isinstance(snapshot, Unstorable):
            return deepcopy(snapshot.value)
        return self.codec.decode(snapshot)

    def upgraded(self, data: bytes, version: int) -> bytes:
        """Run `migrate` on data of an older version, and return the data for this version."""
        if version > self.version:
            raise ValueError(f"it has version {version}, and this code knows up to {self.version}")
        if self.migrate is None:
            raise ValueError(f"it has version {version}, and there is no migrate to {self.version}")
        value = without_type(data, UNTYPED)
        for step in range(version, self.version):
            value = self.migrate(value, step)
        return encode_migrated(self.codec, value, is_exact(data))

    def migration_varies(self) -> bool:
        """Whether `migrate` may give another result next time, as when it reads a clock."""
        return _variation_of_migration(self.migrate) is Variation.VARIES

    def defaults_vary(self, data: bytes, value: object, view: bytes) -> bool:
        """Whether `data` may load as another value next time. `view` is the value's encoding."""
        found = _variation_of_defaults(self.codec)
        if found is Variation.NONE:
            return False
        if found is Variation.VARIES and has_more(view, data):
            return True
        return difference(value, self.codec.decode(data), ()) is not None


def encode_migrated(codec: ValueCodec, value: object, was_exact: bool) -> bytes:
    """Encode what a migration has made of untyped data, for `codec` to decode."""
    if was_exact:
        return encode_tree(UNTYPED.to_tree(value), True)
    # Try the natural form first, since a migration may rely on the coercions of reading it.
    natural = None
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        natural = encode(value)
        if difference(value, trees.decode(natural), ()) is None:
            return natural
    try:
        exact = encode_tree(UNTYPED.to_tree(value), True)
        codec.decode(exact)
    except Exception:
        if natural is None:
            raise
        return natural
    return exact


def _codec_of(record_type: object) -> ValueCodec:
    """Return a cached codec, since a program may call `store.table` for every message."""
    try:
        hash(record_type)
    except TypeError:  # an `Annotated` may hold anything
        return _new_codec(record_type)
    codec: ValueCodec = _cached_codec(record_type)
    return codec


def _new_codec(record_type: object) -> ValueCodec:
    return ValueCodec(record_type, PLAIN, LIMITS)


_cached_codec = functools.lru_cache(4096)(_new_codec)
_variation_of_migration = functools.lru_cache(256)(variation.of_function)
_variation_of_defaults = functools.lru_cache(4096)(
    lambda codec: variation.of_defaults(codec.schema.layouts)
)


class Record:
    """One record of a table, or one entity's state. `value` is None if there is no such record.

    A row whose data is a head must have been read again by `Source.read_with_blocks`.
    """

    def __init__(self, schema: TableSchema, key: bytes, row: Row) -> None:
        self.schema = schema
        self.key = key
        self.version = row[0]  # 0 if there is no row
        self.value: object = None
        self.known: bytes | None = None  # the value's encoding when last read or committed
        self.stored: bytes | None = None  # the row's data, if it has fields that the type lacks
        self.typed_key: Tree = None  # in a table, the key's types; see `keys.typed_tree`
        self.is_unsaved = False  # loading it again would give another value, so it must be stored
        self.is_legacy = False  # an earlier version of Reactor stored it; see `is_only_read`
        self.may_split = False
        # Once it has been large. While it `is_split`, this has the data, and `known` is empty.
        self.split: SplitState | None = None
        if row[2] is not None:
            try:
                self.load(row[2], row[1])
            except Exception as error:
                raise BadRecord(f"{self} does not load, and is left as it is: {error}") from error

    def __str__(self) -> str:
        return f"the record {self.given_key()!r} of {self.schema.name}"

    def given_key(self) -> object:
        """Return the key, with the type that it had when the record was made."""
        key = key_encoding.decode(self.key)[0]
        return key if self.typed_key is None else keys.restored(key, self.typed_key)

    def put(self, key: object, value: object) -> None:
        """Set the value. As in a dict, the key that first made the record keeps its type."""
        if self.value is None:
            self.typed_key = None if type(key) in keys.SIMPLE else keys.typed_tree(key)
        self.value = value

    def load(self, data: bytes, version: int) -> None:
        """Set the value from a row's data, which was written for that version of the type."""
        schema = self.schema
        codec = schema.codec
        if data.startswith(BUNDLE_START):
            self.split = SplitState(codec, MAX_RECORD)
            data = self.split.unbundle(data)
        if data.startswith(_KEYED_HEAD):
            self.typed_key, data = split_typed_key(data)
        if version != schema.version:
            data = schema.upgraded(data, version)
            self.is_unsaved = schema.migration_varies()
        self.value = value = codec.decode(data)
        self.known = known = codec.try_natural(value)
        if known == data:
            return
        try:
            self.known = known = codec.encode(value)
        except Refusal:
            self.known, self.is_legacy = data, True
            return
        view = codec.write_exact(value) if is_exact(data) else known
        if view != data:
            self.stored = data if has_more(data, view) else None
            self.is_unsaved = self.is_unsaved or schema.defaults_vary(data, value, view)

    def start_from(self, actor: DurableActor[S]) -> None:
        """Give an entity with no row its initial state.

        The state is marked to be stored only if `initial_state` may give another one next time.
        """
        schema, initial_state = self.schema, type(actor).initial_state
        self.accept_initial(initial_state(actor))
        found = schema.initial_variation
        if found is None:  # only an instance has the attributes that the method may use
            found = variation.of_initial_state(schema.record_type, initial_state, actor)
            schema.initial_variation = found
        if found is Variation.UNKNOWN:
            first, known = self.value, self.known
            self.accept_initial(initial_state(actor))
            self.is_unsaved = difference(first, self.value, ()) is not None
            self.value, self.known = first, known
        else:
            self.is_unsaved = found is Variation.VARIES

    def accept_initial(self, value: object) -> None:
        """Take an initial state. One of plain dicts and lists is converted to the state's type."""
        self.value = value
        try:
            data = self.snapshot()
        except BadRecord as error:
            try:
                self.value = self.schema.codec.decode(encode_tree(PlainForm().to_tree(value), True))
            except Exception:
                raise error from error.__cause__
            data = self.snapshot()
        self.accept(data)

    def snapshot(self) -> bytes | None:
        """Return the value's encoding, or None if there is no value. Raises `BadRecord`."""
        try:
            return None if self.value is None else self.schema.codec.encode(self.value)
        except Refusal as refusal:
            if self.is_only_read():
                return self.known
            raise self.refused(refusal) from refusal

    def savepoint_snapshot(self) -> Snapshot:
        """Return a snapshot even of a value that could not be stored as it is now."""
        try:
            return self.snapshot()
        except BadRecord as error:
            try:
                return Unstorable(deepcopy(self.value))
            except Exception:
                raise error from error.__cause__

    def accept(self, data: bytes | None) -> None:
        """Go on with a value decoded from `data`. Holders of the old one see no later change."""
        if data is None:
            self.value = self.known = None
            return
        self.value = self.copy_from(data)
        # Not always `data`: a set may come back in another order, and an int as a float.
        self.known = self.schema.codec.encode_copy(self.value, data)

    def take_change(self) -> Change | None:
        """Return the change for a commit, or None. The record then counts as written."""
        expected = self.version
        if self.value is None:
            if self.known is None:
                return None
            data = self.known = self.stored = None
            self.version = 0
        else:
            data = self.take_split_data() if self.is_split() else self.take_data()
            if data is None:
                return None
            if self.typed_key is not None and not self.is_split():
                data = with_typed_key(self.typed_key, data)
            self.version = expected + 1 if expected else first_version()
        self.is_unsaved = False
        schema = self.schema
        return [schema.table, self.key, expected, self.version, schema.version, data, None]

    def take_data(self) -> bytes | None:
        """Commit the whole value, and return its row's data, or None if it is unchanged."""
        before = self.known
        data = self.accept_change()
        if data is None:
            return None
        if self.stored is not None:
            data = self.with_unknown_fields(before)
        self.is_legacy = False
        if self.may_split and (self.split is not None or len(data) >= LARGE) and self.try_split():
            return self.head()
        return data

    def accept_change(self) -> bytes | None:
        """If the value must be stored, go on with a copy of it and return its encoding."""
        codec = self.schema.codec
        data = codec.try_natural(self.value)
        if data is not None:
            if data == self.known and not self.is_unsaved:
                return None
            if not codec.needs_round_trip:
                self.accept_natural(data)
                return self.known
        try:
            data, copy = codec.round_trip(self.value, data)
        except Refusal as refusal:
            if self.is_only_read():
                return None
            raise self.refused(refusal) from refusal
        if data == self.known and not self.is_unsaved:
            return None
        self.value, self.known = copy, codec.encode_copy(copy, data)
        return self.known

    def accept_natural(self, data: bytes) -> None:
        """Do what `accept` does, for bytes from `try_natural`.

        The copy would have the same encoding, so it is encoded again only if its order may differ.
        """
        if self.schema.codec.may_reorder:
            self.accept(data)
        else:
            self.value, self.known = self.copy_from(data), data

    def copy_from(self, data: bytes) -> object:
        try:
            return self.schema.codec.decode(data)
        except Exception as error:
            raise BadRecord(f"{self} would not load again, so it is not stored: {error}") from error

    def with_unknown_fields(self, before: bytes | None) -> bytes:
        """Return the data to store for a value that was just accepted, with the unknown fields
        kept.

        `before` is the value's previous encoding.
        """
        codec = self.schema.codec
        stored, old, new = self.stored, before, self.known
        assert stored is not None and old is not None and new is not None
        try:
            if is_exact(stored) or is_exact(old) or is_exact(new):
                old, new = codec.write_exact(codec.decode(old)), codec.write_exact(self.value)
            self.stored = carry_over(stored, old, new)
        except (TypeError, ValueError) as error:
            self.known = before
            raise BadRecord(f"{self} is not stored: {error}") from error
        return self.stored

    def is_only_read(self) -> bool:
        """Whether the value is stored and unchanged, although today's rules would refuse it."""
        codec = self.schema.codec
        if self.known is None:
            return False
        try:
            earlier = codec.decode(self.known)
            try:
                codec.encode(earlier)
            except Refusal:
                return encode(self.value) == encode(earlier)
        except Exception:
            return False
        return False

    def has_changed(self) -> bool:
        """Whether the value differs from that of the last commit. May raise `BadRecord`."""
        if self.split is None or not self.is_split():
            return self.snapshot() != self.known
        return difference(self.value, self.copy_from(self.split.joined(False)), ()) is not None

    def detach(self) -> None:
        """After a commit with no change, go on with a copy, as other code may hold a part."""
        if not self.is_split():  # else the commit has copied each part that is held
            self.accept(self.known)

    def revert(self) -> None:
        """Go back to the value of the last commit. Holders of the old one see no later change."""
        split = self.split
        if split is None or split.route is None:
            self.accept(self.known)
            if split is not None and not self.is_unsaved:
                self.try_split()
        elif self.value is not split.state or not split.is_unchanged():
            self.value = None
            split.revert()
            self.value = split.state

    def size(self) -> int:
        """Return the size in bytes of the committed value."""
        if self.split is not None and self.is_split():
            return self.split.size
        return 0 if self.known is None else len(self.known)

    # Large states

    def allow_blocks(self) -> None:
        """Let an entity's state be split. One that is large already is split now, in memory."""
        self.may_split = True
        if not self.is_unsaved and (self.split is not None or self.size() >= LARGE):
            self.try_split()

    def is_split(self) -> bool:
        return self.split is not None and self.split.route is not None

    def try_split(self) -> bool:
        """Split the value if it has large containers. It must be as `known` has it."""
        data = self.stored or self.known
        if data is None or self.is_legacy:
            return False
        if self.split is None:
            self.split = SplitState(self.schema.codec, MAX_RECORD)
        if not self.split.split(self.value, data, self.stored is not None):
            return False
        self.known, self.stored = b"", None
        return True

    def join(self) -> None:
        """Take the data back from `split`, so that the next commit encodes the whole value."""
        assert self.split is not None
        self.known = self.split.join()
        if self.split.has_unknown_fields:
            self.stored, self.known = self.known, self.split.encoded_again(self.known)

    def take_split_data(self) -> bytes | None:
        """Do `take_data` for a value that is split."""
        split = self.split
        assert split is not None
        outcome = UNCHANGED
        if self.value is not split.state or not split.is_unchanged():
            split.state, self.value = self.value, None
            outcome = split.commit()
            self.value = split.state
        if outcome == NEEDS_WHOLE:
            self.join()
            data = self.take_data()
            if data is None:
                self.revert()  # which splits it again
            return data
        if outcome == UNCHANGED and not self.is_unsaved:
            return None
        if split.route is not None:
            return self.head()
        self.join()  # nothing in it is large any more
        return self.stored or self.known

    def head(self) -> bytes:
        """Return the data of a split value's own row. The key's types begin its first piece."""
        assert self.split is not None
        return self.split.head(with_typed_key(self.typed_key, b""))

    def add_block_changes(self, changes: list[Change]) -> None:
        """Append the changes to the blocks that go with the one from `take_change`."""
        if self.split is not None:
            self.split.writes.take(block_table(self.schema.table), self.key, changes)

    def refused(self, refusal: Refusal) -> BadRecord:
        reason = str(refusal).replace(WOULD_ARRIVE, " would come back as ")
        return BadRecord(f"{self} cannot be stored, as it would not load again the same: {reason}")
