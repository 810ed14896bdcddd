"""Retrying a letter that has failed, and setting it aside once it has no attempts left.

A letter is a row, and is in one of these states:

| State     | Its row                                                            |
|-----------|--------------------------------------------------------------------|
| scheduled | is in `tell:<class>` or `reminder:<class>`, with a later due time  |
| due       | is in the same table, and its due time has passed                  |
| running   | is unchanged: nothing is written before the handler runs           |
| handled   | has been deleted, in the same commit as the handler's changes      |
| exhausted | is where it was, with `hook_attempts` set                          |
| failed    | has moved to `failed:<class>`, with no due time. It is *set aside* |

| From      | Event                                                | To        | Attempts used |
|-----------|------------------------------------------------------|-----------|---------------|
| scheduled | its due time passes                                  | due       |               |
| due       | its entity gets a delivery                           | running   |               |
| running   | the handler's transaction commits                    | handled   |               |
| running   | it fails, and has attempts left                      | scheduled | one more      |
| running   | it fails on its last attempt                         | failed    | one more      |
| running   | the same, and its class has `on_letter_failed`       | exhausted | one more      |
| running   | an outage, a shard that moves, an entity that stops  | due       | unchanged     |
| running   | the process dies, or the database refuses the commit | due       | after a trial |
| exhausted | the hook commits, and has returned True              | handled   |               |
| exhausted | the hook commits otherwise, or has no attempts left  | failed    |               |
| failed    | `Store.retry` sends it again, as a new tell          | due       | reset to 0    |
| failed    | `Store.discard` deletes it                           | (gone)    |               |

An exhausted letter is delivered and retried like any other, with the hook as its handler. Where a
repeating reminder's row would be deleted, it moves to its next beat instead.

There is no retry loop. `count_failure` rewrites the row with one more attempt and a later due time,
and the letter is then delivered like any other that comes due. The method's `Retry` gives the wait.
A tell keeps its key, so the later tells to its entity wait behind it. `count_failure` has three
callers:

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

import contextlib
from typing import TYPE_CHECKING, Any

from msgspec import structs

from reactor import ActorStopped, MailboxFull
from reactor.extension import method_named, retry_of
from reactor.store._backends.base import APPEND, FAILED, Change, ScannedRow
from reactor.store._errors import CommitUnknown, Fenced, StoreError, StoreInUse
from reactor.store._letters import letter_rows, migration, reminders, stored_errors
from reactor.store._letters.letter_rows import LetterContent
from reactor.store._retry import Retry
from reactor.store._tables import key_encoding
from reactor.store._tables.records import logger

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor
    from reactor.store._store import Store

RETRY_DELAY = 1.0  # seconds before a retry that uses up no attempt
HOOK = "on_letter_failed"


def policy_of(store: Store, cls: type[DurableActor[Any]], content: LetterContent) -> Retry:
    """Return the policy of the method that the letter calls next, with the store's defaults."""
    own = None
    with contextlib.suppress(Exception):  # the method may be gone, or the migration may raise
        name = migration.method_name_in(cls, content) if content.hook_attempts is None else HOOK
        own = retry_of(method_named(cls, name))
    return (own or Retry()).with_defaults(store._storage.attempts, store._storage.backoff)


def count_failure(
    store: Store,
    cls: type[DurableActor[Any]],
    table: str,
    row: ScannedRow,
    error: BaseException,
    attempts: int = 1,
    is_final: bool = False,
) -> list[Change]:
    """Log a letter's failure, and return the changes to its row for the caller to commit.

    The failure uses up `attempts` attempts, and at least one; with `is_final` it is the last. The
    result is one change if the letter stays pending, and two if it is set aside.
    """
    old = letter_rows.content_of(row[3])
    policy, what = policy_of(store, cls, old), label_of(table, row, old)
    before = old.attempts if old.hook_attempts is None else old.hook_attempts
    used = max(min(before + attempts, policy.attempts or 0), before + 1)
    content = structs.replace(old, id=letter_rows.id_of(row, old))
    if old.hook_attempts is None:
        content.attempts, content.error = used, stored_errors.describe(error)
    else:
        content.hook_attempts, what = used, f"{HOOK} for {what}"
    wait = None if is_final else policy.wait_after(used)
    if wait is not None:
        logger.warning("%s has failed, and is tried again in %g s", what, wait, exc_info=error)
        return [letter_rows.written(table, row[0], row[1], content, store._clock.after(wait))]
    if old.hook_attempts is not None:
        content.error = f"{old.error}; then {HOOK}: {stored_errors.describe(error)}"
    elif cls._reactor_has_hook():
        logger.warning("%s has failed %d times, and goes to %s", what, used, HOOK, exc_info=error)
        content.hook_attempts, content.exception = 0, stored_errors.pack(error)
        return [letter_rows.written(table, row[0], row[1], content, row[4] or letter_rows.AT_ONCE)]
    log_set_aside(what, used, error)
    ending = reminders.ending_in_any_case(table, row, content, store._clock.time())
    return [ending, set_aside(table, row, content)]


def set_aside(table: str, row: ScannedRow, content: LetterContent) -> Change:
    """Return the change that adds a copy of the letter to the table of failed letters."""
    copy = structs.replace(content, hook_attempts=None, exception=b"", repetition=None)
    if content.repetition is not None:
        copy.beat = content.repetition.beat
    failed = f"{FAILED}:{table.partition(':')[2]}"
    return letter_rows.written(failed, letter_rows.recipient_in(row[0]), APPEND, copy, None)


def log_set_aside(what: str, attempts: int, error: BaseException) -> None:
    message = "%s has failed %d times, and is set aside; see `reactor store failed`"
    logger.error(message, what, attempts, exc_info=error)


def label_of(table: str, row: ScannedRow, content: LetterContent) -> str:
    key = key_encoding.decode(row[0])[0]
    return f"the letter {content.method} to {table.partition(':')[2]} {key!r}"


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
