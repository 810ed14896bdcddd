"""Detecting that a sender relies on Struct tags where the receiver expects none.

msgspec ignores a tag that it does not expect. A node on older code would read a new sibling class
as the one class that it knows, and the tag of an `array_like` Struct as its first field. To prevent
that, a payload begins with a checksum of each *place* in its schema where a tag matters, and the
receiver refuses the payload if it expects no tag at one of them.

A place is a parameter or a field. Each has two checksums, with and without the name of its class,
because the same upgrade may rename the class.
"""

from __future__ import annotations

import struct
import zlib
from collections import defaultdict
from collections.abc import Mapping, Set

from msgspec import Struct

from reactor._values.containers import TupleShape
from reactor._values.library_shapes import ModelShape
from reactor._values.records import RecordShape, TypedDictShape
from reactor._values.shapes import Shape

MARK, TAGGED = 0xC1, 3  # the first two bytes of the head; no msgpack value begins with `MARK`
HEAD, PLACE = struct.Struct("<BBI"), struct.Struct("<I")  # the head ends with the count of places
WITH_FIELDS = (RecordShape, ModelShape, TypedDictShape, TupleShape)


class TagChecksums:
    """The checksums of the places in the shapes of a method's parameters, or of its result.

    `shapes` has a positional parameter under its index, and any other under its name.
    `head` goes before each payload that is sent, and lists the places where a tag matters.
    `untagged` has the places where this code expects no tag.
    """

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        # The record classes that may stand at each place, by the place's class and field.
        self.records: dict[tuple[str, str], set[type]] = defaultdict(set)
        self.seen: set[Shape] = set()
        for place, shape in shapes.items():
            self.visit(shape, "", place)
        tagged: set[int] = set()
        untagged: set[int] = set()
        for (owner, field), classes in self.records.items():
            checksums = [zlib.crc32(f"{each}.{field}".encode()) for each in (owner, "")]
            structs = [each for each in classes if issubclass(each, Struct)]
            configs = [each.__struct_config__ for each in structs if _has_tag(each)]
            if len(configs) > 1 or any(each.array_like for each in configs):
                tagged.update(checksums)
            elif len(configs) < len(classes):
                untagged.update(checksums)
        # A checksum that names both a tagged and an untagged place proves nothing.
        tagged, self.untagged = tagged - untagged, frozenset(untagged - tagged)
        places = b"".join(map(PLACE.pack, sorted(tagged)))
        self.head = HEAD.pack(MARK, TAGGED, len(tagged)) + places if tagged else b""

    def visit(self, shape: Shape, owner: str, field: str, above: tuple[Shape, ...] = ()) -> None:
        """Collect the record classes in `shape`, which stands at the place `owner.field`.

        `above` has the shapes passed since the last record. It ends the recursion of a type alias
        that refers to itself with no record in between.
        """
        if isinstance(shape, WITH_FIELDS) and shape.cls is not tuple:
            self.records[owner, field].add(shape.cls)
            if shape not in self.seen:
                self.seen.add(shape)
                for name, part in shape.parts():
                    self.visit(part, shape.cls.__name__, name)
        elif shape not in above:
            for step, part in shape.parts():
                self.visit(part, owner, field + step, (*above, shape))


def checked(payload: bytes, untagged: Set[int]) -> bytes:
    """Return the payload without its head. Raise `TypeError` if that lists an `untagged` place."""
    end = HEAD.size + PLACE.size * HEAD.unpack_from(payload)[2]
    if untagged and any(
        each in untagged for (each,) in PLACE.iter_unpack(payload[HEAD.size : end])
    ):
        raise TypeError("the sender tells Structs apart by a tag, where this node expects none")
    return payload[end:]


def _has_tag(cls: type[Struct]) -> bool:
    return cls.__struct_config__.tag is not None
