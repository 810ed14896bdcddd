"""Sending failed letters again, for `Store.retry` and for `reactor store retry`.

Only the program that has the store open may move a letter, because it numbers the tells and keeps
versions in memory. So the command, when it runs beside a program, only adds a *request* for each
failed letter: a row of the table `REQUESTS`, whose key is the class's name and the letter's key.

The program looks for requests every `POLL` seconds. One transaction deletes a request and moves its
letter. In a cluster every node looks, and all but one of those transactions meet a conflict.
"""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING

from reactor.store._backends.base import FAILED, PAGE_BYTES, REQUESTS, ScannedRow
from reactor.store._errors import StoreError
from reactor.store._letters import letter_rows
from reactor.store._tables import key_encoding

if TYPE_CHECKING:
    from reactor.store._commit.transactions import Transaction
    from reactor.store._store import Store

POLL = 1.0  # seconds


def request_key(name: str, letter_key: bytes) -> bytes:
    return key_encoding.encode(name) + letter_key


async def take(transaction: Transaction, name: str, key: bytes, again: bool) -> int | None:
    """Delete a failed letter, and with `again` send it as a new tell.

    Returns its size, or None if it is no longer there.
    """
    transaction.use_tables()
    address = f"{FAILED}:{name}", key
    version, schema, data = await transaction.waiters.source.read(address, transaction.ticket)
    if data is None or address in (transaction.letters or ()):
        return None
    removal, tell = letter_rows.posted_again(name, (key, version, schema, data, None))
    transaction.write_letter(address, removal)
    if again:
        transaction.write_letter(object(), tell)
    return len(data)


async def serve_requests(store: Store) -> None:
    """Carry out the command's requests, for as long as time is real."""
    source = store._waiters().source
    while not store._clock.is_virtual():
        await asyncio.sleep(POLL)
        with contextlib.suppress(StoreError):  # the requests stay, and the sweeps report an outage
            if await source.scan(REQUESTS, b"", key_encoding.PAST, 1, None):
                while await store.call(_serve_page, store):
                    pass
                await store.checkpoint()  # the command waits to see them gone


async def _serve_page(store: Store) -> bool:
    """Carry out the first requests, and return whether there were any."""
    transaction, size = store._required("retry"), 0
    requests: list[ScannedRow] = await store._page_of_letters(REQUESTS, b"")
    for key, version, *_ in requests:
        name, end = key_encoding.decode(key)
        transaction.write_letter((REQUESTS, key), letter_rows.removed(REQUESTS, key, version))
        size += await take(transaction, str(name), key[end:], again=True) or 0
        if size >= PAGE_BYTES:
            break
    return bool(requests)
