"""`Failed`, with which a batch handler fails one item."""

from typing import final


@final
class Failed:
    """In a batch handler's results: this item's asker gets `error`, and the others are unaffected.

    An item that was a tell becomes a dead letter. The actor does not crash.
    """

    __module__ = "reactor"
    __slots__ = ("error",)
    __match_args__ = ("error",)

    def __init__(self, error: Exception) -> None:
        if not isinstance(error, Exception):
            raise TypeError(f'Failed takes an exception, such as ValueError("why"); got {error!r}')
        self.error = error
        """What the item's asker raises."""

    def __repr__(self) -> str:
        return f"Failed({self.error!r})"
