"""Turning a batch and its proposals into the arrays that the procedures in `shared_sql` take."""

from __future__ import annotations

import zlib
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Sequence

from reactor.store._backends.base import (
    DATA,
    DATED,
    DUE,
    KEY,
    RECORDS,
    TABLE,
    TELLS,
    Address,
    Change,
)
from reactor.store._commit.contention import rank_of
from reactor.store._commit.shared.claims import OwnedShard
from reactor.store._commit.shared.engine import Proposal, ReadRange
from reactor.store._letters import letter_rows

# A table's keys are hashed into buckets, in which deletions are recorded. A stripe is one lock for
# several buckets. These numbers must be the same on every node.
BUCKETS, STRIPES = 256, 32
SHARD_BITS = 16


def bucket_of(key: bytes) -> int:
    return zlib.crc32(key) % BUCKETS


def label_of(shard: int, shards: int) -> int:
    """Return a letter's `shard` column, which also records the number of shards."""
    return shards << SHARD_BITS | shard


def columns(rows: Iterable[Sequence[object]], width: int) -> list[Sequence[object]]:
    """Transpose rows into `width` columns, even if there are no rows."""
    return list(zip(*rows, strict=True)) or [()] * width


def claim_columns(claims: list[OwnedShard]) -> list[Sequence[object]]:
    return columns([(each.table, each.shard, each.token) for each in claims], 3)


def range_columns(readers: Iterable[list[ReadRange]]) -> list[Sequence[object]]:
    return columns(
        [(place, *each) for place, ranges in enumerate(readers, 1) for each in ranges], 5
    )


def compatible(proposals: list[Proposal]) -> list[Proposal]:
    """Return proposals that can be checked together: none reads what an earlier one writes."""
    written: list[Address] = []
    chosen = []
    for proposal in sorted(proposals, key=lambda each: (bool(each.changes), rank_of(each.since))):
        if not any(
            bisect_left(written, (table, start)) < bisect_left(written, (table, stop))
            for table, start, stop, _ in proposal.ranges
        ):
            chosen.append(proposal)
            for address in sorted((change[TABLE], change[KEY]) for change in proposal.changes):
                insort(written, address)
    return chosen


def for_commit(
    changes: list[Change],
    proposals: list[Proposal],
    claims: list[OwnedShard],
    shard_at: Callable[[bytes], int],
    shards: int,
) -> list[object]:
    """Return the arguments of `reactor_commit` that follow the node and the commit's number.

    `changes` must end with those of the proposals, and `claims` must be sorted by table.
    """
    writers = [place for place, each in enumerate(proposals, 1) for _ in each.changes]
    plain = len(changes) - len(writers)
    writers = [0] * plain + writers
    labels = [0] * len(changes)
    notifications = set()
    for index in [index for index, change in enumerate(changes) if change[DUE] is not None]:
        change = changes[index]
        kind, _, name = change[TABLE].partition(":")
        key = letter_rows.recipient_in(change[KEY]) if kind == TELLS else change[KEY]
        shard = shard_at(key)
        labels[index] = label_of(shard, shards)
        if not change[TABLE].startswith(DATED):
            notifications.add(
                (writers[index], name, shard, f"{change[DUE]} {key.hex()} {change[TABLE]}")
            )
    deletions = {
        (change[TABLE], bucket_of(change[KEY]))
        for change in changes[plain:]
        if change[DATA] is None and change[TABLE].startswith(f"{RECORDS}:")
    }
    return [
        *claim_columns(claims),
        *columns(sorted(_stripes(proposals).items()), 2),
        [rank_of(each.since) for each in proposals],
        *range_columns(each.ranges for each in proposals),
        *(plain, writers, labels, *columns(changes, 7)),
        *columns(deletions, 2),
        *columns(notifications, 4),
    ]


def letter_in(notification: str) -> tuple[str, bytes, float]:
    """Return the table, key and due time of the letter that a notification announces."""
    due, key, table = notification.split(" ", 2)
    return table, bytes.fromhex(key), float(due)


def _stripes(proposals: list[Proposal]) -> dict[int, bool]:
    """Return the stripes to lock, each with whether it is locked for writing.

    Only tables that the proposal has read need a lock, because a row that other nodes may write is
    always read before it is written.
    """
    stripes: dict[int, bool] = {}
    if any(each.changes for each in proposals):  # only reads need no lock, just one snapshot
        for proposal in proposals:
            for read in proposal.ranges:
                wanted = [bucket_of(read.start) % STRIPES] if read.is_one_key() else range(STRIPES)
                stripes |= {stripe: False for stripe in wanted if stripe not in stripes}
            tables = {read.table for read in proposal.ranges}
            for change in proposal.changes:
                if change[TABLE] in tables:
                    stripes[bucket_of(change[KEY]) % STRIPES] = True
    return stripes
