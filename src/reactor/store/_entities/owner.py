"""The data that an entity keeps from one of its transactions to the next.

The entity's state is in one of three conditions:

- stale: `epoch` differs from the source's. The state has not been read yet, or may rest on a commit
  that has failed.
- loaded: `record` has the state as of the entity's last commit, which may still be pending.
- unloaded: `is_unloaded` is set, and the state has been dropped to save memory, or cleared. A state
  that has expired counts as unloaded too.

A transaction begins only on a loaded state, and at most one is `RUNNING` at a time. Only the
entity's loop changes an `Owner`.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from reactor.store._backends.base import NO_ROW
from reactor.store._commit.engine import CommitBatch, Source
from reactor.store._commit.side_effects import Outgoing
from reactor.store._commit.waiters import CommitWaiters
from reactor.store._tables.records import Record

if TYPE_CHECKING:
    from reactor.store._commit.shared.claims import OwnedShard
    from reactor.store._expiry.lifetimes import Lifetime

STALE = -1  # an epoch that no source has, so the state is read before its next use
MAX_PENDING = 4096  # commits of one entity on their way to the disk; then its handlers wait
LARGE_STATE = 1024  # bytes; smaller idle states are bounded by the number of entities alone


class Owner:
    """The entity that owns a series of transactions. Each may begin before the last is stored."""

    def __init__(self, waiters: CommitWaiters) -> None:
        self.waiters = waiters
        self.record: Record | None = None  # its `value` is the actor's state
        self.epoch = STALE  # the source's epoch when the record was read
        self.is_known_stored = False  # a transaction that saw the record has been settled
        self.is_unloaded = False  # the record is blank, to save memory; see `idle_states`
        self.is_running = False  # one of its transactions is `RUNNING`
        self.claim: OwnedShard | None = None  # in a cluster, the shard when the record was read
        self.pending = 0  # its transactions that wait for a batch
        self.last_batch: CommitBatch | None = None  # the batch of the newest of them
        self.actions: set[asyncio.Future[None]] | None = None  # its running async effects
        self.outgoing: Outgoing | None = None  # once it has held a message
        self.lifetime: Lifetime | None = None  # if its class has `expire_after`
        self.changed_at: float | None = None  # with a lifetime: of its row, if there is one

    def is_ready(self) -> bool:
        """Whether a transaction can begin without any wait."""
        source: Source = self.waiters.source
        return not (Owner.needs_load(self) or Owner.is_full(self) or source.is_congested())

    def needs_load(self) -> bool:
        """Whether the state is stale or unloaded, or has expired."""
        source: Source = self.waiters.source
        if self.epoch != source.epoch or self.is_unloaded:
            return True
        return self.lifetime is not None and self.has_expired()

    def has_expired(self) -> bool:
        assert self.lifetime is not None
        return self.changed_at is not None and self.lifetime.is_over(self.changed_at)

    def is_full(self) -> bool:
        """Whether the entity has too many pending commits or held messages to begin another."""
        return self.pending >= MAX_PENDING or (
            self.outgoing is not None and self.outgoing.is_full()
        )

    def count_state(self) -> None:
        """Count a large state against the loop's limit, now that the entity is idle."""
        size = 0 if self.record is None else self.record.size()
        if size >= LARGE_STATE:
            self.waiters.idle_states.add(self, size)

    def unload_if_idle(self) -> None:
        record = self.record
        if record is not None and not (self.is_running or self.pending or record.is_unsaved):
            self.record, self.is_unloaded = Record(record.schema, record.key, NO_ROW), True
