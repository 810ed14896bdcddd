"""This node's claim on one shard: its record in etcd, its fence, and the shard's former owners.

A `ShardClaim` lasts from when the node first claims the shard until its last entity of the shard
has ended, through any number of terms. So a node has at most one claim on a shard, however often
the shard comes and goes. The claim has the same states as its `Shard`; `shard_moves` describes
them.

A *former owner* is a node whose claim is marked as leaving, and which may still have entities of
the shard awake. To keep one instance per key, a key is *admitted* (its entity may start here) only
when:

- the store has been fenced in this term, and
- each former owner has said that the key is not awake there, or has gone and been fenced out.

Each former owner lists its awake keys once, so a key that is on no list costs no round trip.

Everything here runs on the node's first thread, apart from the constructor of `ShardClaim`.
Commands go to the shard through `on_shard_thread`, and its callbacks return through
`on_first_thread`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from reactor._core.actors.cell import Cell
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.scheduling import calls
from reactor.cluster._coordination.layout import ClaimRecord
from reactor.cluster._coordination.lease import Lease
from reactor.cluster._sharding.cluster_view import Ownership, ident_in_term
from reactor.cluster._sharding.requests import KeyListRequest, RetriedRequest
from reactor.cluster._sharding.shard import ClosedTerm, Shard, ShardState

if TYPE_CHECKING:
    from reactor.cluster._sharding.shard_moves import ShardManager


class Fence(NamedTuple):
    """Who may write to a shard in the store.

    `opened_at` is the etcd revision that began this node's term. `spared` are the former owners
    that may go on writing. The store refuses every other earlier owner.
    """

    opened_at: int
    spared: frozenset[Ownership]


class FormerOwner:
    """Tracks which entities of the shard may still be awake on one former owner."""

    def __init__(self, claim: ShardClaim, ownership: Ownership, term: int) -> None:
        self.claim = claim
        self.ownership = ownership
        self.keys: set[object] | None = None  # the keys awake there; None until it has listed them
        # By key: requests to hear of an entity's end.
        self.awaited: dict[object, RetriedRequest] = {}
        self.is_gone = False  # its claim has left etcd, but it can write until the next fence
        ident = ident_in_term(ownership.ident, term)
        self.listing = KeyListRequest(
            claim.node, ownership.node, ident, self.listed, hands_over=True
        )

    def listed(self, keys: set[object]) -> None:
        self.keys = keys
        self.claim.admit_waiting()

    def may_have(self, key: object) -> bool:
        """Whether the key may be awake there. If it is listed, also ask to hear when it ends."""
        if self.keys is None:
            return True
        if key in self.keys and key not in self.awaited and not self.is_gone:
            call, then = (
                ("await_end", self.ownership.ident, key),
                partial(self.ended, self.keys, key),
            )
            self.awaited[key] = RetriedRequest(self.claim.node, self.ownership.node, call, then)
        return key in self.keys

    def ended(self, keys: set[object], key: object) -> None:
        del self.awaited[key]
        keys.discard(key)
        self.claim.try_admit(key)

    def stop_asking(self) -> None:
        self.is_gone = True
        for request in [self.listing, *self.awaited.values()]:
            request.cancel()


class ShardClaim:
    """Controls one `Shard`. It is created on the shard's thread, and then used on the first."""

    def __init__(
        self, manager: ShardManager, number: int, ident: int, lease: Lease, shard: Shard
    ) -> None:
        self.manager = manager
        self.node = manager.node
        self.number = number
        self.ident = ident
        self.lease = lease
        self.shard = shard
        self.state = ShardState.OPEN
        self.term = 0
        self.idents = [ident]  # the shard's entries in the node's directory
        self.ownership: Ownership | None = None  # None until etcd has granted the claim
        self.opened_at = 0  # the revision at which etcd granted this term; 0 until then
        # Each stays until a fence shuts it out.
        self.former_owners: dict[Ownership, FormerOwner] = {}
        self.fence: Fence | None = None  # the last one applied in this term
        # Waiting keys, and their callbacks.
        self.admissions: dict[object, Callable[[], object]] = {}
        self.was_fenced = self.is_marked = self.has_ended = False
        shard.lease, shard.own_route = lease, manager.router.route(number)
        shard.is_durable = manager.extension.stores_state
        shard.request_admission = partial(self.on_first_thread, self.request_admission)
        shard.on_empty = partial(self.on_first_thread, self.emptied)
        supervision_of(shard).observe(self, partial(self.on_first_thread, self.ended))

    def on_first_thread(self, function: Callable[..., object], *args: object) -> None:
        calls.run_on(self.node.thread, partial(function, *args))

    def on_shard_thread(self, function: Callable[..., object], *args: object) -> None:
        calls.run_on(self.shard.thread, partial(function, *args))

    @property
    def is_closed(self) -> bool:
        return self.state is not ShardState.OPEN

    def may_send_back(self) -> bool:
        """Whether messages in the shard's mailboxes may still be returned to their senders."""
        return self.state > ShardState.CLOSED or (self.is_closed and self.shard.is_durable)

    def record(self) -> ClaimRecord:
        return ClaimRecord(self.ident, self.is_closed, self.term)

    # Changing state

    def granted(self, revision: int, others: Mapping[Ownership, ClaimRecord]) -> None:
        """Note that etcd made this node the owner. `others` are the claims from just before."""
        self.ownership = self.ownership or Ownership(self.node.name, self.ident, revision)
        self.opened_at = revision
        for ownership, record in others.items():
            if ownership != self.ownership and not self.is_closed:
                self.former_owners[ownership] = FormerOwner(self, ownership, record.term)

    def close(self) -> None:
        self.advance(ShardState.CLOSED, self.shard.close)

    def drain(self, grace: float) -> None:
        self.advance(ShardState.DRAINING, partial(self.shard.drain, grace))

    def abort(self) -> None:
        self.advance(ShardState.ENDING, self.shard.abort)

    def advance(self, state: ShardState, command: Callable[[], object]) -> None:
        """Go to a later state, and run `command` on the shard's thread. Never go backwards."""
        if self.state < state:
            self.state, self.fence = state, None
            for former in self.former_owners.values():
                former.stop_asking()
            self.former_owners.clear()
            self.admissions.clear()
            self.on_shard_thread(command)
            self.manager.wake()

    def can_reopen(self) -> bool:
        """Whether the shard can begin a new term under this claim.

        A shard that was never fenced has no entity and no token in the store, so it is left to end.
        """
        return self.was_fenced and self.state in (ShardState.CLOSED, ShardState.DRAINING)

    def reopen(self) -> None:
        """Begin a new term. The manager writes the claim to etcd afterwards."""
        self.forget_idents()
        self.state, self.term = ShardState.OPEN, self.term + 1
        self.opened_at, self.is_marked = 0, False
        self.on_shard_thread(self.shard.reopen, self.term)
        self.add_ident(self.term, self.shard)

    def emptied(self, term: int) -> None:
        """End the shard, whose last entity has gone, unless it has been reopened since."""
        if term == self.term:
            self.abort()

    def ended(self) -> None:
        self.has_ended = True
        self.abort()
        self.manager.wake()

    # Entries in the node's directory. An earlier term gets one when a message names that term.

    def add_ident(self, term: int, cell: Cell) -> Cell:
        self.idents.append(ident_in_term(self.ident, term))
        self.node.directory.cells[self.idents[-1]] = cell
        return cell

    def earlier_term(self, term: int) -> Cell:
        return self.add_ident(term, ClosedTerm(self.shard, term))

    def forget_idents(self) -> None:
        while self.idents:
            del self.node.directory.cells[self.idents.pop()]

    # The fence

    def note_departures(self, listed: Collection[Ownership]) -> None:
        """Note the former owners whose claims have gone from etcd. The next fence omits them."""
        for ownership, former in self.former_owners.items():
            if ownership not in listed:
                former.stop_asking()

    def next_fence(self) -> Fence:
        spared = [
            ownership for ownership, former in self.former_owners.items() if not former.is_gone
        ]
        return Fence(self.opened_at, frozenset(spared))

    def needs_fence(self) -> bool:
        return bool(self.opened_at) and not self.is_closed and self.fence != self.next_fence()

    def awaits(self, fence: Fence) -> bool:
        """Whether a fence that was computed earlier belongs to the term that is open now."""
        return not self.is_closed and fence.opened_at == self.opened_at

    def tokens(self) -> tuple[int, ...]:
        """Return the next fence's own token, followed by the tokens that it spares.

        A node always writes under the token of its first term, since every other node can compute
        that one from the revision that created the claim.
        """
        writers = {each.revision for each in (self.ownership, *self.next_fence().spared) if each}
        revisions = self.opened_at, *sorted(writers - {self.opened_at})
        return tuple(map(self.lease.token, revisions))

    def fenced(self, fence: Fence) -> None:
        """Note that the store has applied the fence, and admit the keys that waited for it."""
        if self.awaits(fence):
            self.fence, self.was_fenced = fence, True
            self.former_owners = {
                ownership: self.former_owners[ownership] for ownership in fence.spared
            }
            if not self.former_owners:
                self.on_shard_thread(self.shard.admit_freely)
            self.admit_waiting()

    def is_settled(self) -> bool:
        """Whether no step of a move is pending, apart from entities that stay where they are."""
        if self.is_closed:
            return self.state is ShardState.CLOSED
        is_listed = all(former.keys is not None for former in self.former_owners.values())
        return is_listed and self.fence == self.next_fence()

    # Admitting keys

    def is_sole_host(self, key: object) -> bool:
        """Whether no other node can have the key's entity awake.

        A later owner learns that it may start the entity only from this thread, and after all that
        has been committed here by then is stored. So a commit made before the next `await` is safe.
        """
        if self.is_closed:
            cell = self.shard.entities.get(key)  # one lookup, which any thread may make
            return cell is not None and cell not in self.shard.unadmitted and self.was_fenced
        return self.may_admit(key)

    def may_admit(self, key: object) -> bool:
        """Whether the store is fenced, and no former owner may have the key."""
        if self.fence is None:
            return False
        # A list, not `any`: `may_have` must send its request to every former owner.
        return not [former for former in self.former_owners.values() if former.may_have(key)]

    def request_admission(self, key: object, then: Callable[[], object]) -> None:
        """Call `then` once the key's entity may start here. Never call it if the shard closes."""
        if not self.is_closed:
            self.admissions[key] = then
            self.try_admit(key)

    def admit_waiting(self) -> None:
        for key in list(self.admissions):
            self.try_admit(key)

    def try_admit(self, key: object) -> None:
        if key in self.admissions and self.may_admit(key):
            self.admissions.pop(key)()
