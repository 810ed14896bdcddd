"""Tables of typed records."""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from reactor.store._backends.base import NO_ROW, PAGE, ScannedRow
from reactor.store._backends.paging import page_end
from reactor.store._commit.inputs import needs_right_of_way, take_right_of_way
from reactor.store._commit.transactions import Transaction
from reactor.store._errors import Conflict, StoreError
from reactor.store._tables import key_encoding
from reactor.store._tables.key_ranges import Prefix, scanned_range
from reactor.store._tables.order import KeyOrder
from reactor.store._tables.records import Record, TableSchema

if TYPE_CHECKING:
    from reactor.store._store import Store

T = TypeVar("T")


class Table(Generic[T]):
    """Records of one type, by key.

    In a transaction, a change to a record that was got or put is committed. Outside one, each call
    is a transaction of its own and returns a copy.
    """

    __module__ = "reactor.store"

    def __init__(self, store: Store, schema: TableSchema) -> None:
        self._store = store
        self._schema = schema

    @property
    def name(self) -> str:
        """The name that the table is stored under."""
        return self._schema.name

    @overload
    async def get(self, key: object) -> T | None: ...

    @overload
    async def get(self, key: object, default: T) -> T: ...

    async def get(self, key: object, default: T | None = None) -> T | None:
        """Return the record, or else `default`, which is not stored unless it is `put`."""
        transaction = self._store._joined()
        if transaction is None:
            return await self._store.call(partial(self.get, key, default))
        value: Any = (await self._record(transaction, key)).value
        return default if value is None else value

    async def put(self, key: object, value: T) -> None:
        """Store a record, in the present transaction or else in one of its own."""
        if value is None:
            raise TypeError("None cannot be a record; use delete")
        transaction = self._store._joined()
        if transaction is None:
            await self._store.call(
                partial(self.put, key, value)
            )  # as an argument it would be copied
        else:
            (await self._record(transaction, key)).put(key, value)

    async def delete(self, key: object) -> bool:
        """Delete a record, even one that does not load. Returns whether there was one."""
        transaction = self._store._joined()
        if transaction is None:
            return await self._store.call(self.delete, key)
        record = await self._record(transaction, key, only_to_delete=True)
        existed, record.value = record.value is not None, None
        return existed

    async def scan(
        self,
        start: object = None,
        stop: object = None,
        *,
        prefix: Prefix | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[tuple[Any, T]]:
        """Yield keys and records in key order, from `start` up to but without `stop`.

        With `prefix`, only the strings, bytes or tuples that begin with it are yielded.

        Outside a transaction, each page of 256 records or 4 MiB is a transaction of its own. That
        bounds the memory that a scan takes.
        """
        low, high = scanned_range(prefix, start, stop, limit)
        while low < high and limit != 0:
            size = PAGE if limit is None else min(limit, PAGE)
            transaction = self._store._joined()
            if transaction is None:
                records, low = await self._store.call(self._page, low, high, size)
            else:
                records, low = await self._page(low, high, size)
            for record in records:
                if record.value is not None and limit != 0:
                    limit = limit and limit - 1
                    if transaction is not None and transaction.journal is not None:
                        transaction.journal.note_record_use(record)
                    value: Any = record.value  # the schema has checked that it is a `T`
                    yield record.given_key(), value

    async def _page(self, low: bytes, high: bytes, size: int) -> tuple[list[Record], bytes]:
        """Return a page of records, the transaction's own included, and where the next begins."""
        transaction = self._store._required("scan")
        if transaction.records is None and needs_right_of_way(transaction):
            await take_right_of_way(transaction, (self._schema.table, low))
            _check_open(transaction)
        table, records = self._schema.table, transaction.use_tables()
        source = transaction.waiters.source
        try:
            rows: list[ScannedRow] = await source.scan(table, low, high, size, transaction.ticket)
        except Conflict:
            await _wait_for_replies(transaction)
            raise
        _check_open(transaction)
        end = page_end(rows, high, size)
        use = transaction.tables
        assert use is not None
        use.first_scan = use.first_scan or (table, low)
        order = use.order = use.order or KeyOrder(records)
        for row in rows:
            if (table, row[0]) not in records:
                records[table, row[0]] = Record(self._schema, row[0], row[1:4])
                order.added.append((table, row[0]))
        own = dict.fromkeys(order.sorted[order.span(table, low, end)])  # drops duplicates
        return [records[address] for address in own if address in records], end

    async def _record(
        self, transaction: Transaction, key: object, only_to_delete: bool = False
    ) -> Record:
        """Return the transaction's `Record` for a key, reading it at first use."""
        address = self._schema.table, key_encoding.encode(key)
        if transaction.records is None and needs_right_of_way(transaction):
            await take_right_of_way(transaction, address)
            _check_open(transaction)
        records = transaction.use_tables()
        if address not in records:
            try:
                row = await transaction.waiters.source.read(address, transaction.ticket)
            except Conflict:
                await _wait_for_replies(transaction)
                raise
            _check_open(transaction)
            if transaction.tables is not None and transaction.tables.order is not None:
                transaction.tables.order.added.append(address)
            try:
                record = Record(self._schema, address[1], row)
            except StoreError:
                if not only_to_delete:
                    raise
                # The row does not load, so its bytes stand in for its value.
                record = Record(self._schema, address[1], NO_ROW)
                record.version, record.known, record.value = row[0], row[2], row[2]
            records.setdefault(address, record)  # another of its tasks may have been first
        if transaction.journal is not None:
            transaction.journal.note_record_use(records[address])
        return records[address]


async def _wait_for_replies(transaction: Transaction) -> None:
    if transaction.asks is not None:
        await transaction.asks.wait_for_replies()


def _check_open(transaction: Transaction) -> None:
    """After a wait, raise if the transaction has ended or the task's work has been undone."""
    if not transaction.is_running():
        raise StoreError("the transaction has ended before this task of it")
    transaction.check_task()
