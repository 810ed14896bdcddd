"""Durable actors, and tables with transactions, on SQLite or PostgreSQL."""

from reactor._base.extras import needs_extra

with needs_extra("store", "reactor.store"):
    import msgspec  # noqa: F401

from reactor.store._entities.actor import DurableActor
from reactor.store._errors import (
    BadRecord,
    CommitUnknown,
    Conflict,
    Fenced,
    ProcessDied,
    ResultDeleted,
    StoreError,
    StoreInUse,
    TokenReused,
)
from reactor.store._letters.letter_rows import Letter
from reactor.store._letters.migration import LetterCall
from reactor.store._letters.schedules import Cron, Every
from reactor.store._retry import Retry
from reactor.store._storage import Storage
from reactor.store._store import Store
from reactor.store._tables.table import Table

__all__ = [
    "BadRecord",
    "CommitUnknown",
    "Conflict",
    "Cron",
    "DurableActor",
    "Every",
    "Fenced",
    "Letter",
    "LetterCall",
    "ProcessDied",
    "ResultDeleted",
    "Retry",
    "Storage",
    "Store",
    "StoreError",
    "StoreInUse",
    "Table",
    "TokenReused",
]
