"""The list of one thread's cells, which can be walked in batches while actors come and go.

The tree of actors would not do for that: a dict of children cannot be iterated across a change, and
copying one with a million entries would hold the loop.

Invariants: `cells[cell.slot] is cell` for every registered cell, and a walk has yet to visit
exactly the slots below its cursor. Only the owning thread may change a registry. Other threads may
read its counts, and `reactor top` reads `cells` when the owner is blocked.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from reactor._core.scheduling import primitives
from reactor._core.scheduling.runnable import Runnable

if TYPE_CHECKING:
    from reactor._core.actors.base_cell import BaseCell
    from reactor._core.actors.batch_waits import BatchWait
    from reactor._core.groups.resizing import Resizer

BATCH = 128


class WalkCursor:
    """The position of one walk, which has yet to visit the slots below `left`."""

    def __init__(self, left: int) -> None:
        self.left = left


class CellRegistry:
    """All of one thread's cells but the root, with the counts that monitoring reads."""

    def __init__(self) -> None:
        self.cells: list[BaseCell] = []
        primitives.hide_from_collector(self.cells)  # it is empty once the actors have ended
        self.cursors: list[WalkCursor] = []
        self.next_serial = 0
        self.serial_step = 1  # the number of threads, so that no two threads give the same serial
        self.actors = 0  # living actors; pools, groups and proxies are not counted
        self.restarts = 0  # since the thread started
        self.pools: dict[Resizer, None] = {}  # the pools that overload control may resize
        self.batch_waits: dict[BaseCell, BatchWait] = {}  # the cells whose next batch is filling

    def take_serial(self) -> int:
        """Return a number for a new cell that is unique in its system."""
        serial = self.next_serial
        self.next_serial += self.serial_step
        return serial

    def add(self, cell: BaseCell) -> None:
        cell.slot = len(self.cells)
        self.cells.append(cell)

    def remove(self, cell: Runnable) -> None:
        """Fill the cell's slot with the last cell.

        The last cell may already have been visited. So the gap is first moved past the cursor of
        every walk, each time by filling it with the next cell that the walk would have visited.
        """
        gap = cell.slot
        if self.cursors:
            for cursor in sorted(self.cursors, key=_left_of):
                if gap < cursor.left:
                    cursor.left -= 1
                    gap = self.fill(gap, cursor.left)
        self.fill(gap, len(self.cells) - 1)
        self.cells.pop()

    def fill(self, gap: int, source: int) -> int:
        """Move the cell in slot `source` to slot `gap`, and return the new gap."""
        if source != gap:
            moved = self.cells[source]
            self.cells[gap] = moved
            moved.slot = gap
        return source

    def walk(self) -> Iterator[list[BaseCell]]:
        """Yield the cells in batches, in no order. The caller may let the loop run in between.

        A cell that lives throughout is visited exactly once. One that is made meanwhile is never
        visited, nor is one after it has ended. Pools, groups and proxies are cells too.
        """
        cursor = WalkCursor(len(self.cells))
        self.cursors.append(cursor)
        try:
            while cursor.left:
                end, cursor.left = cursor.left, max(cursor.left - BATCH, 0)
                yield self.cells[cursor.left : end]
        finally:
            self.cursors.remove(cursor)


def _left_of(cursor: WalkCursor) -> int:
    return cursor.left
