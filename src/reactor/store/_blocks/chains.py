"""The blocks of one large container, as they are stored.

A block names the one before it, so neither the head nor any other row lists them, and a change
rewrites a bounded number of blocks besides those that it fills. Positions count elements.

Only the entity's loop uses these.
"""

from __future__ import annotations

from msgspec import Raw

from reactor.store._backends.base import ANY, Change
from reactor.store._blocks.elements import elements_in, size_of
from reactor.store._blocks.rows import Block, encode
from reactor.store._tables import key_encoding

# A block is full at either limit. Smaller blocks make a commit cheaper, and loading dearer. SQLite
# puts a row of more than about 1,000 bytes on a page of its own, which makes a write much dearer.
BLOCK_ITEMS, BLOCK_BYTES = 128, 768
BLOCK_VERSION = 1  # of every block's row, since the head's version guards them all

Splice = tuple[int, int, list[Raw]]  # a start, a stop, and the elements that go in their place


class BlockWrites:
    """How one entity's blocks in memory differ from those that it has committed."""

    def __init__(self) -> None:
        self.last_number = 0
        self.changed: dict[int, Block | None] = {}  # by number; None for one to delete
        self.new: set[int] = set()  # the numbers among those that have no row yet

    def add(self, previous: int, count: int, body: bytes) -> Block:
        self.last_number += 1
        block = self.changed[self.last_number] = Block(self.last_number, previous, count, body)
        self.new.add(block.number)
        return block

    def remove(self, blocks: list[Block]) -> None:
        for block in blocks:
            if block.number in self.new:
                del self.changed[block.number]
            else:
                self.changed[block.number] = None

    def take(self, table: str, key: bytes, changes: list[Change]) -> None:
        """Append the changes to the blocks' rows, which then count as committed."""
        for number, block in self.changed.items():
            data = None if block is None else encode(block)
            row_key = key + key_encoding.encode(number)
            version = 0 if data is None else BLOCK_VERSION
            # With a version to expect, the database updates the row in place, which is quicker.
            expected = ANY if data is None or number in self.new else version
            changes.append([table, row_key, expected, version, 1, data, None])
        self.changed.clear()
        self.new.clear()


class Chain:
    """The blocks of one container, in order. `width` is the number of elements in an item."""

    def __init__(self, writes: BlockWrites, blocks: list[Block], width: int) -> None:
        self.writes = writes
        self.blocks = blocks
        self.width = width
        self.counts = [block.count for block in blocks]
        self.count = sum(self.counts)
        self.size = sum([len(block.body) for block in blocks])
        # The index of the block that was sought last, and the position of its first element.
        self.cursor = self.cursor_position = 0

    def last_number(self) -> int:
        return self.blocks[-1].number if self.blocks else 0

    def body(self) -> bytes:
        return b"".join([block.body for block in self.blocks])

    def seek(self, position: int) -> None:
        """Move the cursor to the block that has this position, or else to the last one."""
        counts, index, start = self.counts, self.cursor, self.cursor_position
        if 2 * position < start:
            index = start = 0
        elif 2 * position > start + self.count:
            index, start = len(counts), self.count
        while index > 0 and (start > position or index == len(counts)):
            index -= 1
            count = counts[index]
            start -= count
        while index + 1 < len(counts):
            count = counts[index]
            if start + count > position:
                break
            index, start = index + 1, start + count
        self.cursor, self.cursor_position = index, start

    def elements_of(self, index: int) -> list[Raw]:
        return elements_in(self.blocks[index].body, self.counts[index])

    def between(self, start: int, stop: int) -> list[Raw]:
        """Return the elements from `start` up to `stop`."""
        if start == stop:
            return []
        self.seek(start)
        index, first = self.cursor, self.cursor_position
        found = self.elements_of(index)
        while first + len(found) < stop:
            index += 1
            found += self.elements_of(index)
        return found[start - first : stop - first]

    def replace(self, splices: list[Splice]) -> None:
        """Apply splices that are in order and do not overlap. Each block is cut anew only once."""
        done, count_before = 0, self.count
        while done < len(splices):
            shift = self.count - count_before
            self.seek(splices[done][0] + shift)
            base, following = self.cursor_position - shift, self.cursor
            old: list[Raw] = []
            new: list[Raw] = []
            copied = 0
            while done < len(splices):
                start, stop, elements = splices[done]
                if old and start - base >= len(old) and following < len(self.blocks):
                    break
                while following < len(self.blocks) and (not old or len(old) < stop - base):
                    old += self.elements_of(following)
                    following += 1
                new += old[copied : start - base]
                new += elements
                copied, done = stop - base, done + 1
            new += old[copied:]
            self.count += len(new) - len(old)
            self.rewrite(following, new)

    def rewrite(self, stop: int, elements: list[Raw]) -> None:
        """Put the elements in place of the blocks from the cursor up to the index `stop`."""
        is_inner = stop < len(self.blocks)
        if is_inner and self.cursor and elements and self.is_sparse(elements):
            self.cursor -= 1
            self.cursor_position -= self.counts[self.cursor]
            elements = self.elements_of(self.cursor) + elements
        start = self.cursor
        old, new = self.blocks[start:stop], self.cut(elements, is_inner)
        previous = self.blocks[start - 1].number if start else 0
        for block in old:
            self.size -= len(block.body)
        blocks: list[Block] = []
        for count, body in new:
            if len(blocks) < len(old):
                block = old[len(blocks)]
                if block.body != body:
                    block.count, block.body = count, body
                    self.writes.changed[block.number] = block
            else:
                block = self.writes.add(previous, count, body)
            blocks.append(block)
            previous = block.number
            self.size += len(body)
        self.writes.remove(old[len(blocks) :])
        if is_inner and self.blocks[stop].previous != previous:
            block = self.blocks[stop]
            block.previous, self.writes.changed[block.number] = previous, block
        self.blocks[start:stop] = blocks
        self.counts[start:stop] = [block.count for block in blocks]

    def is_sparse(self, elements: list[Raw]) -> bool:
        return 4 * len(elements) < BLOCK_ITEMS * self.width and 4 * size_of(elements) < BLOCK_BYTES

    def cut(self, elements: list[Raw], is_inner: bool) -> list[tuple[int, bytes]]:
        """Return the count and the body of each block for these elements.

        Blocks at the chain's end are filled, for appends. Others get equal shares, or else each
        insertion at one place would leave a block of one item behind.
        """
        max_count, max_size = BLOCK_ITEMS * self.width, BLOCK_BYTES
        if is_inner and elements:
            size = size_of(elements)
            shares = max((len(elements) + max_count - 1) // max_count, size // max_size)
            max_count, max_size = (len(elements) + shares - 1) // shares, size // shares + 1
        found = []
        start = size = 0
        for index in range(len(elements)):
            size += len(elements[index])
            count = index + 1 - start
            is_full = count >= max_count or size >= max_size
            if (is_full and not count % self.width) or index + 1 == len(elements):
                found.append((count, b"".join(elements[start : index + 1])))
                start, size = index + 1, 0
        return found
