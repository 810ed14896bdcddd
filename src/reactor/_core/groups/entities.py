"""`Entities`, the public generic class. It cannot be compiled, so its work is in `EntitiesCore`."""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from reactor._core.groups.entity_group import EntitiesCore
from reactor._core.messaging.ref import Ref

A_co = TypeVar("A_co", covariant=True)


class Entities(EntitiesCore, Generic[A_co]):
    """The entities of one class. `entities[key]` is the `Ref` of the one actor for that key.

    `len`, `in` and iteration see only the entities that are awake.
    """

    __slots__ = ()
    __module__ = "reactor"

    if TYPE_CHECKING:

        def __getitem__(self, key: Hashable) -> Ref[A_co]: ...

        def __iter__(self) -> Iterator[Any]: ...

    else:

        def __getattr__(self, name):
            raise AttributeError(
                f"'Entities' object has no attribute {name!r}; entities[key] is the Ref of one "
                "entity, as in await entities[key].ask(...)"
            )
