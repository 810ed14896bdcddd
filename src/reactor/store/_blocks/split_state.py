"""A large state, split into a head and the blocks of its large containers.

A commit finds the edits of each large container, and encodes an *excerpt* of the state: a shallow
copy whose large containers have only the items of their edits. The excerpt is checked, decoded and
merged with unknown fields just as a small state is. Its encoding is then cut into the head's pieces
and the new elements of each chain. The state goes on as the decoded excerpt, with the whole
containers put back into it, and their edited items replaced by the decoded ones.

A `SplitState` is in one of two states:

- split: `route` leads to the large containers, and the pieces and chains are the record's data.
- whole: `route` is None, and the `Record` has the data. Chains that are still stored are `spare`.

Whatever a commit cannot do with an excerpt, it leaves to the `Record` by `join`. That includes
reporting a value that is refused, so the error has the item's true index.

Invariants:

- The pieces and the chains together are data that `codec.decode` reads as the committed state, all
  in one form, natural or exact.
- Every stored block is in a chain that is used or spare, or is to be deleted in `writes`.
- Nothing changes the pieces, the chains or the trackers' items until a commit can no longer fail.

Only the entity's loop uses a `SplitState`.
"""

from __future__ import annotations

from operator import itemgetter

from msgspec import Raw

from reactor._values.codec import ValueCodec, is_exact
from reactor.store._blocks import rows
from reactor.store._blocks.chains import BlockWrites, Chain
from reactor.store._blocks.containers import LARGE, MAX_OPENING, LargeContainer
from reactor.store._blocks.elements import Elements, size_of
from reactor.store._blocks.planning import Planner
from reactor.store._blocks.routes import Route, Span
from reactor.store._blocks.watches import Watch, is_intact, watch_of
from reactor.store._tables.unknown_fields import carry_over

UNCHANGED, CHANGED, NEEDS_WHOLE = range(3)  # the outcomes of `commit`

_start_of = itemgetter(0)


class SplitState:
    """The blocks of one entity's state. `max_size` is the limit in bytes of all its data."""

    def __init__(self, codec: ValueCodec, max_size: int) -> None:
        self.codec = codec
        self.max_size = max_size
        self.writes = BlockWrites()
        self.spare: list[Chain] = []
        self.review_size = LARGE  # once the head takes this many bytes, it is planned again
        self.route: Route | None = None
        self.state: object = None
        self.watch: Watch | None = None  # of the state without its large containers
        self.containers: list[LargeContainer] = []  # in the order of the encoding
        self.pieces: list[bytes] = []  # the encoding before, between and after them
        self.size = 0
        self.is_exact = False
        self.has_unknown_fields = False

    # Between the two states

    def unbundle(self, bundle: bytes) -> bytes:
        """Return the data of a record that was read with its blocks, which become spare."""
        data, chains = rows.unbundled(bundle)
        for blocks in chains:
            self.spare.append(Chain(self.writes, blocks, 1))
            for block in blocks:
                self.writes.last_number = max(self.writes.last_number, block.number)
        return data

    def split(self, state: object, data: bytes, has_unknown_fields: bool) -> bool:
        """Give the state's large containers their blocks, and return whether it has any.

        `data` is what a record without blocks would store for it.
        """
        self.review_size = min(self.review_size, max(LARGE, 2 * len(data)))
        if len(data) >= self.review_size or self.spare:
            self.state, self.has_unknown_fields = state, has_unknown_fields
            self.plan(data)
            if self.route is None:
                self.state, self.pieces = None, []
        return self.route is not None

    def plan(self, data: bytes) -> None:
        current = {}
        for container in self.containers:
            current[id(container.tracker.container)] = container
        self.is_exact = is_exact(data)
        planner = Planner(self.writes, current, self.spare, self.has_unknown_fields)
        self.route = planner.plan(self.codec.shape, self.state, self.content_of(data))
        for container in current.values():
            self.spare.append(container.chain)
        self.drop_spare()
        spans = [] if self.route is None else self.spans_in(self.route, self.state, data)
        self.take_layout(spans, _pieces_between(spans, data))
        self.review_size = max(LARGE, 2 * size_of(self.pieces))
        self.watch_state()

    def join(self) -> bytes:
        """Stop tracking the containers, and return the committed data. The chains become spare."""
        data = self.joined(False)
        self.release()
        return data

    def release(self) -> None:
        """Do `join` without making the data."""
        for container in self.containers:
            self.spare.append(container.chain)
        self.route = self.state = self.watch = None
        self.containers, self.pieces = [], []

    def drop_spare(self) -> None:
        """Have the next commit that writes the head delete the spare chains."""
        for chain in self.spare:
            self.writes.remove(chain.blocks)
        self.spare.clear()

    # While it is split

    def is_unchanged(self) -> bool:
        """Whether `state` is as it was committed, and no other code holds a part of it."""
        if self.watch is not None and not is_intact(self.watch):
            return False
        for container in self.containers:  # noqa: SIM110  (a closure here would not compile)
            if not container.tracker.is_unchanged():
                return False
        return True

    def commit(self) -> int:
        """Commit `state`, to which the caller must hold no reference, and replace it by a copy.

        After `NEEDS_WHOLE` nothing has been committed, and `state` is equal to what it was.
        """
        root = [self.state]
        assert self.route is not None
        route = self.route.pruned(root)
        if route is None or (route is not self.route and self.has_unknown_fields):
            return NEEDS_WHOLE
        self.state = self.watch = None
        leaves: list[tuple[Route, object]] = []
        route.find_leaves(root, True, leaves)
        for leaf, holder in leaves:
            leaf.container.tracker.follow(leaf.get(holder))
            leaf.put(holder, None)
        # Only now does a container's count of references show whether other code holds it.
        try:
            for leaf, holder in leaves:
                leaf.put(
                    holder, leaf.container.begin_commit(self.has_unknown_fields, leaf.needs_item)
                )
            prepared = self.prepare(route, root[0])
        except Exception:
            prepared = None
        if prepared is None:
            for leaf, holder in leaves:
                leaf.put(holder, leaf.container.tracker.container)
            self.state = root[0]
            return NEEDS_WHOLE
        decoded, spans, pieces = prepared
        if pieces is not None:
            self.write(route, spans, pieces)
        self.go_on_with(decoded)
        if pieces is None:
            return UNCHANGED
        if self.needs_review():
            self.review()
        return CHANGED

    def prepare(
        self, route: Route, excerpt: object
    ) -> tuple[object, list[Span], list[bytes] | None] | None:
        """Encode an excerpt, and return its decoded copy, its spans, and its pieces if it changed.

        Returns None or raises if the whole state must be encoded instead.
        """
        data, decoded = self.round_trip(excerpt)
        if is_exact(data) != self.is_exact:
            return None
        keeps_places = route is self.route
        for container in self.containers:
            keeps_places = keeps_places and container.keeps_places()
        if self.has_unknown_fields:
            stored = self.joined(True)
            known = self.encoded_again(stored)
            if keeps_places and data == known:
                return decoded, [], None
            data = carry_over(stored, known, data)
        spans = self.spans_in(route, decoded, data)
        pieces = _pieces_between(spans, data)
        size, is_same = size_of(pieces), keeps_places and pieces == self.pieces
        for index in range(len(spans)):
            leaf = spans[index][2]
            container = leaf.container
            container.note_encoding(spans[index][3])
            size += container.new_size()
            is_same = is_same and container is self.containers[index]
            is_same = is_same and container.new == container.old
        may_reorder = self.is_exact or self.codec.may_reorder
        if not is_same and keeps_places and size == self.size and may_reorder:
            is_same = data == self.encoded_again(self.joined(True))
        if size + MAX_OPENING * len(spans) > self.max_size:
            return None
        return decoded, spans, None if is_same else pieces

    def round_trip(self, excerpt: object) -> tuple[bytes, object]:
        """Return the encoding of the excerpt's decoded copy, and that copy."""
        codec = self.codec
        if self.is_exact and not codec.is_always_exact:
            codec.check_extent(excerpt)
            data, decoded = codec.round_trip_exact(excerpt)
        else:
            natural = codec.try_natural(excerpt)
            if natural is None or codec.needs_round_trip:
                data, decoded = codec.round_trip(excerpt, natural)
            else:
                data, decoded = natural, codec.decode(natural)
                if not codec.may_reorder:
                    return data, decoded
        return codec.encode_copy(decoded, data), decoded

    def encoded_again(self, data: bytes) -> bytes:
        return self.codec.encode_copy(self.codec.decode(data), data)

    def write(self, route: Route, spans: list[Span], pieces: list[bytes]) -> None:
        before = self.containers
        for span in spans:
            leaf = span[2]
            leaf.container.write()
        self.take_layout(spans, pieces)
        if route is not self.route:
            for container in set(before).difference(self.containers):
                self.writes.remove(container.chain.blocks)
        self.route = route

    def revert(self) -> None:
        """Make `state` the committed state again. No reference to the earlier one may be kept."""
        self.state = self.watch = None
        for container in self.containers:
            container.begin(container.tracker.revert())
        self.go_on_with(self.codec.decode(self.joined(True)))

    def go_on_with(self, decoded: object) -> None:
        """Make a decoded excerpt the state, by putting the whole containers into it."""
        root = [decoded]
        leaves: list[tuple[Route, object]] = []
        assert self.route is not None
        self.route.find_leaves(root, False, leaves)
        for leaf, holder in leaves:
            leaf.put(holder, leaf.container.finish(leaf.get(holder)))
        self.state = root[0]
        self.watch_state()

    def watch_state(self) -> None:
        left_out = set()
        for container in self.containers:
            left_out.add(id(container.tracker.container))
        self.watch = None if self.route is None else watch_of(self.state, None, left_out)

    def needs_review(self) -> bool:
        """Whether sizes have changed so much that other containers may now be the large ones."""
        size = size_of(self.pieces)
        self.review_size = min(self.review_size, max(LARGE, 2 * size))
        is_needed = size >= self.review_size
        for container in self.containers:
            is_needed = is_needed or container.needs_review
        return is_needed

    def review(self) -> None:
        """Plan again. If no container is large any more, the one piece is then the whole data."""
        if self.has_unknown_fields:
            self.plan(self.joined(False))
        else:  # the planner needs each set in its present order
            self.plan(self.codec.encode_copy(self.state, self.pieces[0]))

    # The encoding

    def content_of(self, data: bytes) -> bytes | Raw:
        """Return the state's own encoding, without the tag of the exact form."""
        return Elements(data).all[1] if self.is_exact else data

    def spans_in(self, route: Route, state: object, data: bytes) -> list[Span]:
        spans: list[Span] = []
        content = self.content_of(data)
        route.find_spans(state, content, len(data) - len(content), spans)
        if len(spans) > 1:
            spans.sort(key=_start_of)
        return spans

    def take_layout(self, spans: list[Span], pieces: list[bytes]) -> None:
        self.containers, self.pieces, self.size = [], pieces, size_of(pieces)
        for span in spans:
            leaf = span[2]
            self.containers.append(leaf.container)
            self.size += leaf.container.chain.size

    def joined(self, is_excerpt: bool) -> bytes:
        """Return the committed data, or an excerpt of it with the items that the edits replace."""
        parts: list[bytes | Raw] = [self.pieces[0]]
        for index in range(len(self.containers)):
            container = self.containers[index]
            if is_excerpt:
                parts.append(container.opening(len(container.old)))
                parts += container.old
            else:
                parts += (container.opening(container.chain.count), container.chain.body())
            parts.append(self.pieces[index + 1])
        return b"".join(parts)

    def head(self, start: bytes) -> bytes:
        """Return the data of the entity's own row, with `start` before the state's encoding."""
        entries: list[bytes | int] = []
        for index in range(len(self.containers)):
            container = self.containers[index]
            entries.append(start + self.pieces[index] + container.opening(container.chain.count))
            start = b""
            entries.append(container.chain.last_number())
        entries.append(self.pieces[-1])
        return rows.encode((rows.HEAD, entries))


def _pieces_between(spans: list[Span], data: bytes) -> list[bytes]:
    pieces, start = [], 0
    for span in spans:
        pieces.append(data[start : span[0]])
        start = span[1]
    pieces.append(data[start:])
    return pieces
