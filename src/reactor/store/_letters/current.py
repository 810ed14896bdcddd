"""The letter that an entity is handling, as its own code sees it in `self.letter`."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, overload

from reactor._base.keywords import split_keywords
from reactor.store._backends.base import ScannedRow
from reactor.store._commit.transactions import CURRENT
from reactor.store._letters import letter_rows
from reactor.store._letters.letter_rows import Letter

if TYPE_CHECKING:
    from reactor.store._entities.actor import DurableActor


class RunningLetter:
    """One try of a letter. `call` is its method's name and its arguments, if they have decoded."""

    def __init__(
        self, table: str, row: ScannedRow, call: tuple[str, tuple[object, ...]] | None
    ) -> None:
        self.transaction = CURRENT.get()
        self.table, self.row, self.call = table, row, call

    @cached_property
    def letter(self) -> Letter:
        """Most handlers never look at their letter, so it is made at first use."""
        letter = letter_rows.letter_from(self.table, self.row)
        if letter_rows.content_of(self.row[3]).hook_attempts is not None:
            letter = dataclasses.replace(letter, kind="failed", due=None)
        if self.call is None:
            return letter
        args, keywords = split_keywords(self.call[1])
        method, written = letter_rows.as_written(self.call[0], list(args))
        return dataclasses.replace(letter, method=method, args=written, keywords=keywords)


class LetterAttribute:
    """`DurableActor.letter`. It has no `__set__`, so a subclass may use the name for itself."""

    @overload
    def __get__(self, actor: None, cls: type | None = None) -> Self: ...

    @overload
    def __get__(self, actor: DurableActor[Any], cls: type | None = None) -> Letter | None: ...

    def __get__(self, actor: DurableActor[Any] | None, cls: type | None = None) -> object:
        if actor is None:
            return self
        entity = actor._reactor_entity
        running = None if entity is None else entity.running_letter
        # A task of another context, which runs beside the handler, has no letter.
        return running.letter if running and running.transaction is CURRENT.get() else None
