"""Which expiring entities have loaded their rows, so that no one else may change those.

An entity's commit expects the version that it has read, and a mismatch would fail a whole batch.
Each row of an expiring class is therefore in one of three states:

- free.
- held: its entity has called `hold` before reading it, and alone changes it until `release`.
- reserved: the expirer has called `reserve` before reading it. A `hold` ends the reservation, and
  the expirer commits only while it has it. So an entity never waits.

A hold outlives an entity that is killed with its worker. It ends after the expirer has woken that
entity. Any thread may use `Holds`, under the engine's lock, which also covers the expirer's commit.
"""

from __future__ import annotations

from reactor.store._backends.base import Address


class Holds:
    """The held and the reserved rows of one engine."""

    def __init__(self) -> None:
        self.held: set[Address] = set()
        self.reserved: dict[Address, object] = {}  # each with the task that has reserved it

    def hold(self, address: Address) -> None:
        self.held.add(address)
        self.reserved.pop(address, None)

    def release(self, address: Address) -> None:
        self.held.discard(address)

    def reserve(self, address: Address, holder: object) -> bool:
        """Reserve a row unless it is held. An earlier reservation ends."""
        if address not in self.held:
            self.reserved[address] = holder
        return address not in self.held

    def end_reservation(self, address: Address, holder: object) -> bool:
        """End the holder's reservation, and return whether it had lasted."""
        has_lasted = self.reserved.get(address) is holder
        if has_lasted:
            del self.reserved[address]
        return has_lasted

    def end_reservations(self, table: str) -> None:
        self.reserved = {row: holder for row, holder in self.reserved.items() if row[0] != table}
