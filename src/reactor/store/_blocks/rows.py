"""The stored form of a state that has blocks.

| Data | msgpack |
|---|---|
| a head | `[HEAD, [piece, last, piece, last, ..., piece]]` |
| a block | `[number, previous, count, body]`, with `count` elements in the body |
| a bundle, which is never stored | `[BUNDLE, head, [block, ...]]` |

Each `last` is the number of a chain's last block, and `previous` leads from there to its first,
which has 0. The pieces, with the bodies of each chain in between, are exactly the data that a
record without blocks would have. So joining them takes no knowledge of the state's type.

A block's row is in the table `block:<name>`, under the entity's key joined with its number. It is
only written in a commit that also writes the head, whose version check thus guards it too.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct, msgpack

from reactor.store._backends.base import BLOCKS, Address, KeyRange, Row
from reactor.store._tables import key_encoding

# No value's encoding begins like these; see `codec._begins_with_tag`. Codes from 64 on are the
# store's own, and are not among the tags of `plain`.
HEAD, BUNDLE = msgpack.Ext(64, b""), msgpack.Ext(65, b"")


class Block(Struct, array_like=True, gc=False):
    """Some neighbouring elements of a container."""

    number: int
    previous: int
    count: int
    body: bytes


encode = msgpack.Encoder().encode
_decode_head = msgpack.Decoder(tuple[msgpack.Ext, list[bytes | int]]).decode
_decode_bundle = msgpack.Decoder(tuple[msgpack.Ext, bytes, list[bytes]]).decode
_decode_block = msgpack.Decoder(Block).decode
HEAD_START, BUNDLE_START = encode([HEAD, None])[:-1], encode([BUNDLE, None, None])[:-2]


def block_table(table: str) -> str:
    """Return the table that has the blocks of a class of entities, given the entities' table."""
    return f"{BLOCKS}:{table.partition(':')[2]}"


def block_range(address: Address) -> KeyRange:
    """Return the range of rows that an entity's blocks may be in."""
    return block_table(address[0]), address[1], address[1] + key_encoding.PAST


def is_head(data: bytes | None) -> bool:
    """Whether a row's data is incomplete without its blocks."""
    return data is not None and data.startswith(HEAD_START)


def bundled(row: Row, blocks: Iterable[bytes]) -> Row:
    """Return a row that has all of its record's data, given the data of its blocks."""
    if not is_head(row[2]):
        return row
    return row[0], row[1], encode([BUNDLE, row[2], list(blocks)])


def unbundled(bundle: bytes) -> tuple[bytes, list[list[Block]]]:
    """Return a bundle's joined data and its chains. Raises `ValueError` if a block is missing."""
    _, head, stored = _decode_bundle(bundle)
    blocks = {block.number: block for block in map(_decode_block, stored)}
    pieces: list[bytes] = []
    chains: list[list[Block]] = []
    for entry in _decode_head(head)[1]:
        if isinstance(entry, bytes):
            pieces.append(entry)
            continue
        chain, number = [], entry
        while number:
            if number not in blocks:
                raise ValueError(f"its block {number} is missing")
            chain.append(blocks.pop(number))
            number = chain[-1].previous
        chain.reverse()
        chains.append(chain)
        pieces += [block.body for block in chain]
    return b"".join(pieces), chains
