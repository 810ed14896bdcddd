"""`reactor store retry`, on a store that is closed or that a program has open."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterable

from reactor.store._backends import base
from reactor.store._backends.base import PAGE, REQUESTS, Backend
from reactor.store._backends.guest import Guest, open_guest
from reactor.store._errors import StoreError
from reactor.store._letters import failed, letter_rows
from reactor.store._letters.letter_rows import Letter
from reactor.store._storage import Storage
from reactor.store._tables import key_encoding

PATIENCE = 30.0  # seconds for which the running program may take no request
POLL = 0.05


def retry_directly(backend: Backend, letters: Iterable[Letter]) -> int:
    """Turn the failed letters into tells, in a store that no program has open. Returns how many."""
    count = 0
    for letter in letters:
        removal, tell = letter_rows.posted_again(letter.table, letter._row)
        tell[base.KEY] += key_encoding.encode((backend.generation << 64) + count)
        tell[base.EXPECTED] = 0
        backend.write([removal, tell])
        count += 1
    return count


def retry_by_request(storage: Storage, letters: Iterable[Letter]) -> int:
    """Have the running program retry the letters, and wait until it has. Returns how many."""
    count, keys = 0, (failed.request_key(each.table, each._row[0]) for each in letters)
    with contextlib.closing(open_guest(storage)) as guest:
        while page := list(itertools.islice(keys, PAGE)):
            guest.add(REQUESTS, page)
            count += len(page)
        if count:
            _wait_until_taken(guest)
    return count


def _wait_until_taken(guest: Guest) -> None:
    before, deadline = 0, 0.0
    while left := guest.count(REQUESTS):
        if left != before:
            before, deadline = left, time.monotonic() + PATIENCE
        elif time.monotonic() > deadline:
            raise StoreError(
                f"the program that has the store open has not taken {left} of the letters within"
                f" {PATIENCE:g} s. They stay marked, and are retried when it goes on or restarts"
            )
        time.sleep(POLL)
