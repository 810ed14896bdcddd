"""The base class of actors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, TypeVarTuple, Unpack

from reactor._core import spawning
from reactor._core.cell import Cell
from reactor._core.handlers import optional_hook, reserved
from reactor._core.ref import Ref, ref_of

if TYPE_CHECKING:
    from reactor._system import System

A = TypeVar("A", bound="Actor")
Ts = TypeVarTuple("Ts")


class Actor:
    """State that one handler at a time may touch. Each public method is a message.

    `__init__`, handlers and hooks all run on the system's thread. `__init__` need not call
    `super()`, and may use `self.ref` and `self.spawn`.
    """

    __module__ = "reactor"

    _reactor_cell_type: ClassVar[type[Cell]] = Cell
    _reactor_cell: Cell

    @property
    def ref(self) -> Ref[Self]:
        """This actor's address."""
        ref: Ref[Self] = ref_of(cell_of(self))
        return ref

    @property
    def system(self) -> System:
        host: Any = cell_of(self).host
        system: System = host.system
        return system

    @reserved
    def spawn(
        self,
        cls: Callable[[Unpack[Ts]], A],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        mailbox: int = spawning.DEFAULT_MAILBOX,
    ) -> Ref[A]:
        """Make a child. It is stopped before this actor stops or restarts."""
        child: Ref[A] = spawning.spawn(cell_of(self), cls, args, name, mailbox)
        return child

    @optional_hook
    def on_start(self) -> object:
        """Runs before the first message, and again after a restart. An exception is a crash."""
        return None

    @optional_hook
    def on_stop(self) -> object:
        """Runs after the last message, and after a crash. An exception is logged."""
        return None


def cell_of(actor: Actor) -> Cell:
    try:
        return actor._reactor_cell
    except AttributeError:
        name = type(actor).__name__
        raise RuntimeError(f"this {name} is not running; use system.spawn({name})") from None
