"""`Backend`, the interface between the store and a database, and the rows that pass through it.

To a back end, a store is one ordered map from a table's name and a key to a row. A row has a
version, the version of its type, opaque data and, if it is a pending letter, a due time. Keys are
bytes and sort as bytes. Transactions, caching and encoding all happen above this interface.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reactor._base.extras import needs_extra
from reactor.store._backends.outage import WaitBudget
from reactor.store._errors import ChangedOutside, CommitsLost, StoreError
from reactor.store._storage import SQLITE, Storage
from reactor.store._tables.key_encoding import PAST

# Of the stored data. A store with a higher format is refused. Format 2 adds kinds of rows to format
# 1 and changes none, so a writer migrates a store by raising the number, along with the generation.
FORMAT = 2

# A table's full name is one of these, a colon, and the name that users know.
KINDS = ENTITIES, RECORDS, TELLS, REMINDERS, FAILED = (
    "entity",
    "table",
    "tell",
    "reminder",
    "failed",
)
KEPT = "once"  # the results that `once` keeps
BOOKMARKS = "bookmark"  # how far a class's rows have been given a time; not user data
# In these kinds a row's time is that of its last change, and not when a letter is due.
DATED = f"{ENTITIES}:", f"{KEPT}:"
BLOCKS = "block"  # the parts of large states; see `_blocks.rows`
SUSPECTS = "suspect"  # notes on letters that may have killed a process; not user data
REQUESTS = "request:retry"  # the table of failed letters that `reactor store retry` has marked

Address = tuple[str, bytes]  # a table's full name and a key
Row = tuple[int, int, bytes | None]  # the record's version, its type's version, and its data
NO_ROW: Row = (0, 0, None)
ScannedRow = tuple[bytes, int, int, bytes, float | None]  # a key, a `Row` and a due time
DueLetter = tuple[bytes, float]  # a letter's key, and when it is due
KeyRange = tuple[str, bytes, bytes]  # a table, a first key, and a key to stop before
# A table, a first key, a key to stop before, and the limits of a page in rows and in bytes.
ScanRange = tuple[str, bytes, bytes, int, int]

# A change is a list with these indexes. `EXPECTED` is the version that the row must have, and the
# rest is the new row. A change whose data is None deletes the row, and its version is 0.
TABLE, KEY, EXPECTED, VERSION, SCHEMA, DATA, DUE = range(7)
Change = list[Any]
Clears = Callable[[list[Change]], list[KeyRange]]  # see `Backend.write_chunks`
# `EXPECTED` is a version, or 0 for no row, or one of these:
ANY = -1  # the change applies whatever the row is
APPEND = -2  # a new row; the engine appends a rising number to its key, and then expects 0

# Each limit in bytes counts the rows' data, and the last row may exceed it.
PAGE, PAGE_BYTES = 256, 4 * 2**20  # of one read or scan
CHUNK_ROWS, CHUNK_BYTES = 32_768, 4 * 2**20  # of one statement that writes


class Unread:
    """A placeholder for data that a scan has left in the database. It has only the length."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size


class Backend(ABC):
    """The base class of a store's back end: one open connection to one store.

    The constructor opens the store. A writer must create the store if it is missing, call
    `check_format`, and exclude other writers, raising `StoreInUse` if there is one. A reader takes
    no lock and sees one moment of the store. `open_backend` chooses the class by the URL.

    A subclass implements the abstract methods, and its constructor sets these attributes:

    - `budget` limits the waiting during an outage. See `outage`.
    - `generation` must be higher each time that the store is opened for writing. The keys of new
      tells are built from it, so it keeps them in order across restarts.
    - `was_left_open` says that the last writer died without closing the store. If it is still set
      at `close`, the next writer must find it set too.
    - `lease` is the number of seconds for which a successful write proves that no other program
      has the store. It is infinite if the lock cannot be lost while the program runs.

    Only the thread that made a back end may use it, except for `stop_retrying`. Every method may
    block. It waits out an outage for as long as `budget` allows, and reports any failure as a
    `StoreError`, which `store_error` marks if an outage caused it.
    """

    budget: WaitBudget
    generation = 0
    was_left_open = False
    lease = float("inf")

    @abstractmethod
    def read(self, addresses: list[Address]) -> list[Row]:
        """Return the row at each address, with `NO_ROW` for a missing one.

        The result may stop short once it has `PAGE_BYTES` of data. The caller asks again for the
        rest.
        """

    @abstractmethod
    def read_with_range(self, address: Address, others: KeyRange) -> tuple[Row, dict[bytes, bytes]]:
        """Return one row, and by key the data of all the rows in a range, as of one moment."""

    @abstractmethod
    def scan(self, ranges: list[ScanRange]) -> list[list[ScannedRow]]:
        """Return a page of rows in key order for each range.

        A page ends with the row that reaches one of its range's limits. The result may stop short
        once it has `PAGE_BYTES` of data, but has at least one page. If a range's limit in bytes is
        below `PAGE_BYTES`, a row with more data than that limit has `Unread` in place of its data.
        """

    @abstractmethod
    def due(
        self, table: str, after: float, until: float, limit: int
    ) -> tuple[list[DueLetter], float | None]:
        """Return the first `limit` letters that are due after `after` and by `until`, earliest
        first.

        Also return the time from which letters may have been left out, or None if none were.
        `due_page` builds this result.
        """

    @abstractmethod
    def key_after(self, table: str, start: bytes, rows: int) -> bytes | None:
        """Return the key that lies `rows` rows on from `start`, or None if there is none."""

    @abstractmethod
    def due_between(
        self, table: str, start: bytes, stop: bytes, until: float, limit: int
    ) -> list[DueLetter]:
        """Return the first `limit` letters in a range of keys that are due by `until`, by key."""

    @abstractmethod
    def tables_due(self, until: float) -> list[str]:
        """Return the tables that have a letter due by `until`."""

    @abstractmethod
    def tables(self) -> list[tuple[str, int]]:
        """Return each table's name and number of rows, in order of name."""

    @abstractmethod
    def write(self, changes: list[Change]) -> None:
        """Apply all the changes durably, or none of them. An empty list only renews the lease.

        Raise `changed_outside()` if a row does not have the version that its change expects, and
        `CommitUnknown` if it cannot be known whether the changes were stored.
        """

    @abstractmethod
    def write_chunks(self, chunks: Iterable[list[Change]], clears: Clears | None = None) -> None:
        """Do `write` for changes that come in chunks, all in one transaction.

        A chunk has at most one change for each row. `chunks` may be an iterator that can be read
        only once. Before a chunk is applied, the ranges that `clears` gives for it are deleted.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the store, and record a clean close unless `was_left_open` is set."""

    def take_lost_commits(self) -> CommitsLost | None:
        """Return and clear the error that says that the database has lost acknowledged commits.

        After such a loss, every operation raises this error until it is taken. The caller must then
        roll its memory back. A back end that cannot lose commits returns None.
        """
        return None

    def stop_retrying(self) -> None:
        """Wait out no more outages, because the store is closing. Any thread may call this."""
        self.budget.stop_retrying()

    def scan_all(self, table: str) -> Iterator[ScannedRow]:
        start = b""
        while page := self.scan([(table, start, PAST, PAGE, PAGE_BYTES)])[0]:
            yield from page
            start = page[-1][0] + b"\0"


def row_and_others(found: Iterable[Any]) -> tuple[Row, dict[bytes, bytes]]:
    """Return the result of `Backend.read_with_range` for a query's rows.

    Each has a key, which is None for the one row that was asked for, and then that row's columns.
    """
    row, others = NO_ROW, {}
    for key, version, schema, data in found:
        if key is None:
            row = version, schema, data
        else:
            others[key] = data
    return row, others


def due_page(rows: list[DueLetter], limit: int) -> tuple[list[DueLetter], float | None]:
    """Return the result of `Backend.due` for the rows of a query that had this limit."""
    return rows, rows[-1][1] if len(rows) >= limit else None


def open_backend(storage: Storage, read_only: bool = False) -> Backend:
    """Open the store's database. A reader may work beside the program that writes to it."""
    if storage.url.startswith(SQLITE):
        from reactor.store._backends.sqlite import Sqlite

        return Sqlite(storage, read_only)
    with needs_extra("store", "PostgreSQL"):  # msgspec may have come with another extra
        from reactor.store._backends.postgres.backend import Postgres
        from reactor.store._backends.postgres.lone import LoneSession, ReaderSession

    return Postgres(ReaderSession(storage) if read_only else LoneSession(storage))


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise StoreError(
            f"{where} has format {found}, and this version of Reactor knows up to {FORMAT}"
        )


def changed_outside() -> StoreError:
    """Return the error for a change that has not found the version that it expects."""
    return ChangedOutside("a record is not as it was read: something else has written to the store")


def in_use(where: str) -> str:
    """Return the message for a store that another program has open."""
    return (
        f"another program has {where} open. Each keeps records in memory, so a store serves one"
        " at a time; for more cores, run one program with processes=, threads= or cluster="
    )
