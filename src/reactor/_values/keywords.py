"""The keyword arguments of one method, as they are stored or sent to another node.

The values of all arguments are encoded as one array, those of the keywords last. A *head* says
which keywords they are, and what the sender's version of the method looks like. So a receiver of
another version can tell a parameter that has been added from one that has been renamed:

| The sender's keyword | The receiver |
|---|---|
| is the name of a parameter here | passes it |
| has the place of a parameter here whose name the sender does not know | passes it by that name |
| is keyword-only, and the sender does not know one that is keyword-only here | refuses the call |
| is unknown here | passes it to any `**keywords` |
| is unknown here, and has a default at the sender | ignores it |
| is unknown here, and has no default | refuses the call |
"""

from __future__ import annotations

from typing import NamedTuple

import msgspec
from msgspec import msgpack

from reactor._base.keywords import KeywordNames, keyword_names
from reactor._values.calls import CallCodecs
from reactor._values.codec import ValueCodec, encode_tree, is_exact, tree_of
from reactor._values.refusal import Refusal, TooLarge

KEPT_FORMS = 256  # codecs are cached for so many forms of call to one method


class KeywordHead(msgspec.Struct, array_like=True):
    """It is stored in letters, so a field may be added only at the end, with a default."""

    count: int  # of the positional arguments
    names: tuple[str, ...]  # of the keywords
    # The sender's parameters.
    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    optional: tuple[str, ...]


decode_head = msgpack.Decoder(KeywordHead).decode
_split = msgpack.Decoder(list[msgspec.Raw]).decode


class Reading(NamedTuple):
    """How this version of the method reads the arguments that follow one head."""

    codec: ValueCodec
    kept: list[int] | None  # the indexes of the values that it takes, or None for all
    ending: tuple[KeywordNames, ...]  # empty if it takes none of the keywords


class KeywordCodecs:
    """Encodes and decodes the calls of one method that have keywords. Any thread may use it."""

    def __init__(self, call: CallCodecs, action: str) -> None:
        self.call = call
        self.action = action  # for errors: what happens to the arguments, such as "stored"
        self.writings: dict[tuple[int, tuple[str, ...]], tuple[bytes, ValueCodec]] = {}
        self.readings: dict[bytes, Reading] = {}

    def encode(self, args: tuple[object, ...]) -> tuple[bytes, bytes]:
        """Return the head and the values. Raises `TooLarge`, or a `TypeError` that says why not."""
        names = keyword_names(args)
        form = len(args) - len(names) - 1, names
        writing = self.writings.get(form)
        if writing is None:
            call = self.call
            head = KeywordHead(*form, call.positional, tuple(call.keyword_only), call.optional)
            writing = msgpack.encode(head), call.codec_of_arguments(*form)
            if len(self.writings) < KEPT_FORMS:
                self.writings[form] = writing
        try:
            return writing[0], writing[1].encode(args[:-1])
        except TooLarge:
            raise
        except Refusal as refusal:
            raise self.call.blame(args, refusal, self.action) from refusal

    def decode(self, head: bytes, data: bytes) -> tuple[object, ...]:
        reading = self.readings.get(head)
        if reading is None:
            reading = self.reading_for(decode_head(head), len(data))
            if len(self.readings) < KEPT_FORMS and len(head) < 4096:
                self.readings[head] = reading
        if reading.kept is not None:
            items = tree_of(data) if is_exact(data) else _split(data)
            data = encode_tree([items[index] for index in reading.kept], is_exact(data))
        values: tuple[object, ...] = reading.codec.decode(data)
        return values + reading.ending

    def reading_for(self, head: KeywordHead, size: int) -> Reading:
        call, count = self.call, head.count
        if not 0 <= count <= size:
            raise ValueError(f"{size} bytes cannot hold {count} arguments")
        surplus = head.positional[call.fixed : count]
        may_ignore = len(surplus) == count - call.fixed and set(surplus) <= set(head.optional)
        if may_ignore and not call.takes_more:
            count = call.fixed
        kept, names = list(range(count)), []
        for index, sent in enumerate(head.names, head.count):
            name = self.name_here(sent, head)
            if name is not None:
                kept.append(index)
                names.append(name)
        codec = call.codec_of_arguments(count, tuple(names))
        is_whole = len(kept) == head.count + len(head.names)
        return Reading(codec, None if is_whole else kept, (KeywordNames(names),) if names else ())

    def name_here(self, sent: str, head: KeywordHead) -> str | None:
        """Return the keyword under which this version takes a value, or None to ignore it."""
        call = self.call
        if sent in call.by_keyword:
            return sent
        if sent in head.positional:
            in_place = call.positional[head.positional.index(sent) :][:1]
            if in_place and in_place[0] not in head.positional + head.keyword_only:
                return in_place[0]
        elif sent in head.keyword_only:
            for name in call.keyword_only:
                if name not in head.positional + head.keyword_only:
                    raise TypeError(
                        f"the sender's {call.label} takes {sent!r} where this one takes {name!r}, "
                        "and a keyword-only parameter cannot be renamed"
                    )
        return None if sent in head.optional and not call.takes_keywords else sent
