"""Finding the key, with its type, by which a letter wakes its entity.

A row's key does not record that the sender's key was, say, a `NamedTuple`. Only the letter's
content does. An entity is given its key when it is created, so before the first delivery to it, one
letter is read just for the key. The key is then cached for later deliveries.

Only the system's first loop touches this module's objects.
"""

from __future__ import annotations

from collections import OrderedDict

from msgspec import UNSET

from reactor.store._backends.base import REMINDERS, TELLS, Unread
from reactor.store._commit.engine import Engine
from reactor.store._letters import letter_rows
from reactor.store._letters.delivery_report import DeliveryReport
from reactor.store._letters.queue import LetterDelivery
from reactor.store._tables import key_encoding

MAX_KEYS = 16_384  # cached for one class; the oldest is dropped first


class RecipientKeys:
    """The cache of typed keys for one class of entities."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.known: OrderedDict[bytes, object] = OrderedDict()  # by the key's bytes

    async def learn(self, delivery: LetterDelivery) -> object:
        """Return the recipient's key, or a `DeliveryReport` if nothing can be delivered now."""
        entity, reminder = delivery.recipient.key, delivery.reminder
        table = f"{TELLS if reminder is None else REMINDERS}:{self.name}"
        stop = entity + key_encoding.PAST if reminder is None else reminder + b"\0"
        rows = await self.engine.scan(table, delivery.key, stop, 1, None, delivery.max_bytes)
        if not rows:
            return DeliveryReport()
        data: bytes | Unread | None = rows[0][3]
        if type(data) is Unread:
            if len(data) > delivery.max_bytes:
                return DeliveryReport(letter_rows.AT_ONCE, 0, len(data))
            data = (await self.engine.read((table, rows[0][0]), None))[2]
            if data is None:
                return DeliveryReport(letter_rows.AT_ONCE)
        assert isinstance(data, bytes)
        content = letter_rows.content_of(data)
        key = letter_rows.key_of_recipient(entity, content)
        # Do not cache a key that a later letter may well have with a more specific type: 0.2.0 kept
        # no types, and a sender can easily pass a plain tuple in place of a `NamedTuple`.
        if content.key is not UNSET and type(key) is not tuple:
            if len(self.known) >= MAX_KEYS:
                self.known.popitem(last=False)
            self.known[entity] = key
        return key
