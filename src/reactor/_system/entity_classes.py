"""`EntityClasses`, the classes that a system has entities of, with the settings of each.

Any thread may use it. A class is added on the first thread.

Two groups must never serve one table. So when a durable class is defined again, the earlier group
is stopped first. Its entities finish their queued messages, and those of the new class then load
the same records.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from reactor._base.redefinition import is_current
from reactor._core.actors import lifecycle, spawning
from reactor._core.actors.actor import Actor
from reactor._core.actors.base_cell import BaseCell
from reactor._core.actors.handlers import extension_of
from reactor._core.actors.supervision_state import supervision_of
from reactor._core.groups.entities import Entities
from reactor._core.messaging import waiting
from reactor._core.messaging.message import ReplyCore
from reactor._core.scheduling import calls
from reactor._placement import Settings
from reactor._placement.placement import check_not_replacing, replaced_by

if TYPE_CHECKING:
    from reactor._system.system import System


class EntityClasses:
    """Its methods take the system, to avoid a reference cycle."""

    def __init__(self) -> None:
        self.known: dict[object, tuple[Entities[Any], Settings]] = {}
        self.replaced: set[type] = set()  # the classes whose entities are a stand-in's

    def find_or_add(self, system: System, cls: type[Actor], settings: Settings) -> Entities[Any]:
        """Return the class's entities. Settings that differ from the first are a `ValueError`."""
        known = self.known.get(cls)
        if known is None:
            self._stop_earlier_definition(system, cls)
            add = partial(self._add, system, cls, settings)
            known = calls.wait_for_call(system._started().thread, add)
        if settings not in (((), None, {}), known[1]) and cls not in self.replaced:
            raise ValueError(f"the entities of {cls.__name__} have other arguments or options")
        return known[0]

    def replace(self, system: System, cls: type[Actor], stand_in: type[Actor]) -> None:
        if cls in self.known:
            raise ValueError(
                f"the entities of {cls.__name__} exist already; replace them before the first call"
                f" of system.entities({cls.__name__})"
            )
        system.entities(stand_in)
        self.replaced.add(cls)
        self.known[cls] = self.known[stand_in]

    def _add(
        self, system: System, cls: type[Actor], settings: Settings
    ) -> tuple[Entities[Any], Settings]:
        """On the first thread: make the entities of a class, unless an earlier call has."""
        if cls not in self.known:
            args, idle, _ = settings
            if idle is not None and not calls.check_seconds("idle", idle):
                raise ValueError("idle must be more than 0 seconds")
            if spawning.kind_of(cls).constructor.has_too_many(args):
                raise TypeError(
                    f"{cls.__name__}.__init__ does not take the arguments given to entities. A key "
                    f"goes in brackets, as in entities({cls.__name__})[key], and is then self.key"
                )
            if system.process is None:  # a worker's parent decides
                check_not_replacing(cls, self.known)
            made = system._placed().entities(cls, settings)
            extension_of(cls).on_entities(system, cls)
            self.known.setdefault(cls, made)  # another thread may have been first
        return self.known[cls]

    def _stop_earlier_definition(self, system: System, cls: type) -> None:
        """If this durable class has been defined again, stop the earlier one's entities."""
        earlier = replaced_by(cls, self.known)
        can_wait = system._background is not None and system.cluster is None and is_current(cls)
        if earlier is not None and can_wait and not system._is_own_thread():
            _stop_entities(system._started().root, earlier)
            system._placed().forget_entities(earlier)
            self.known.pop(earlier, None)


def _stop_entities(root: BaseCell, cls: type) -> None:
    """Stop the class's groups of entities, and wait. The caller must be on no actor's thread."""
    for stopped in calls.wait_for_call(root.thread, partial(_begin_to_stop, root, cls)):
        waiting.block_until_done(stopped)


def _begin_to_stop(root: BaseCell, cls: type) -> list[ReplyCore]:
    replies = []
    for child in list((root.children or {}).values()):
        if child.kind.cls is cls:
            stopped = ReplyCore(root.thread)
            supervision_of(child).observe(stopped, partial(stopped.succeed, None))
            lifecycle.stop(child, root.host.grace)
            replies.append(stopped)
    return replies
