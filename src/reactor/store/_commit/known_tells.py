"""The pending tells of recent recipients, kept in memory so that a delivery need not read them.

A recipient is *known* from the scan that has returned all its tells. From then on every change to
its tells passes through `note`, so its entry has exactly the rows that a scan would find. Whatever
is in doubt is forgotten, and the next delivery then reads the database again. That happens to:

- a recipient with a tell that is rewritten, as after a failed try, or that does not fit here.
- the oldest recipient, when there are too many.
- all recipients, when memory is rolled back.

Only a program that alone writes the store can know all tells, so a node of a cluster keeps none.
The engine's lock guards a `KnownTells`.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from reactor.store._backends import base
from reactor.store._backends.base import Address, Change, ScannedRow
from reactor.store._tables import key_encoding

if TYPE_CHECKING:
    from reactor.store._commit.engine import CommitBatch

TABLE, KEY, VERSION, SCHEMA = base.TABLE, base.KEY, base.VERSION, base.SCHEMA
DATA, DUE = base.DATA, base.DUE

MAX_RECIPIENTS = 16_384
MAX_BYTES = 4 * 2**20  # of all the tells
MAX_TELL_BYTES = 4096  # a larger tell is read only when its class has room for it
TELL_OVERHEAD = 300  # bytes; about what a tell takes in memory besides its key and data

# One recipient's tells by key, in order, each with the batch that must be stored before it is due.
Tells = dict[bytes, tuple[ScannedRow, "CommitBatch | None"]]


class KnownTells:
    """The tells of each known recipient, by the table of tells and the recipient's key."""

    def __init__(self) -> None:
        self.recipients: OrderedDict[Address, Tells] = OrderedDict()
        self.size = 0  # in bytes

    def learn(self, recipient: Address, rows: list[ScannedRow]) -> None:
        """Take the rows as all the tells that this recipient has, stored or not."""
        self.forget(recipient)
        if len(self.recipients) >= MAX_RECIPIENTS:
            self.forget(next(iter(self.recipients)))
        tells: Tells = {}
        self.recipients[recipient] = tells
        for row in rows:
            if type(row[3]) is not bytes or not self.add(tells, row, None):
                self.forget(recipient)
                return

    def note(self, change: Change, is_new: bool, batch: CommitBatch | None) -> None:
        """Follow a change to a tell. A new tell stays hidden until `batch` is stored."""
        key = change[KEY]
        recipient = change[TABLE], key[: key_encoding.end_of(key)]
        tells = self.recipients.get(recipient)
        if tells is None:
            return
        if change[DATA] is None:
            removed = tells.pop(key, None)
            if removed is not None:
                self.size -= _size_of(removed[0])
            if not tells:
                tells.clear()  # frees the table that a backlog has grown
            return
        row = key, change[VERSION], change[SCHEMA], change[DATA], change[DUE]
        if not (is_new and self.add(tells, row, batch)):
            self.forget(recipient)

    def add(self, tells: Tells, row: ScannedRow, batch: CommitBatch | None) -> bool:
        """Append a tell, and return whether there was room for it."""
        size = _size_of(row)
        if len(row[3]) > MAX_TELL_BYTES or self.size + size > MAX_BYTES:
            return False
        tells[row[0]] = row, batch
        self.size += size
        return True

    def page(self, recipient: Address, limit: int, max_bytes: int) -> list[ScannedRow] | None:
        """Return the page that a scan of the recipient's tells would, or None if it must be read.

        An empty page is always read, so a tell that another tool has inserted is found too.
        """
        tells = self.recipients.get(recipient)
        if not tells:
            return None
        rows: list[ScannedRow] = []
        room = max_bytes
        for row, batch in tells.values():
            if len(row[3]) > max_bytes:
                return None
            if batch is not None and not batch.done:
                break
            rows.append(row)
            room -= len(row[3])
            if room <= 0 or len(rows) >= limit:
                break
        return rows or None

    def forget(self, recipient: Address) -> None:
        tells = self.recipients.pop(recipient, None)
        if tells is not None:
            for row, _ in tells.values():
                self.size -= _size_of(row)

    def clear(self) -> None:
        self.recipients.clear()
        self.size = 0


def _size_of(row: ScannedRow) -> int:
    return len(row[0]) + len(row[3]) + TELL_OVERHEAD
