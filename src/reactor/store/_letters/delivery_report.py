"""What an entity answers to the dispatcher that has asked it to handle its letters."""

import msgspec


class DeliveryReport(msgspec.Struct, gc=False):
    """The outcome of a delivery, which tells the dispatcher when to send the next one."""

    again: float | None = None  # when the next letter is due, if any is left
    handled: int = 0  # the number of letters whose handler has run, successfully or not
    needed_bytes: int = 0  # the size of the next letter, if it was too large to read
    cancelled: bytes | None = None  # the key of a cancelled letter, whose attempt is uncounted
