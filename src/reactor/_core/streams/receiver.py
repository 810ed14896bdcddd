"""`ItemReceiver`, the interface through which a stream's items leave for their reader."""

from __future__ import annotations

from collections.abc import Callable

Acknowledge = Callable[[], object]


class ItemReceiver:
    """Takes one stream's batches, in order: a reader's buffer, or a link to another process."""

    packs: bool  # whether each item must go through `pack`

    def pack(self, item: object) -> object:
        """Return the payload to put in a batch. Any thread may call this."""
        return item

    def size_of(self, payload: object) -> int:
        """Return the bytes of a payload that is no string and no `bytes`, or 0 if it is small."""
        return 0

    def receive(self, batch: list[object], acknowledge: Acknowledge) -> None:
        """Take a batch, and call `acknowledge`, on any thread, once the reader has begun it."""
        raise NotImplementedError
