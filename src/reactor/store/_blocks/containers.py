"""A large container: its tracker and its chain, and the change that a commit is making to both."""

from __future__ import annotations

from msgspec import Raw

from reactor.store._blocks.chains import Chain, Splice
from reactor.store._blocks.edits import Edit
from reactor.store._blocks.elements import Elements, header, size_of
from reactor.store._blocks.trackers import SetTracker, Tracker

# A container gets blocks at the first size in bytes, and loses them below the second.
LARGE, SMALL = 4096, 1024
MAX_OPENING = 64  # bytes of a container's encoding that come before its items
MAX_PREFIX = 2  # elements that come before them: in the exact form, a tag and perhaps an option


class LargeContainer:
    """One container whose items are stored in blocks.

    `edits`, `old` and `new` belong to the commit or the rollback that is under way, and are empty
    otherwise.
    """

    def __init__(self, tracker: Tracker, chain: Chain, encoded: Elements) -> None:
        self.tracker = tracker
        self.chain = chain
        self.is_map = encoded.is_map
        self.prefix = [bytes(each) for each in encoded.all[: len(encoded.all) - chain.count]]
        self.review_size = LARGE  # an item of this size may have a large container of its own
        self.needs_review = False
        self.edits: list[Edit] = []
        self.old: list[Raw] = []  # the elements that the edits replace
        self.new: list[Raw] = []  # those that they bring
        self.new_prefix: list[Raw] = []

    def opening(self, count: int) -> bytes:
        """Return what comes before the items, in an encoding that has `count` of their elements."""
        return header(len(self.prefix) + count, self.is_map) + b"".join(self.prefix)

    def begin_commit(self, has_unknown_fields: bool, needs_item: bool) -> object:
        """Find the edits, and return a container with only their items, for the excerpt."""
        tracker = self.tracker
        edits = tracker.find_edits()
        if self.may_become_map(edits):
            edits = tracker.including(edits, list(range(len(tracker.items))))
        elif has_unknown_fields and edits:
            # `carry_over` goes by positions unless an item has moved, so show it the item after
            # each edit. It also needs both sides of a mapping in one form.
            following = [edit.stop for edit in edits]
            if tracker.keys is not None and not self.is_map:
                following = list(range(len(tracker.items)))
            edits = tracker.including(edits, following)
        if needs_item and type(tracker) is not SetTracker:
            edits = tracker.including(edits, [len(tracker.items) - 1])
        self.begin(edits)
        return tracker.excerpt(edits)

    def may_become_map(self, edits: list[Edit]) -> bool:
        """Whether the edits may remove the last key for which a dict is a list of pairs.

        It must then be a map again, as unknown fields are only found in data of the usual form.
        """
        if self.is_map or self.tracker.cls is not dict or not edits:
            return False
        first = edits[0]
        kept = 0 if first.start else first.stop
        if first.start == len(self.tracker.items) or kept == len(self.tracker.items):
            return False
        return not Elements(self.chain.between(2 * kept, 2 * kept + 1)[0]).header_size

    def begin(self, edits: list[Edit]) -> None:
        width = self.chain.width
        self.edits, self.old = edits, []
        for edit in edits:
            self.old += self.chain.between(edit.start * width, edit.stop * width)

    def note_encoding(self, encoded: Elements) -> None:
        """Take the encoding of the container that `begin_commit` has returned.

        Raises `LookupError` if its elements cannot be matched with the items.
        """
        start = len(encoded.all)
        for edit in self.edits:
            start -= len(edit.items) * self.chain.width
        if not 0 <= start <= (0 if encoded.is_map else MAX_PREFIX):
            raise LookupError("unknown fields have been added among the items")
        self.new_prefix, self.new = encoded.all[:start], encoded.all[start:]

    def keeps_places(self) -> bool:
        """Whether each edit brings as many items as it replaces, each in the place of one.

        A set's new members come in their own order, which the chain must follow even if they equal
        the old ones.
        """
        if type(self.tracker) is SetTracker:
            return not self.edits
        for edit in self.edits:  # noqa: SIM110  (a closure here would not compile)
            if len(edit.items) != edit.stop - edit.start:
                return False
        return True

    def new_size(self) -> int:
        return self.chain.size - size_of(self.old) + size_of(self.new)

    def write(self) -> None:
        """Apply the edits to the chain."""
        # A dict is a map, or a list of pairs if one of its keys needs that.
        is_whole = len(self.old) == self.chain.count
        if self.tracker.keys is not None and (is_whole or (self.is_map and self.new_prefix)):
            self.is_map = not self.new_prefix
            self.prefix = [bytes(each) for each in self.new_prefix]
        splices: list[Splice] = []
        width, old, new = self.chain.width, self.old, self.new
        used = replaced = 0
        for edit in self.edits:
            start, stop, count = edit.start * width, edit.stop * width, len(edit.items) * width
            if count != stop - start:
                splices.append((start, stop, new[used : used + count]))
            else:  # leave out the items that were only shared
                for offset in range(0, count, width):
                    item = new[used + offset : used + offset + width]
                    if item != old[replaced + offset : replaced + offset + width]:
                        splices.append((start + offset, start + offset + width, item))
            used, replaced = used + count, replaced + stop - start
        self.chain.replace(splices)
        self.needs_review = self.chain.size < SMALL - MAX_OPENING
        for element in new:
            self.needs_review = self.needs_review or len(element) >= self.review_size

    def finish(self, decoded: object) -> object:
        """Go on with the decoded copies of the edits' items, and return the whole container."""
        tracker = self.tracker
        tracker.accept(self.edits, decoded)
        if type(tracker) is SetTracker and tracker.watches is not None:
            self.needs_review = True
        self.edits, self.old, self.new, self.new_prefix = [], [], [], []
        return tracker.container
