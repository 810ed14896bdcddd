"""Sharing out what a batch handler has returned among the batch's messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from reactor._base.failed import Failed
from reactor._core.actors.cell import Cell
from reactor._core.messaging.message import Message
from reactor._core.messaging.system_messages import MessageBatch
from reactor._core.scheduling import metering


def results_in(batch: MessageBatch, value: Any) -> list[object]:
    """Return one result for each member, or raise `TypeError` if `value` does not hold that."""
    count = len(batch.members)
    if value is None:
        return [None] * count
    if type(value) is not list and _has_positions(value, count):
        value = list(value)
    if type(value) is not list or len(value) != count:
        name = batch.handler.name
        raise TypeError(f"{name} must return None or a sequence of {count} results, one per item")
    return value


def _has_positions(value: Any, count: int) -> bool:
    """Whether the value has that many items by position, as a tuple or an array has.

    A mapping and a data frame do not: iterating over them gives their keys or their columns.
    """
    cls = type(value)
    if not hasattr(cls, "__getitem__") or isinstance(value, Mapping) or hasattr(cls, "columns"):
        return False
    try:
        return len(value) == count
    except TypeError:  # such as an array of no dimensions
        return False


def share_out(cell: Cell, batch: MessageBatch, results: list[object]) -> None:
    for index, member in enumerate(batch.members):
        result = results[index]
        if type(result) is Failed:
            _fail_item(cell, member, result.error)
        else:
            member.returned(result)


def _fail_item(cell: Cell, member: Message, error: Exception) -> None:
    """Fail an ask, or make a tell a dead letter. It is no crash: the handler has dealt with it."""
    name = member.handler.name
    metering.count_error(cell.thread.meter, member.handler)
    if isinstance(error, StopIteration):  # raised as it is, it would end the asker's `await`
        cause, error = error, RuntimeError(f"{name} of {cell} failed with StopIteration")
        error.__cause__ = cause
    if not member.raised(error):
        reason = f"its batch handler failed it with {type(error).__name__}"
        cell.thread.dead_letters.record(cell, name, member.arguments(), reason)
