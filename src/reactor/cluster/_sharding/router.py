"""The sender's side of one class of entities: its routes, and the `Entities` that users get."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, TypeVar

from reactor._core.actors.spawning import DEFAULT_OPTIONS
from reactor._core.groups.entities import Entities
from reactor._core.messaging.ref import Ref
from reactor._core.scheduling import calls
from reactor._remote.address import ActorAddress
from reactor._remote.refs import ref_to
from reactor.cluster._sharding.cluster_view import shard_of
from reactor.cluster._sharding.route import ShardRoute

if TYPE_CHECKING:
    from reactor.cluster._node import ClusterNode
    from reactor.cluster._sharding.claim import ShardClaim

A_co = TypeVar("A_co", covariant=True)


class Router:
    """Holds a `ShardRoute` for each shard of a class, created when a `Ref` first needs it.

    Any thread may call `route` and `address`. The rest runs on the node's first thread.
    """

    def __init__(self, node: ClusterNode, name: str, cls: type) -> None:
        self.node = node
        self.name = name
        self.cls = cls
        self.options = DEFAULT_OPTIONS  # until this node passes the class to `system.entities`
        self.routes: dict[int, ShardRoute] = {}

    def address(self, node: str | None, ident: int) -> ActorAddress:
        capacity, shed_below = self.options.mailbox, self.options.shed_below
        return ActorAddress(node, ident, self.cls, self.name, capacity, shed_below, True, True)

    def route(self, number: int) -> ShardRoute:
        route = self.routes.get(number)
        if route is None:
            route = self.routes.setdefault(number, ShardRoute(self, number))
            calls.run_on(self.node.thread, route.follow_claims)
        return route

    def busy_shards(self) -> list[int]:
        """Return the shards for which this node has a message under way."""
        return [number for number, route in self.routes.copy().items() if route.is_busy()]

    def awaits_owners(self) -> bool:
        return any(route.awaits_owner() for route in self.routes.copy().values())

    def bindings(self) -> list[tuple[int, int]]:
        """Return each shard in use, with the revision of the claim that its messages go to.

        The revision is 0 for a shard whose messages still wait for an owner.
        """
        return [
            (
                number,
                route.owner.ownership.revision if route.owner and not route.awaits_owner() else 0,
            )
            for number, route in self.routes.copy().items()
            if route.awaits_owner() or (route.is_busy() and route.owner is not None)
        ]


class ShardedEntities(Entities[A_co]):
    """`system.entities(cls)` in a cluster.

    `len`, `in` and iteration see only the entities that are awake on this node.
    """

    def __init__(self, router: Router, claims: dict[int, ShardClaim]) -> None:
        self._router = router
        self._routes = router.routes
        self._shards = router.node.settings.shards
        self._holdings = claims

    def __getitem__(self, key: Hashable) -> Ref[A_co]:
        if type(key) is not str and type(key) is not int:
            if key is None:
                raise TypeError("None cannot be an entity's key")
            hash(key)
            encoding = self._router.node.encoding
            key = encoding.unpack(encoding.pack_key(key))  # as the owner will decode it
        number = shard_of(key, self._shards)
        ref: Ref[A_co] = ref_to(self._routes.get(number) or self._router.route(number), key)
        return ref

    def __len__(self) -> int:
        return sum(len(each.shard.entities) for each in self._holdings.copy().values())

    def __contains__(self, key: object) -> bool:
        claim = self._holdings.get(shard_of(key, self._shards))
        return claim is not None and key in claim.shard.entities

    def __iter__(self) -> Iterator[Hashable]:
        shards = [each.shard for each in self._holdings.copy().values()]
        return iter([key for shard in shards for key in shard.entities.copy()])
