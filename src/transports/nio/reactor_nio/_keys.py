"""The selected keys of one poll."""

from __future__ import annotations

from selectors import SelectorKey
from typing import Any


class Selectable:
    def ready(self, events: int) -> None:
        raise NotImplementedError


class SelectedKeys:
    """An array that grows to the busiest poll and is then reused. It holds nothing in between."""

    def __init__(self) -> None:
        self.targets: list[Any] = []
        self.events: list[int] = []
        self.size = 0

    def fill(self, selected: list[tuple[SelectorKey, int]]) -> None:
        self.size = len(selected)
        while len(self.targets) < self.size:
            self.targets.append(None)
            self.events.append(0)
        for index in range(self.size):
            key, events = selected[index]
            self.targets[index] = key.data
            self.events[index] = events

    def process(self) -> None:
        for index in range(self.size):
            target: Selectable = self.targets[index]
            self.targets[index] = None
            target.ready(self.events[index])
