"""Retrying a letter that has failed, and setting it aside once it has no attempts left.

A letter is a row, and is in one of these states:

| State     | Its row                                                            |
|-----------|--------------------------------------------------------------------|
| scheduled | is in `tell:<class>` or `reminder:<class>`, with a later due time  |
| due       | is in the same table, and its due time has passed                  |
| running   | is unchanged: nothing is written before the handler runs           |
| handled   | has been deleted, in the same commit as the handler's changes      |
| failed    | has moved to `failed:<class>`, with no due time. It is *set aside* |

| From      | Event                                                | To        | Attempts used |
|-----------|------------------------------------------------------|-----------|---------------|
| scheduled | its due time passes                                  | due       |               |
| due       | its entity gets a delivery                           | running   |               |
| running   | the handler's transaction commits                    | handled   |               |
| running   | it fails, and has attempts left                      | scheduled | one more      |
| running   | it fails on its last attempt                         | failed    | one more      |
| running   | an outage, a shard that moves, an entity that stops  | due       | unchanged     |
| running   | the process dies, or the database refuses the commit | due       | after a trial |
| failed    | `Store.retry` sends it again, as a new tell          | due       | reset to 0    |
| failed    | `Store.discard` deletes it                           | (gone)    |               |

There is no retry loop. `count_failure` rewrites the row with one more attempt and a later due time,
and the letter is then delivered like any other that comes due. The wait starts at `Storage.backoff`
and doubles up to `MAX_BACKOFF`. A tell keeps its key, so the later tells to its entity wait behind
it. `count_failure` has three callers:

- `delivery` calls it in the entity, when the handler has raised.
- `SuspectLetters.blame` calls it when the entity cannot, because the entity did not start or the
  handler was cancelled.
- `SuspectLetters.note_failure` calls it after a death or a refused commit, once a trial has shown
  which letter is the cause. A *trial* is a delivery that is recorded before it runs; see `trials`.

A failure that is not the letter's fault leaves the row alone, and `dispatch` delivers it again
after `RETRY_DELAY`. The other functions here tell such failures from the rest.

Invariants: a handler may run more than once, but only one run commits, because that commit deletes
the row. The count of attempts is stored in the row, so it survives a restart.

This module has no state, so any thread may use it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import structs

from reactor import ActorStopped, MailboxFull
from reactor.store._backends.base import APPEND, FAILED, Change, ScannedRow
from reactor.store._errors import CommitUnknown, Fenced, StoreError, StoreInUse
from reactor.store._letters import letter_rows
from reactor.store._tables import key_encoding
from reactor.store._tables.records import logger

if TYPE_CHECKING:
    from reactor.store._store import Store

MAX_BACKOFF = 300.0  # seconds before a retry, unless `Storage.backoff` itself is longer
RETRY_DELAY = 1.0  # seconds before a retry that uses up no attempt
MAX_ERROR = 2000  # characters of an error's text that are stored with the letter


def count_failure(
    store: Store,
    table: str,
    row: ScannedRow,
    error: BaseException,
    attempts: int = 1,
    is_final: bool = False,
) -> list[Change]:
    """Log a letter's failure, and return the changes to its row for the caller to commit.

    The failure uses up `attempts` attempts, and at least one. If some are left, the result is one
    change that postpones the letter. If none are left, or `is_final` is set, it is two changes that
    move the letter to the table of failed letters.
    """
    name, (key, end) = table.partition(":")[2], key_encoding.decode(row[0])
    storage = store._storage
    old = letter_rows.content_of(row[3])
    used = max(min(old.attempts + attempts, storage.attempts), old.attempts + 1)
    content = structs.replace(old, attempts=used, error=_describe(error))
    what = f"the letter {content.method} to {name} {key!r}"
    if used < storage.attempts and not is_final:
        wait = min(storage.backoff * 2 ** min(used - 1, 64), max(storage.backoff, MAX_BACKOFF))
        logger.warning("%s has failed, and is tried again in %g s", what, wait, exc_info=error)
        return [letter_rows.written(table, row[0], row[1], content, store._clock.after(wait))]
    logger.error(
        "%s has failed %d times, and is set aside; see `reactor store failed`",
        *(what, used),
        exc_info=error,
    )
    set_aside = letter_rows.written(f"{FAILED}:{name}", row[0][:end], APPEND, content, None)
    return [letter_rows.removed(table, row[0], row[1]), set_aside]


def is_outage(error: BaseException) -> bool:
    """Return whether the error, or one that led to it, says that the database was unreachable.

    `CommitUnknown` does not count, because a handler can raise it itself. A real one also raises
    the engine's epoch, which `delivery` checks.
    """
    pending: list[BaseException | None] = [error]
    seen = {id(None)}
    while pending:
        each = pending.pop()
        if isinstance(each, StoreError) and each._is_outage and type(each) is not CommitUnknown:
            return True
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            pending += [each.__cause__, each.__context__]
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return False


def cause_of(error: BaseException) -> BaseException | None:
    """Return why the ask of a delivery failed, or None if the entity was only unavailable.

    An entity is unavailable if it was stopped, had a full mailbox or could not be reached.
    """
    if isinstance(error, ActorStopped):
        return error.__cause__ if type(error) is ActorStopped else None
    return None if isinstance(error, MailboxFull) else error


def has_lost_its_node(error: BaseException) -> bool:
    """Return whether the ask failed because the entity's node could not be reached.

    An entity may stay on the former owner of its shard for a while, so a letter that this node
    delivers can kill that other node.
    """
    return isinstance(error, ActorStopped) and type(error) is not ActorStopped


def is_start_failure(error: BaseException) -> bool:
    """Return whether the entity has crashed for good, as it does if it cannot start."""
    cause = cause_of(error)
    if cause is error or cause is None:
        return False
    return not isinstance(cause, ChildProcessError) and not is_transient(cause)


def is_transient(error: BaseException) -> bool:
    """Return whether the error is unrelated to any letter, so that it uses up no attempt."""
    return is_outage(error) or isinstance(error, CommitUnknown | Fenced | StoreInUse)


def _describe(error: BaseException) -> str:
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:  # the user's `__str__` may raise
        text = type(error).__name__
    return text[:MAX_ERROR].encode(errors="replace").decode()
