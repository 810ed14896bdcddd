"""Giving a time to the rows that were written before their class had `expire_after`.

No index has those rows, so the table is walked once, in the background. A *bookmark* row records
how far each shard has been walked, and a lone program has one for the whole table. A program whose
class lacks the option deletes the bookmarks, as it writes rows without a time again.

Only the system's first loop runs this code.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from reactor.store._backends.base import ANY, BOOKMARKS, PAGE, Change
from reactor.store._backends.paging import page_end
from reactor.store._commit.waiters import CommitWaiters
from reactor.store._errors import Fenced
from reactor.store._expiry.passes import StatePasses
from reactor.store._tables import key_encoding
from reactor.store._tables.key_encoding import PAST
from reactor.store._tables.key_ranges import rows_joined_to
from reactor.store._tables.records import first_version

if TYPE_CHECKING:
    from reactor.store._commit.shared.claims import OwnedShard

WHOLE = key_encoding.encode(())  # the key of a lone program's bookmark
PAGES_BETWEEN_BOOKMARKS = 64


async def date_rows(passes: StatePasses, claims: list[OwnedShard], is_sole_writer: bool) -> None:
    """Walk the rest of the table for these shards or, in a lone program, for all keys.

    The bookmarks move only if `is_sole_writer`: a former owner may still write undated rows. They
    stop moving once a row has been left to another node.
    """
    engine, table, cluster = passes.engine, f"{BOOKMARKS}:{passes.name}", passes.store._cluster
    keys, by_shard = [WHOLE], {claim.shard: claim for claim in claims}
    if cluster is not None:
        keys = [key_encoding.encode((cluster.shards, shard)) for shard in by_shard]
    stored = {row[0]: row[3] async for row in rows_joined_to(engine, table, b"")}
    least = stored.get(WHOLE, b"")
    start = min([max(stored.get(key, b""), least) for key in keys], default=PAST)
    pages = 0
    while start < PAST:
        if engine.claims is not None and not set(engine.claims.held(passes.name)) >= set(claims):
            raise Fenced("a shard has moved")
        page = await engine.scan(passes.table, start, PAST, PAGE, None)
        start, pages = page_end(page, PAST, PAGE), pages + 1
        undated = [row[0] for row in page if row[4] is None]
        if engine.claims is not None:
            undated = [key for key in undated if engine.claims.shard_at(key) in by_shard]
        if ours := passes.owned(undated):
            await passes.update(ours)  # an entity that holds its row has dated it
            passes.woken.set()
        is_sole_writer = is_sole_writer and len(passes.owned(ours)) == len(undated)
        is_time = start == PAST or pages % PAGES_BETWEEN_BOOKMARKS == 0
        if is_time and is_sole_writer:
            bookmarks = [[table, key, ANY, first_version(), 1, start, None] for key in keys]
            await _commit(passes.waiters, bookmarks)


async def drop_bookmarks(waiters: CommitWaiters, name: str) -> None:
    table = f"{BOOKMARKS}:{name}"
    rows = rows_joined_to(waiters.source, table, b"")
    if removals := [[table, row[0], ANY, 0, 1, None, None] async for row in rows]:
        await _commit(waiters, removals)


async def _commit(waiters: CommitWaiters, changes: list[Change]) -> None:
    batch = waiters.source.commit(changes, waiters.source.epoch, None, None)
    if batch is not None:
        await waiters.wait_until_stored(batch)
