"""What an awake entity knows of its tokens, so that a new one costs no read.

The filter is a Bloom filter of the entity's kept rows whose keys lie before `unread_from`. Each
lookup that reaches the database also reads one more page of them, so no call pays for all. A filter
that has become too full starts again, empty and larger. That also forgets the deleted tokens.

Only the entity writes its kept rows, and only its loop uses its filter.
"""

from __future__ import annotations

BITS_PER_TOKEN = 32  # with three bits set for each, a full filter errs for 0.07% of new tokens
LEAST_TOKENS, MOST_TOKENS = 256, 2**20
BITS_SET, GROWTH = 3, 8


class TokenFilter:
    """The filter of the rows from `start` up to `stop`."""

    def __init__(self, start: bytes, stop: bytes) -> None:
        self.start = start
        self.stop = stop
        self.is_outgrown = False  # the entity has more tokens than the largest filter holds
        self.begin(LEAST_TOKENS)

    def begin(self, capacity: int) -> None:
        self.capacity = capacity
        self.count = 0
        self.bits = bytearray(capacity * BITS_PER_TOKEN // 8)
        self.unread_from = self.start

    def may_have(self, key: bytes) -> bool:
        """Whether there may be a row with this key. If not, there is certainly none."""
        if key >= self.unread_from:
            return True
        for index in range(BITS_SET):
            bit = self.bit_of(key, index)
            if not self.bits[bit >> 3] >> (bit & 7) & 1:
                return False
        return True

    def wants_page(self) -> bool:
        return self.unread_from < self.stop and not self.is_outgrown

    def add_page(self, keys: list[bytes], end: bytes) -> None:
        """Add all the keys from `unread_from` up to `end`."""
        self.unread_from = end
        for key in keys:
            self.add(key)

    def add(self, key: bytes) -> None:
        self.count += 1
        if self.count <= self.capacity:
            for index in range(BITS_SET):
                bit = self.bit_of(key, index)
                self.bits[bit >> 3] |= 1 << (bit & 7)
            return
        if self.capacity == MOST_TOKENS and self.unread_from < self.stop:
            self.is_outgrown = True
        self.begin(LEAST_TOKENS if self.is_outgrown else min(self.capacity * GROWTH, MOST_TOKENS))

    def bit_of(self, key: bytes, index: int) -> int:
        """Return one of a key's bits. Each comes from four bytes of the hash that ends the key."""
        at = len(key) - 4 * (index + 1)
        number = (key[at] & 127) << 24 | key[at + 1] << 16 | key[at + 2] << 8 | key[at + 3]
        return number & (self.capacity * BITS_PER_TOKEN - 1)
