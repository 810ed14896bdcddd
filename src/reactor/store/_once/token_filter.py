"""What an awake entity knows of its tokens, so that a new one costs no read.

The filter is a Bloom filter of the entity's kept rows whose keys lie before `unread_from`. Each
lookup that reaches the database also reads one more page of them, so no call pays for all. A filter
that has become too full starts again, empty and larger. That also forgets the deleted tokens.

Only the entity writes its kept rows, and only its loop uses its filter.
"""

from __future__ import annotations

BITS_PER_TOKEN = 16  # with two bits set for each, a full filter errs for 1.4% of new tokens
LEAST_TOKENS, MOST_TOKENS = 256, 2**20
GROWTH = 8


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
        return self.has_bit(_bit_of(key, 3)) and self.has_bit(_bit_of(key, 6))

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
            self.set_bit(_bit_of(key, 3))
            self.set_bit(_bit_of(key, 6))
            return
        if self.capacity == MOST_TOKENS and self.unread_from < self.stop:
            self.is_outgrown = True
        self.begin(LEAST_TOKENS if self.is_outgrown else min(self.capacity * GROWTH, MOST_TOKENS))

    def has_bit(self, number: int) -> bool:
        number %= self.capacity * BITS_PER_TOKEN
        return self.bits[number >> 3] >> (number & 7) & 1 == 1

    def set_bit(self, number: int) -> None:
        number %= self.capacity * BITS_PER_TOKEN
        self.bits[number >> 3] |= 1 << (number & 7)


def _bit_of(key: bytes, back: int) -> int:
    """Return the number in the three bytes that begin so far from the end of a key, in its hash."""
    at = len(key) - back
    return key[at] << 16 | key[at + 1] << 8 | key[at + 2]
